"""What the events about nodes mean."""

from collections.abc import Callable
from typing import Any

from rota.events import types as ev
from rota.projections.state import Node, Reboot, State


def _joined(state: State, event: ev.NodeJoined) -> None:
    node = state.nodes.setdefault(event.node, Node(event.node, event.hardware, "", ""))
    if node.reboot and node.reboot.started_us and event.boot_id != node.boot_id:
        node.booted_features, node.reboot = node.chosen_features, None
    node.hardware, node.containment, node.problem = event.hardware, event.containment, event.problem
    node.agent_id, node.spool_id, node.boot_id = event.agent_id, event.spool_id, event.boot_id
    node.away_since_us, node.lost = None, False


def _left(state: State, event: ev.NodeLeft) -> None:
    state.nodes[event.node].away_since_us = event.time_us


def _lost(state: State, event: ev.NodeLost) -> None:
    state.nodes[event.node].lost = True


def _health_changed(state: State, event: ev.NodeHealthChanged) -> None:
    state.nodes[event.node].problem = event.problem


def _reboot_requested(state: State, event: ev.RebootRequested) -> None:
    for name in event.nodes:
        state.nodes[name].reboot = Reboot(event.reason, event.features)


def _reboot_started(state: State, event: ev.RebootStarted) -> None:
    reboot = state.nodes[event.node].reboot
    assert reboot is not None
    reboot.started_us = event.time_us


def _drained(state: State, event: ev.NodesDrained) -> None:
    for name in event.nodes:
        state.nodes[name].drained_for, state.nodes[name].down = event.reason, event.down


def _resumed(state: State, event: ev.NodesResumed) -> None:
    for node in map(state.nodes.__getitem__, event.nodes):
        node.drained_for, node.down, node.reboot = None, False, None


def _removed(state: State, event: ev.NodesRemoved) -> None:
    for name in event.nodes:
        del state.nodes[name]


FOLDS: dict[type, Callable[[State, Any], None]] = {
    ev.NodeJoined: _joined,
    ev.NodeLeft: _left,
    ev.NodeLost: _lost,
    ev.NodeHealthChanged: _health_changed,
    ev.RebootRequested: _reboot_requested,
    ev.RebootStarted: _reboot_started,
    ev.NodesDrained: _drained,
    ev.NodesResumed: _resumed,
    ev.NodesRemoved: _removed,
}
