"""The notifier's process. It ends with its standard input, and so with the gateway that runs it."""

import asyncio
import logging
import os
import sqlite3
import sys
import threading

from rota import logs, sockets
from rota.engine import stores
from rota.engine.notifier.service import Notifier
from rota.errors import RotaError
from rota.home import Home

NICENESS = 10


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(0)  # The outbox is made to be cut off at any moment.


def main() -> int:
    logs.set_up("notifier")
    threading.Thread(target=_end_with_input, daemon=True).start()
    os.nice(NICENESS)
    sockets.raise_file_limit()
    home = Home()
    home.claim("notifier", wait=True)
    try:
        asyncio.run(Notifier(stores.open_log(home, home.read_settings()), home.outbox).run())
    except* (RotaError, sqlite3.Error) as errors:
        logging.getLogger("rota.notifier").warning("%s", errors.exceptions[0])
    return 1


if __name__ == "__main__":
    sys.exit(main())
