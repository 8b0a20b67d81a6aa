"""`rota simulate`."""

import re
from argparse import ArgumentTypeError
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rota.cli.common import argument_type, parser_for, progress_bar
from rota.cli.config import checked
from rota.cli.terminal import print_fields, print_json, warn
from rota.engine import almanac, discovery
from rota.engine.simulator import run
from rota.engine.simulator.setup import Route, left_out, pool, whole_site
from rota.engine.simulator.swf import read_trace
from rota.events.config import Config
from rota.units import format_duration, parse_count


def simulate(arguments: list[str]) -> None:
    parser = parser_for("simulate")
    parser.add_argument(
        "trace", type=Path, metavar="TRACE", help="Standard Workload Format, plain or .gz"
    )
    parser.add_argument(
        "--policy",
        metavar="NAME",
        help="fifo, easy, backfill (the default), responsive, or a plugin",
    )
    parser.add_argument("--config", metavar="FILE", help="for its policy, limits and calendar")
    machine = parser.add_mutually_exclusive_group()
    machine.add_argument(
        "--cpus",
        type=argument_type(parse_count),
        metavar="N",
        help="instead of the header's MaxProcs",
    )
    machine.add_argument(
        "--site",
        action="store_true",
        help="run on the configuration's nodes and partitions, and not on one pool",
    )
    parser.add_argument(
        "--queue",
        type=_queue,
        action="append",
        default=[],
        metavar="N=PARTITION[:QOS]",
        help="with --site: where the jobs of the trace's queue N are submitted",
    )
    options = parser.parse_args(arguments)
    if (options.site and not options.config) or (options.queue and not options.site):
        parser.error("--queue needs --site, and --site needs --config")
    config = _with_policy(
        checked(options.config).config if options.config else Config(), options.policy
    )
    if options.site:
        setup = whole_site(config, dict(options.queue))
        trace = read_trace(options.trace, setup.cpus)
    else:
        trace = read_trace(options.trace, options.cpus)
        setup = pool(config, trace.cpus)
        if left_out(config, setup.config):
            warn(["rules about nodes and partitions are left out; --site takes them in"])
    fetched = almanac.fetch_dedicated_times(config.calendar.dedicated_command)
    known = replace(almanac.read_files(config.calendar), dedicated_by_command=fetched)
    setup = setup._replace(almanac=known)
    with progress_bar("Starting jobs", len(trace.jobs)) as advance:
        outcome = run.simulate(trace, setup, discovery.load, advance)
    if options.json:
        print_json(msgspec.to_builtins(outcome))
        return
    print_fields(
        {
            "policy": outcome.policy,
            "processors": outcome.cpus,
            "jobs": f"{outcome.jobs} ({outcome.dropped} more dropped as unusable)",
            "refused": outcome.refused or None,
            "preemptions": outcome.preemptions or None,
            "cancelled by them": outcome.cancelled or None,
            "total wait": f"{outcome.total_wait} s",
            "mean wait": format_duration(round(outcome.mean_wait)),
            "longest wait": format_duration(outcome.max_wait),
            "mean bounded slowdown": f"{outcome.mean_bounded_slowdown:.2f}",
            "makespan": format_duration(outcome.makespan),
            "utilisation": f"{outcome.utilisation:.1%}",
        }
    )


def _queue(text: str) -> tuple[int, Route]:
    if not (match := re.fullmatch(r"([0-9]{1,9})=([^:]*)(?::(.+))?", text)):
        raise ArgumentTypeError("expected a queue's number and a partition, such as 1=short")
    return int(match[1]), Route(match[2], match[3] or "")


def _with_policy(config: Config, policy: str | None) -> Config:
    before = config.scheduler.policy
    if policy in (None, before):
        return config
    settings = {name: each for name, each in config.settings.items() if name != before}
    return replace(config, scheduler=replace(config.scheduler, policy=policy), settings=settings)
