"""GNU's rules for options, with a record of where each value came from."""

from collections.abc import Iterator, Mapping

from rota.errors import RotaError
from rota.sbatch.options import (
    ALTERNATIVES,
    OPTIONS,
    SBATCH,
    VARIABLES,
    Fields,
    Option,
    Table,
)

MAX_TEXT = 4096
_LONG_FIELDS = ("_wrap", "_export", "array", "dependency", "demand.nodelist", "demand.exclude")
MAX_LONG_TEXT = 100_000


class BadOption(RotaError):
    exit_status = 255  # As sbatch's.


class Choices:
    """What one source of options says: a command line, the environment, or a script."""

    def __init__(self, table: Table = SBATCH) -> None:
        self._table = table
        self.fields: Fields = {}
        self.origins: dict[str, str] = {}
        """For each field, such as `job.sh:3: --time`."""
        self.unsupported: list[str] = []

    def override(self, stronger: "Choices") -> None:
        for group in ALTERNATIVES:
            if stronger.fields.keys() & set(group):
                self.fields = {
                    name: each for name, each in self.fields.items() if name not in group
                }
        self.fields |= stronger.fields
        self.origins |= stronger.origins
        self.unsupported += stronger.unsupported

    def read_words(self, words: list[str], place: str = "") -> list[str]:
        """Returns the words from the first that is not an option."""
        rest = iter(words)
        for word in rest:
            if word == "--":
                break
            if word.startswith("--"):
                self._read_long(word[2:], rest, place)
            elif word.startswith("-") and word != "-":
                self._read_bundle(word[1:], rest, place)
            else:
                return [word, *rest]
        return list(rest)

    def read_variables(self, environment: Mapping[str, str]) -> None:
        for variable, name in VARIABLES.items():
            text, option = environment.get(variable), OPTIONS[name]
            is_flag = not option.needs_value
            if text is not None and not (is_flag and text.lower() in ("0", "no")):
                self.choose(option, "" if is_flag else text, f"{variable}: ")

    def choose(self, option: Option, text: str, place: str) -> None:
        origin = f"{place}--{option.name}"
        if option.read is None:
            self.unsupported.append(origin)
            return
        try:
            fields = option.read(text)
            if not fields.keys() & {"_wrap", "_export"}:
                text.encode()
            if len(text) > (MAX_LONG_TEXT if fields.keys() & set(_LONG_FIELDS) else MAX_TEXT):
                raise ValueError("it is too long")
        except (ValueError, OSError) as error:
            cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise BadOption(f"{place}invalid --{option.name} {text[:60]!r}: {cause}") from error
        self.fields |= fields
        self.origins |= dict.fromkeys(fields, origin)

    def _read_long(self, word: str, rest: Iterator[str], place: str) -> None:
        table, (name, has_value, text) = self._table, word.partition("=")
        option = table.own.get(name) or table.options.get(name) or _by_prefix(table, name, place)
        if has_value and not option.value:
            raise BadOption(f"{place}--{option.name} takes no value")
        self.choose(option, text if has_value else _next_value(option, rest, place), place)

    def _read_bundle(self, letters: str, rest: Iterator[str], place: str) -> None:
        for at, letter in enumerate(letters, 1):
            option = self._table.by_short.get(letter)
            if option is None:
                raise BadOption(f"{place}unrecognized option '-{letter}'")
            if option.value:
                self.choose(option, letters[at:] or _next_value(option, rest, place), place)
                return
            self.choose(option, "", place)


def _next_value(option: Option, rest: Iterator[str], place: str) -> str:
    if not option.needs_value:
        return ""
    text = next(rest, None)
    if text is None:
        raise BadOption(f"{place}--{option.name} needs a value")
    return text


def _by_prefix(table: Table, prefix: str, place: str) -> Option:
    matches = {each.name: each for name, each in table.options.items() if name.startswith(prefix)}
    if len(matches) == 1:
        return matches.popitem()[1]
    if matches and prefix:
        raise BadOption(f"{place}option '--{prefix}' is ambiguous: --{', --'.join(matches)}")
    from difflib import get_close_matches

    hint = "".join(
        f"; did you mean --{name}?" for name in get_close_matches(prefix, table.options, 1, 0.75)
    )
    raise BadOption(f"{place}unrecognized option '--{prefix[:60]}'{hint}")
