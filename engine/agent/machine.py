"""The agent without its I/O: messages in, instructions out."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.agent.credentials import Checker
from rota.engine.agent.launch import Host, Template
from rota.engine.agent.protocol import (
    AnyFact,
    Controls,
    Join,
    Key,
    Launch,
    Orders,
    Report,
    Settings,
    StepExited,
    is_final,
)
from rota.engine.keeper.protocol import Account, Commands, Memory


class Instructions(NamedTuple):
    """In this order."""

    write_scripts: dict[int, tuple[bytes, Account]]
    commands: Commands
    delete_scripts: list[int]


class AgentMachine:
    def __init__(self, host: Host, greeting: Join, memory: Memory, launch_key: bytes) -> None:
        """`greeting` says what does not change. Without a key, it takes the one that is offered."""
        self._host = host
        self._greeting = replace(greeting, spool_id=memory.spool_id, containment=memory.containment)
        self._checker, self._has_own_key = Checker(host.node, launch_key), bool(launch_key)
        self.settings = Settings()
        self._attempts: dict[Key, list[AnyFact]] = {key: [] for key in memory.known}
        self.attempts_by_job = Counter(job_id for job_id, _, _ in self._attempts)
        self._templates: dict[int, Template] = {}
        self._scripts: set[int] = set()
        """Written by this process. An older file may not have survived a power cut."""
        self.on_report(Report(memory.facts))

    def join(self, session: bytes, clock_us: int, problem: str | None) -> Join:
        """All that the controller needs to put right whatever either side has missed."""
        self._checker.begin(session)
        return replace(
            self._greeting,
            known=list(self._attempts),
            facts=[fact for each in self._attempts.values() for fact in each],
            session=session,
            clock_us=clock_us,
            problem=problem,
        )

    def on_report(self, report: Report) -> None:
        for fact in report.facts:
            if not isinstance(fact, StepExited):  # The keeper repeats those when it is asked to.
                self._attempts[fact.key].append(fact)

    def on_orders(self, orders: Orders, clock_us: int) -> Instructions:
        """Raises Untrusted."""
        if orders.launch_key and not self._has_own_key:
            self._checker.key = orders.launch_key
        revoked = self._checker.check(orders, clock_us)
        self.settings = orders.settings or self.settings
        controls = {name: getattr(orders, name) for name in Controls.__struct_fields__}
        commands = Commands(**controls | {"forget": []}, settings=orders.settings)
        commands.steps = [each for each in orders.steps if each.key not in revoked]
        todo = Instructions({}, commands, [])
        for launch in orders.launch:
            if launch.key not in self._attempts:
                self._admit(launch, orders, launch.key in revoked, todo)
        for key in orders.forget:
            if any(map(is_final, self._attempts.get(key, ()))):
                self._forget(key, todo)
        return todo

    def _admit(self, launch: Launch, orders: Orders, is_revoked: bool, todo: Instructions) -> None:
        job_id = launch.key[0]
        template, brief = self._templates.get(job_id), orders.briefs[job_id]
        if template is None or template.brief != brief:
            template = Template(job_id, launch.user, brief, self._host, self.settings.cluster)
            if brief.size > 1:
                self._templates[job_id] = template
        allotment = template.allot(launch)
        allotment.is_revoked = is_revoked
        if allotment.script and template.account and job_id not in self._scripts:
            self._scripts.add(job_id)
            todo.write_scripts[job_id] = (template.payload.script, template.account)
        self._attempts[launch.key] = []
        self.attempts_by_job[job_id] += 1
        todo.commands.allot.append(allotment)

    def _forget(self, key: Key, todo: Instructions) -> None:
        job_id = key[0]
        del self._attempts[key]
        todo.commands.forget.append(key)
        self.attempts_by_job[job_id] -= 1
        if not self.attempts_by_job[job_id]:
            del self.attempts_by_job[job_id]
            self._templates.pop(job_id, None)
            self._scripts.discard(job_id)
            todo.delete_scripts.append(job_id)

    def on_script_failure(self, todo: Instructions, job_id: int, cause: str) -> None:
        """The node is to blame, so the tasks in hand go back to the queue."""
        self._scripts.discard(job_id)
        for allotment in todo.commands.allot:
            if allotment.key[0] == job_id:
                allotment.fault = f"the node cannot store a script: {cause}"
