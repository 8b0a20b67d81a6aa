"""Questions about past configurations. Each that was applied is a version, numbered from 1."""

from typing import Any

from rota.engine.config_diff import changes
from rota.errors import Refusal, RotaError
from rota.events.config import Config
from rota.events.types import ConfigApplied
from rota.gateway.answers import ConfigStep, ConfigVersion
from rota.gateway.objects import moment
from rota.gateway.reader import NotFound, Reader
from rota.projections.rows import parse_history
from rota.projections.views import Table

VERSIONS_PER_PAGE = 20


def history(reader: Reader, upto: str) -> list[ConfigStep]:
    """One page that ends at that version, oldest first."""
    last = _number(reader, upto)
    first = max(1, last - VERSIONS_PER_PAGE + 1)
    events = _events(reader, range(max(1, first - 1), last + 1))
    before = events.pop(0).config if first > 1 else Config()
    page = []
    for number, event in enumerate(events, first):
        page.append(ConfigStep(**_heading(number, event), changes=changes(before, event.config)))
        before = event.config
    return page


def version(reader: Reader, name: str) -> ConfigVersion:
    number = _number(reader, name)
    (event,) = _events(reader, range(number, number + 1))
    return ConfigVersion(**_heading(number, event), config=event.config)


def _number(reader: Reader, name: str) -> int:
    running = reader.state(Table.CLUSTER).cluster.config_version
    if name != "running" and not (name.isascii() and name.isdigit() and len(name) < 18):
        raise Refusal("a version is a whole number, or `running`")
    number = running if name == "running" else int(name)
    if not 0 < number <= running:
        raise NotFound(f"there is no version {number}; the configuration has had 1 to {running}")
    return number


def _events(reader: Reader, numbers: range) -> list[ConfigApplied]:
    _, rows = reader.read({Table.CONFIGS: list(map(str, numbers))})
    found = [each for each in parse_history(rows[Table.CONFIGS]) if isinstance(each, ConfigApplied)]
    if len(found) < len(numbers):
        raise RotaError("the views lack a past configuration; run `rota rebuild`")
    return found


def _heading(number: int, event: ConfigApplied) -> dict[str, Any]:
    return {
        "version": number,
        "seq": event.seq,
        "time": moment(event.time_us),
        "by": event.by,
        "source": event.source,
        "restores": event.restores or None,
    }
