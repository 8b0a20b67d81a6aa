"""Turns the log into notices. The same events always give the same ones, with the same ids."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from rota.engine.notifier import letters
from rota.engine.notifier.milestones import Milestone, Report, crossings, fold_and_watch, of_run
from rota.engine.notifier.notices import Notice, Receiver
from rota.engine.syntax.mail import LIMIT_PERCENTAGES, parse_mail_types, parse_recipients
from rota.engine.syntax.urls import check_allowed
from rota.errors import Refusal
from rota.events.types import Event
from rota.projections.state import Job, State


class Planner:
    def __init__(self, state: State, log_identity: str) -> None:
        self.state, self._log_identity = state, log_identity

    def apply(self, event: Event) -> list[Notice]:
        milestones = fold_and_watch(self.state, event)
        notices = [
            self._notice(Receiver("site", each.name, ""), event.seq, msgspec.json.encode(event))
            for each in self.state.cluster.config.webhooks
            if not each.events or type(event).__name__ in each.events
        ]
        for milestone in milestones:
            job, report, scope = milestone
            notices += self._for_webhook(milestone)
            if why := letters.occasion(milestone, self._mail_types(job)):
                notices += self._mail(job, report, why, f"{event.seq} {scope} {why}")
        return notices

    def passing_time(self, since_us: int, now_us: int) -> Iterator[Notice]:
        """The mail that no event causes."""
        for run in self.state.runs.values():
            job = self.state.jobs[run.job_id]
            if not (job.spec.mail_type and run.time_limit_s):
                continue
            wanted = self._mail_types(job)
            for why in crossings(run, LIMIT_PERCENTAGES, since_us, now_us):
                if why in wanted and (not job.spec.array or "ARRAY_TASKS" in wanted):
                    report = of_run(self.state, job, run, "job.near_limit", now_us)
                    yield from self._mail(job, report, why, f"{run.task_id} {run.attempt} {why}")

    def _for_webhook(self, milestone: Milestone) -> Iterator[Notice]:
        job, report, scope = milestone
        if job.spec.webhook and scope != "task" and report.type != "job.doomed":
            with suppress(Refusal):  # It was allowed when the job was submitted.
                check_allowed(
                    job.spec.webhook, self.state.cluster.config.notifications.allowed_urls
                )
                receiver = Receiver("job", job.user, job.spec.webhook)
                cause = f"{report.seq} {report.type}"
                yield self._notice(receiver, cause, msgspec.json.encode(report))

    def _mail_types(self, job: Job) -> frozenset[str]:
        with suppress(Refusal):  # Nobody checks a job that is submitted while mail is off.
            if self.state.cluster.config.notifications.sendmail:
                return parse_mail_types(job.spec.mail_type)
        return frozenset()

    def _mail(self, job: Job, report: Report, why: str, cause: str) -> Iterator[Notice]:
        settings = self.state.cluster.config.notifications
        with suppress(Refusal):
            to = parse_recipients(job.spec.mail_user or job.user, settings.mail_domain)
            notice = self._notice(Receiver("mail", job.user, ",".join(to)), cause, b"")
            yield notice._replace(body=letters.compose(report, why, notice.id, to, settings))

    def _notice(self, receiver: Receiver, cause: object, body: bytes) -> Notice:
        origin = f"{self._log_identity} {receiver.kind} {receiver.owner} {cause}"
        return Notice(receiver, f"msg_{hashlib.sha256(origin.encode()).hexdigest()[:32]}", body)
