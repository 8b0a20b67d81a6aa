"""How a link over TCP begins: TLS to the pinned server, a token, and the server's answer."""

import asyncio
import hmac
from functools import cache
from ssl import SSLContext
from typing import Literal

from msgspec import Struct

from rota import sockets, tokens
from rota.engine.net.wire import READ_AHEAD_BYTES, Link
from rota.errors import Forbidden
from rota.events.model import Text, Token, token_id

ALPN = "rota"
"""Without it, the gateway's port speaks HTTPS."""
MAX_HELLO_BYTES = 8192
DIAL_TIMEOUT_S = 5

Service = Literal["control", "node", "http", "streams"]


class Hello(Struct):
    token: Text
    service: Service
    user: Text = ""
    """Whom a node passes on, from its local socket."""


class Welcome(Struct):
    refusal: str = ""


@cache
def _context() -> SSLContext:
    context = tokens.client_context()
    context.set_alpn_protocols([ALPN])
    return context


async def dial(address: str, hello: Hello) -> Link:
    """`address` is the gateway's. Raises OSError, WrongServer or Forbidden."""
    host, port = sockets.parse_address(address)
    port += sockets.CONTROLLER_PORT_OFFSET * (hello.service == "control")
    async with asyncio.timeout(DIAL_TIMEOUT_S):
        link = Link(
            *await asyncio.open_connection(host, port, ssl=_context(), limit=READ_AHEAD_BYTES)
        )
        try:
            sockets.keep_alive(link.writer.get_extra_info("socket"))
            tokens.check_server(link.writer.get_extra_info("ssl_object"), hello.token, address)
            link.send(hello)
            welcome = await link.next(Welcome, MAX_HELLO_BYTES)
            if welcome is None:
                raise ConnectionResetError("the connection was closed")
            if welcome.refusal:
                raise Forbidden(f"{address}: {welcome.refusal}")
        except BaseException:
            link.close()
            raise
    return link


def find_token(known: dict[str, Token], secret: str, now_us: int) -> Token:
    digest = tokens.digest_of(secret)
    token = known.get(token_id(digest))
    if token is None or not hmac.compare_digest(token.digest, digest):
        raise Forbidden("the token is unknown, has been revoked, or has expired")
    if token.expires_us is not None and token.expires_us <= now_us:
        raise Forbidden("the token has expired")
    return token
