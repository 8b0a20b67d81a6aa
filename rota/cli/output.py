"""`rota logs`."""

import os
import shutil
import sys
import time

from rota.cli.common import parser_for
from rota.cli.terminal import complain, safe
from rota.client import Client
from rota.errors import RotaError

FOLLOW_EVERY_S = 0.2


def logs(arguments: list[str]) -> int:
    parser = parser_for("logs", reports=False)
    parser.add_argument("job", metavar="JOB", help="an array prints each task's output in turn")
    parser.add_argument("-e", "--stderr", action="store_true", help="the error file instead")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    options = parser.parse_args(arguments)
    stream = "stderr" if options.stderr else "stdout"
    client = Client()
    printed: dict[str, int] = {}
    unreadable: set[str] = set()
    while True:
        job = client.about(options.job, "?brief")
        paths = dict.fromkeys(part[stream] for part in job["parts"] or [job] if part[stream])
        for path in paths:
            try:
                printed[path] = _print_rest(path, printed.get(path, 0), len(paths) > 1)
            except (FileNotFoundError, PermissionError) as error:
                if path not in unreadable:
                    complain("error", f"cannot read {path}: {error.strerror}")
                unreadable.add(path)
        if job["ended"] or not options.follow:
            break
        time.sleep(FOLLOW_EVERY_S)
    if not printed and not unreadable:
        cause = job["error"] or f"it is {job['state']}"
        raise RotaError(f"job {job['id']} has no output: {cause}")
    return int(bool(unreadable))


def _print_rest(path: str, offset: int, with_title: bool) -> int:
    size = os.stat(path).st_size  # 0 for a pipe or a device, which must not be read.
    if size in (0, offset):
        return size
    with open(path, "rb") as file:
        file.seek(offset if offset < size else 0)  # A requeued job starts its file again.
        if with_title:
            sys.stdout.buffer.write(f"==> {safe(path)} <==\n".encode())
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()
        return file.tell()
