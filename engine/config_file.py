"""The configuration as a TOML file, with errors that point at a line."""

import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import tomli_w

from rota.engine.config_types import to_config
from rota.errors import Refusal, RotaError
from rota.events.config import Config, Section

MAX_FILE_BYTES = 2**20

_HEADER = re.compile(r"\s*\[(\[?)\s*([^\]]+?)\s*\]")
_KEY = re.compile(r"""\s*((?:[\w.-]|"[^"]*"|'[^']*')+)\s*=""")
_SYNTAX_ERROR = re.compile(r".* \(at line (\d+), column \d+\)")
_SLURM_LINE = re.compile(r"^\s*(NodeName|PartitionName|ClusterName)=", re.I | re.M)
_SYNTAX_FIXES = {
    "Invalid value": "put text in double quotes, and write true and false in lower case",
    "Expected newline": "put text in double quotes, and each key on a line of its own",
    "Expected '='": "write key = value",
    "Expected ']": "begin a section with [name] or [[name]]",
    "Cannot overwrite": "the key is given twice; remove one",
    "Cannot declare": "merge the two sections, or for a list of them write [[name]]",
    "Illegal character": "close the quotes",
    "Unclosed array": "separate the items with commas, and close the list with ]",
    "Unescaped": "put text that has a backslash in single quotes",
}
_FLAT_LIST = re.compile(r"^(\S.*) = \[\n((?:    [^\s\[].*,\n)+)\]$", re.M)
# TOML lets these through, but a terminal would act on them.
_UNPRINTABLE = re.compile("[\t\x80-\x9f\u2028-\u202e\u2066-\u2069]")
_LINE_WIDTH = 100
_PLAIN_WORDS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"Expected `str` matching regex '\^\[A-Za-z0-9_\]\[A-Za-z0-9(_\S*)\]\{0,(\d+)\}\S*'": (
        lambda found: f"expected a name of up to {int(found[2]) + 1} letters, digits and {found[1]}"
    ),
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
        return ConfigFile(path, text, to_config(tomllib.loads(text)))
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RotaError(f"{path} is not UTF-8 text") from error
    except Refusal as refusal:
        raise _error(path, text, str(refusal), refusal.field) from refusal
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, text, str(error)) from error


def _syntax_error(path: str, text: str, message: str) -> RotaError:
    if _SLURM_LINE.search(text):
        return RotaError(f"{path} is Slurm's, not TOML; convert it with `rota config import`")
    match = _SYNTAX_ERROR.fullmatch(message)
    if match is None:
        return RotaError(f"{path} is not valid TOML: {message}")
    line = text.split("\n")[int(match[1]) - 1].strip()[:_LINE_WIDTH]
    fix = "".join(f"; {fix}" for start, fix in _SYNTAX_FIXES.items() if message.startswith(start))
    return RotaError(f"{path}:{match[1]}: not valid TOML: {message}{fix}\n  {line}")


def tables_of(value: Any) -> Any:
    """A Config, or a part of one, with its defaults. An empty list stays unless it is one."""
    if isinstance(value, Section):
        return {
            field.name: tables_of(each)
            for field in msgspec.structs.fields(value)
            if (each := getattr(value, field.name)) != {} and not each == field.default == ()
        }
    return list(map(tables_of, value)) if isinstance(value, tuple) else value


def format_config(tables: dict[str, Any]) -> str:
    """Lists of sections are written as [[name]] blocks, so that one more can be appended."""
    blocks = []
    for name, value in tables.items():
        for section in value if isinstance(value, list) else [value]:
            if keys := {key: each for key, each in section.items() if each is not None}:
                block = tomli_w.dumps({name: keys})
                if isinstance(value, list):
                    block = block.replace(f"[{name}]", f"[[{name}]]", 1)
                blocks.append(_FLAT_LIST.sub(_on_one_line, block))
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", "\n".join(blocks))


def _on_one_line(flat_list: re.Match[str]) -> str:
    items = " ".join(item.strip() for item in flat_list[2].split("\n")).rstrip(", ")
    line = f"{flat_list[1]} = [{items}]"
    return line if len(line) <= _LINE_WIDTH else flat_list[0]


def in_plain_words(problem: str) -> str:
    """One of msgspec's complaints."""
    for pattern, words in _PLAIN_WORDS.items():
        problem = re.sub(pattern, words, problem)
    return problem


def _error(path: str, text: str, problem: str, field: str) -> RotaError:
    """At the line that defines the field, or else the nearest thing around it."""
    keys = list(_keys(text))
    around = [(len(key), -line) for line, key in keys if f"{field}.".startswith(f"{key}.")]
    around += [(len(field), -line) for line, key in keys if key.startswith(f"{field}.")]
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
            yield number, f"{table}.{key[1]}".lstrip(".").replace('"', "").replace("'", "")
