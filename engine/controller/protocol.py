"""What a gateway and the controller say to one another."""

from msgspec import Struct

from rota.events.requests import AnyRequest, Reply

MAX_REQUESTS_PER_CALL = 1000


class Call(Struct, tag=True):
    number: int
    user: str
    requests: list[AnyRequest]


class Answer(Struct):
    number: int
    replies: list[Reply]
