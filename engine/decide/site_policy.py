"""What makes the limits, topology, preemption, calendar and partitions' roles valid."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches

from rota.engine.scheduler.cpu_sets import CpuSets
from rota.engine.scheduler.hours.prime import prime_time
from rota.engine.scheduler.limits.rules import DIMENSIONS, JOBS, selectors, written_caps
from rota.engine.scheduler.preemption import qos_levels
from rota.engine.scheduler.site import destinations
from rota.engine.scheduler.topology import build_topology
from rota.engine.syntax import hostlist, unknown
from rota.engine.syntax.amounts import is_gpu
from rota.engine.syntax.selectors import ALL, Groups
from rota.engine.syntax.times import parse_instant
from rota.errors import Refusal
from rota.events.config import (
    CalendarConfig,
    Config,
    HolidayTable,
    PartitionConfig,
    PreemptionConfig,
)
from rota.events.model import CPUS, GPU, MEMORY
from rota.units import parse_mib

_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,2})?) ?%")
_KEY_OF = {JOBS: "jobs", CPUS: "cpus", MEMORY: "memory_mib", GPU: "gpus"}


def check_site_policy(config: Config) -> None:
    groups = Groups(config.groups)
    for at, partition in enumerate(config.partitions):
        _check_role(config, partition, f"partitions.{at}")
        _check_ranges(partition, f"partitions.{at}")
        _check_words(
            "QOS", partition.qos, {each.name for each in config.qos}, config, f"partitions.{at}.qos"
        )
        if accounts := {each.name for each in config.accounts}:
            _check_words(
                "account", partition.accounts, accounts, config, f"partitions.{at}.accounts"
            )
    CpuSets(config).check()
    for at in range(len(config.limits)):
        _check_selectors(config, groups, at)
        _check_caps(config, at)
    build_topology(config)
    if config.topology.rank_nodes and not (config.switches or config.blocks):
        raise Refusal("nodes are ranked by a tree or by blocks", "topology.rank_nodes")
    _check_preemption(config)
    _check_calendar(config)
    for field, path in (
        ("scheduler.dump_file", config.scheduler.dump_file),
        ("calendar.holidays_file", config.calendar.holidays_file),
        ("calendar.dedicated_file", config.calendar.dedicated_file),
    ):
        if path and not path.startswith("/"):
            raise Refusal("give an absolute path, on the controller's machine", field)


def doubts_about(config: Config, nodes: Collection[str], users: Collection[str]) -> Iterator[str]:
    """What is valid, and yet probably does not do what was meant."""
    preemption, listed = (
        config.preemption,
        {name for each in config.groups.values() for name in each},
    )
    if preemption.by == "none" and preemption != PreemptionConfig():
        yield "preemption is off until `by` is set under [preemption]"
    for limit in config.limits:
        for word in (each.lstrip("~") for each in (*limit.users, *limit.per_user)):
            is_known = word in config.groups or word in listed or word in users or word == ALL
            if not is_known and (close := get_close_matches(word, config.groups, 1, 0.75)):
                yield f"limit {limit.name} takes {word} for a user; is group {close[0]} meant?"
        for word in (each.lstrip("~") for each in (*limit.hosts, *limit.per_host)):
            is_known = word in config.groups or word.lower() == ALL
            if (
                nodes
                and not is_known
                and not any(map(nodes.__contains__, hostlist.expand(word, "")))
            ):
                yield f"limit {limit.name} names {word}, which is no group or joined node"


def _check_words(
    kind: str, words: tuple[str, ...], known: set[str], config: Config, field: str
) -> None:
    for name in (word.removeprefix("~") for word in words):
        if name not in known and name not in config.groups and name.lower() != "all":
            raise unknown(kind, name, known, field)


def _check_role(config: Config, partition: PartitionConfig, field: str) -> None:
    roles = {each.name: each.role for each in config.partitions}
    if partition.routes_to and partition.role not in ("routing", "special"):
        raise Refusal(
            'only a partition with role = "routing" or "special" routes', f"{field}.routes_to"
        )
    for name in partition.routes_to:
        if name not in roles:
            raise unknown("partition", name, roles, f"{field}.routes_to")
        if roles[name] != "batch":
            problem = f"jobs are routed to batch partitions, and {name} is {roles[name]}"
            raise Refusal(problem, f"{field}.routes_to")
    routes = destinations(config, partition)
    if not routes:
        raise Refusal("there is no batch partition to route to; add one", f"{field}.role")
    plain = PartitionConfig(partition.name)
    for key in ("nodes", "cpu_set", "oversubscribe", "exclusive", "preempt_mode", "grace_s"):
        if routes != [partition] and getattr(partition, key) != getattr(plain, key):
            raise Refusal(f"its jobs run elsewhere: set {key} where they run", f"{field}.{key}")
    if partition.role == "special" and not (partition.users or partition.accounts):
        problem = "its jobs go ahead of all others, so list the users or accounts that may use it"
        raise Refusal(problem, f"{field}.role")


def _check_ranges(partition: PartitionConfig, field: str) -> None:
    for least, most in (
        ("default_time_s", "max_time_s"),
        ("min_time_s", "max_time_s"),
        ("min_nodes", "max_nodes"),
    ):
        if (getattr(partition, least) or 0) > (getattr(partition, most) or float("inf")):
            raise Refusal(f"{least} is above {most}; lower it, or raise that", f"{field}.{least}")


def _check_selectors(config: Config, groups: Groups, at: int) -> None:
    section, field = config.limits[at], f"limits.{at}"
    keys = [(f"{dimension}s", f"per_{dimension}") for dimension in DIMENSIONS]
    for together, each in keys:
        if getattr(section, together) and getattr(section, each):
            problem = f"give {together} to count them together, or {each} to count each, not both"
            raise Refusal(problem, f"{field}.{each}")
    if not any(getattr(section, key) for pair in keys for key in pair):
        raise Refusal('a limit needs a selector, such as per_user = ["all"]', field)
    selectors(config, groups, at)
    names = {each.name for each in config.partitions}
    routing = {each.name for each in config.partitions if destinations(config, each) != [each]}
    for key in ("partitions", "per_partition"):
        _check_words("partition", getattr(section, key), names, config, f"{field}.{key}")
        if named := routing.intersection(word.lstrip("~") for word in getattr(section, key)):
            problem = f"no job runs in {min(named)}: name the partitions that it routes to"
            raise Refusal(problem, f"{field}.{key}")
    accounts = {each.name for each in config.accounts}
    for key in ("projects", "per_project") if accounts else ():
        _check_words("account", getattr(section, key), accounts, config, f"{field}.{key}")


def _check_caps(config: Config, at: int) -> None:
    section = config.limits[at]
    known = {*config.licenses, *(name for nodes in config.nodes for name in nodes.resources)}
    for name in section.resources:
        field = f"limits.{at}.resources"
        if name in _KEY_OF:
            raise Refusal(f"use the key {_KEY_OF[name]} for this", field)
        if name not in known and not is_gpu(name):
            raise unknown("licence or named resource", name, known, field)
        if name in config.licenses and (section.hosts or section.per_host):
            raise Refusal(f"licence {name} belongs to no host; give it a limit of its own", field)
    if not (caps := written_caps(section)):
        raise Refusal("a limit needs a cap, such as jobs = 2 or cpus = 64", f"limits.{at}")
    for name, cap in caps.items():
        if isinstance(cap, str) and not (
            (share := _PERCENTAGE.fullmatch(cap)) and float(share[1]) <= 100
        ):
            expected = 'a whole number, or a percentage of at most 100 such as "50%"'
            with suppress(ValueError):
                expected += f": for {cap} write {parse_mib(cap)}" * (name == MEMORY)
            raise Refusal(f"expected {expected}", f"limits.{at}.{_KEY_OF.get(name, 'resources')}")


def _check_preemption(config: Config) -> None:
    names = {qos.name for qos in config.qos}
    for at, qos in enumerate(config.qos):
        if qos.preempts and config.preemption.by != "qos":
            raise Refusal('this needs by = "qos" under [preemption]', f"qos.{at}.preempts")
        for name in qos.preempts:
            if name not in names:
                raise unknown("QOS", name, names, f"qos.{at}.preempts")
    qos_levels(config)


def _check_calendar(config: Config) -> None:
    calendar = config.calendar
    prime = prime_time(calendar, HolidayTable())
    for key in ("max_prime_s", "small_max_prime_s", "prime_drain", "early_release_s"):
        is_set = getattr(calendar, key) != getattr(CalendarConfig(), key)
        if is_set and not (calendar.prime_time or calendar.holidays_file):
            raise Refusal('this needs prime_time, such as "08:00-17:00"', f"calendar.{key}")
    for key in ("small_max_prime_s", "small_max_time_s"):
        if getattr(calendar, key) is not None and not calendar.small_job_nodes:
            raise Refusal("this needs small_job_nodes, to say which are small", f"calendar.{key}")
    for key, windows in (("dedicated_times", config.dedicated_times), ("outages", config.outages)):
        for at, window in enumerate(windows):
            field = f"{key}.{at}"
            hostlist.expand(window.nodes, f"{field}.nodes")
            start_us = parse_instant(window.start, prime.zone, f"{field}.start")
            if parse_instant(window.end, prime.zone, f"{field}.end") <= start_us:
                raise Refusal("the window must end after it starts", f"{field}.end")
