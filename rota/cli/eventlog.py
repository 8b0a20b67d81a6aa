"""Commands on the log. For its owner they go to the stores, and so work while it is down."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import urlencode

import msgspec

from rota.cli.common import parser_for
from rota.cli.event_lines import event_line
from rota.cli.terminal import complain, print_json
from rota.client import Client
from rota.engine import stores
from rota.errors import RotaError
from rota.events.log import Log
from rota.events.types import Event, JobSubmitted
from rota.gateway.event_filter import EventFilter
from rota.home import Home
from rota.projections import verify as verification
from rota.projections.projector import Projector
from rota.projections.replay import decode_next
from rota.projections.views import ViewStore

PROBLEMS_SHOWN = 20

_FILTERS = {
    "type": "only these, such as JobStarted,JobCompleted",
    "job": "only those about these jobs",
    "user": "only those about these users' jobs, or caused by them",
    "node": "only those that name these nodes, or come from them",
}


def _open_log() -> Log:
    home = Home()
    if not (settings := home.read_settings()):
        raise RotaError(f"no cluster has run in {home.path}; use this on the head machine")
    return stores.open_log(home, settings)


def _open_views(log: Log) -> ViewStore:
    return stores.open_views(Home(), Home().read_settings(), log)


def events(arguments: list[str]) -> None:
    parser = parser_for("events")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--after", type=int, default=0, metavar="SEQ", help="start after this event")
    start.add_argument("--new", action="store_true", help="follow, from the log's end")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="keep going; JSON is then one object a line"
    )
    for name, what in _FILTERS.items():
        parser.add_argument(f"--{name}", type=_words, action="extend", default=[], help=what)
    options = parser.parse_args(arguments)
    if not 0 <= options.after < 2**62:
        parser.error("--after takes the number of an event")
    if not all(job.isascii() and job.isdigit() and len(job) < 19 for job in options.job):
        parser.error("--job takes the ids of jobs or of whole arrays")
    wanted = EventFilter(options.type, map(int, options.job), options.user, options.node)
    after, follow = None if options.new else options.after, options.follow or options.new
    client = Client()
    batches: Iterable[Iterable[object]]
    if client.remote or not (client.home.is_mine and client.home.read_settings()):
        filters = {name: getattr(options, name) for name in _FILTERS}
        query = urlencode(filters, doseq=True, errors="replace")
        batches = (page["events"] for page in client.event_pages(query, after, follow))
    else:
        batches = _from_the_log(wanted, after, follow)
    is_list, separator = options.json and not follow, "["
    for batch in batches:
        for event in batch:
            text = msgspec.json.encode(event).decode()
            if is_list:
                sys.stdout.write(separator + text)
                separator = ",\n"
            else:
                print(text if options.json else event_line(msgspec.json.decode(text)))
        sys.stdout.flush()
    if is_list:
        print("[]" if separator == "[" else "]")


def _words(text: str) -> list[str]:
    return list(filter(None, text.split(",")))


def _from_the_log(
    wanted: EventFilter, after: int | None, follow: bool
) -> Iterator[Iterable[Event]]:
    """Each batch is lazy, so that all before a damaged event is shown."""
    owners: dict[int, str] = {}
    seq = 0

    def chosen(records: list[bytes]) -> Iterator[Event]:
        nonlocal seq
        for record in records:
            event = decode_next(record, seq)
            seq = event.seq
            if isinstance(event, JobSubmitted) and event.user in wanted.users:
                owners[event.job_id] = event.user
            if after is not None and seq > after and wanted.passes(event, owner_of):
                yield event

    def owner_of(job_id: int) -> str:
        return owners.get(job_id, "")

    with closing(_open_log()) as log:
        if not wanted.users:  # Only a job's first event says whose it is.
            seq = next((at for at, _ in log.snapshots()), 0) if after is None else after
        with closing(log.reader(seq)) as reader:
            yield from map(chosen, reader.drain())
            after = seq if after is None else after
            while follow:
                yield chosen(reader.poll(1))


def rebuild(arguments: list[str]) -> None:
    options = parser_for("rebuild").parse_args(arguments)
    with closing(_open_log()) as log, closing(_open_views(log)) as views:
        seq = Projector(log, views).rebuild()
    if options.json:
        print_json({"events": seq})
    else:
        print(f"Rebuilt the views from {seq} events.")


def verify(arguments: list[str]) -> int:
    options = parser_for("verify").parse_args(arguments)
    with closing(_open_log()) as log, closing(_open_views(log)) as views:
        verdict = verification.verify(log, views)
    problems = verdict.problems
    if options.json:
        print_json({"ok": not problems, **msgspec.to_builtins(verdict)})
    elif problems:
        more = [f"and {len(problems) - PROBLEMS_SHOWN} more"] * (len(problems) > PROBLEMS_SHOWN)
        lines = [
            *problems[:PROBLEMS_SHOWN],
            *more,
            "`rota rebuild` restores the views and snapshots from the log",
        ]
        complain("error", "\n  ".join(["verification failed:", *lines]))
    else:
        checked = f"{verdict.rows} rows and {verdict.snapshots} snapshots"
        print(f"{checked} equal a replay of {verdict.events} events.")
    return int(bool(problems))
