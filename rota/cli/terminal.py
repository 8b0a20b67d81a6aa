"""Writing to a terminal, where users' text must stay text."""

import json
import sys
from collections.abc import Iterable, Sequence

_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_ESCAPES |= {code: f"\\u{code:04x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


def safe(value: object) -> str:
    text = "-" if value is None or value == "" else str(value)
    return text if text.isprintable() else text.translate(_ESCAPES)


def complain(kind: str, message: str) -> None:
    print(f"rota: {kind}: " + "\n".join(map(safe, message.splitlines())), file=sys.stderr)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        complain("warning", message)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, *([safe(cell) for cell in row] for row in rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{width}}}" for width in widths[:-1]) + "  {}"
    print("\n".join(layout.format(*line) for line in lines))


def print_fields(fields: dict[str, object]) -> None:
    """Leaves out the empty ones."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None and value != "":
            print(f"{name:{width}}  {safe(value)}")
