"""TopologyPlugin, and topology.conf."""

import os
from typing import Any

from rota.engine.syntax import hostlist
from rota.slurmconf.lines import Files
from rota.slurmconf.names import HostLists, rota_name
from rota.slurmconf.records import Record
from rota.slurmconf.settings import Place, Setting

_LINE_KEY = {"tree": "switchname", "block": "blockname"}


class Topology:
    def __init__(self, general: Record, files: Files, hosts: HostLists) -> None:
        self._general, self._report, self._hosts = general, general.report, hosts
        self._plugin = general.take("topologyplugin")
        self._path = files.beside("topology.conf")
        self.records: list[Record] = []
        self.origins: dict[str, Setting] = {}
        """By the field of Rota's configuration that each became."""
        self._is_read = self._is_described(files.beside("topology.yaml"))
        if self._is_read:
            self.records = [Record(line, self._report) for line in files.read(self._path)]

    def _is_described(self, yaml_path: str) -> bool:
        plugin, report = self._plugin, self._report
        if os.path.exists(yaml_path):
            why = "Rota does not read it: write its default topology as [[switches]] or [[blocks]]"
            report.dropped(Setting(Place(yaml_path), "the topology", ""), why)
        elif plugin and plugin.plugin() in _LINE_KEY:
            if os.path.exists(self._path):
                return True
            report.dropped(plugin, "there is no topology.conf beside slurm.conf")
        elif plugin and plugin.plugin() not in ("none", "default", "flat"):
            report.dropped(plugin, "Rota has the topologies flat, tree and block")
        elif os.path.exists(self._path):
            why = "Slurm ignores it without TopologyPlugin=topology/tree or topology/block"
            report.dropped(Setting(Place(self._path), "the topology", ""), why)
        return False

    def sections(self) -> dict[str, Any]:
        wait = self._general.take_option("schedulerparameters", "max_switch_wait")
        topology: dict[str, Any] = {"plugin": None, "max_switch_wait_s": wait and wait.number()}
        kind = self._plugin.plugin() if self._plugin else ""
        if self._plugin is None or kind not in _LINE_KEY:
            return {"topology": topology | {"plugin": "flat" if kind == "flat" else None}}
        field = "switches" if kind == "tree" else "blocks"
        parts: list[dict[str, Any]] = []
        for record in self.records:
            if (name := record.take(_LINE_KEY[kind])) and (part := self._part(record, name)):
                self.origins[f"{field}.{len(parts)}"] = name
                parts.append(part)
            if kind == "block" and (sizes := record.take("blocksizes")):
                self.origins["topology.block_sizes"] = sizes
                topology["block_sizes"] = [sizes._replace(value=n).number() for n in sizes.items()]
        if not parts:
            if self._is_read:
                self._report.dropped(self._plugin, f"topology.conf has no {field}")
            return {"topology": topology | {"block_sizes": None}}
        ranks = "switchasnoderank" if kind == "tree" else "blockasnoderank"
        topology["rank_nodes"] = bool(self._general.take_item("topologyparam", ranks)) or None
        return {"topology": topology | {"plugin": kind}, field: parts}

    def _part(self, record: Record, name: Setting) -> dict[str, Any] | None:
        part = {
            key: hostlist.compress(self._hosts.expand(setting))
            for key in (("nodes", "switches") if name.name == "switchname" else ("nodes",))
            if (setting := record.take(key))
        }
        if not part and name.name == "blockname":
            self._report.dropped(name, "a block needs nodes")
            return None
        return {"name": rota_name(name.value, name, self._report)} | part
