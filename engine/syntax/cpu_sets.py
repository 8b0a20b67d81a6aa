"""Sets of a node's CPUs, as a list (`0-3,8`) or as a mask (`0x0F`)."""

import re

from rota.errors import Refusal

MAX_CPUS = 16_384

_MASK = re.compile(r"0x[0-9a-f]+", re.I)
_SPAN = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*")


def parse_cpu_set(text: str, field: str) -> int:
    """A bit for each CPU."""
    cpus = int(text, 16) if _MASK.fullmatch(text) else _listed(text, field)
    if not 0 < cpus.bit_length() <= MAX_CPUS:
        raise Refusal(f"a set needs at least one CPU, with a number below {MAX_CPUS}", field)
    return cpus


def _listed(text: str, field: str) -> int:
    cpus = 0
    for span in map(_SPAN.fullmatch, text.split(",")):
        if span is None or int(span[1]) > int(span[2] or span[1]):
            raise Refusal('expected CPU numbers such as "0-3,8", or a mask such as "0x0F"', field)
        first, last = (min(int(each), MAX_CPUS) for each in (span[1], span[2] or span[1]))
        cpus |= (2 << last) - (1 << first)
    return cpus
