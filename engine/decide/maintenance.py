"""Taking nodes out of service, and putting them back."""

from rota.engine.decide import nodes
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


def drain(context: Context, request: rq.DrainNodes) -> list[ev.Event]:
    if not request.reason.strip():
        raise Refusal("give a reason, for whoever finds the node closed", "reason")
    state, named = context.state, _named(context, request)
    changed = tuple(name for name, node in named.items() if node.drained_for != request.reason)
    events: list[ev.Event] = [ev.NodesDrained(changed, request.reason)] if changed else []
    for run in state.runs.values() if request.evict else ():
        if down := [share.node for share in run.shares if share.node in named]:
            error = f"node {down[0]} was set down: {request.reason}"
            first = named.get(run.shares[0].node)
            if first and first.away_since_us is not None:
                events.append(nodes.lost(state, run, context.now_us, error))
            else:
                events += nodes.evict(state, run, error)
    return events


def resume(context: Context, request: rq.ResumeNodes) -> list[ev.Event]:
    drained = tuple(name for name, node in _named(context, request).items() if node.drained_for)
    return [ev.NodesResumed(drained)] if drained else []


def remove(context: Context, request: rq.RemoveNodes) -> list[ev.Event]:
    named, cluster = _named(context, request), context.state.cluster
    if connected := [name for name, node in named.items() if node.away_since_us is None]:
        raise Refusal(f"first stop the agent of {hostlist.compress(connected)}", "nodes")
    if busy := [name for name, node in named.items() if node.used]:
        problem = f"{hostlist.compress(busy)} may still run jobs; `rota node down` gives up on them"
        raise Refusal(problem, "nodes")
    rest = (node for name, node in context.state.nodes.items() if name not in named)
    after = Catalogue(Site(cluster.config, rest), cluster.reservations.values())
    context.warn_about_stranded(after, "pending until `rota update` or a node joins")
    return [ev.NodesRemoved(tuple(named))]
