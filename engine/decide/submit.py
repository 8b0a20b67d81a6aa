"""Submit and update. A job that could never run is refused."""

import math
import posixpath

import msgspec
from msgspec.structs import replace

from rota.engine.access import Role
from rota.engine.decide.conditions import check_acyclic, resolve_conditions
from rota.engine.decide.context import Context
from rota.engine.decide.notices import check_notices
from rota.engine.scheduler import wording
from rota.engine.scheduler.candidates import Ask, Candidate
from rota.engine.scheduler.site import allows
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax import unknown
from rota.errors import Forbidden, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import HOME, SECOND_US, Condition, JobSpec, Payload
from rota.projections.arrays import parse_indices

MAX_CANDIDATES = 256
_KEEPERS_OWN_FILES = ("/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/")
_FIXED_FIELDS = ("array", "hold", "interactive", "command", "submit_directory", "submit_host")
# The name is part of an output pattern.
_OWNERS_FIELDS = ("name", "directory", "stdin", "stdout", "stderr", "append", "umask", "webhook")


def submit(context: Context, request: rq.Submit) -> list[ev.Event]:
    if request.spec.interactive:
        if request.spec.array or request.payload != Payload(b""):
            raise Refusal("an interactive job has no script, and cannot be an array", "array")
    else:
        check_script(request.payload.script)
    return [ev.JobSubmitted(context.state.next_job_id, context.user, *admit(context, request.spec))]


def check_script(script: bytes) -> None:
    if not script.startswith(b"#!"):
        raise Refusal("this does not look like a batch script: its first line must start with #!")


def admit(context: Context, spec: JobSpec) -> tuple[JobSpec, tuple[Condition, ...]]:
    _check_array(context, spec)
    _check_privileges(context, spec, JobSpec("", ""))
    spec = _admit(context, context.user, spec, ())
    return spec, resolve_conditions(context.state, context.user, spec) if spec.dependency else ()


def update(context: Context, request: rq.Update) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    if job is None or not job.pending:
        raise Refusal(f"job {request.job} is not pending, so it cannot be changed")
    if tasks != (0, job.size):
        raise Refusal(f"the tasks of an array share one description: update job {job.id}")
    for field in _FIXED_FIELDS:
        if field in request.changes:
            raise Refusal(f"a job's {field} cannot be updated", field)
    for field in _OWNERS_FIELDS if job.user != context.user else ():
        if field in request.changes:
            raise Forbidden(f"only {job.user} may change which files job {job.id} opens", field)
    fields = msgspec.to_builtins(job.spec)
    try:
        demand = fields.get("demand", {}) | request.changes.get("demand", {})
        spec = msgspec.convert(fields | request.changes | {"demand": demand}, JobSpec)
    except (msgspec.ValidationError, TypeError) as error:
        raise Refusal(f"invalid change: {error}") from error
    _check_privileges(context, spec, job.spec)
    spec = _admit(context, job.user, spec, job.spec.partitions)
    conditions = None
    if "dependency" in request.changes:
        conditions = resolve_conditions(context.state, job.user, spec)
    if conditions or spec.name != job.spec.name:
        check_acyclic(context.state, job, spec.name, conditions)
    if spec == job.spec and conditions is None:
        return []
    return [ev.JobUpdated(job.id, spec, conditions)]


def _check_privileges(context: Context, spec: JobSpec, before: JobSpec) -> None:
    if spec.nice < min(0, before.nice):
        context.require(Role.OPERATOR, "raise a job's priority", "nice")
    if spec.demand.reboot and not before.demand.reboot:
        context.require(Role.ADMINISTRATOR, "have a job's nodes rebooted", "demand.reboot")
        if not context.state.cluster.config.scripts.reboot:
            raise Refusal("this cluster has no scripts.reboot command", "demand.reboot")


def _admit(context: Context, user: str, spec: JobSpec, already_in: tuple[str, ...]) -> JobSpec:
    """Fills in the site's defaults, so that the log says what the job was given."""
    catalogue = context.catalogue
    site, config = catalogue.site, catalogue.site.config
    if not (spec.directory.startswith("/") or spec.directory == HOME):
        raise Refusal("the job's directory must be an absolute path", "directory")
    for field in ("stdin", "stdout", "stderr"):
        if posixpath.normpath(getattr(spec, field)).startswith(_KEEPERS_OWN_FILES):
            problem = "a batch job has no terminal to share: name a file"
            raise Refusal(f"{problem} (without --error, both streams go to the output)", field)
    if spec.retries and spec.interactive:
        raise Refusal("an interactive job has no script to run again", "retries")
    if spec.throttle and not spec.array:
        raise Refusal("only an array can have a throttle", "throttle")
    _check_clusters(context, spec)
    for kind, field, names, known in (
        ("partition", "partitions", spec.partitions, site.partitions),
        ("QOS", "qos", spec.qos, site.qos),
        ("reservation", "reservations", spec.reservations, catalogue.calendar.reservations),
        (
            "account",
            "account",
            [spec.account] * bool(spec.account and site.accounts),
            site.accounts,
        ),
    ):
        for name in names:
            if name not in known:
                raise unknown(kind, name, known, field)
    lists = (spec.partitions, spec.qos, spec.reservations)
    if math.prod(len(names) or 1 for names in lists) > MAX_CANDIDATES:
        raise Refusal(f"partitions, QOS and reservations may combine in {MAX_CANDIDATES} ways")

    own_accounts = (each.name for each in config.accounts if user in each.users)
    open_accounts = (each.name for each in config.accounts if "all" in each.users)
    account = spec.account or next(own_accounts, "") or next(open_accounts, "")
    allowed = site.accounts[account].qos if account in site.accounts else ()
    qos = max(config.qos, key=lambda each: (allows(allowed, each.name), each.default))
    partition = max(config.partitions, key=lambda each: each.default)
    wanted = dict.fromkeys(spec.partitions or [partition.name])
    partitions = [
        name
        for name in wanted
        if site.partitions[name].state in ("up", "down") or name in already_in
    ]
    if not partitions:
        raise Refusal(f"partition {', '.join(wanted)} takes no new jobs", "partitions")
    spec = replace(spec, account=account, partitions=tuple(partitions), qos=spec.qos or (qos.name,))
    if spec.interactive:
        spec = replace(spec, requeue=False)

    ask = Ask.of(user, spec)
    candidates, obstacles = catalogue.options(ask)
    if all(each.preferred for each in candidates):  # A preference holds no place in line.
        problems = "; ".join(obstacle.text for obstacle in obstacles[:4])
        raise Refusal(f"the job could never run: {problems}", obstacles[0].field)
    if ask.latest_start_us < max(context.now_us, spec.begin_us or 0):
        raise Refusal("the job could never run: it cannot end before its deadline", "deadline_us")
    _check_prime_time(context, candidates)
    _warn_about_site(context, spec, candidates)
    check_notices(context, spec)
    return spec


def _check_prime_time(context: Context, candidates: list[Candidate]) -> None:
    hours, now_us = context.scheduler.indexes.hours, context.now_us
    if hours.bind and all(
        hours.prime_objection(each, now_us, each.shortest_us(now_us)) == ("cap", NEVER)
        for each in candidates
    ):
        most = wording.duration((hours.prime_cap_us(candidates[0]) or 0) // SECOND_US)
        problem = f"whenever it starts, more than {most} of its time limit falls in prime time"
        raise Refusal(f"the job could never run: {problem}; give a shorter --time", "time_limit_s")


def _warn_about_site(context: Context, spec: JobSpec, candidates: list[Candidate]) -> None:
    config, demand = context.state.cluster.config, spec.demand
    if demand.switches and not config.switches:
        context.warnings.append("--switches has no effect: this cluster has no tree topology")
    if demand.segment and not config.blocks:
        context.warnings.append("--segment has no effect: this cluster has no block topology")
    if config.limits and all(
        names := [each.allowance and each.allowance.too_low for each in candidates]
    ):
        context.warnings.append(
            f"it asks for more than limit {names[0]} allows, and will wait until that is changed"
        )


def _check_array(context: Context, spec: JobSpec) -> None:
    size = context.state.cluster.config.jobs.max_array_size
    if spec.array and parse_indices(spec.array).spans[-1][-1] >= size:
        raise Refusal(f"array indices must be below {size} (jobs.max_array_size)", "array")


def _check_clusters(context: Context, spec: JobSpec) -> None:
    name = context.state.cluster.name
    if spec.clusters and not {name, "all"} & set(spec.clusters):
        raise Refusal(f"this is cluster {name}, not {' or '.join(spec.clusters)}", "clusters")
