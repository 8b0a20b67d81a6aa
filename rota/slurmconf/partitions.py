"""PartitionName lines, and the QOS, groups and limits that they call for."""

import grp
import pwd
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rota.engine.syntax import hostlist
from rota.slurmconf.names import rota_name
from rota.slurmconf.nodes import Nodes
from rota.slurmconf.records import Record
from rota.slurmconf.scheduling import memory_per_cpu_mib
from rota.slurmconf.settings import Setting
from rota.slurmconf.sharing import Sharing

_STATES = ("up", "down", "drain", "inactive")
_DEFAULT_QOS = "normal"


class Partitions:
    def __init__(self, general: Record, nodes: Nodes, sharing: Sharing) -> None:
        self._report, self._nodes, self._sharing = general.report, nodes, sharing
        self._bars_root = general.is_yes("disablerootjobs")
        self._qos = {_DEFAULT_QOS: None}
        self._groups: dict[str, list[str]] = {}
        self._limits: list[dict[str, Any]] = []

    def sections(self, records: Sequence[Record]) -> dict[str, Any]:
        sections: dict[str, dict[str, Any]] = {}
        for record in records:
            name = rota_name(record.head.value, record.head, self._report)
            if name in sections:
                self._report.dropped(record.head, f"an earlier line defines {name}, and counts")
                record.take_rest()
            else:
                sections[name] = self._section(name, record)
        defaults = [section for section in sections.values() if section["default"]]
        for overruled in defaults[:-1]:  # As in Slurm.
            overruled["default"] = None
        if records and not defaults:
            how = "no partition is the default, so jobs that name none go to this first one"
            self._report.changed(records[0].head, how)
        if any(section["priority"] is not None for section in sections.values()):
            for section in sections.values():
                section["priority"] = 1 if section["priority"] is None else section["priority"]
        return {
            "partitions": list(sections.values()),
            "qos": [{"name": name} for name in self._qos] if len(self._qos) > 1 else [],
            "groups": self._groups,
            "limits": self._limits,
        }

    def _section(self, name: str, record: Record) -> dict[str, Any]:
        state = record.take("state")
        if state and state.value.lower() not in _STATES:
            raise state.error("expected UP, DOWN, DRAIN or INACTIVE")
        cap = record.take("maxcpuspernode")
        if cap and (cpus := cap.limit()) is not None:
            limit = {"name": f"{name[:100]}-cpus-per-node", "partitions": [name]}
            self._limits.append(limit | {"per_host": ["all"], "cpus": cpus})
        return {
            "name": name,
            "nodes": self._node_list(record.take("nodes")),
            "default": record.is_yes("default") or None,
            "state": state and state.value.lower(),
            "tier": record.number("priority", "prioritytier"),
            "priority": record.number("priority", "priorityjobfactor"),
            **self._times(record),
            **self._sizes(record),
            "default_memory_per_cpu_mib": memory_per_cpu_mib(record),
            "users": self._users(record) or None,
            "accounts": self._accounts(record) or None,
            "qos": self._allowed_qos(record) or None,
            **self._sharing.partition_keys(record),
        }

    def _node_list(self, setting: Setting | None) -> str:
        if setting and hostlist.is_all(setting.value):
            return "ALL"
        hosts = self._nodes.resolve(setting) if setting else []
        return hostlist.compress(sorted(hosts, key=hostlist.natural_order))

    def _times(self, record: Record) -> dict[str, int | None]:
        default, most = record.take("defaulttime"), record.take("maxtime")
        default_s = default.duration_s() if default and default.value.upper() != "NONE" else None
        most_s = most.duration_s() if most else None
        if most and most_s == 0:
            self._report.changed(most, "a limit is at least 1 s; `state` is the way to close it")
            most_s = 1
        if default and default_s and most_s and default_s > most_s:
            why = f"Slurm ignores it in {record.head.value}, where it is above MaxTime"
            self._report.dropped(default, why)
            default_s = None
        elif default and default_s == 0:
            self._report.dropped(default, "a job without a time limit gets MaxTime")
        return {"default_time_s": default_s or None, "max_time_s": most_s}

    def _sizes(self, record: Record) -> dict[str, int | None]:
        least, most = record.take("minnodes"), record.take("maxnodes")
        fewest, widest = least.number() if least else 0, most.limit() if most else None
        if most and widest == 0:
            self._report.changed(most, "a limit is at least 1; `state` is the way to close it")
            widest = 1
        if least and widest and fewest > widest:
            self._report.dropped(least, "it is above MaxNodes")
            fewest = 0
        return {"min_nodes": fewest if fewest > 1 else None, "max_nodes": widest}

    def _users(self, record: Record) -> list[str]:
        own = record.take("disablerootjobs")
        barred = ["~root"] * (own.is_yes() if own else self._bars_root)
        groups = record.take("allowgroups")
        if (root_only := record.take("rootonly")) and root_only.is_yes():
            self._report.changed(root_only, "only root's own jobs may run there")
            return ["root", *barred]
        if groups is None or groups.value.upper() == "ALL":
            return barred
        return [*(self._group(each, groups) for each in groups.items()), *(barred or ["root"])]

    def _group(self, unix_name: str, setting: Setting) -> str:
        """Leaving it out would open the partition to everyone."""
        name = rota_name(f"unix-{unix_name}", setting, self._report)
        if name not in self._groups:
            try:
                group = grp.getgrnam(unix_name)
                members = {*group.gr_mem, *self._by_primary_group.get(group.gr_gid, ())}
            except KeyError:
                members = set()
            self._groups[name] = [
                rota_name(each, setting, self._report) for each in sorted(members)
            ]
        how = f"Rota does not follow Unix groups: {name} under [groups] has the members known here"
        self._report.changed(
            setting, f"{how} ({len(self._groups[name]) or 'none'}); keep it current"
        )
        return name

    @cached_property
    def _by_primary_group(self) -> dict[int, list[str]]:
        users: dict[int, list[str]] = {}
        for user in pwd.getpwall():
            users.setdefault(user.pw_gid, []).append(user.pw_name)
        return users

    def _accounts(self, record: Record) -> list[str]:
        setting, words = self._access_list(record, "accounts")
        if setting:
            how = "anyone may name any account until you add [[accounts]] from Slurm's database"
            self._report.changed(setting, how)
        return words

    def _allowed_qos(self, record: Record) -> list[str]:
        setting, words = self._access_list(record, "qos")
        self._qos |= dict.fromkeys(word.removeprefix("~") for word in words)
        if setting:
            how = "each QOS is open to all and has no limits; those are in Slurm's database"
            is_barred = (_DEFAULT_QOS not in words and words[0][0] != "~") or "~normal" in words
            self._report.changed(setting, how + ". Jobs there need --qos" * is_barred)
        return words

    def _access_list(self, record: Record, kind: str) -> tuple[Setting | None, list[str]]:
        allow = record.peek(f"allow{kind}")
        if allow and allow.value.upper() == "ALL":
            record.take(f"allow{kind}")
            setting = record.take(f"deny{kind}")
        else:
            setting = record.take(f"allow{kind}", f"deny{kind}")
        if setting is None or not setting.items():
            return None, []
        mark = "" if setting is allow else "~"
        names = (rota_name(each.lower(), setting, self._report) for each in setting.items())
        return setting, [mark + name for name in dict.fromkeys(names)]
