"""Lists that select names: members, groups of them, `all`, and `~` to leave some out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rota.errors import Refusal

ALL = "all"
MAX_GROUP_DEPTH = 32

Expand = Callable[[str], Iterable[str]]
"""The names that one word stands for, such as those of a host list."""


class Selector(NamedTuple):
    included: frozenset[str] | None = None
    """None for all."""
    excluded: frozenset[str] = frozenset()

    def matches(self, name: str) -> bool:
        return name not in self.excluded and (self.included is None or name in self.included)


class Groups:
    """A group may list other groups. It includes its own name, which an account may have too."""

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        self._groups = groups
        self._words: dict[str, frozenset[str]] = {}
        self._heights: dict[str, int] = {}
        if ALL in groups:
            raise Refusal(
                f"{ALL} stands for everyone; give the group another name", f"groups.{ALL}"
            )
        for name in groups:
            self._flatten(name, ())

    def _flatten(self, name: str, above: tuple[str, ...]) -> None:
        field = f"groups.{name}"
        if name in above:
            path = " > ".join((*above[above.index(name) :], name))
            raise Refusal(f"the group contains itself: {path}; take out one step", field)
        if len(above) + self._heights.get(name, 0) >= MAX_GROUP_DEPTH:
            raise Refusal(f"groups may be nested {MAX_GROUP_DEPTH} deep", field)
        if name in self._words:
            return
        words, height = {name}, 0
        for word in self._groups[name]:
            if word.startswith("~") or word.lower() == ALL:
                raise Refusal(f"a group only lists names: write {word} where it is used", field)
            if word in self._groups and word != name:
                self._flatten(word, (*above, name))
                words |= self._words[word]
                height = max(height, self._heights[word] + 1)
            else:
                words.add(word)
        self._words[name], self._heights[name] = frozenset(words), height

    def selector(self, words: Sequence[str], expand: Expand = lambda name: [name]) -> Selector:
        """An exclusion wins wherever it stands. A list of nothing else starts from all."""

        def names(listed: Iterable[str]) -> frozenset[str]:
            flat = (each for word in listed for each in sorted(self._words.get(word, [word])))
            return frozenset(name for each in flat for name in expand(each))

        included = [word for word in words if not word.startswith("~")]
        excluded = [word[1:] for word in words if word.startswith("~")]
        if ALL in map(str.lower, excluded):
            return Selector(frozenset())
        is_all = not included or ALL in map(str.lower, included)
        return Selector(None if is_all else names(included), names(excluded))
