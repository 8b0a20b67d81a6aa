"""Feature expressions: `a&b|c`, `a*2`, `[a|b]`, `[a*2&(b|c)*1]`. Evaluated left to right."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rota.engine.syntax import malformed, unknown
from rota.errors import Refusal

# Placement tries each alternative and each count on every node.
MAX_TERMS = 64

_NAME = re.compile(r"[\w.@$-]+")
_COUNT = re.compile(r"[0-9]{1,6}")


class Choice(NamedTuple):
    """One way to satisfy an expression. Sets of nodes are bitmaps."""

    nodes: int
    """Every allocated node must be one of these."""
    quotas: tuple[tuple[int, int], ...] = ()
    """Pairs of some nodes and how many of them, at least, must be allocated."""
    changeable: tuple[str, ...] = ()
    """The changeable features that it relies on."""


def evaluate(text: str, features: Mapping[str, int], all_nodes: int, field: str) -> list[Choice]:
    if not text:
        return [Choice(all_nodes)]
    parser = _Parser(text, features, all_nodes, field)
    choices = parser.expression()
    if parser.unknown_names:  # After the syntax, whose errors say more.
        raise unknown("feature", parser.unknown_names[0], features, field)
    return choices


def names_in(text: str) -> list[str]:
    return _NAME.findall(text)


def alternatives(text: str, field: str) -> list[frozenset[str]]:
    """A valid expression read as matching ORs: sets of names, one of which all nodes must have."""
    if "*" in text:
        raise Refusal("a count cannot be combined with a changeable feature", field)
    stack: list[tuple[list[frozenset[str]], str]] = []
    found, operator = [frozenset[str]()], "&"
    for word in re.findall(rf"{_NAME.pattern}|.", text):
        if word in ("&", ",", "|"):
            operator = word
            continue
        if word in ("(", "["):
            stack.append((found, operator))
            found, operator = [frozenset()], "&"
            continue
        others = [frozenset([word])]
        if word in (")", "]"):
            others, (found, operator) = found, stack.pop()
        found = found + others if operator == "|" else [a | b for a in found for b in others]
        if len(found) > MAX_TERMS:
            problem = f"with a changeable feature, an expression may have {MAX_TERMS} alternatives"
            raise Refusal(problem, field)
    return found


class _Parser:
    def __init__(self, text: str, features: Mapping[str, int], all_nodes: int, field: str) -> None:
        self._text, self._features, self._all_nodes, self._field = text, features, all_nodes, field
        self._at = 0
        self._seen_brackets = False
        self._terms = 0
        self.unknown_names: list[str] = []

    def expression(self) -> list[Choice]:
        choices = self._term()
        while operator := self._take("&,|"):
            others = self._term()
            if operator != "|":
                choices = _both(choices, others)
            elif any(choice.quotas for choice in choices + others):
                choices += others
            else:
                choices = [Choice(one.nodes | other.nodes) for one in choices for other in others]
        if self._at < len(self._text):
            raise self._error("expected & or |")
        return choices

    def _term(self) -> list[Choice]:
        start = self._at
        if self._text.startswith("[", start):
            return self._brackets()
        nodes = self._operand()
        star = self._at
        choice = self._counted(nodes)
        if choice.quotas and (start > 0 or self._at < len(self._text) or self._text[0] == "("):
            raise self._error("a count needs brackets, unless it is on one feature alone", star)
        return [choice]

    def _brackets(self) -> list[Choice]:
        if self._seen_brackets:
            raise self._error("an expression may have one pair of brackets")
        self._seen_brackets = True
        self._at += 1
        choices = [self._counted(self._operand())]
        while operator := self._take("&,|"):
            start = self._at
            other = self._counted(self._operand())
            counted = bool(other.quotas)
            if counted != bool(choices[0].quotas) or not (counted or operator == "|"):
                raise self._error("between brackets, & needs a count on every term", start)
            choices = [*choices, other] if operator == "|" else _both(choices, [other])
        if not self._take("]"):
            raise self._error("expected &, | or ]")
        return choices

    def _operand(self) -> int:
        self._terms += 1
        if self._terms > MAX_TERMS:
            raise self._error(f"an expression may have {MAX_TERMS} terms; group them with ( )")
        if not self._take("("):
            return self._feature()
        nodes = self._feature()
        while operator := self._take("&,|"):
            nodes = nodes | self._feature() if operator == "|" else nodes & self._feature()
        if not self._take(")"):
            counted = self._text.startswith("*", self._at)
            raise self._error("a count goes after the )" if counted else "expected &, | or )")
        return nodes

    def _feature(self) -> int:
        match = _NAME.match(self._text, self._at)
        if match is None:
            nested = self._text.startswith(("(", "["), self._at)
            raise self._error("groups do not nest" if nested else "expected a feature's name")
        self._at = match.end()
        if match[0] not in self._features:
            self.unknown_names.append(match[0])
        return self._features.get(match[0], 0)

    def _counted(self, nodes: int) -> Choice:
        if not self._take("*"):
            return Choice(nodes)
        match = _COUNT.match(self._text, self._at)
        if match is None or int(match[0]) == 0:
            raise self._error("expected a count of 1 or more")
        self._at = match.end()
        return Choice(self._all_nodes, ((nodes, int(match[0])),))

    def _take(self, characters: str) -> str:
        character = self._text[self._at : self._at + 1]
        if not character or character not in characters:
            return ""
        self._at += 1
        return character

    def _error(self, problem: str, at: int | None = None) -> Refusal:
        return malformed(self._field, self._text, self._at if at is None else at, problem)


def _both(choices: list[Choice], others: list[Choice]) -> list[Choice]:
    return [
        Choice(one.nodes & other.nodes, one.quotas + other.quotas)
        for one in choices
        for other in others
    ]
