"""The `backfill` policy on a full cluster with a long, mixed queue, through the real core."""

import argparse
import gc
import random
import statistics
import time

from rota.cli.main import COLLECT_AFTER_OBJECTS
from rota.engine import discovery
from rota.engine.agent.protocol import Exited, Join, Started
from rota.engine.controller.term import PASS_SLICE_S
from rota.engine.core import Core
from rota.events import requests as rq
from rota.events.config import Config, NodeConfig
from rota.events.model import SECOND_US, Demand, Hardware, JobSpec, Payload
from rota.projections.state import State

PAYLOAD = Payload(b"#!/bin/sh\n")
HOURS = (0.25, 0.5, 1, 2, 4, 8, 12, 24, 48)
USERS = 100
ENDS = 100


def mixed_spec(chance, distinct):
    """Small jobs, GPU jobs, jobs on whole nodes, and MPI jobs that may spread as they like."""
    kind = chance.choices(("small", "gpu", "nodes", "tasks"), (70, 15, 10, 5))[0]
    memory = chance.choice((1, 2, 4, 8)) * 1024 - (chance.randrange(1000) if distinct else 0)
    sizes = {
        "small": {
            "cpus_per_task": chance.choice((1, 2, 4, 8, 16)),
            "constraint": chance.choice(("", "", "ib")),
        },
        "gpu": {"cpus_per_task": chance.choice((4, 8)), "gpus_per_node": chance.choice("124")},
        "nodes": {"min_nodes": chance.choice((2, 4, 8, 16, 32)), "tasks_per_node": 32},
        "tasks": {"tasks": chance.choice((48, 64, 128, 200))},
    }
    limit_s = int(chance.choice(HOURS) * 3600) - (chance.randrange(600) if distinct else 0)
    return JobSpec(
        kind, "/", Demand(memory_per_cpu_mib=memory, **sizes[kind]), time_limit_s=limit_s
    )


class Bench:
    def __init__(
        self, nodes, jobs, distinct, seed, clock=time.perf_counter, users=USERS, site=None
    ):
        self.chance, self.distinct = random.Random(seed), distinct
        self.clock, self.users, self.others = clock, users, random.Random(seed)
        core = self.core = Core(State(), discovery.load, 10**15)
        core.lead("bench", "", "")
        features = (NodeConfig(f"n[1-{nodes // 2}]", features=("ib",)),)
        self.configure(Config(nodes=features))
        for number in range(1, nodes + 1):
            hardware = Hardware(32, 256 * 1024, "4" if number % 5 == 0 else "")
            core.agents.join(Join(f"n{number}", hardware, "", "", [], []))
        # Four jobs fill each node, and their limits end at all sorts of times.
        for _ in range(4 * nodes):
            demand = Demand(cpus_per_task=8, memory_per_cpu_mib=4096)
            self.submit(
                JobSpec("filler", "/", demand, time_limit_s=self.chance.randrange(600, 86_400))
            )
        core.schedule()
        # One more node has a CPU to spare, but no memory: a gap that none of the queue can use.
        core.agents.join(Join("gap", Hardware(33, 256 * 1024), "", "", [], []))
        all_memory = Demand(cpus_per_task=32, memory_per_node_mib=0)
        self.submit(JobSpec("filler", "/", all_memory, time_limit_s=3600))
        core.schedule()
        self.deliver()
        self.configure(Config(nodes=features, **site or {}))  # Only now, so that it is as full.
        for _ in range(jobs):
            self.submit(mixed_spec(self.chance, distinct))
        core.schedule()
        gc.freeze()  # As the controller does.

    def configure(self, config):
        reply = self.core.handle("root", rq.Reconfigure(config))
        assert not reply.error, reply.error

    def submit(self, spec, user=None):
        # More users must not change which jobs there are.
        number = self.chance.randrange(USERS) + USERS * self.others.randrange(self.users // USERS)
        reply = self.core.handle(user or f"user{number}", rq.Submit(spec, PAYLOAD))
        assert not reply.error, reply.error

    def deliver(self):
        for node, orders in self.core.take_batch().orders.items():
            started = [Started(each.key, self.core.now_us, "", "") for each in orders.launch]
            stopped = [Exited(key, self.core.now_us, stopped=True) for key in orders.stop]
            self.core.agents.report(node, started + stopped)

    def turn(self):
        """As long as the controller would be deaf to submissions."""
        began = self.clock()
        self.core.schedule(lambda: self.clock() > began + PASS_SLICE_S)
        elapsed_s = self.clock() - began
        self.deliver()
        return elapsed_s

    def end_one(self):
        """The pass that it triggers, and each later slice until the search is over."""
        core = self.core
        core.advance_clock(core.now_us + SECOND_US)
        run = self.chance.choice(list(core.state.runs.values()))
        core.agents.report(
            run.shares[0].node, [Exited((run.job_id, run.task, run.attempt), core.now_us)]
        )
        self.deliver()  # Its other nodes stop too.
        return self.search()

    def search(self):
        slices_s = [self.turn()]
        while self.core.has_more_to_schedule:
            slices_s.append(self.turn())
        return slices_s

    def plan_all(self):
        """The last job in line fits a gap, so every job ahead of it must get its slot first."""
        self.submit(JobSpec("last", "/", time_limit_s=1, nice=10**6), "latecomer")
        slices_s = self.search()
        assert self.core.state.jobs[self.core.state.next_job_id - 1].running
        return slices_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small", action="store_true", help="leave out the tenfold cluster")
    options = parser.parse_args()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    print("| Nodes | Pending | Classes | Pass, p50 | p99 ", end="")
    print("| Its whole search, p50 | p90 | Plan of all | Its slices, p99 | Longest |")
    print("|---" * 10 + "|")
    cases = [(1000, 10_000, False), (1000, 10_000, True), (10_000, 100_000, False)]
    for nodes, jobs, distinct in cases[: 2 if options.small else 3]:
        bench = Bench(nodes, jobs, distinct, options.seed)
        classes = len(bench.core.scheduler.indexes.queue.heads())
        plan_s = bench.plan_all()
        ends = [bench.end_one() for _ in range(ENDS)]
        passes = statistics.quantiles([each[0] for each in ends], n=100, method="inclusive")
        searches = statistics.quantiles(map(sum, ends), n=100, method="inclusive")
        figures_s = (passes[49], passes[98], searches[49], searches[89])
        figures = " | ".join(f"{each * 1000:.1f} ms" for each in figures_s)
        p99_s = statistics.quantiles(plan_s, n=100, method="inclusive")[98]
        plan = f"{sum(plan_s):.1f} s | {p99_s * 1000:.1f} ms | {max(plan_s) * 1000:.1f} ms"
        print(f"| {nodes} | {jobs} | {classes} | {figures} | {plan} |", flush=True)


if __name__ == "__main__":
    main()
