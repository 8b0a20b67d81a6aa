"""The `[[limits]]` sections, with their groups expanded and their caps made definite."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rota.engine.scheduler.site import POOL_FIELD, Site
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist
from rota.engine.syntax.selectors import Groups, Selector
from rota.events.config import Config, LimitConfig
from rota.events.model import CPUS, GPU, MEMORY

JOBS = "jobs"
TOGETHER = -1
"""Stands in for a node's number where one count covers all of a rule's hosts."""

DIMENSIONS = ("user", "project", "partition", "host")


class Owner(NamedTuple):
    """A job, in the dimensions that do not depend on where it is placed."""

    user: str
    project: str
    partition: str


def selectors(config: Config, groups: Groups, at: int) -> dict[str, Selector]:
    """By dimension. To name a project is to name its sub-accounts too."""
    section = config.limits[at]
    found = {}
    for dimension in DIMENSIONS:
        key = f"per_{dimension}" if getattr(section, f"per_{dimension}") else f"{dimension}s"
        words = getattr(section, key)
        if dimension == "host":
            expand = partial(hostlist.expand, field=f"limits.{at}.{key}")
            found[dimension] = groups.selector(words, expand)
        elif dimension == "project":
            found[dimension] = groups.selector(words, partial(_with_sub_accounts, config))
        else:
            found[dimension] = groups.selector(words)
    return found


def _with_sub_accounts(config: Config, name: str) -> list[str]:
    names = [name]
    for parent in names:
        names += [account.name for account in config.accounts if account.parent == parent]
    return names


def written_caps(section: LimitConfig) -> dict[str, int | str]:
    caps = {JOBS: section.jobs, CPUS: section.cpus, MEMORY: section.memory_mib, GPU: section.gpus}
    return {name: cap for name, cap in caps.items() if cap is not None} | section.resources


class Rule:
    def __init__(self, site: Site, at: int) -> None:
        section = site.config.limits[at]
        chosen = selectors(site.config, site.groups, at)
        self.name, self.per_host = section.name, bool(section.per_host)
        self.users, self.projects, self.partitions, hosts = chosen.values()
        self._each = [bool(getattr(section, f"per_{name}")) for name in Owner._fields]
        named = site.groups.selector(section.per_project).included or ()
        families = sorted((_with_sub_accounts(site.config, name) for name in named), key=len)
        self._head_of = {name: family[0] for family in reversed(families) for name in family}
        """A sub-account counts towards the nearest account above it that the rule names."""
        self.nodes = site.all_nodes if hosts.included is None else site.among(hosts.included)
        self.nodes &= ~site.among(hosts.excluded)
        self.stake = 1 << len(site.capacity) + at
        """Jobs under one rule may compete, as do jobs that share a node or a licence."""
        self.caps = [self._cap(site, *each) for each in written_caps(section).items()]

    def matches(self, owner: Owner) -> bool:
        return (
            self.users.matches(owner.user)
            and self.partitions.matches(owner.partition)
            and self.projects.matches(owner.project)
        )

    def key(self, owner: Owner) -> tuple[str | None, ...]:
        """Owners with the same key are counted together."""
        if owner.project in self._head_of:
            owner = owner._replace(project=self._head_of[owner.project])
        return tuple(value if each else None for value, each in zip(owner, self._each, strict=True))

    def _cap(self, site: Site, resource: str, written: int | str) -> "Cap":
        pool = site.pools.get(resource)
        nodes, field = (self.nodes, resource) if pool is None else (1 << pool, POOL_FIELD)
        mask = site.space.masks.get(field, 0)
        shift = max(0, (mask & -mask).bit_length() - 1)
        if isinstance(written, int):
            return Cap(self, resource, written, nodes, mask, shift, defaultdict(lambda: written))
        totals = {node: (site.capacity[node] & mask) >> shift for node in members(nodes)}
        totals = totals if self.per_host else {TOGETHER: sum(totals.values())}
        hundredths = round(float(written.rstrip("% ")) * 100)
        most = {place: total * hundredths // 10_000 for place, total in totals.items()}
        return Cap(self, resource, written, nodes, mask, shift, most)


@dataclass(eq=False, slots=True)
class Cap:
    """One resource of one rule."""

    rule: Rule
    resource: str
    written: int | str
    nodes: int
    """Where it is counted: on these nodes, or in this licence pool."""
    mask: int
    shift: int
    most: dict[int, int]
    """By place: a node's number, or TOGETHER."""

    def amount(self, vector: int) -> int:
        return 1 if self.resource == JOBS else (vector & self.mask) >> self.shift

    def charges(self, holdings: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """For a job that holds these vectors on these nodes: each place, and its amount."""
        nodes = self.nodes
        amounts = [
            (node, amount)
            for node, vector in holdings
            if nodes >> node & 1 and (amount := self.amount(vector))
        ]
        if self.rule.per_host or not amounts:
            return amounts
        return [(TOGETHER, 1 if self.resource == JOBS else sum([each for _, each in amounts]))]
