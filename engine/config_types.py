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
    fix = _fix(value, kind, info, path)
    return Refusal(f"expected {_wanted(info)}, not {_shown(value)}{fix and f'; {fix}'}", field)


def _unknown_key(key: str, known: list[str], path: tuple[str, ...]) -> str:
    problem = f"there is no {'key' if path else 'section'} {key[:_SHOWN_CHARACTERS]!r}"
    homes = {
        f"{_header(section)}": [each.name for each in fields]
        for section in inspect.type_info(Config).fields  # type: ignore[attr-defined]
        if (fields := getattr(getattr(section.type, "item_type", section.type), "fields", None))
    }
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
            return ", or ".join(map(_wanted, kinds))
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
        case inspect.StrType(max_length=int()):
            return f"text of at most {info.max_length} characters, without NUL"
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


def _fix(value: Any, kind: Any, info: inspect.Type, path: tuple[str, ...]) -> str:
    """What to write instead, where that can be guessed."""
    key = path[-1]
    if isinstance(info, inspect.VarTupleType) and isinstance(info.item_type, inspect.StructType):
        return "leave the key out" if value == [] else f"begin each with [[{key}]]"
    if isinstance(info, inspect.StructType | inspect.DictType) and len(path) == 1:
        return f"write it as a section, [{key}]"
    kinds = info.types if isinstance(info, inspect.UnionType) else (info,)
    for each in kinds:
        if isinstance(each, inspect.LiteralType) and isinstance(value, str):
            close = _nearest(value, list(map(str, each.values)), _LIKENESS)
            return f'did you mean "{close}"?' if close else ""
    if isinstance(info, inspect.VarTupleType) and isinstance(value, str):
        return f"write {json.dumps(re.split(r',(?![^[]*]) *', value[:200]), ensure_ascii=False)}"
    if isinstance(value, str) and any(isinstance(each, inspect.IntType) for each in kinds):
        return _number_for(value.strip()[:_SHOWN_CHARACTERS], key)
    if isinstance(info, inspect.BoolType) and str(value).lower() in ("true", "yes", "on", "1"):
        return "write true"
    if isinstance(info, inspect.BoolType) and str(value).lower() in ("false", "no", "off", "0"):
        return "write false"
    if isinstance(value, int | float) and any(isinstance(each, inspect.StrType) for each in kinds):
        return "put it in quotes" if len(kinds) == 1 else ""
    is_optional = any(isinstance(each, inspect.NoneType) for each in kinds)
    return "for none, leave the key out" if is_optional and value in (0, -1) else ""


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
