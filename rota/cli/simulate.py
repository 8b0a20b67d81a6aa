"""`rota simulate`."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from rota.cli.common import argument_type, parser_for, progress_bar
from rota.cli.config import checked
from rota.cli.terminal import print_fields, print_json
from rota.engine import discovery
from rota.engine.simulator import run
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
    parser.add_argument(
        "--config", metavar="FILE", help="for priority weights, plugins and their settings"
    )
    parser.add_argument(
        "--cpus",
        type=argument_type(parse_count),
        metavar="N",
        help="instead of the header's MaxProcs",
    )
    options = parser.parse_args(arguments)
    site = checked(options.config).config if options.config else Config()
    # The trace has its own machine and users, so the site's nodes and accounts do not apply.
    config = Config(site.scheduler, site.priority, settings=site.settings)
    if options.policy and options.policy != config.scheduler.policy:
        settings = {
            name: each for name, each in config.settings.items() if name != config.scheduler.policy
        }
        config = replace(
            config, scheduler=replace(config.scheduler, policy=options.policy), settings=settings
        )
    trace = read_trace(options.trace, options.cpus)
    with progress_bar("Starting jobs", len(trace.jobs)) as advance:
        outcome = run.simulate(trace, config, discovery.load, advance)
    if options.json:
        print_json(msgspec.to_builtins(outcome))
        return
    print_fields(
        {
            "policy": outcome.policy,
            "processors": outcome.cpus,
            "jobs": f"{outcome.jobs} ({outcome.dropped} more dropped as unusable)",
            "total wait": f"{outcome.total_wait} s",
            "mean wait": format_duration(round(outcome.mean_wait)),
            "longest wait": format_duration(outcome.max_wait),
            "mean bounded slowdown": f"{outcome.mean_bounded_slowdown:.2f}",
            "makespan": format_duration(outcome.makespan),
            "utilisation": f"{outcome.utilisation:.1%}",
        }
    )
