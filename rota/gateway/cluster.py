"""Questions about the cluster: its nodes, reservations, configuration and health."""

import os
import time
from importlib.metadata import version

import msgspec

from rota.engine import discovery
from rota.engine.config_file import read_config
from rota.engine.outlook import reports
from rota.engine.outlook.dump import dump_jobs
from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.scheduler.site import Site
from rota.engine.syntax import hostlist
from rota.errors import RotaError
from rota.events.model import CPUS, GPU, MEMORY
from rota.events.requests import Reply
from rota.gateway import answers, notifications
from rota.gateway.objects import moment
from rota.gateway.reader import Reader
from rota.home import Home
from rota.projections.rows import live_state
from rota.projections.state import Cluster, Node
from rota.projections.views import Table


def nodes(reader: Reader) -> list[answers.NodeObject]:
    state = reader.state(Table.CLUSTER, Table.NODES)
    site = Site(state.cluster.config, state.nodes.values())
    found = []
    for name in site.names(site.all_nodes):
        node, number = state.nodes[name], site.numbers[name]
        machine = site.machines[number]
        found.append(
            answers.NodeObject(
                name=name,
                state=_node_state(node, machine.resources[CPUS]),
                cpus=machine.resources[CPUS],
                memory_mib=machine.resources[MEMORY],
                gpus=machine.resources.get(GPU, 0),
                resources=machine.resources,
                used=node.used,
                features=machine.features,
                partitions=[
                    key for key, each in site.partition_nodes.items() if each >> number & 1
                ],
                changeable_features=machine.changeable_features,
                weight=machine.weight,
                topology_address=(address := site.address(name)).path,
                topology_pattern=address.pattern,
                containment=node.containment,
                reason=node.closed_for or ("it does not answer" if node.lost else None),
                away_since=moment(node.away_since_us),
            )
        )
    return found


def _node_state(node: Node, cpus: int) -> answers.NodeState:
    if node.down:
        return "down"
    if node.reboot and node.reboot.started_us:
        return "rebooting"
    if node.away_since_us is not None:
        return "down" if node.lost else "away"
    used = node.used.get(CPUS, 0)
    if node.closed_for:
        return "draining" if used else "drained"
    if node.epilogs:
        return "completing"
    return "idle" if not used else "mixed" if used < cpus else "allocated"


def topology(reader: Reader) -> list[reports.Branch]:
    return reports.branches(reader.state())


def limits(reader: Reader, user: str | None) -> list[reports.LimitUse]:
    return reports.limit_use(reader.state(), user)


def dump(reader: Reader) -> str:
    now_us = time.time_ns() // 1000
    return dump_jobs(Scheduler(reader.state(), discovery.load, now_us), now_us, version("rota"))


def reservations(reader: Reader) -> list[answers.ReservationObject]:
    now_us = time.time_ns() // 1000
    found = []
    for reservation in reader.state(Table.CLUSTER).cluster.reservations.values():
        if window := next_window(reservation, now_us):
            fields = msgspec.structs.asdict(reservation)
            del fields["start_us"]
            fields |= {
                "nodes": hostlist.compress(reservation.nodes),
                "active": window.start_us <= now_us,
                "start": moment(window.start_us),
                "end": moment(window.end_us),
            }
            found.append(answers.ReservationObject(**fields))
    return sorted(found, key=lambda each: (each.start, each.name))


def configuration(reader: Reader) -> answers.RunningConfig:
    cluster = reader.state(Table.CLUSTER).cluster
    return answers.RunningConfig(cluster.config, cluster.config_source)


def leader_address(reader: Reader) -> str:
    return live_state(*reader.views.read({Table.CLUSTER: None})).cluster.leader_address


def status(reader: Reader, inspection: Reply | str, home: Home) -> answers.Status:
    """`inspection` is the controller's answer, or why there is none. It works with parts down."""
    warnings = [inspection] if isinstance(inspection, str) else list(inspection.warnings)
    reply = Reply(0) if isinstance(inspection, str) else inspection
    health = reply.details or {}
    warnings += health.get("warnings", [])
    try:
        state = live_state(*reader.views.read({Table.CLUSTER: None, Table.NODES: None}))
    except RotaError as error:
        state = live_state(0, {})
        warnings.append(str(error))
    cluster = state.cluster
    away = sorted(name for name, node in state.nodes.items() if node.away_since_us is not None)
    if away:
        warnings.append(f"no agent is connected for {hostlist.compress(away)}")
    if cluster.configured:
        warnings += _unapplied(cluster, cluster.config_source or home.default_config)
    warnings += notifications.warnings(home, cluster)
    leader = answers.Leader(cluster.leader_host, cluster.leader_address, cluster.epoch)
    return answers.Status(
        cluster=cluster.name,
        leader=leader if reply.seq else None,
        seq=reply.seq or None,
        views_seq=state.seq,
        lag=max(0, reply.seq - state.seq) if reply.seq else None,
        nodes=answers.NodeCounts(len(state.nodes) - len(away), len(away)),
        policy=cluster.config.scheduler.policy,
        policy_settings=health.get("settings", {}),
        plugins=cluster.config.scheduler.plugins,
        plugin_errors=health.get("errors", []),
        warnings=warnings,
    )


def _unapplied(cluster: Cluster, path: str) -> list[str]:
    if not os.path.isfile(path):
        return []
    try:
        if read_config(path).config == cluster.config:
            return []
    except RotaError as error:
        return [f"{path} has been edited and not applied, and is invalid: {error}"]
    return [f"{path} has been edited and not applied; run `rota config apply`"]
