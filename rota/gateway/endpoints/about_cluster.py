"""Routes that read the cluster: its health, nodes, configuration and callers."""

import socket
from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from rota import sockets
from rota.engine.access import role_of
from rota.engine.outlook.reports import Branch, LimitUse
from rota.errors import Unavailable
from rota.events import requests as rq
from rota.gateway import answers, cluster, configs, producers
from rota.gateway.api import Call
from rota.gateway.objects import moment
from rota.gateway.routes import Routes

STATUS_TIMEOUT_S = 1

Version = Annotated[str, Meta(description="A number, or `running`.", examples=["1", "running"])]

route = Routes()
_name = attrgetter("name")
_counter = attrgetter("name", "resource", "user", "project", "partition", "host")


@route("GET /v1/status")
async def status(call: Call) -> answers.Status:
    """The leader, the views' lag and warnings. It answers while parts are down."""
    inspection: rq.Reply | str
    try:
        (inspection,) = await call.api.uplink.call(call.caller, [rq.Inspect()], STATUS_TIMEOUT_S)
    except Unavailable as error:
        inspection = str(error)
    return await call.ask(cluster.status, inspection, call.api.home)


@route("GET /v1/leader")
async def leader(call: Call) -> str:
    """The path of the leading controller's socket."""
    return await call.ask(cluster.leader_address)


@route("GET /v1/me")
async def me(call: Call) -> answers.Me:
    """Who you are, and what a new token needs."""
    api, user = call.api, call.caller.user
    host, port = sockets.parse_address(api.address or f":{sockets.DEFAULT_PORT}")
    if host in ("", "0.0.0.0", "::"):
        host = socket.gethostname()
    return answers.Me(
        user,
        role_of((await api.callers.state()).cluster, user).name.lower(),
        api.address and f"{f'[{host}]' if ':' in host else host}:{port}",
        api.identity.pin if api.identity else None,
    )


@route("GET /v1/tokens", paged_by=attrgetter("id"))
async def list_tokens(call: Call) -> list[answers.TokenObject]:
    """Your tokens; for an administrator, everyone's."""
    viewer = await call.viewer()
    return [
        answers.TokenObject(each.id, each.kind, each.subject, each.label, moment(each.expires_us))
        for each in list((await call.api.callers.state()).tokens.values())
        if viewer.is_administrator or (each.kind, each.subject) == ("user", viewer.user)
    ]


@route("GET /v1/producers", paged_by=_name)
async def list_producers(call: Call) -> list[answers.ProducerObject]:
    """The outside systems that may send requests through Kafka."""
    return producers.listing(call.api.log, await call.api.callers.state())


@route("GET /v1/nodes", paged_by=_name)
async def list_nodes(call: Call) -> list[answers.NodeObject]:
    """The nodes."""
    return await call.ask(cluster.nodes)


@route("GET /v1/topology")
async def topology(call: Call) -> list[Branch]:
    """The switches or blocks, as trees."""
    return await call.ask(cluster.topology)


@route("GET /v1/limits", paged_by=lambda each: str(_counter(each)))
async def list_limits(
    call: Call,
    user: Annotated[str, Meta(description="Only those that bear on this user.")] | None = None,
) -> list[LimitUse]:
    """What is in use against each of the site's caps."""
    return await call.ask(cluster.limits, user)


@route("GET /v1/dump")
async def dump(call: Call) -> str:
    """The queue as the scheduler sees it, as text."""
    return await call.ask(cluster.dump)


@route("GET /v1/reservations", paged_by=_name)
async def list_reservations(call: Call) -> list[answers.ReservationObject]:
    """Present and coming reservations."""
    return await call.ask(cluster.reservations)


@route("GET /v1/config")
async def running_config(call: Call) -> answers.RunningConfig:
    """The running configuration."""
    return await call.ask(cluster.configuration)


@route("GET /v1/config/history")
async def config_history(call: Call, upto: Version = "running") -> list[answers.ConfigStep]:
    """The 20 versions of the configuration that end at `upto`, and what each changed."""
    return await call.ask(configs.history, upto)


@route("GET /v1/config/versions/{version}")
async def config_version(call: Call, version: Version) -> answers.ConfigVersion:
    """One version of the configuration."""
    return await call.ask(configs.version, version)
