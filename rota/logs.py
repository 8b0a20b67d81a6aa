"""How the long-running roles log."""

import logging
import time

_REPEAT_AFTER_S = 60


class _WithoutRepeats(logging.Filter):
    """A retry loop says the same thing many times a second."""

    def __init__(self) -> None:
        self._last = ("", 0.0)

    def filter(self, record: logging.LogRecord) -> bool:
        message, now = record.getMessage(), time.monotonic()
        if message == self._last[0] and now - self._last[1] < _REPEAT_AFTER_S:
            return False
        self._last = (message, now)
        return True


def set_up(role: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_WithoutRepeats())
    layout = f"%(asctime)s {role} %(levelname)s %(message)s"
    logging.basicConfig(format=layout, level=logging.WARNING, handlers=[handler])
    logging.getLogger("rota").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # Its failures reach us as LogError.
