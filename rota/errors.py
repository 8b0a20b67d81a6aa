"""The errors that users are meant to see. This module imports nothing, so any layer may use it."""


class RotaError(Exception):
    """A failure whose message is complete: it is shown as it is, without a traceback."""

    exit_status = 1


class Refusal(RotaError):
    """A request that was understood and turned down. Nothing changed.

    `field` is the dotted path of the offending value, so that a front door can point at the
    line of the script or configuration file that it came from.
    """

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class Forbidden(Refusal):
    """The caller lacks the right."""


class NotFound(Refusal):
    """What it names does not exist."""


class Busy(Refusal):
    """The same request may be granted later."""


class Unavailable(RotaError):
    """Something that Rota needs did not answer. Trying again later may work."""
