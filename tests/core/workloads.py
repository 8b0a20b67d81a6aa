"""Random clusters, and random things that happen to them. A seed decides everything."""

import random

from rota.engine.scheduler.candidates import Ask
from rota.engine.scheduler.queue import options_of
from rota.events import requests as rq
from rota.events.model import Hardware, Reservation
from rota.projections import ranges
from tests.core.harness import DAY, HOUR, MINUTE, PAYLOAD, Cluster, at, job_spec

USERS = ("alice", "bob", "carol")
KINDS = ("after", "afterany", "afterok", "afternotok", "aftercorr")


class Workload:
    def __init__(self, seed, policy, plugins=None, rigid=False, nodes=(2, 6)):
        """A rigid job has one layout and one length, so it has just one earliest slot."""
        self.rng = rng = random.Random(seed)
        self.policy, self.rigid = policy, rigid
        self.has_reservations = rng.random() < 0.5
        self.names = [f"n{number}" for number in range(1, rng.randint(*nodes))]
        machines = {name: self._hardware() for name in self.names}
        self.cluster = Cluster(machines, plugins, **self._config())

    def chance(self, probability):
        return self.rng.random() < probability

    def _hardware(self):
        gpus = self.rng.choice(["", "", "2", "a100:2", "a100:1,v100:2"])
        return Hardware(self.rng.choice([2, 4, 4, 8]), self.rng.choice([4096, 8192]), gpus)

    def _some_nodes(self):
        return ",".join(self.rng.sample(self.names, self.rng.randint(1, len(self.names))))

    def _config(self):
        rng = self.rng
        nodes = [{"names": self._some_nodes(), "features": [feature]} for feature in "abc"]
        if self.chance(0.2):
            nodes.append({"names": rng.choice(self.names), "cpus": 3, "gpus": "v100:1,a100:1"})
        if self.chance(0.1):  # More than a machine word holds.
            nodes.append({"names": "ALL", "resources": {"x": 10**9, "y": 10**9}})
        return {
            "scheduler": {
                "policy": self.policy,
                "complete_wait_s": rng.choice([0, 0, 40]),
                "reduce_completing_frag": self.chance(0.5),
            },
            "priority": {
                "fair_share": rng.choice([0, 1000]),
                "size": rng.choice([0, 500]),
                "max_age_s": HOUR,
            },
            "jobs": {"keep_ended_s": HOUR, "kill_on_invalid_dependency": self.chance(0.3)},
            "licenses": {"matlab": rng.randint(2, 3)},
            "nodes": nodes,
            "partitions": [
                {"name": "main"},
                {"name": "side", "nodes": self._some_nodes(), "tier": rng.randint(0, 2)},
            ],
            "qos": [{"name": "normal"}, {"name": "high", "priority": 1, "max_running_per_user": 2}],
        }

    def demand(self):
        rng = self.rng
        choices = {
            "cpus_per_task": (0.6, [2, 2, 3, 4]),
            "min_nodes": (0.3, [2, 2, 3]),
            "memory_per_node_mib": (0.3, [0, 1024, 3000]),
            "gres": (0.3, ["gpu", "gpu", "gpu:2", "gpu:a100", "gpu:v100"]),
            "licenses": (0.15, ["matlab", "matlab:2"]),
            "exclusive": (0.1, [True]),
            "constraint": (0.2, ["a", "a|b", "[a|b]", "b&c", "[a*1&b*1]"]),
            "prefer": (0.1, ["c"]),
            "exclude": (0.05, self.names),
            "nodelist": (0.05, self.names),
            "tasks": (0 if self.rigid else 0.3, [2, 3, 5, 8]),
        }
        return {name: rng.choice(among) for name, (p, among) in choices.items() if self.chance(p)}

    def options(self):
        rng, cluster = self.rng, self.cluster
        needs_limit = self.rigid and self.has_reservations
        limit_s = rng.choice([5, 10, 10, 30, 60] + [0] * (not needs_limit)) * MINUTE
        reservations = list(cluster.state.cluster.reservations)
        choices = {
            "array": (0.2, ["0-3", "1-9:2", "0,2"]),
            "partitions": (0.3, [["side"], ["main", "side"]]),
            "qos": (0.15, [["high"], ["normal", "high"]]),
            "reservations": (0.3 * bool(reservations), [reservations[:1], reservations[:2]]),
            "nice": (0.1, [300, 600]),
            "time_min_s": (0.1, [2 * MINUTE, 270]),
            "begin_us": (0.1, [at(cluster.now + rng.randint(1, 900))]),
            "deadline_us": (0.1 * bool(limit_s or not self.rigid), [at(cluster.now + HOUR)]),
            "dependency": (0.25, [self._dependency()]),
            "hold": (0.05, [True]),
            "requeue": (0.1, [False]),
            "name": (0.5, ["x", "y"]),
        }
        options = {name: rng.choice(of) for name, (p, of) in choices.items() if self.chance(p)}
        if "array" in options and self.chance(0.4):
            options["throttle"] = 2
        return options | self.demand() | {"time_limit_s": limit_s}

    def _job(self):
        newest = self.cluster.state.next_job_id - 1
        job = self.rng.randint(max(1, newest - 25), max(1, newest))
        return f"{job}_{self.rng.randrange(4)}" if self.chance(0.1) else str(job)

    def _dependency(self):
        def term():
            kind = self.rng.choice(KINDS)
            delay = "+3" * (kind == "after" and self.chance(0.5))
            return "singleton" if self.chance(0.15) else f"{kind}:{self._job()}{delay}"

        return self.rng.choice(",?").join(term() for _ in range(self.rng.randint(1, 3)))

    def submit(self):
        """Some jobs are refused. The rest may come in twins, which share a class."""
        rng, cluster = self.rng, self.cluster
        request, user = rq.Submit(job_spec(**self.options()), PAYLOAD), rng.choice(USERS)
        for _ in range(rng.choice([1, 1, 3])):
            cluster.fates[cluster.state.next_job_id] = (rng.randint(1, 1500), int(self.chance(0.2)))
            cluster.ask(request, user)

    def submit_many(self):
        with self.cluster.together():
            for _ in range(4):
                self.submit()

    def wait(self):
        self.cluster.advance(self.rng.randint(1, 10 * MINUTE))
        if self.chance(0.3):
            self.cluster.tick()

    def change_job(self):
        job = self._job()
        requests = [
            rq.Cancel(job),
            rq.Hold(job),
            rq.Release(job),
            rq.Requeue(job, self.chance(0.3)),
            rq.Update(job, {"dependency": self._dependency()}),
            rq.Update(job, {"demand": self.demand(), "name": "x"}),
        ]
        self.cluster.ask(self.rng.choice(requests))

    def change_node(self):
        agent = self.cluster.agents[self.rng.choice(self.names)]
        agent.obeys_stop = self.chance(0.7)
        if not agent.connected:
            self.rejoin(agent)
        elif self.chance(0.5):
            self.cluster.disconnect(agent.name)
            if self.chance(0.3):
                agent.reboot()

    def rejoin(self, agent):
        agent.obeys_stop = True
        assert any(self.cluster.connect(agent.name) is None for _ in range(3))

    def change_site(self):
        rng, cluster = self.rng, self.cluster
        name = f"r{rng.randrange(3)}"
        if not self.has_reservations or self.chance(0.2):
            cluster.configure(**self._config())
        elif name in cluster.state.cluster.reservations:
            cluster.do(rq.DeleteReservation(name))
        else:
            reservation = Reservation(
                name,
                at(cluster.now + rng.randint(-60, 1800)),
                rng.choice([10, 30, 45]) * MINUTE,
                users=USERS[:2],
                repeat=rng.choice(["never", "never", "hourly", "daily"]),
                magnetic=self.chance(0.3),
                flex=self.chance(0.2),
                maintenance=self.chance(0.2),
            )
            cluster.ask(rq.CreateReservation(reservation, self._some_nodes(), ignore_jobs=True))

    def step(self):
        weights = {
            self.submit: 8,
            self.submit_many: 1,
            self.wait: 5,
            self.change_job: 4,
            self.change_node: 1,
            self.change_site: 1,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self.cluster

    def run_with_pauses(self, steps):
        """Passes stop at random points, and things happen before they go on."""
        cluster = self.cluster
        cluster.schedules = False
        for _ in range(steps):
            self.step()
            for _ in range(self.rng.randrange(4)):
                cluster.core.schedule(lambda: self.chance(0.5))
                cluster.settle()
            assert cluster.errors == []
        cluster.schedules = True

    def drain(self):
        """Mends what was broken on purpose, and waits, without the help of a periodic pass."""
        cluster = self.cluster
        for agent in cluster.agents.values():
            self.rejoin(agent)
        for name in list(cluster.state.cluster.reservations):
            cluster.do(rq.DeleteReservation(name))
        while True:
            cluster.advance(DAY)
            seq = cluster.state.seq
            for job in list(cluster.state.jobs.values()):
                self._mend(job)
            if cluster.state.seq == seq and not cluster.state.runs:
                return

    def _mend(self, job):
        cluster = self.cluster
        catalogue = cluster.core.scheduler.indexes.catalogue
        candidates = options_of(catalogue, Ask.of(job.user, job.spec)).candidates
        if job.held:
            cluster.release(job.id)
        hopeless = ranges.intersect(job.pending, job.doomed if candidates else job.pending)
        if hopeless:
            cluster.cancel(job.label(hopeless))
