"""A joined node's own sockets. It learns each caller from the kernel, and vouches to a gateway."""

import asyncio
import json
from contextlib import suppress
from functools import partial

from rota import sockets
from rota.engine.agent.membership import Membership
from rota.engine.net.door import Door, Visitor
from rota.engine.net.hello import Hello, Service, Welcome, dial
from rota.engine.net.wire import Link
from rota.engine.streams import Hangup, ToNode
from rota.errors import Forbidden, RotaError
from rota.home import Home, user_name

_CHUNK_BYTES = 2**18
_LINGER_S = 1


async def serve_users(home: Home, membership: Membership) -> None:
    door = Door()
    services: dict[Service, str] = {"http": home.gateway_socket, "streams": home.streams_socket}
    async with asyncio.TaskGroup() as group:
        for service, path in services.items():
            listener = sockets.listen(path, is_public=True)
            group.create_task(door.serve(listener, partial(_pass_on, membership, service)))


async def _pass_on(membership: Membership, service: Service, visitor: Visitor) -> None:
    assert visitor.uid is not None
    near = visitor.link()
    visitor.allow(None)  # The gateway's limits hold, and end this connection with its own.
    hello = Hello(membership.token, service, user_name(visitor.uid))
    try:
        far = await _reach(membership.addresses, hello)
    except RotaError as error:
        await _refuse(near, service, error)
        return
    if service == "streams":
        near.send(Welcome())
    upward = asyncio.create_task(_upward(near, far, service))
    try:
        await _copy(far, near)
        near.writer.close()
        visitor.allow(60)
        await visitor.closed
    finally:
        upward.cancel()
        far.close()


async def _upward(near: Link, far: Link, service: Service) -> None:
    await _copy(near, far)
    if service == "streams":
        far.send(ToNode("all", Hangup(for_good=True)))
    far.writer.close()


async def _reach(addresses: list[str], hello: Hello) -> Link:
    for address in addresses:
        with suppress(OSError):
            return await dial(address, hello)
    raise RotaError(f"this node cannot reach the cluster's gateway at {', '.join(addresses)}")


async def _copy(source: Link, sink: Link) -> None:
    with suppress(OSError):
        while data := await source.reader.read(_CHUNK_BYTES):
            sink.send_frame(data)
            await sink.writer.drain()


async def _refuse(near: Link, service: Service, error: RotaError) -> None:
    """In the words that the caller expects of a gateway."""
    is_final = isinstance(error, Forbidden)
    if service == "http":
        head = f"HTTP/1.0 {403 if is_final else 502} No\r\nContent-Type: application/json\r\n\r\n"
        near.send_frame((head + json.dumps({"error": str(error)})).encode())
    elif is_final:
        near.send(Welcome(str(error)))
    with suppress(OSError, RuntimeError):
        near.writer.write_eof()
        async with asyncio.timeout(_LINGER_S):  # Closing on unread bytes would lose the answer.
            while await near.reader.read(_CHUNK_BYTES):
                pass
    near.close()
