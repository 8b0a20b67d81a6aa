"""What a gateway and the controller say to one another."""

from msgspec import Struct

from rota.events.requests import AnyRequest, Reply

MAX_REQUESTS_PER_CALL = 1000


class Call(Struct, tag=True):
    number: int
    user: str
    requests: list[AnyRequest]
    token_id: str = ""
    """The one that the user, or the user's node, showed. A gateway may not yet know it revoked."""


class Answer(Struct):
    number: int
    replies: list[Reply]
