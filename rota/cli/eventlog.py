"""Commands that go to the stores themselves, so that they work while the cluster is down."""

import sys
from contextlib import closing

import msgspec

from rota.cli.common import parser_for
from rota.cli.event_lines import event_line
from rota.cli.terminal import complain, print_json
from rota.engine import stores
from rota.errors import RotaError
from rota.events.log import Log
from rota.events.types import Event
from rota.home import Home
from rota.projections import verify as verification
from rota.projections.projector import Projector
from rota.projections.replay import decode_next, read_events
from rota.projections.views import ViewStore

PROBLEMS_SHOWN = 20


def _open_log() -> Log:
    home = Home()
    if not (settings := home.read_settings()):
        raise RotaError(f"no cluster has run in {home.path}; use this on the head machine")
    return stores.open_log(home, settings)


def _open_views(log: Log) -> ViewStore:
    return stores.open_views(Home(), Home().read_settings(), log)


def events(arguments: list[str]) -> None:
    parser = parser_for("events")
    parser.add_argument(
        "--after", type=int, default=0, metavar="SEQ", help="start after this event"
    )
    parser.add_argument(
        "-f", "--follow", action="store_true", help="keep going; JSON is then one object a line"
    )
    options = parser.parse_args(arguments)
    if not 0 <= options.after < 2**62:
        parser.error("--after takes the number of an event")
    as_list = options.json and not options.follow

    def show(event: Event) -> None:
        text = msgspec.json.encode(event).decode()
        if as_list:
            sys.stdout.write(",\n" * (event.seq > options.after + 1) + text)
        else:
            print(text if options.json else event_line(msgspec.json.decode(text)))

    seq = options.after
    with closing(_open_log()) as log:
        print("[" * as_list, end="")
        for event, _ in read_events(log, seq):
            show(event)
            seq = event.seq
        print("]\n" * as_list, end="")
        if options.follow:
            with closing(log.reader(seq)) as reader:
                while True:
                    sys.stdout.flush()
                    for record in reader.poll(1):
                        show(decode_next(record, seq))
                        seq += 1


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
