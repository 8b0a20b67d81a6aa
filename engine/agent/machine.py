"""The agent without its I/O: messages in, instructions out."""

from collections import Counter
from typing import NamedTuple

from rota.engine.agent.launch import Host, Template
from rota.engine.agent.protocol import Commands, Exited, Join, Key, Orders, Report, Started
from rota.events.model import Hardware


class Instructions(NamedTuple):
    """In this order."""

    write_scripts: dict[int, bytes]
    commands: Commands
    delete_scripts: list[int]


class StaleOrders(Exception):
    """They come from a controller that has been deposed."""


class AgentMachine:
    def __init__(self, host: Host, hardware: Hardware, agent_id: str, memory: Report) -> None:
        """`memory` is the keeper's first report."""
        self._host, self._hardware = host, hardware
        self._agent_id, self._spool_id = agent_id, memory.spool_id
        self._epoch = 0
        self._attempts: dict[Key, list[Started | Exited]] = {fact.key: [] for fact in memory.facts}
        self.attempts_by_job = Counter(job_id for job_id, _, _ in self._attempts)
        self._templates: dict[int, tuple[object, Template]] = {}
        self._scripts: set[int] = set()
        """Written by this process. An older file may not have survived a power cut."""
        self.on_report(memory)

    def join(self) -> Join:
        """All that the controller needs to put right whatever either side has missed."""
        facts = [fact for each in self._attempts.values() for fact in each]
        identity = (self._host.node, self._hardware, self._agent_id, self._spool_id)
        return Join(*identity, list(self._attempts), facts)

    def on_report(self, report: Report) -> None:
        for fact in report.facts:
            self._attempts[fact.key].append(fact)

    def on_orders(self, orders: Orders) -> Instructions:
        if orders.epoch < self._epoch:
            raise StaleOrders(f"epoch {orders.epoch} is older than epoch {self._epoch}")
        self._epoch = orders.epoch
        todo = Instructions({}, Commands(orders.kill_wait_s, [], orders.stop, []), [])
        for launch in orders.launch:
            if launch.key not in self._attempts:
                job_id = launch.key[0]
                template = self._template(job_id, orders)
                if job_id not in self._scripts:
                    self._scripts.add(job_id)
                    todo.write_scripts[job_id] = template.script
                self._attempts[launch.key] = []
                self.attempts_by_job[job_id] += 1
                todo.commands.spawn.append(template.spawn(launch))
        for key in orders.forget:
            if any(isinstance(fact, Exited) for fact in self._attempts.get(key, ())):
                del self._attempts[key]
                todo.commands.forget.append(key)
                self.attempts_by_job[key[0]] -= 1
                if not self.attempts_by_job[key[0]]:
                    del self.attempts_by_job[key[0]]
                    self._templates.pop(key[0], None)
                    self._scripts.discard(key[0])
                    todo.delete_scripts.append(key[0])
        return todo

    def on_script_failure(self, todo: Instructions, job_id: int, cause: str) -> None:
        """Only the tasks in hand fail: the next launch tries again."""
        self._scripts.discard(job_id)
        for order in todo.commands.spawn:
            if order.key[0] == job_id:
                order.error = f"the node cannot store its script: {cause}"

    def _template(self, job_id: int, orders: Orders) -> Template:
        brief = orders.briefs[job_id]
        spec, template = self._templates.get(job_id, (None, None))
        if template is None or spec != brief.spec:
            template = Template(job_id, brief, self._host, orders.cluster)
            if brief.size > 1:
                self._templates[job_id] = (brief.spec, template)
        return template
