"""The configuration as a TOML file, with errors that point at a line."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import tomli_w

from rota.engine.syntax import unknown
from rota.errors import RotaError
from rota.events.config import Config

MAX_FILE_BYTES = 2**20

_HEADER = re.compile(r"\s*\[(\[?)\s*([^\]]+?)\s*\]")
_KEY = re.compile(r"""\s*([\w."'@:-]+)\s*=""")
_VALIDATION = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$(.*)`)?", re.S)
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.S)
_PLAIN_WORDS = {
    r"Expected `str` matching regex '\^\[\^\S*'": "expected text without NUL",
    r"Expected `str` matching regex '\S*'": "expected a name of letters, digits and _.@-",
    r"Object missing required field": "missing key",
    r" \| null": "",
    r"`object`": "a table",
    r"`array`": "a list",
    r"`str`": "text",
    r"`int`": "a whole number",
    r"`bool`": "true or false",
    r"^Expected": "expected",
}


class ConfigFile(NamedTuple):
    path: str
    text: str
    config: Config

    def error(self, problem: str, field: str) -> RotaError:
        return _error(self.path, self.text, problem, field)


def read_config(path: str) -> ConfigFile:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise RotaError(f"{path}: a configuration may have {MAX_FILE_BYTES} characters")
        return ConfigFile(path, text, msgspec.convert(tomllib.loads(text), Config))
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RotaError(f"{path} is not UTF-8 text") from error
    except msgspec.ValidationError as error:
        raise _error(path, text, *_explain(str(error))) from error
    except (ValueError, RecursionError) as error:
        raise RotaError(f"{path} is not valid TOML: {error}") from error


def format_config(config: dict[str, Any]) -> str:
    """Lists of sections are written as [[name]] blocks, so that one more can be appended."""
    blocks = []
    for name, value in _without_unset(config).items():
        if isinstance(value, list):
            tables = (tomli_w.dumps({name: section}) for section in value)
            blocks += [table.replace(f"[{name}]", f"[[{name}]]", 1) for table in tables]
        else:
            blocks.append(tomli_w.dumps({name: value}))
    return "\n".join(blocks)


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _without_unset(each) for key, each in value.items() if each not in (None, {}, [])
        }
    return [_without_unset(each) for each in value] if isinstance(value, list) else value


def _explain(message: str) -> tuple[str, str]:
    match = _VALIDATION.fullmatch(message)
    assert match is not None
    problem, field = match[1], re.sub(r"\[(\d+)\]", r".\1", match[2] or "")
    field = field.replace("[...]", "").lstrip(".")
    if key := _UNKNOWN_KEY.fullmatch(problem):
        keys = [each.name for each in _type_at(field).fields]
        return str(unknown("key", key[1], keys, "")), f"{field}.{key[1]}".lstrip(".")
    if problem.startswith("Invalid enum value"):
        return f"expected one of {', '.join(sorted(_type_at(field).values))}", field
    return in_plain_words(problem), field


def in_plain_words(problem: str) -> str:
    """One of msgspec's complaints."""
    for pattern, words in _PLAIN_WORDS.items():
        problem = re.sub(pattern, words, problem)
    return problem


def _type_at(field: str) -> Any:
    kind: Any = msgspec.inspect.type_info(Config)
    for step in filter(None, field.split(".")):
        is_item = step.isdigit()
        kind = kind.item_type if is_item else next(f.type for f in kind.fields if f.name == step)
    return kind


def _error(path: str, text: str, problem: str, field: str) -> RotaError:
    """At the line that defines the field, or else the nearest thing around it."""
    around = [(len(key), -line) for line, key in _keys(text) if f"{field}.".startswith(f"{key}.")]
    where = f"{path}:{-max(around)[1]}" if around else path
    return RotaError(f"{where}: {field}: {problem}" if field else f"{where}: {problem}")


def _keys(text: str) -> Iterator[tuple[int, str]]:
    table = ""
    counts: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            table = header[2].replace('"', "")
            if header[1]:
                yield number, table
                counts[table] = counts.get(table, -1) + 1
            array, dot, rest = table.partition(".")
            table = f"{array}.{counts[array]}{dot}{rest}" if array in counts else table
            yield number, table
        elif key := _KEY.match(line):
            yield number, f"{table}.{key[1]}".lstrip(".").replace('"', "")
