"""The state as bytes, with a checksum."""

import hashlib
import zlib

import msgspec

from rota.projections.state import State

_FORMAT = b"rota-snapshot-1\n"
_BODY_AT = len(_FORMAT) + hashlib.sha256().digest_size


def encode_snapshot(state: State) -> bytes:
    body = zlib.compress(msgspec.msgpack.encode(state), level=1)
    return _FORMAT + hashlib.sha256(body).digest() + body


def decode_snapshot(snapshot: bytes) -> State:
    """Raises ValueError if it is damaged or of another format."""
    body = snapshot[_BODY_AT:]
    if snapshot[:_BODY_AT] != _FORMAT + hashlib.sha256(body).digest():
        raise ValueError("its format line or checksum is wrong")
    return msgspec.msgpack.decode(zlib.decompress(body), type=State)
