"""The scheduler, priorities, jobs and licences."""

import re
from collections import Counter
from typing import Any

from rota.slurmconf.names import rota_name
from rota.slurmconf.records import Record
from rota.slurmconf.settings import Setting
from rota.units import MAX_VALUE

DAY_S = 86_400
MAX_HALF_LIFE_DAYS = 30
MAX_ARRAY_SIZE = 10**7
MIN_TIME_SLICE_S = 5

_POLICIES = {"backfill": "backfill", "builtin": "fifo"}
_WEIGHTS = {
    "age": "priorityweightage",
    "fair_share": "priorityweightfairshare",
    "size": "priorityweightjobsize",
    "partition": "priorityweightpartition",
    "qos": "priorityweightqos",
}
_FACTORS_THAT_DIFFER = {
    "fair_share": "the factor is 2^(-usage/share), and users share equally until you add "
    "[[accounts]] from Slurm's database",
    "size": "a job's size is its part of the cluster's CPUs; its nodes do not count",
    "qos": "it has no effect until you give each [[qos]] its priority from Slurm's database",
}


def scheduler(general: Record) -> dict[str, Any]:
    kind, timeout = general.take("schedulertype"), general.take("slurmdtimeout")
    if kind and kind.plugin() not in _POLICIES:
        general.report.dropped(kind, "Rota schedules by itself, with backfill")
    interval = general.take_option("schedulerparameters", "sched_interval")
    return {
        "policy": kind and _POLICIES.get(kind.plugin()),
        "interval_s": _at_least(general, interval, 1),
        "complete_wait_s": general.number("completewait"),
        "reduce_completing_frag": _has(general, "schedulerparameters", "reduce_completing_frag"),
        "node_timeout_s": timeout and (timeout.number() or MAX_VALUE),
        "time_slice_s": _at_least(general, general.take("schedulertimeslice"), MIN_TIME_SLICE_S),
    }


def priority(general: Record) -> dict[str, Any]:
    """A weight that is not given is 0 in Slurm, but not in Rota."""
    kind, report = general.take("prioritytype"), general.report
    keys: dict[str, Any] = dict.fromkeys(_WEIGHTS, 0)
    if kind and kind.plugin() == "basic":
        for name in (*_WEIGHTS.values(), "prioritymaxage", "prioritydecayhalflife"):
            if setting := general.take(name):
                report.dropped(setting, "Slurm ignores it under priority/basic")
        return keys
    if kind and kind.plugin() not in ("multifactor", "multifactor2"):
        report.changed(kind, "read as priority/multifactor")
    weights = {key: each for key, name in _WEIGHTS.items() if (each := general.take(name))}
    policy, favours_small = general.peek("schedulertype"), general.is_yes("priorityfavorsmall")
    for key, setting in weights.items():
        keys[key] = weight = min(MAX_VALUE, setting.number(2**32))
        if weight < setting.number(2**32):
            report.changed(setting, f"cut to {MAX_VALUE}; scale all the weights down instead")
        if not weight:
            continue
        if kind is None:
            report.changed(setting, "before 23.11, Slurm ignores it without a PriorityType")
        if key == "size" and favours_small:
            keys[key] = 0
            report.dropped(setting, "with PriorityFavorSmall; Rota's factor favours large jobs")
        elif policy and policy.plugin() == "builtin" and key in ("age", "fair_share", "size"):
            report.changed(setting, 'only policy = "backfill" uses it, and this is fifo')
        elif key in _FACTORS_THAT_DIFFER:
            report.changed(setting, _FACTORS_THAT_DIFFER[key])
    if age := general.take("prioritymaxage"):
        keys["max_age_s"] = MAX_VALUE if age.duration_s() is None else age.duration_s() or 1
    if half_life := general.take("prioritydecayhalflife"):
        seconds = half_life.duration_s() or MAX_VALUE  # 0 is no decay.
        keys["half_life_days"] = days = max(1, min(MAX_HALF_LIFE_DAYS, round(seconds / DAY_S)))
        if days * DAY_S != seconds:
            how = f"Rota takes 1 to {MAX_HALF_LIFE_DAYS} whole days, so it is {days}"
            report.changed(half_life, how)
    if keys["fair_share"]:
        keys["cpus_per_gpu"] = 0  # Slurm charges for CPUs alone.
    return keys


def jobs(general: Record) -> dict[str, Any]:
    size, age = general.take("maxarraysize"), general.take("minjobage")
    lists = ("schedulerparameters", "dependencyparameters")
    kills = [_has(general, name, "kill_invalid_depend") for name in lists]
    return {
        "kill_wait_s": general.number("killwait"),
        "default_memory_per_cpu_mib": memory_per_cpu_mib(general),
        "max_array_size": _at_least(general, size, 1, MAX_ARRAY_SIZE),
        "kill_on_invalid_dependency": any(kills) or None,
        "keep_ended_s": age and (age.number() or MAX_VALUE),
    }


def memory_per_cpu_mib(record: Record) -> int | None:
    """Of the cluster or of a partition."""
    per_cpu, per_node = record.take("defmempercpu"), record.peek("defmempernode")
    if per_cpu and per_node and per_node.limit():
        record.report.dropped(per_cpu, "Slurm ignores it where DefMemPerNode is set")
        return None
    return (per_cpu and per_cpu.limit()) or None


def licenses(general: Record) -> dict[str, int]:
    counts = Counter[str]()
    if setting := general.take("licenses"):
        for item in filter(None, re.split(r"[,;\s]+", setting.value)):
            name, _, count = item.partition(":")
            if not re.fullmatch("[0-9]{0,9}", count):
                raise setting.error(f"expected NAME or NAME:COUNT, not {item[:60]}")
            counts[rota_name(name, setting, general.report)] += int(count or 1)
    return dict(counts)


def _has(general: Record, name: str, item: str) -> bool | None:
    return bool(general.take_item(name, item)) or None


def _at_least(
    general: Record, setting: Setting | None, least: int, most: int = MAX_VALUE
) -> int | None:
    if setting and setting.number(most) < least:
        general.report.changed(setting, f"raised to {least}, the least that Rota takes")
    return max(least, setting.number(most)) if setting else None
