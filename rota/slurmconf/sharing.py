"""How jobs share nodes and give way to each other: SelectType, preemption and gang scheduling."""

from typing import Any

from rota.slurmconf.records import Record

DEFAULT_SHARERS = 4
MAX_SHARERS = 64

_MODES = ("off", "cancel", "requeue", "suspend")
_UNITS = ("cpu", "core", "socket", "memory", "cpu_memory", "core_memory", "socket_memory")
_PREEMPTION_BY = {"none": "none", "partition_prio": "tier", "qos": "qos"}


class Sharing:
    def __init__(self, general: Record, has_threads: bool) -> None:
        self._general, self._report = general, general.report
        self._whole_nodes = self._read_selection(has_threads)
        kind = general.take("preempttype")
        self._by = _PREEMPTION_BY.get(kind.plugin(), "none") if kind else "none"
        if kind and kind.plugin() not in _PREEMPTION_BY:
            self._report.dropped(kind, "Rota preempts by partition tier or by QOS")
        elif kind and self._by == "qos":
            how = "nothing is preempted until you copy each QOS's Preempt list to its `preempts`"
            self._report.changed(kind, how)
        self._gang = general.take_item("preemptmode", "gang") is not None
        self._mode = self._read_mode(general) or "off"
        self._suspends = self._mode == "suspend"

    def _read_selection(self, has_threads: bool) -> bool:
        general = self._general
        select, parameters = general.take("selecttype"), general.peek("selecttypeparameters")
        whole_nodes = select is not None and select.plugin() == "linear"
        if select and select.plugin() not in ("linear", "cons_res", "cons_tres"):
            self._report.dropped(select, "Rota hands out CPUs, memory and resources, as cons_tres")
        counts_memory = False
        for unit in _UNITS:
            if item := general.take_item("selecttypeparameters", f"cr_{unit}"):
                counts_memory |= "memory" in unit
                if "socket" in unit or ("core" in unit and has_threads):
                    how = f"Rota hands out single CPUs, so jobs may share a {unit.split('_')[0]}"
                    self._report.changed(item, how)
        if parameters and not counts_memory:
            self._report.changed(parameters, "Rota also counts the memory that jobs ask for")
        elif parameters and not any(map(general.peek, ("defmempercpu", "defmempernode"))):
            how = "a job without --mem or a DefMemPerCPU reserves no memory, where Slurm gives all"
            self._report.changed(parameters, how)
        return whole_nodes

    def _read_mode(self, record: Record) -> str | None:
        given = {mode: item for mode in _MODES if (item := record.take_item("preemptmode", mode))}
        if len(given) > 1:
            raise next(iter(given.values())).error("give one of OFF, CANCEL, REQUEUE and SUSPEND")
        for mode, item in given.items():
            if mode != "off" and self._by == "none":
                self._report.dropped(item, "without a PreemptType, nothing is preempted")
        return next(iter(given), None)

    def partition_keys(self, record: Record) -> dict[str, Any]:
        gang = record.take_item("preemptmode", "gang") is not None
        written, mode = record.peek("preemptmode"), self._read_mode(record)
        keys = self._oversubscription(record, gang or (self._gang and mode != "off"))
        grace = record.take("gracetime")
        if self._by == "tier":
            self._suspends |= mode == "suspend"
            return keys | {"preempt_mode": mode, "grace_s": grace.number() if grace else None}
        for setting in (written if mode and self._by == "qos" else None, grace):
            if setting and setting.value != "0":
                self._report.dropped(setting, "Slurm uses it only with preempt/partition_prio")
        return keys

    def _oversubscription(self, record: Record, gang: bool) -> dict[str, Any]:
        setting = record.take("oversubscribe", "shared")
        kind, _, count = (setting.value.lower() if setting else "no").partition(":")
        keys: dict[str, Any] = {"exclusive": self._whole_nodes or kind == "exclusive" or None}
        if setting is None or kind in ("no", "exclusive"):
            return keys
        if kind not in ("yes", "force") or not (count or "1").isdecimal() or len(count) > 9:
            raise setting.error("expected NO, EXCLUSIVE, YES[:COUNT] or FORCE[:COUNT]")
        sharers = int(count or DEFAULT_SHARERS)
        if sharers > 1 and kind == "force" and gang:
            keys["oversubscribe"] = min(sharers, MAX_SHARERS)
            if sharers > MAX_SHARERS:
                self._report.changed(setting, f"at most {MAX_SHARERS} jobs take turns")
        elif sharers > 1:
            why = "jobs never run on one CPU at once; with `oversubscribe`, they all take turns"
            self._report.dropped(setting, why)
        return keys

    def preemption(self) -> dict[str, Any]:
        """Call it after the partitions have been read."""
        general = self._general
        youngest = [
            general.take_item("schedulerparameters", "preempt_youngest_first"),
            general.take_item("preemptparameters", "youngest_first"),
        ]
        if self._by == "none":
            return {}
        exempt = general.take("preemptexempttime")
        exempt_s = exempt.exact_duration_s() if exempt else 0
        if exempt and exempt_s and self._suspends:
            self._report.changed(exempt, "in Rota it also keeps a job from being suspended")
        if by_priority := general.take_item("preemptmode", "priority"):
            self._report.changed(by_priority, "age and fair share do not count in the comparison")
        return {
            "by": self._by,
            "mode": self._mode,
            "exempt_s": exempt_s or None,
            "needs_higher_priority": bool(by_priority) or None,
            "youngest_first": any(youngest) or None,
        }
