"""Lists of named amounts: `gpu:a100:2,fpga`, `a100:2`, `matlab:4`."""

import re

from rota.engine.syntax import malformed
from rota.events.model import GPU

MAX_GPUS_PER_NODE = 1024

_ITEM = re.compile(r"(?:gres[:/])?([\w.@-]+(?::[\w.-]+?)??)(?::([0-9]{1,18})([kmg]?))?", re.I)


def parse_amounts(text: str, field: str, prefix: str = "") -> dict[str, int]:
    """In the order written. A name without a count means one."""
    amounts: dict[str, int] = {}
    at = 0
    for item in text.split(",") if text else ():
        match = _ITEM.fullmatch(prefix + item)
        if match is None:
            raise malformed(field, text, at, "expected NAME, NAME:COUNT or NAME:TYPE:COUNT")
        count = int(match[2] or 1) * 1024 ** " kmg".index((match[3] or " ").lower())
        if count:
            amounts[match[1]] = amounts.get(match[1], 0) + count
        at += len(item) + 1
    return amounts


def parse_gpus(text: str, field: str) -> dict[str, int]:
    """`2` or `a100:2,v100:1`, as amounts of `gpu` or `gpu:TYPE`."""
    return parse_amounts(text, field, f"{GPU}:")


def is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] == GPU


def with_totals(amounts: dict[str, int]) -> dict[str, int]:
    """Each `NAME:TYPE` also counts towards `NAME`."""
    totals = dict(amounts)
    for name, count in amounts.items():
        base, typed, _ = name.partition(":")
        if typed:
            totals[base] = totals.get(base, 0) + count
    return totals


def parse_devices(text: str, field: str) -> tuple[str, ...]:
    """A node's GPUs, as `gpu` or `gpu:TYPE` for each device in turn."""
    cards = parse_gpus(text, field)
    if sum(cards.values()) > MAX_GPUS_PER_NODE:
        raise malformed(field, text, 0, f"a node may have {MAX_GPUS_PER_NODE} GPUs")
    if GPU in cards and len(cards) > 1:
        raise malformed(field, text, 0, "give a type to all of a node's GPUs, or to none")
    return tuple(kind for kind, count in cards.items() for _ in range(count))
