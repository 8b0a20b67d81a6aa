"""Converts a Slurm site's files into Rota's configuration.

Each subject takes the settings that it can carry over. What is left in the records is reported, so
no setting is lost in silence.
"""

import itertools
import os
import tomllib
from typing import NamedTuple

from rota.engine import discovery
from rota.engine.config_file import MAX_FILE_BYTES, format_config
from rota.engine.config_types import to_config
from rota.engine.decide.configure import check_config
from rota.engine.scheduler.plugins import PluginHost
from rota.errors import Refusal, RotaError
from rota.events.config import Config
from rota.slurmconf import scheduling, scripts
from rota.slurmconf.gres import GresConf
from rota.slurmconf.leftovers import Leftovers
from rota.slurmconf.lines import Files
from rota.slurmconf.names import HostLists
from rota.slurmconf.nodes import Nodes
from rota.slurmconf.partitions import Partitions
from rota.slurmconf.records import Record, gather
from rota.slurmconf.report import Note, Report
from rota.slurmconf.settings import Place, Setting
from rota.slurmconf.sharing import Sharing
from rota.slurmconf.topology import Topology

__all__ = ["Imported", "Note", "import_site"]


class Imported(NamedTuple):
    toml: str
    """Only the keys that the site's files decide. `rota config check` accepts it."""
    config: Config
    node_count: int
    notes: list[Note]


def import_site(path: str) -> Imported:
    """`path` is slurm.conf, or its directory."""
    path = os.path.join(path, "slurm.conf") if os.path.isdir(path) else path
    report, hosts = Report(), HostLists()
    files = Files(path, report)
    general, records = gather(files.read(path), report)
    if not records["nodename"] and not records["partitionname"]:
        raise RotaError(f"{path} has no NodeName or PartitionName line; is it a slurm.conf?")
    gres_path = files.beside("gres.conf")
    gres_lines = files.read(gres_path) if os.path.exists(gres_path) else []
    gres_records = [Record(line, report) for line in gres_lines]
    gres = GresConf(gres_records, hosts, report)
    nodes = Nodes(hosts, gres, report)
    for kind, add in (("nodename", nodes.add), ("nodeset", nodes.add_set)):
        for record in records[kind]:
            add(record)
    for record in records["downnodes"]:
        nodes.add_down(record)
    for record in records.pop("frontendname", ()):
        report.dropped(record.head, "jobs run on their own nodes, never on a front end")
    if not records["partitionname"]:
        report.changed(records["nodename"][0].head, "there is no partition, so Rota adds `main`")
    if not general.peek("selecttype"):
        how = "not set, so jobs share nodes; before 23.11, Slurm's default gave each whole nodes"
        report.changed(Setting(Place(path), "SelectType", ""), how)

    sharing, topology = Sharing(general, nodes.has_threads), Topology(general, files, hosts)
    tables = {
        "scheduler": scheduling.scheduler(general),
        "priority": scheduling.priority(general),
        "jobs": scheduling.jobs(general),
        "scripts": scripts.scripts(general),
        "health": scripts.health(general),
        "licenses": scheduling.licenses(general),
        "nodes": nodes.sections(),
        **Partitions(general, nodes, sharing).sections(records["partitionname"]),
        "preemption": sharing.preemption(),
        **topology.sections(),
    }

    gres.report_unused()
    leftovers = Leftovers()
    for record in (general, *itertools.chain(*records.values())):
        leftovers.report(record)
    for record in (*gres_records, *topology.records):
        leftovers.report(record, is_in_slurm_conf=False)
    toml = format_config(tables)
    if len(toml) > MAX_FILE_BYTES:
        raise RotaError(f"{path} gives over {MAX_FILE_BYTES} characters, the most that Rota takes")
    return Imported(toml, _checked(path, toml, topology.origins), len(nodes.names), report.notes())


def _checked(path: str, toml: str, origins: dict[str, Setting]) -> Config:
    try:
        config = to_config(tomllib.loads(toml))
        check_config(config, PluginHost(discovery.load))
    except Refusal as refusal:
        if origin := origins.get(".".join(refusal.field.split(".")[:2])):
            raise origin.error(str(refusal)) from refusal
        raise RotaError(f"{path} cannot be converted: {refusal.field}: {refusal}") from refusal
    return config
