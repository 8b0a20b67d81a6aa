"""The small languages that users write in options and in the configuration."""

import difflib
from collections.abc import Iterable

from rota.errors import Refusal

_CONTEXT = 40


def malformed(field: str, text: str, at: int, problem: str) -> Refusal:
    """A refusal that points at a character."""
    start = max(0, at - _CONTEXT)
    excerpt = text[start : at + _CONTEXT]
    subject = field.rpartition(".")[2]
    return Refusal(
        f"invalid {subject} at character {at + 1}: {problem}\n  {excerpt}\n  {' ' * (at - start)}^",
        field,
    )


def unknown(kind: str, name: str, known: Iterable[str], field: str) -> Refusal:
    choices = sorted(known)
    hint = f"the cluster has {', '.join(choices[:12]) or 'none'}" + ", ..." * (len(choices) > 12)
    if close := difflib.get_close_matches(name, choices, 1):
        hint = f"did you mean {close[0]}?"
    return Refusal(f"there is no {kind} {name!r}; {hint}", field)
