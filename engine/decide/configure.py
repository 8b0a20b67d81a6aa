"""Reconfiguration: what a valid configuration is, and whom a change affects."""

from collections.abc import Sequence
from typing import Any

from rota.engine.decide.context import Context
from rota.engine.decide.notices import check_notifications
from rota.engine.decide.site_policy import check_site_policy, doubts_about
from rota.engine.scheduler.candidates import Catalogue
from rota.engine.scheduler.plugins import PluginHost, is_storable
from rota.engine.scheduler.site import Site
from rota.engine.syntax import hostlist, unknown
from rota.engine.syntax.amounts import is_gpu, parse_devices
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.config import AccountConfig, Config
from rota.events.model import CPUS, MEMORY

MAX_ACCOUNT_DEPTH = 32


def reconfigure(context: Context, request: rq.Reconfigure) -> list[ev.Event]:
    cluster = context.state.cluster
    if request.replaces not in (0, cluster.config_version):
        raise Refusal("the configuration has changed meanwhile; see `rota config history`")
    check_config(request.config, context.scheduler.plugins)
    unchanged = (cluster.config, cluster.config_source) == (request.config, request.source)
    if cluster.configured and unchanged and not context.scheduler.plugins.errors:
        return []
    users = {usage.user for usage in context.state.usage.values()}
    context.warnings.extend(doubts_about(request.config, context.state.nodes, users))
    _warn_about_jobs(context, request.config)
    return [ev.ConfigApplied(request.config, request.source, request.restores)]


def check_config(config: Config, plugins: PluginHost) -> None:
    """What the types alone cannot say."""
    for key in ("partitions", "qos", "accounts", "limits", "switches", "blocks", "webhooks"):
        _check_names(key, getattr(config, key))
    qos = {"all", *(each.name for each in config.qos)}
    parents = {each.name: each.parent for each in config.accounts}
    for at, section in enumerate(config.nodes):
        hostlist.expand(section.names, f"nodes.{at}.names")
        parse_devices(str(section.gpus or ""), f"nodes.{at}.gpus")
        if section.changeable_features and not config.scripts.reboot:
            problem = "changing a feature needs a scripts.reboot command"
            raise Refusal(problem, f"nodes.{at}.changeable_features")
        for group in section.changeable_features:
            if len(active := set(group) & set(section.features)) > 1:
                problem = f"only one of {', '.join(sorted(active))} can be active; list one"
                raise Refusal(problem, f"nodes.{at}.features")
        for name in section.resources:
            if name in (CPUS, MEMORY) or is_gpu(name):
                problem = f"{name} is not a named resource: use the keys cpus, memory_mib and gpus"
                raise Refusal(problem, f"nodes.{at}.resources")
    for at, partition in enumerate(config.partitions):
        hostlist.expand(partition.nodes, f"partitions.{at}.nodes")
    for at, account in enumerate(config.accounts):
        _check_known("QOS", account.qos, qos, f"accounts.{at}.qos")
        _check_ancestry(account, parents, f"accounts.{at}.parent")
    check_site_policy(config)
    check_notifications(config)
    _check_known(
        "policy or plugin in use named",
        list(config.settings),
        {config.scheduler.policy, *config.scheduler.plugins},
        "settings",
    )
    for owner, settings in config.settings.items():
        for name, value in settings.items():
            if isinstance(value, int | float) and not is_storable(value):
                problem = f"{name} is out of range; give a smaller number"
                raise Refusal(problem, f"settings.{owner}.{name}")
    plugins.check(config)


def _check_names(key: str, sections: Sequence[Any]) -> None:
    seen: set[str] = set()
    default = None
    for at, section in enumerate(sections):
        if section.name in seen:
            raise Refusal(f"{section.name} is defined twice; rename one", f"{key}.{at}.name")
        seen.add(section.name)
        if getattr(section, "default", False):
            if default:
                problem = f"{default} is already the default; remove this key from one"
                raise Refusal(problem, f"{key}.{at}.default")
            default = section.name


def _check_known(kind: str, names: Sequence[str], known: set[str], field: str) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known, field)


def _check_ancestry(account: AccountConfig, parents: dict[str, str | None], field: str) -> None:
    parent = account.parent
    if parent and parent not in parents:
        raise unknown("account", parent, parents, field)
    for _ in range(MAX_ACCOUNT_DEPTH):
        parent = parents.get(parent or "")
    if parent:
        problem = f"its parents form a cycle, or go over {MAX_ACCOUNT_DEPTH} deep"
        raise Refusal(f"{problem}; remove one `parent`", field)


def _warn_about_jobs(context: Context, config: Config) -> None:
    state = context.state
    after = Catalogue(Site(config, state.nodes.values()), state.cluster.reservations.values())
    context.warn_about_stranded(after, "pending until `rota update` or a new configuration")
    for name in sorted(context.catalogue.site.partitions.keys() - after.site.partitions.keys()):
        running = (run.job_id for run in state.runs.values() if run.partition == name)
        context.warn_about(running, f"partition {name} no longer exists; running on to the end")
