"""Turns a decoded record into one of the controller's own requests."""

import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec

from rota.engine.config_file import in_plain_words
from rota.engine.config_types import to_config
from rota.engine.producers.records import Registry, check_size, read_fields
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events.model import HOME, SIGNAL_NAME, JobSpec, Payload
from rota.events.produced import ProducerRequest, RequestId
from rota.units import parse_signal

MAX_REASON_CHARACTERS = 1000

_BLANK = msgspec.structs.asdict(ProducerRequest("-")) | {"request_id": ""}
_SPEC_FIELDS = """
    array throttle dependency hold retries stdout stderr comment account time_limit_s begin_us
"""
_DEMAND_FIELDS = {
    "nodes": "min_nodes",
    "tasks": "tasks",
    "cpus_per_task": "cpus_per_task",
    "memory_mib": "memory_per_node_mib",
    "gpus": "gpus",
    "constraint": "constraint",
}
_OWN_FIELDS = "command script environment name directory partition qos"


class Letter(NamedTuple):
    """One record, as far as it could be understood."""

    offset: int
    request_id: str
    user: str = ""
    request: rq.Request | None = None
    problem: str = ""


def open_letter(
    offset: int, record: bytes | None, producer: str, registry: Registry | None
) -> Letter:
    """Raises only Unavailable, from the registry."""
    request_id, fields = "", {}
    try:
        try:
            fields = read_fields(record, registry)
            request_id = _id_in(fields)
        finally:  # Its id is worth having, but its size is the first thing to say.
            check_size(record)
        given = {
            name: value
            for name, value in fields.items()
            if value is not None and value != _BLANK.get(name)
        }
        produced = _checked(given)
        needed, optional, translate = _ACTIONS[produced.action]
        if strays := given.keys() - optional - {*needed, "request_id", "action", "user"}:
            raise Refusal(f"{min(strays)} has no meaning for action {produced.action}")
        if missing := [name for name in needed if name not in given]:
            raise Refusal(f"action {produced.action} needs {missing[0]}")
        request = translate(produced, given, producer)
    except msgspec.ValidationError as error:
        return Letter(offset, request_id, problem=_shortened(in_plain_words(str(error))))
    except Refusal as refusal:
        return Letter(offset, request_id, problem=_shortened(str(refusal)))
    request.request_id = request_id
    return Letter(offset, request_id, produced.user, request)


def _shortened(reason: str) -> str:
    return reason[:MAX_REASON_CHARACTERS]


def _id_in(fields: dict[str, Any]) -> str:
    try:
        request_id: str = msgspec.convert(fields.get("request_id"), RequestId)
    except msgspec.ValidationError as error:
        raise Refusal("it needs a request_id: text of 1 to 128 characters") from error
    return request_id


def _checked(given: dict[str, Any]) -> ProducerRequest:
    if strangers := given.keys() - _BLANK.keys():
        name = min(strangers)[:80]
        meant = [each for each in _BLANK if each.startswith(name)] or get_close_matches(
            name, _BLANK
        )
        hint = f"did you mean {meant[0]}?" if meant else "see ProducerRequest.avsc"
        raise Refusal(f"there is no field {name!r}; {hint}")
    return msgspec.convert(given, ProducerRequest)


def _submit(produced: ProducerRequest, given: dict[str, Any], producer: str) -> rq.Request:
    if bool(produced.command) == bool(produced.script):
        raise Refusal("a submission needs either a command or a script")
    spec = {name: given[name] for name in given.keys() & _SPEC_FIELDS.split()}
    spec |= {"name": produced.name or producer, "directory": produced.directory or HOME}
    demand = spec["demand"] = {
        ours: given[name] for name, ours in _DEMAND_FIELDS.items() if name in given
    }
    if produced.nodes:
        demand["max_nodes"] = produced.nodes
    for name, ours in (("partition", "partitions"), ("qos", "qos")):
        if name in given:
            spec[ours] = given[name].split(",")
    variables = produced.environment.items()
    if any(not name or "=" in name or "\0" in name + value for name, value in variables):
        raise Refusal("a variable needs a name without =, and may hold no NUL")
    script = (
        produced.script.removeprefix("\ufeff").replace("\r\n", "\n")
        or f"#!/bin/sh\n{produced.command}\n"
    )
    _check_script(script)
    environment = "".join([f"{name}={value}\0" for name, value in variables])
    return rq.Submit(
        msgspec.convert(spec, JobSpec), Payload(script.encode(), b"", environment.encode())
    )


def _check_script(script: str) -> None:
    if "\0" in script:
        raise Refusal("a command or a script may hold no NUL")
    if "#SBATCH" in script:
        head = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.split("\n"))
        if any(line.startswith("#SBATCH") for line in head):
            raise Refusal("#SBATCH lines are not read here; give their options as fields instead")


def _signal(produced: ProducerRequest, *_: object) -> rq.Request:
    try:
        return rq.SendSignal(produced.job, parse_signal(produced.signal))
    except ValueError as error:
        raise Refusal(f"invalid signal: {error}") from error


def _notify(produced: ProducerRequest, *_: object) -> rq.Request:
    if not re.fullmatch(SIGNAL_NAME, produced.signal):
        raise Refusal("a signal's name has up to 200 letters, digits and _./=-")
    return rq.Notify(produced.signal)


def _reconfigure(produced: ProducerRequest, *_: object) -> rq.Request:
    try:
        return rq.Reconfigure(to_config(tomllib.loads(produced.config.removeprefix("\ufeff"))))
    except Refusal as refusal:
        raise Refusal(f"config: {refusal.field}: {refusal}") from refusal
    except (ValueError, RecursionError) as error:
        raise Refusal(f"config is not valid TOML: {error}") from error


Translate = Callable[[ProducerRequest, dict[str, Any], str], rq.Request]

# The fields that each action needs, those that it may have, and what it becomes.
_ACTIONS: dict[str, tuple[tuple[str, ...], set[str], Translate]] = {
    "submit": ((), {*_SPEC_FIELDS.split(), *_DEMAND_FIELDS, *_OWN_FIELDS.split()}, _submit),
    "cancel": (("job",), set(), lambda each, *_: rq.Cancel(each.job)),
    "requeue": (("job",), set(), lambda each, *_: rq.Requeue(each.job)),
    "signal": (("job", "signal"), set(), _signal),
    "notify": (("signal",), set(), _notify),
    "schedule": ((), set(), lambda *_: rq.Schedule()),
    "reconfigure": (("config",), set(), _reconfigure),
}
