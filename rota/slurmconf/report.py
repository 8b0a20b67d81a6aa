"""What an import has to say about the settings that it did not carry over as they were."""

from typing import Literal

from msgspec import Struct

from rota.slurmconf.settings import Setting

Kind = Literal["changed", "not carried over", "not needed"]


class Note(Struct):
    kind: Kind
    key: str
    setting: str
    """With its value, unless that may be a secret."""
    reason: str
    places: list[str]
    """Each `FILE:LINE` that has it, or a whole `FILE`."""


class Report:
    def __init__(self) -> None:
        self._notes: dict[tuple[Kind, str, str], tuple[Setting, str, dict[str, None]]] = {}

    def changed(self, setting: Setting, how: str) -> None:
        self._add("changed", setting, str(setting), how)

    def dropped(self, setting: Setting, why: str) -> None:
        self._add("not carried over", setting, str(setting), why)

    def dropped_key(self, setting: Setting, why: str) -> None:
        self._add("not carried over", setting, setting.key, why)

    def needless(self, setting: Setting, why: str) -> None:
        self._add("not needed", setting, setting.key, why)

    def _add(self, kind: Kind, setting: Setting, shown: str, reason: str) -> None:
        # Many sites give each node a line, and one note will do for them all.
        subject = setting.name if setting.name == "nodename" else shown.lower()
        _, _, places = self._notes.setdefault((kind, subject, reason), (setting, shown, {}))
        places[str(setting.place)] = None

    def notes(self) -> list[Note]:
        """By kind, and then by place."""
        ordered = sorted(self._notes.items(), key=lambda each: (each[0][0], each[1][0].place))
        return [
            Note(kind, first.key, shown, reason, list(places))
            for (kind, _, reason), (first, shown, places) in ordered
        ]
