"""What a machine keeps of having joined a cluster: where it is, and this node's own secrets."""

import os
import uuid
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rota import tokens
from rota.engine.agent.protocol import Enrol, Enrolled
from rota.engine.net.hello import MAX_HELLO_BYTES, Hello, dial
from rota.errors import Forbidden, RotaError, Unavailable
from rota.home import Home, host_name, replace_file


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


async def join(home: Home, node: str | None, addresses: list[str], join_token: str) -> Membership:
    """A machine that is a member stays one, even if the join token has since expired."""
    known = read_membership(home)
    if known and known.launch_key:
        pin = tokens.pin_of(known.token)
        if (node or known.node, tokens.pin_of(join_token or known.token)) != (known.node, pin):
            problem = f"{home.path} has joined as {known.node}, or has joined another cluster"
            raise RotaError(f"{problem}; use another ROTA_HOME, or delete {home.membership}")
        known = _save(home, replace(known, addresses=addresses or known.addresses))
        if not join_token:
            return known
        try:
            return await _register(home, known, known.token)
        except Unavailable:
            return known
        except Forbidden:  # It has been removed.
            fresh = replace(known, token=tokens.mint(pin))
    elif not (join_token and addresses):
        raise RotaError("joining needs --join ADDRESS and --token, from `rota token create --join`")
    else:
        pin = tokens.pin_of(join_token)
        fresh = Membership(node or host_name(), uuid.uuid4().hex, addresses, tokens.mint(pin))
        if known and (known.node, tokens.pin_of(known.token)) == (fresh.node, pin):
            fresh.token = known.token  # The last try may have got further than it knew.
    # Saved first, so that a crash cannot leave the name with a secret that nobody has.
    return await _register(home, _save(home, fresh), join_token)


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
            return _save(home, replace(membership, launch_key=answer.launch_key))
        failures.append(f"{address} (it hung up)")
    advice = "the cluster needs `rota up --listen`, and that port and the next must be open"
    raise Unavailable(f"no controller answers at {', '.join(failures)}; {advice}")


def _save(home: Home, membership: Membership) -> Membership:
    if membership != read_membership(home):  # An agent must be able to start on a full disk.
        replace_file(home.membership, msgspec.json.encode(membership))
    return membership
