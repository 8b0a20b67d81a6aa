"""How nodes are wired together. Each kind of topology is a plugin with one interface."""

from rota.engine.scheduler.topology.base import Address, Domain, Topology, Want
from rota.engine.scheduler.topology.block import Blocks
from rota.engine.scheduler.topology.flat import Flat
from rota.engine.scheduler.topology.tree import Tree
from rota.errors import Refusal
from rota.events.config import Config

__all__ = ["Address", "Domain", "Topology", "Want", "build_topology"]

_PLUGINS: dict[str | None, type[Topology]] = {
    None: Topology,
    "flat": Flat,
    "tree": Tree,
    "block": Blocks,
}


def build_topology(config: Config) -> Topology:
    """Raises Refusal if the configuration does not describe one."""
    plugin = config.topology.plugin
    for field, given, owner in (
        ("switches", config.switches, "tree"),
        ("blocks", config.blocks, "block"),
        ("topology.block_sizes", config.topology.block_sizes, "block"),
    ):
        if given and plugin != owner:
            raise Refusal(f'this needs plugin = "{owner}" under [topology]', field)
    return _PLUGINS[plugin](config)
