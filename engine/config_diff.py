"""How two configurations differ, key by key."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from rota.events.config import Config, Section

_NAMING_KEYS = ("name", "names", "start")


class Change(msgspec.Struct):
    """None is a key that is not set, or a section that does not exist."""

    key: str
    """Sections go by their names: `partitions.batch.max_time_s`."""
    before: Any
    after: Any


def changes(before: Config, after: Config) -> list[Change]:
    """Empty only if they are equal."""
    return list(_compare("", before, after))


def _compare(key: str, before: Any, after: Any) -> Iterator[Change]:
    if before == after:
        return
    old, new = _parts(before), _parts(after)
    if old is None or new is None or not (old or new):
        yield Change(key, _brief(before), _brief(after))
        return
    for name in old | new:
        yield from _compare(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
    # The first partition is the default, and later sections of nodes win.
    if isinstance(after, tuple) and list(new) != [
        *(name for name in old if name in new),
        *(name for name in new if name not in old),
    ]:
        yield Change(f"{key} (order)", list(old), list(new))


def _parts(value: Any) -> dict[str, Any] | None:
    """None for a value that is compared whole."""
    if isinstance(value, Section):
        return msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return value
    if not isinstance(value, tuple) or not all(isinstance(each, Section) for each in value):
        return None
    sections, seen = {}, Counter[str]()
    for section in value:
        name = next(getattr(section, key) for key in _NAMING_KEYS if hasattr(section, key))
        seen[name] += 1
        sections[name if seen[name] == 1 else f"{name}#{seen[name]}"] = section
    return sections


def _brief(value: Any) -> Any:
    """A section, without its defaults."""
    if isinstance(value, Section):
        value = {
            field.name: each
            for field in msgspec.structs.fields(value)
            if (each := getattr(value, field.name)) not in (field.default, {})
        }
    return msgspec.to_builtins(value)
