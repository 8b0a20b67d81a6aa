"""Turns TOML's values into a Config. A value that does not fit is named, with what would."""

import difflib
import json
import re
from typing import Any, get_args

import msgspec
from msgspec import inspect

from rota.errors import Refusal
from rota.events.config import Config
from rota.units import parse_duration_s, parse_mib

_SHOWN_CHARACTERS = 60
_UNIT = re.compile(r"_(s|mib|days)$")
_UNIT_NAMES = {"s": "seconds", "mib": "MiB"}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_LIKENESS = 0.6
_OTHER_WORDS = {"queue": "partitions", "host": "nodes", "project": "accounts", "gres": "resources"}
_OTHER_WORDS |= {"walltime": "max_time_s", "mem": "memory_mib", "core": "cpus", "proc": "cpus"}


def to_config(tables: dict[str, Any]) -> Config:
    """Raises Refusal. TOML's own dates and times become text, as if they had been quoted."""
    tables = msgspec.to_builtins(tables)
    try:
        return msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        raise _fault(tables, Config, ()) from error


def _fits(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _fault(value: Any, kind: Any, path: tuple[str, ...]) -> Refusal:
    """Descends to the first value that does not fit. msgspec's own error lacks a dict's key."""
    info, field = inspect.type_info(kind), ".".join(path)
    while hasattr(kind, "__metadata__"):
        kind = kind.__origin__
    parts: list[tuple[str, Any, Any]] = []
    if isinstance(info, inspect.StructType) and isinstance(value, dict):
        kinds = {each.name: each.type for each in msgspec.structs.fields(kind)}
        for key in (key for key in value if key not in kinds):
            return Refusal(_unknown_key(key, list(kinds), path), ".".join((*path, key)))
        for each in (each for each in info.fields if each.required and each.name not in value):
            return Refusal(f"missing key `{each.name}`; add it, as {_wanted(each.type)}", field)
        parts = [(key, each, kinds[key]) for key, each in value.items()]
    elif isinstance(info, inspect.DictType) and isinstance(value, dict):
        key_kind, value_kind = get_args(kind)
        for key in (key for key in value if not _fits(key, key_kind)):
            return Refusal(f"the key must be {_wanted(info.key_type)}", ".".join((*path, key)))
        parts = [(key, each, value_kind) for key, each in value.items()]
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        parts = [(str(at), each, get_args(kind)[0]) for at, each in enumerate(value)]
    for step, part, part_kind in parts:
        if not _fits(part, part_kind):
            return _fault(part, part_kind, (*path, step))
    fix = _fix(value, info, path[-1], is_section=len(path) == 1)
    return Refusal(f"expected {_wanted(info)}, not {_shown(value)}{fix and f'; {fix}'}", field)


def _unknown_key(key: str, known: list[str], path: tuple[str, ...]) -> str:
    problem = f"there is no {'key' if path else 'section'} {key[:_SHOWN_CHARACTERS]!r}"
    homes = {
        _header(section): [each.name for each in fields]
        for section in inspect.type_info(Config).fields  # type: ignore[attr-defined]
        if (fields := getattr(getattr(section.type, "item_type", section.type), "fields", None))
    }
    lower = key.lower()
    if (ours := _OTHER_WORDS.get(lower) or _OTHER_WORDS.get(lower.removesuffix("s"))) in known:
        return f"{problem}; did you mean {ours}?"
    elsewhere = [home for home, keys in homes.items() if key in keys]
    if close := _nearest(key, known, 0.8 if elsewhere else _LIKENESS):
        return f"{problem}; did you mean {close}?"
    if elsewhere:
        return f"{problem} here; it belongs under {' or '.join(elsewhere)}"
    if path and key in Config.__struct_fields__:
        return f"{problem} here; it is a section of its own"
    for home, keys in homes.items():
        if close := _nearest(key, keys, 0.85):
            return f"{problem}; did you mean {close}, under {home}?"
    return f"{problem}; use one of {', '.join(known)}"


def _header(section: inspect.Field) -> str:
    is_list = isinstance(section.type, inspect.VarTupleType)
    return f"[[{section.name}]]" if is_list else f"[{section.name}]"


def _nearest(word: str, known: list[str], likeness: float) -> str | None:
    """Whatever the case, the underscores and the unit: MaxTime is max_time_s."""

    def stem(text: str) -> str:
        return re.sub(r"[\W_]", "", _UNIT.sub("", text.lower()))

    by_stem = {stem(each): each for each in known}
    wanted = stem(word[:_SHOWN_CHARACTERS])
    close = difflib.get_close_matches(wanted, by_stem, 1, likeness)
    return by_stem[close[0]] if close else None


def _wanted(info: inspect.Type) -> str:
    match info:
        case inspect.UnionType():
            kinds = (each for each in info.types if not isinstance(each, inspect.NoneType))
            return " or ".join(map(_wanted, kinds))
        case inspect.IntType(ge=int()):
            return f"a whole number from {info.ge} to {info.le}"
        case inspect.IntType():
            return "a whole number"
        case inspect.FloatType():
            return "a number"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return f"one of {', '.join(sorted(map(str, info.values)))}"
        case inspect.StrType(pattern=str(pattern)) if "A-Z" in pattern:
            name = "a name of letters, digits and _.@-"
            return f"{name}, a host list or ~name" if "~" in pattern else name
        case inspect.StrType():
            return "text"
        case inspect.VarTupleType() | inspect.ListType():
            size = f" of at most {info.max_length} items" if info.max_length else ""
            return "a list that is not empty" if info.min_length else f"a list{size}"
    return "a table"


def _shown(value: object) -> str:
    if isinstance(value, dict | list) and value:
        return "a table" if isinstance(value, dict) else f"a list of {len(value)}"
    text = json.dumps(value, ensure_ascii=False)
    return text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)


def _fix(value: Any, info: inspect.Type, key: str, is_section: bool) -> str:
    """What to write instead, where that can be guessed."""
    word = str(value).lower()
    match info, value:
        case inspect.UnionType(), _:
            if value in (0, -1) and info.includes_none:
                return "for none, leave the key out"
            return _fix(value, info.types[0], key, is_section)
        case inspect.VarTupleType(), _ if is_section:
            return "leave the key out" if value == [] else f"begin each with [[{key}]]"
        case _ if is_section:
            return f"write it as a section, [{key}]"
        case inspect.VarTupleType(), str():
            items = re.split(r",(?![^[]*]) *", value[:200])
            return f"write {json.dumps(items, ensure_ascii=False)}"
        case inspect.LiteralType(), str():
            close = _nearest(word.rpartition("/")[2], list(map(str, info.values)), _LIKENESS)
            return f'did you mean "{close}"?' if close else ""
        case inspect.IntType(), str():
            return _number_for(value.strip()[:_SHOWN_CHARACTERS], key)
        case inspect.IntType(), dict():
            return "put a name that has a dot in quotes"
        case inspect.BoolType(), _ if word in ("true", "yes", "on", "1"):
            return "write true"
        case inspect.BoolType(), _ if word in ("false", "no", "off", "0"):
            return "write false"
        case inspect.StrType(), int() | float():
            return "put it in quotes"
        case inspect.StrType(), list() if key in ("names", "nodes", "switches"):
            return 'write one host list, such as "n[1-3],login"'
        case inspect.StrType(max_length=int(most)), str() if len(value) > most or "\0" in value:
            return f"it may have {most} characters, and no NUL"
    return ""


def _number_for(text: str, key: str) -> str:
    unit = _UNIT.search(key)
    name = _UNIT_NAMES.get(unit[1]) if unit else None
    if text.isdecimal():
        return "remove the quotes"
    if text.lower() in ("unlimited", "infinite", "none"):
        return "for no limit, leave the key out"
    try:
        if name == "MiB":
            return f"it is in MiB, so write {parse_mib(text.replace(' ', ''))}"
        if name and (match := re.fullmatch(rf"([0-9]+) ?({'|'.join(_SECONDS)})", text)):
            return f"it is in seconds, so write {int(match[1]) * _SECONDS[match[2]]}"
        if name and text.count(":") == 2 and text.endswith(":00"):
            return f"it is in seconds, so write {parse_duration_s(text)}"
    except ValueError:
        pass
    return f"it is in {name}" if name else ""
