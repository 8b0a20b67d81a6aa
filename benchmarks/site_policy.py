"""The scheduler's benchmark twice: as it is, and with 200 limits, 1,000 users and a tree.

The two take turns, and are timed by CPU time, so that a busy machine slows neither more.
"""

import argparse
import gc
import statistics
import time

from benchmarks.scheduler import ENDS, Bench
from rota.cli.main import COLLECT_AFTER_OBJECTS
from rota.events.config import LimitConfig, SwitchConfig, TopologyConfig

NODES, JOBS, USERS = 1000, 10_000, 1000
LEAF, SPINE, TEAM = 20, 10, 6


def tree():
    """50 leaves under 5 spines under one root."""
    leaves = [
        SwitchConfig(f"leaf{at}", f"n[{first + 1}-{first + LEAF}]" + ",gap" * (at == 0))
        for at, first in enumerate(range(0, NODES, LEAF))
    ]
    spines = [
        SwitchConfig(f"spine{at}", switches=f"leaf[{first}-{first + SPINE - 1}]")
        for at, first in enumerate(range(0, len(leaves), SPINE))
    ]
    return (*leaves, *spines, SwitchConfig("root", switches=f"spine[0-{len(spines) - 1}]"))


def site():
    """Every job is under five or more caps, and each kind of cap holds some jobs back."""
    users = [f"user{number}" for number in range(USERS)]
    teams = {f"team{n}": tuple(users[at : at + TEAM]) for n, at in enumerate(range(0, USERS, TEAM))}
    divisions = {f"division{n}": tuple(list(teams)[n::20]) for n in range(20)}
    limits = [
        LimitConfig("jobs-each", per_user=("all",), jobs=8),
        LimitConfig("gpus-each", per_user=("all", "~team0"), gpus=4),
        LimitConfig("share-of-a-host", per_user=("all",), per_host=("all",), memory_mib="90%"),
        *(LimitConfig(name, users=(name,), cpus=1200) for name in teams),
        *(LimitConfig(name, users=(name,), cpus="10%") for name in divisions),
        *(
            LimitConfig(f"row{n}", per_host=(f"n[{100 * n + 1}-{100 * n + 100}]",), jobs=12)
            for n in range(10)
        ),
    ]
    assert len(limits) == 200
    return {
        "groups": teams | divisions,
        "limits": tuple(limits),
        "topology": TopologyConfig("tree"),
        "switches": tree(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    common = (NODES, JOBS, False, options.seed, time.process_time)
    benches = (Bench(*common), Bench(*common, USERS, site()))
    plans_s = [sum(bench.plan_all()) for bench in benches]
    ends = list(zip(*([bench.end_one() for bench in benches] for _ in range(ENDS)), strict=True))
    figures = {
        "Pass, p50": [statistics.median(slices[0] for slices in each) for each in ends],
        "Its whole search, p50": [statistics.median(map(sum, each)) for each in ends],
        "Its whole search, mean": [statistics.mean(map(sum, each)) for each in ends],
        "Plan of all": plans_s,
    }
    print("| CPU time | Plain | With the site's policy | Ratio |\n|---|---|---|---|")
    for name, (plain_s, site_s) in figures.items():
        times = f"{plain_s * 1000:.1f} ms | {site_s * 1000:.1f} ms"
        print(f"| {name} | {times} | {site_s / plain_s:.2f} |")
    cycle = benches[1].core.scheduler.begin(benches[1].core.now_us)
    classes = benches[1].core.scheduler.indexes.queue.heads()
    capped = sum(cycle.is_at_limit(entry.candidate) for entry in classes)
    print(f"\n{capped} of its {len(classes)} classes are at a limit.")


if __name__ == "__main__":
    main()
