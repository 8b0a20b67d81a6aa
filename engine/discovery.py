"""Finds installed policies and plugins."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from rota.engine.scheduler.plugins import POLICY_GROUP
from rota.engine.syntax import unknown


@cache
def _find(group: str, name: str) -> EntryPoint:
    """A failure is not cached, so a package installed later is found without a restart."""
    installed = entry_points(group=group)
    if name not in installed.names:
        kind = "policy" if group == POLICY_GROUP else "plugin"
        raise unknown(kind, name, installed.names, "")
    return installed[name]


def load(group: str, name: str) -> object:
    return _find(group, name).load()()
