"""Writes docs/events.md from the `.avsc` files. Run as a module, it prints the page."""

import json
from collections.abc import Iterator
from importlib import resources
from typing import Any

from rota.events.codec import load_schema
from rota.events.types import EVENT_TYPES, Event

_INTRODUCTION = """\
<!-- `make reference` writes this page from schemas/ and events/reference.py. -->
# Events

Every change of state is an event. Read them with `rota events`, [over HTTP](http.md#events),
[from Python](python.md#events), [by webhook](notifications.md#the-sites-webhooks) or
[from Kafka](architecture.md#events).

```sh
rota events --type JobCompleted,JobStopped --user ann --json
rota events --follow --after 5120 --job 7    # resumes after the last seq that you handled
rota events --new --node gpu01               # follows, from the log's end
```

| Filter | Passes events |
|---|---|
| `--type` | Of these types |
| `--job` | With this `job_id`. An array goes by its own id. |
| `--user` | About this user's jobs, or caused by them |
| `--node` | That name this node, or that it reported |

Each takes a list, and an event must pass all that are given. The cluster's owner, on the head
machine, reads the log itself, so that works while the cluster is down. Others go through the
gateway, and follow through its restarts.

## Who sees what

An administrator sees everything, and so does whoever can read the Kafka topic. For other users,
`TokenIssued` is left out unless the token is theirs, `TokenRevoked` unless they revoked it, and
`RequestRefused` always, so their `seq` has gaps. The `webhook` of another's job reads `(hidden)`.
Scripts, environments, tokens and signing secrets are in no event.

## Fields of every event

As JSON, an event also has `type`, its name. Inside an event, JSON may leave out a field that has
its default. A fingerprint is bytes 2 to 9 of an Avro record.
"""


def page() -> str:
    schemas = resources.files("rota.schemas")
    events = [json.loads((schemas / f"{each.__name__}.avsc").read_bytes()) for each in EVENT_TYPES]
    common = Event.__struct_fields__
    named: dict[str, Any] = {}
    lines = [_INTRODUCTION]
    lines += _table([each for each in events[0]["fields"] if each["name"] in common], named)
    lines += ["## Types of event", ""]
    lines += [", ".join(_link(each["name"]) for each in events), ""]
    for event_type, schema in zip(EVENT_TYPES, events, strict=True):
        name, fingerprint = schema["name"], load_schema(event_type)[0][2:].hex()
        lines += [f"### {name}", "", _one_line(schema["doc"]), ""]
        lines += [f"[Schema](../schemas/{name}.avsc), fingerprint `{fingerprint}`.", ""]
        lines += _table([each for each in schema["fields"] if each["name"] not in common], named)
    lines += ["## Values inside events", ""]
    described: dict[str, list[str]] = {}
    while new := named.keys() - described.keys():
        described |= {name: list(_value(named[name], named)) for name in new}
    for name in sorted(described):
        lines += described[name]
    return "\n".join(lines)


def _value(schema: Any, named: dict[str, Any]) -> Iterator[str]:
    yield from (f"### {schema['name']}", "")
    if "doc" in schema:
        yield from (_one_line(schema["doc"]), "")
    if schema["type"] == "enum":
        yield from (f"One of {', '.join(f'`{each}`' for each in schema['symbols'])}.", "")
    else:
        yield from _table(schema["fields"], named)


def _table(fields: list[Any], named: dict[str, Any]) -> Iterator[str]:
    yield from ("| Field | Type | Default | |", "|---|---|---|---|")
    for field in fields:
        default = field.get("default")
        is_plain = "default" in field and not (isinstance(default, dict | list) and default)
        shown = f"`{json.dumps(default)}`" if is_plain else ""
        doc = _one_line(field.get("doc", "")).replace("|", r"\|")
        yield f"| `{field['name']}` | {_type(field['type'], named)} | {shown} | {doc} |"
    yield ""


def _type(schema: Any, named: dict[str, Any]) -> str:
    match schema:
        case list():
            return " or ".join(_type(each, named) for each in schema)
        case {"type": "array", "items": inner} | {"type": "map", "values": inner}:
            return f"{schema['type']} of {_type(inner, named)}"
        case {"name": name}:
            named.setdefault(name, schema)
            return _link(name)
    return _link(schema) if schema[0].isupper() else str(schema)


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    print(page(), end="")
