"""`rota config history`, `diff` and `rollback`."""

import argparse
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from rota.cli.common import local_time
from rota.cli.terminal import print_json, safe, warn
from rota.client import Client
from rota.engine.config_diff import changes
from rota.engine.config_file import read_config
from rota.errors import Refusal, RotaError
from rota.events.config import Config

CHANGES_PER_VERSION = 10

Json = dict[str, Any]


class _Side(NamedTuple):
    """A version or a file."""

    heading: Json
    config: Config


def history(options: argparse.Namespace) -> None:
    versions = list(itertools.islice(_newest_first(Client()), options.last))[::-1]
    if options.json:
        print_json(versions)
        return
    for each in versions:
        number, lines = each["version"], list(map(_change_line, each["changes"]))
        lines = lines or ["no change" if number > 1 else "the defaults"]
        if (more := len(lines) - CHANGES_PER_VERSION) > 1:
            whole = f"diff {number - 1} {number}" if number > 1 else "show 1"
            lines[CHANGES_PER_VERSION:] = [f"and {more} more: rota config {whole}"]
        print(_title(each) + " (running)" * (each is versions[-1]), *lines, sep="\n    ")


def diff(options: argparse.Namespace) -> None:
    client = Client()
    if options.second is not None:
        old, new = _side(client, options.first), _side(client, options.second)
    elif options.first is None:
        old = new = _version(client, "running")
        if previous := _previous(client, new):
            old, new = previous, _version(client, previous.heading["version"] + 1)
    else:
        old, new = _side(client, options.first), _version(client, "running")
        old, new = (new, old) if "file" in old.heading else (old, new)
    found = _changes(old, new)
    if options.json:
        print_json({"from": old.heading, "to": new.heading, "changes": found})
    else:
        lines = list(map(_change_line, found)) or ["No differences."]
        print(f"--- {_title(old.heading)}", f"+++ {_title(new.heading)}", *lines, sep="\n")


def rollback(options: argparse.Namespace) -> None:
    client = Client()
    running = _version(client, "running")
    target = _version(client, options.version) if options.version else _previous(client, running)
    if target is None:
        raise RotaError("there is nothing to roll back to: the configuration has never changed")
    number, found = target.heading["version"], _changes(running, target)
    try:
        reply = client.send(
            "Reconfigure",
            config=msgspec.to_builtins(target.config),
            source=target.heading["source"] if found else running.heading["source"],
            restores=number,
            replaces=running.heading["version"],
        )
    except Refusal as refusal:
        problem = f"{refusal.field}: {refusal}" if refusal.field else str(refusal)
        raise RotaError(f"version {number} was not restored: {problem}") from refusal
    warnings, source = reply.get("warnings", []), target.heading["source"]
    if found and source and source == running.heading["source"]:
        warnings.append(f"{source} is as it was; correct it before the next apply or SIGHUP")
    warn(warnings)
    if options.json:
        sides = {"from": running.heading, "to": target.heading}
        print_json(sides | {"changes": found, "warnings": warnings})
    elif found:
        print(f"Rolled back to version {number}.", *map(_change_line, found), sep="\n    ")
    else:
        print(f"The running configuration is already that of version {number}.")


def _newest_first(client: Client) -> Iterator[Json]:
    upto = "running"
    while upto != "0":
        page = client.get(f"/v1/config/history?upto={upto}")
        yield from reversed(page)
        upto = str(page[0]["version"] - 1)


def _previous(client: Client, running: _Side) -> _Side | None:
    """The last that differs: the same one may be applied again, from another file."""
    for each in _newest_first(client):
        if 1 < each["version"] <= running.heading["version"] and each["changes"]:
            return _version(client, each["version"] - 1)
    return None


def _version(client: Client, name: int | str) -> _Side:
    heading = client.get(f"/v1/config/versions/{name}")
    return _Side(heading, msgspec.convert(heading.pop("config"), Config))


def _side(client: Client, name: str) -> _Side:
    if name.isascii() and name.isdigit():
        return _version(client, name)
    return _Side({"file": name}, read_config(name).config)


def _changes(old: _Side, new: _Side) -> list[Json]:
    return list(msgspec.to_builtins(changes(old.config, new.config)))


def _title(heading: Json) -> str:
    if "file" in heading:
        return safe(heading["file"])
    origin = f"from {heading['source']}" if heading["source"] else ""
    origin = f"rollback to {heading['restores']}" if heading["restores"] else origin
    when = local_time(heading["time"])
    return safe(f"version {heading['version']}  {when}  by {heading['by']}  {origin}".rstrip())


def _change_line(change: Json) -> str:
    key, before, after = change["key"], change["before"], change["after"]
    if before is None or after is None:
        sign, value = ("+", after) if before is None else ("-", before)
        return safe(f"{sign} {key} = {_text(value)}")
    return safe(f"~ {key}: {_text(before)} -> {_text(after)}")


def _text(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_text(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
