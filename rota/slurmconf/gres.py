"""A node's `Gres`, with what gres.conf adds: the types of its GPUs, and their order."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rota.engine.syntax import hostlist
from rota.engine.syntax.amounts import MAX_GPUS_PER_NODE
from rota.events.model import CPUS, GPU, MEMORY
from rota.slurmconf.names import HostLists, rota_name
from rota.slurmconf.records import Record, blaming
from rota.slurmconf.report import Report
from rota.slurmconf.settings import Setting
from rota.units import MAX_VALUE

_COUNT = re.compile(r"([0-9]{1,20})([kmgtp]?)", re.I)
_SOCKETS = re.compile(r"\(S:[0-9,-]*\)", re.I)
_DEVICE_NUMBER = re.compile(r"nvidia([0-9]{1,9})")
_SHARES_OF_GPUS = ("mps", "shard")


class _Entry(NamedTuple):
    """A line of gres.conf."""

    setting: Setting
    type: str
    amount: int
    devices: list[int]
    """The numbers in /dev/nvidiaN, if it lists such files."""


class GresConf:
    def __init__(self, records: Sequence[Record], hosts: HostLists, report: Report) -> None:
        self._report, self._hosts = report, hosts
        self._entries: list[_Entry] = []
        self._by_host: dict[tuple[str, str], list[int]] = defaultdict(list)
        """By resource and host. A line without NodeName is under the empty host."""
        self._used: set[int] = set()
        for record in records:
            nodes, name = record.take("nodename"), record.take("name")
            if name:
                for host in hosts.expand(nodes) if nodes else [""]:
                    self._by_host[name.value.lower(), host].append(len(self._entries))
                self._entries.append(self._entry(record, name))
            elif not record.peek("autodetect"):
                raise record.head.error("the line needs a Name, such as Name=gpu")

    def _entry(self, record: Record, name: Setting) -> _Entry:
        kind, count, file = record.take("type"), record.take("count"), record.take("file")
        record.take("multiplefiles")
        files: list[str] = []
        if file:
            with blaming(file):
                files = hostlist.expand(re.sub(r"[/:]", ".", file.value), "list of files")
            self._hosts.count(file, len(files))
        amount = _count(count.value) if count else len(files) or 1
        if amount is None:
            raise (count or name).error("expected a whole number, perhaps with K, M, G, T or P")
        found = (_DEVICE_NUMBER.fullmatch(each.rpartition(".")[2]) for each in files)
        devices = [int(each[1]) for each in found if each]
        return _Entry(name, kind.value if kind else "", amount, devices)

    def alike(self, gres: Setting | None, hosts: Iterable[str]) -> list[list[str]]:
        """The hosts, in groups for which gres.conf has the same lines."""
        names = {item.name.lower() for item in _items(gres)} if gres else set()
        groups = defaultdict(list)
        for host in hosts:
            key = tuple(at for name in sorted(names) for at in self._by_host.get((name, host), ()))
            groups[key].append(host)
        return list(groups.values())

    def keys(self, gres: Setting, host: str) -> dict[str, Any]:
        """`gpus` and `resources`. The counts are those of slurm.conf."""
        gpus, resources = Counter[str](), Counter[str]()
        for item in _items(gres):
            name, shown = item.name.lower(), item.setting
            self._lines(name, host)
            if name in _SHARES_OF_GPUS:
                self._report.dropped(shown, "Rota gives each GPU to one job at a time")
            elif not item.is_consumed:
                self._report.dropped(shown, "jobs use up a resource in Rota; make it a feature")
            elif name == GPU:
                gpus[item.type] += item.amount
            elif name in (CPUS, MEMORY):
                self._report.dropped(shown, f"{name} is a reserved name")
            elif resources[item.name] + item.amount > MAX_VALUE:
                self._report.dropped(shown, f"a count is at most {MAX_VALUE}; use a larger unit")
            else:
                resources[rota_name(item.name, shown, self._report)] += item.amount
                if item.type:
                    self._report.changed(shown, f"only GPUs have types: jobs ask for {item.name}")
        keys: dict[str, Any] = {"resources": dict(resources)} if resources else {}
        return ({"gpus": self._gpus(gres, +gpus, self._lines(GPU, host))} if gpus else {}) | keys

    def _lines(self, name: str, host: str) -> list[_Entry]:
        lines = sorted([*self._by_host.get((name, host), ()), *self._by_host.get((name, ""), ())])
        if lines:
            self._hosts.count(self._entries[lines[0]].setting, len(lines))
        self._used.update(lines)
        return [self._entries[at] for at in lines]

    def _gpus(self, gres: Setting, counts: Counter[str], entries: list[_Entry]) -> int | str:
        total = counts.total()
        if total > MAX_GPUS_PER_NODE:
            raise gres.error(f"a node may have {MAX_GPUS_PER_NODE} GPUs")
        if "" not in counts:
            types = set(map(str.lower, counts))
            entries = [each for each in entries if each.type.lower() in (*types, "")]
        listed = sum(each.amount for each in entries)
        if entries and listed != total:
            self._report.changed(gres, f"gres.conf lists {listed} GPUs there; this count is used")
        elif entries:
            counts = self._in_device_order(gres, counts, entries)
        if "" in counts and len(counts) > 1:
            self._report.changed(gres, "the GPUs have no type in Rota, since only some have one")
        if "" in counts or not total:
            return total
        return ",".join(f"{self._type(gres, kind)}:{count}" for kind, count in counts.items())

    def _in_device_order(
        self, gres: Setting, counts: Counter[str], entries: list[_Entry]
    ) -> Counter[str]:
        spelling = {kind.lower(): kind for kind in counts}
        kinds = [
            spelling.get(each.type.lower(), each.type)
            for each in entries
            for _ in range(each.amount)
        ]
        numbers = [number for each in entries for number in each.devices]
        if len(numbers) == len(kinds):
            kinds = [kind for _, kind in sorted(zip(numbers, kinds, strict=True))]
            if sorted(numbers) != list(range(len(numbers))):
                given = ", ".join(map(str, sorted(numbers)))
                how = f"Rota hands out devices 0 to {len(numbers) - 1}, where gres.conf has {given}"
                self._report.changed(gres, how)
        if "" in kinds or ("" not in counts and Counter(kinds) != counts):
            return counts
        if len(list(itertools.groupby(kinds))) > len(set(kinds)):
            how = "the GPUs have no type in Rota, which needs those of one type to be neighbours"
            self._report.changed(gres, how)
            return Counter({"": len(kinds)})
        return Counter(kinds)

    def _type(self, gres: Setting, kind: str) -> str:
        plain = re.sub(r"[^\w.-]", "_", kind)
        if plain != kind:
            self._report.changed(gres, f"the type {kind} is named {plain}")
        return plain

    def report_unused(self) -> None:
        for at, entry in enumerate(self._entries):
            if at not in self._used:
                self._report.dropped(entry.setting, "its nodes have no such Gres in slurm.conf")


class _Item(NamedTuple):
    setting: Setting
    name: str
    type: str
    amount: int
    is_consumed: bool


def _items(gres: Setting) -> Iterable[_Item]:
    """Of `NAME[:TYPE][:no_consume][:COUNT],...`."""
    for text in gres._replace(value=_SOCKETS.sub("", gres.value)).items():
        name, *rest = text.split(":")
        count = _count(rest[-1]) if rest else None
        rest = rest if count is None else rest[:-1]
        kinds = [each for each in rest if each.lower() != "no_consume"]
        if not name or len(kinds) > 1:
            raise gres.error(f"expected NAME[:TYPE]:COUNT, not {text[:60]}")
        if text != "(null)":
            setting, amount = gres._replace(value=text), 1 if count is None else count
            yield _Item(setting, name, "".join(kinds), amount, len(kinds) == len(rest))


def _count(text: str) -> int | None:
    match = _COUNT.fullmatch(text)
    return match and int(match[1]) << 10 * " kmgtp".index(match[2].lower() or " ")
