"""Taking nodes out of service, and putting them back."""

from rota.engine.decide.context import Context
from rota.engine.scheduler.candidates import Catalogue
from rota.engine.scheduler.site import Site
from rota.engine.syntax import hostlist
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.projections.state import Node


def _named(context: Context, request: rq.NodeRequest) -> dict[str, Node]:
    site = context.catalogue.site
    names = site.names(site.named(request.nodes, "nodes"))
    if not names:
        raise Refusal("name at least one node", "nodes")
    return {name: context.state.nodes[name] for name in names}


def _check_reason(reason: str) -> None:
    if not reason.strip():
        raise Refusal("give a reason, for whoever finds the node closed", "reason")


def drain(context: Context, request: rq.DrainNodes) -> list[ev.Event]:
    _check_reason(request.reason)
    changed = tuple(
        name
        for name, node in _named(context, request).items()
        if (node.drained_for, node.down) != (request.reason, request.evict)
    )
    return [ev.NodesDrained(changed, request.reason, request.evict)] if changed else []


def resume(context: Context, request: rq.ResumeNodes) -> list[ev.Event]:
    named = _named(context, request).values()
    for node in named:
        if node.reboot and node.reboot.features and not node.down:
            raise Refusal(f"node {node.name} is {node.reboot.reason}", "nodes")
    for node in [node for node in named if node.problem][:20]:
        context.warnings.append(f"{node.name} stays closed until this passes: {node.problem}")
    closed = tuple(node.name for node in named if node.drained_for or node.reboot)
    return [ev.NodesResumed(closed)] if closed else []


def reboot(context: Context, request: rq.RebootNodes) -> list[ev.Event]:
    _check_reason(request.reason)
    if not context.state.cluster.config.scripts.reboot:
        raise Refusal("this cluster has no scripts.reboot command in its configuration")
    names = tuple(name for name, node in _named(context, request).items() if not node.reboot)
    return [ev.RebootRequested(names, request.reason)] if names else []


def remove(context: Context, request: rq.RemoveNodes) -> list[ev.Event]:
    named, cluster = _named(context, request), context.state.cluster
    tokens = [
        each
        for each in context.state.tokens.values()
        if each.kind == "node" and each.subject in named
    ]
    enrolled = {token.subject for token in tokens}
    connected = [name for name, node in named.items() if node.away_since_us is None]
    if local := [name for name in connected if name not in enrolled]:  # They would just come back.
        raise Refusal(f"first stop the agent of {hostlist.compress(local)}", "nodes")
    if busy := [name for name, node in named.items() if node.used]:
        problem = f"{hostlist.compress(busy)} may still run jobs; `rota node down` gives up on them"
        raise Refusal(problem, "nodes")
    rest = (node for name, node in context.state.nodes.items() if name not in named)
    after = Catalogue(Site(cluster.config, rest), cluster.reservations.values())
    context.warn_about_stranded(after, "pending until `rota update` or a node joins")
    return [ev.NodesRemoved(tuple(named)), *(ev.TokenRevoked(token.id) for token in tokens)]
