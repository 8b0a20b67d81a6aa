"""What is sent, and to whom."""

from typing import Literal, NamedTuple

from rota.engine.syntax.urls import parse_url


class Receiver(NamedTuple):
    """Its notices arrive in order, and hold up no other receiver's."""

    kind: Literal["site", "job", "mail"]
    owner: str
    """The name of the site's webhook, or the job's user."""
    address: str
    """A URL, or recipients with commas between them. A site's webhook has its URL of the moment."""

    @property
    def server(self) -> tuple[str, ...]:
        """Receivers that have this in common share a limit on connections."""
        return self.kind, self.owner, parse_url(self.address).origin if self.kind == "job" else ""


class Notice(NamedTuple):
    receiver: Receiver
    id: str
    """The same in every attempt, and after a rebuild, so that a receiver can drop repeats."""
    body: bytes
