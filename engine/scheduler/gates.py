"""What can keep a job from starting although there is room for it."""

from typing import TYPE_CHECKING

from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.denials import Obstacle
from rota.engine.scheduler.hours import Hours
from rota.engine.scheduler.plugins import PluginHost
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import SECOND_US
from rota.projections.state import Run

if TYPE_CHECKING:
    from rota.engine.scheduler.cycle import Cycle, Start


class Gates:
    def __init__(self, site: Site, capacity: Capacity, hours: Hours, plugins: PluginHost) -> None:
        self._site, self._capacity, self._hours, self._plugins = site, capacity, hours, plugins
        self._wake_us = NEVER
        self._wait_us = site.config.scheduler.complete_wait_s * SECOND_US
        self.completing: dict[int, Run] = {}

    def barring_class(self, candidate: Candidate) -> list[Obstacle]:
        partition, qos, user = candidate.partition, candidate.qos, candidate.ask.user
        obstacles = []
        for each in () if partition.state == candidate.origin.state == "up" else candidate.route:
            # To be routed to a partition is to be submitted to it.
            is_closed = each.state == "drain" and each is not candidate.origin
            if each.state in ("down", "inactive") or (is_closed and not candidate.ask.routed_to):
                text = f"partition {each.name} is {each.state.replace('drain', 'draining')}"
                obstacles.append(Obstacle(f"Partition{each.state.title()}", text))
        if self._hours.is_unread:
            obstacles.append(Obstacle("Calendar", "the calendar's files have yet to be read"))
        most = qos.max_running_per_user
        if most and (running := self._capacity.running[user, qos.name]) >= most:
            text = f"QOS {qos.name} lets a user run {most} at once, and {user} runs {running}"
            obstacles.append(Obstacle("QOSMaxJobsPerUserLimit", text))
        return obstacles

    def barring_job(self, entry: Entry, cycle: "Cycle") -> list[Obstacle]:
        if not self._plugins.stack:
            return []
        return [
            Obstacle("Plugin", text) for text in self._plugins.objections("elect", entry, cycle)
        ]

    def barring_node(self, entry: Entry, node: int, vector: int, cycle: "Cycle") -> list[str]:
        name, resources = self._site.machines[node].name, self._site.space.unpack(vector)
        return self._plugins.objections("prepare", entry, name, resources, cycle)

    def barred_nodes(self, start: "Start", cycle: "Cycle") -> int:
        if not self._plugins.stack:
            return 0
        return sum(
            1 << node
            for node, _, vector in start.parts
            if self.barring_node(start.entry, node, vector, cycle)
        )

    def pausing(self, candidate: Candidate, now_us: int, is_backfill: bool) -> list[Run]:
        """The completing jobs that it waits for, so that their room is handed out in one piece."""
        if not self._wait_us:
            return []
        runs = [run for run in self.completing.values() if run.stopped_us + self._wait_us >= now_us]
        if is_backfill or not self._site.config.scheduler.reduce_completing_frag:
            return runs
        nodes = self._site.partition_nodes
        return [
            run for run in runs if nodes.get(run.partition, 0) & nodes[candidate.partition.name]
        ]

    def wake_by(self, at_us: int, now_us: int) -> None:
        """Something that was refused may be possible then. That pass will note the next such."""
        if now_us < at_us and not now_us < self._wake_us < at_us:
            self._wake_us = at_us

    def next_change_us(self, now_us: int) -> int:
        runs = self.completing.values() if self._wait_us else ()
        ends = (run.stopped_us + self._wait_us + 1 for run in runs)
        return min((end_us for end_us in (*ends, self._wake_us) if end_us > now_us), default=NEVER)
