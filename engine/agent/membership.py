"""What a machine keeps of having joined a cluster: where it is, and this node's own secrets."""

import os
import uuid
from pathlib import Path

import msgspec
from msgspec import Struct

from rota import tokens
from rota.engine.agent.protocol import Enrol, Enrolled
from rota.engine.net.hello import MAX_HELLO_BYTES, Hello, dial
from rota.errors import Forbidden, RotaError, Unavailable
from rota.home import Home, replace_file


class Membership(Struct):
    node: str
    agent_id: str
    addresses: list[str]
    token: str
    launch_key: bytes = b""
    """Empty until the controller has answered."""


def read_membership(home: Home) -> Membership | None:
    try:
        return msgspec.json.decode(Path(home.membership).read_bytes(), type=Membership)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise RotaError(f"{home.membership} is damaged; delete it, and join again") from error


async def enrol(home: Home, node: str, addresses: list[str], join_token: str) -> Membership:
    """A machine that is a member already stays one, even if the join token has since expired."""
    pin, known = tokens.pin_of(join_token), read_membership(home)
    if known and (known.node, tokens.pin_of(known.token)) == (node, pin):
        try:
            return await _register(
                home, msgspec.structs.replace(known, addresses=addresses), known.token
            )
        except Forbidden:
            pass  # It was removed, or never got as far.
        except Unavailable:
            if not known.launch_key:
                raise
            return _save(home, msgspec.structs.replace(known, addresses=addresses))
    elif known and known.launch_key:
        problem = f"{home.path} has joined as {known.node}, or another cluster"
        raise RotaError(f"{problem}; use another ROTA_HOME, or delete {home.membership}")
    agent_id = known.agent_id if known else uuid.uuid4().hex
    # Saved first, so that a crash cannot leave the name with a secret that nobody has.
    fresh = _save(home, Membership(node, agent_id, addresses, tokens.mint(pin)))
    return await _register(home, fresh, join_token)


async def _register(home: Home, membership: Membership, token: str) -> Membership:
    failures = []
    for address in membership.addresses:
        try:
            link = await dial(address, Hello(token, "control"))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 1 else str(error)
            failures.append(f"{address} ({cause or 'no answer'})")
            continue
        link.send(Enrol(membership.node, tokens.digest_of(membership.token)))
        answer = await link.next(Enrolled, MAX_HELLO_BYTES)
        link.close()
        if answer and answer.refusal:
            raise RotaError(f"cannot join: {answer.refusal}")
        if answer:
            return _save(home, msgspec.structs.replace(membership, launch_key=answer.launch_key))
        failures.append(f"{address} (it hung up)")
    advice = "the cluster needs `rota up --listen`, and that port and the next must be open"
    raise Unavailable(f"no controller answers at {', '.join(failures)}; {advice}")


def _save(home: Home, membership: Membership) -> Membership:
    replace_file(home.membership, msgspec.json.encode(membership))
    return membership
