"""Lines gathered into records. A record knows which of its settings nobody has taken."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rota.errors import Refusal
from rota.slurmconf.lines import Line
from rota.slurmconf.report import Report
from rota.slurmconf.settings import Setting

MAX_KEYS = 64
"""Of one node or partition, with those that it inherits."""

_WITH_DEFAULTS = ("nodename", "partitionname")
_KINDS = (*_WITH_DEFAULTS, "nodeset", "downnodes", "frontendname")
_MAY_REPEAT = ("slurmctldhost", "prolog", "epilog", "prologslurmctld", "epilogslurmctld")
_LISTS = (
    "dependencyparameters",
    "preemptmode",
    "preemptparameters",
    "priorityflags",
    "prologflags",
    "schedulerparameters",
    "selecttypeparameters",
    "topologyparam",
)


class Record:
    """Keys are in lower case. The last of two settings with one key counts."""

    def __init__(self, settings: Iterable[Setting], report: Report) -> None:
        self.report = report
        self._settings: dict[str, list[Setting]] = {}
        self._taken: set[str] = set()
        self._items: dict[str, dict[str, Setting]] = {}
        for setting in settings:
            same = self._settings.setdefault(setting.name, [])
            if same and setting.name not in _MAY_REPEAT:
                earlier = same.pop()
                if earlier.value != setting.value:
                    report.dropped_key(earlier, f"it is set again at {setting.place}, which counts")
            same.append(setting)

    @property
    def head(self) -> Setting:
        """The setting that begins its line."""
        return next(iter(self._settings.values()))[0]

    def inherit(self, defaults: "Record") -> None:
        for name, settings in defaults._settings.items():
            self._settings.setdefault(name, settings)
        if len(self._settings) > MAX_KEYS:
            raise self.head.error(f"a line may have {MAX_KEYS} keys, with those of DEFAULT")

    def is_own(self, name: str) -> bool:
        return name in self._settings and self._settings[name][0].place == self.head.place

    def peek(self, name: str) -> Setting | None:
        last = self._settings[name][-1] if name in self._settings else None
        return last if last and last.value else None

    def take_all(self, name: str) -> list[Setting]:
        self._taken.add(name)
        return [each for each in self._settings.get(name, ()) if each.value]

    def take(self, *names: str) -> Setting | None:
        """The first of these that is set. It overrules the others."""
        found = [each for name in names for each in self.take_all(name)]
        for other in found[1:]:
            if other.value != found[0].value:
                self.report.dropped(other, f"Slurm ignores it, because {found[0].key} is set")
        return found[0] if found else None

    def take_rest(self) -> None:
        self._settings = {self.head.name: [self.head]}

    def number(self, *names: str) -> int | None:
        setting = self.take(*names)
        return setting.number() if setting else None

    def is_yes(self, name: str) -> bool:
        setting = self.take(name)
        return setting is not None and setting.is_yes()

    def take_item(self, name: str, item: str) -> Setting | None:
        """One item of a list such as SchedulerParameters, as a setting of its own."""
        return self._untaken_items(name).pop(item, None)

    def take_option(self, name: str, item: str) -> Setting | None:
        """An item such as `sched_interval=30`, with that as its key and its value."""
        setting = self.take_item(name, item)
        return setting and Setting(setting.place, item, setting.value.partition("=")[2])

    def _untaken_items(self, name: str) -> dict[str, Setting]:
        if name not in self._items:
            whole = self.take(name)
            self._items[name] = {
                item.partition("=")[0].lower(): whole._replace(value=item)
                for item in (whole.items() if whole else ())
                if whole
            }
        return self._items[name]

    def leftovers(self) -> Iterator[Setting]:
        for name in self._settings:
            if name in _LISTS:
                yield from self._untaken_items(name).values()
            elif name not in self._taken:
                yield from self.take_all(name)


def gather(lines: Iterable[Line], report: Report) -> tuple[Record, dict[str, list[Record]]]:
    """The cluster's own settings, and the records by kind, each with its DEFAULT lines applied."""
    general: list[Setting] = []
    records: dict[str, list[Record]] = defaultdict(list)
    defaults: dict[str, Record] = {}
    for line in lines:
        start = next((at for at, each in enumerate(line) if each.name in _KINDS), len(line))
        general += line[:start]
        if start == len(line):
            continue
        record, head = Record(line[start:], report), line[start]
        if not head.value or sum(each.name == head.name for each in line) > 1:
            raise head.error(f"a line takes one {head.key}, with a name")
        record.take(head.name)
        record.inherit(defaults.get(head.name, record))
        if head.name in _WITH_DEFAULTS and head.value.upper() == "DEFAULT":
            defaults[head.name] = record
        else:
            records[head.name].append(record)
    return Record(general, report), records


@contextmanager
def blaming(setting: Setting) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise setting.error(str(refusal)) from refusal
