"""NodeName, NodeSet and DownNodes lines."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rota.engine.syntax import hostlist
from rota.engine.syntax.cpu_sets import parse_cpu_set
from rota.slurmconf.gres import GresConf
from rota.slurmconf.names import HostLists, rota_name
from rota.slurmconf.records import Record, blaming
from rota.slurmconf.report import Report
from rota.slurmconf.settings import Setting

MAX_WEIGHT = 2**32

_LAYOUT = ("boards", "socketsperboard", "sockets", "corespersocket", "threadspercore")
_CLOSING_VERBS = {"down": "down", "drain": "drain", "fail": "drain", "failing": "drain"}


class Nodes:
    def __init__(self, hosts: HostLists, gres: GresConf, report: Report) -> None:
        self._hosts, self._gres, self._report = hosts, gres, report
        self.names: dict[str, None] = {}
        self.has_threads = False
        """Whether any node counts several CPUs to a core."""
        self._alike: dict[str, tuple[dict[str, Any], list[str]]] = {}
        self._with_feature: dict[str, list[list[str]]] = defaultdict(list)
        self._sets: dict[str, list[str]] = {}

    def add(self, record: Record) -> None:
        head = record.head
        if hostlist.is_all(head.value):
            raise head.error("ALL is a reserved word")
        listed = self._hosts.expand(head)
        hosts = [host for host in listed if host not in self.names]
        if len(hosts) < len(listed):
            again = _brief([host for host in listed if host in self.names])
            self._report.dropped(head, f"an earlier line has defined {again}, and that one counts")
        self.names |= dict.fromkeys(hosts)
        if len(self.names) > hostlist.MAX_HOSTS:
            raise head.error(f"a site may have {hostlist.MAX_HOSTS} nodes")

        keys = {"cpus": self._cpus(record), "memory_mib": self._memory_mib(record)}
        gres, weight = record.take("gres"), record.take("weight")
        later = {
            "features": self._features(record, hosts) or None,
            "weight": weight.number(MAX_WEIGHT) if weight else None,
        }
        self._hosts.count(head, len(hosts) * len(gres.items()) if gres else 0)
        for group in self._gres.alike(gres, hosts):
            section = keys | (self._gres.keys(gres, group[0]) if gres else {}) | later
            self._alike.setdefault(repr(section), (section, []))[1].extend(group)
        self._note_state(record, "unknown")
        if (hostname := record.take("nodehostname")) and hostname.value != head.value:
            self._report.dropped(hostname, "start each such node's agent with --name NODE")

    def _cpus(self, record: Record) -> int | None:
        given = record.take("cpus", "procs")
        if given is None and not any(map(record.peek, _LAYOUT)):
            how = "without CPUs, Slurm counts one; Rota counts those that the agent finds"
            self._report.changed(record.head, how)
            return None
        boards = record.number("boards") or 1
        cores, threads = record.number("corespersocket") or 1, record.number("threadspercore") or 1
        cpus = given.number() if given else 0
        sockets = record.number("socketsperboard", "sockets") or 0
        sockets *= boards if record.peek("socketsperboard") else 1
        if not sockets and cpus % (cores * threads) == 0:
            sockets = cpus // (cores * threads)
        sockets = sockets or boards
        if cpus not in (sockets, sockets * cores, sockets * cores * threads):
            cpus = sockets * cores * threads
            if given:
                how = f"it does not match the sockets, cores and threads, so Slurm uses {cpus}"
                self._report.changed(given, f"{how}, and that was taken")
        per_core = threads if cpus == sockets * cores * threads else 1
        self.has_threads |= per_core > 1
        return cpus - self._system_cpus(record, cpus, per_core)

    def _system_cpus(self, record: Record, cpus: int, per_core: int) -> int:
        setting = record.take("cpuspeclist", "corespeccount")
        if setting is None:
            return 0
        if setting.name == "corespeccount":
            kept = setting.number() * per_core
        else:
            with blaming(setting):
                listed = parse_cpu_set(setting.value, "list of CPUs")
            cores = {cpu // per_core for cpu in range(listed.bit_length()) if listed >> cpu & 1}
            kept = len(cores) * per_core
        if kept >= cpus:
            raise setting.error("that leaves no CPU for jobs")
        if kept:
            how = "taken off the node's cpus; Rota does not keep those very cores free"
            self._report.changed(setting, how)
        return kept

    def _memory_mib(self, record: Record) -> int | None:
        real_mib = record.number("realmemory")
        if not real_mib:
            how = "without RealMemory, Slurm counts 1 MB; Rota counts what the agent finds"
            self._report.changed(record.head, how)
            return None
        kept = record.take("memspeclimit")
        if kept and kept.number() >= real_mib:
            raise kept.error("that leaves no memory for jobs")
        return real_mib - (kept.number() if kept else 0)

    def _features(self, record: Record, hosts: list[str]) -> list[str]:
        # Of these two spellings, the line's own overrules that of DEFAULT.
        spellings = ("feature", "features")
        own = [name for name in spellings if record.is_own(name)]
        setting = record.take(*(own or spellings))
        for name in spellings:
            record.take_all(name)
        if setting is None or setting.value == "(null)":
            return []
        features = list(dict.fromkeys(setting.items()))
        for feature in features:
            self._with_feature[feature].append(hosts)
        return [rota_name(feature, setting, self._report) for feature in features]

    def add_set(self, record: Record) -> None:
        if record.head.value in self.names:
            raise record.head.error("a node has this name")
        nodes, feature = record.take("nodes"), record.take("feature")
        members = self.resolve(nodes) if nodes else []
        if feature and set(feature.value) & set("&|[]()*"):
            raise feature.error("Rota reads one feature here; list the nodes with Nodes= instead")
        if feature:
            members += (host for hosts in self._with_feature[feature.value] for host in hosts)
            self._hosts.count(feature, len(members))
        self._sets[record.head.value] = members

    def add_down(self, record: Record) -> None:
        self._note_state(record, "down")

    def _note_state(self, record: Record, default: str) -> None:
        setting, reason = record.take("state"), record.take("reason")
        state = setting.value.lower() if setting else default
        if verb := _CLOSING_VERBS.get(state.removesuffix("ed")):
            words = [",".join(record.head.items()), "--reason", reason.value if reason else state]
            why = f"once they have joined, run: rota node {verb} {shlex.join(words)}"
            self._report.dropped(record.head if default == "down" else setting or record.head, why)
        elif setting and state not in ("unknown", "idle"):
            self._report.dropped(setting, "a node takes jobs whenever its agent runs")

    def resolve(self, setting: Setting) -> list[str]:
        """A list of nodes and node sets, or ALL."""
        names = self.names if hostlist.is_all(setting.value) else self._hosts.expand(setting)
        self._hosts.count(setting, sum(len(self._sets.get(name, "1")) for name in names))
        hosts = list(dict.fromkeys(host for name in names for host in self._sets.get(name, [name])))
        if strangers := [host for host in hosts if host not in self.names]:
            how = f"no NodeName line defines {_brief(strangers)}; they count if their agents join"
            self._report.changed(setting, how)
        return hosts

    def sections(self) -> list[dict[str, Any]]:
        """Nodes that are alike share one."""
        return [{"names": hostlist.compress(hosts)} | keys for keys, hosts in self._alike.values()]


def _brief(hosts: Sequence[str]) -> str:
    return hostlist.compress(hosts[:50]) + ",..." * (len(hosts) > 50)
