"""A job's mail: whether a milestone is worth one, and its text."""

from datetime import timedelta
from email.message import EmailMessage
from email.policy import SMTP

from rota.engine.notifier.milestones import Milestone, Report
from rota.engine.syntax.mail import LIMIT_PERCENTAGES
from rota.events.config import NotificationsConfig
from rota.events.model import JobState

MAX_NAME_CHARACTERS = 200

_POLICY = SMTP.clone(linesep="\n", cte_type="7bit")
_TYPES = {"job.started": "BEGIN", "job.requeued": "REQUEUE", "job.doomed": "INVALID_DEPEND"}
_NEWS = {
    "BEGIN": "Began",
    "END": "Ended",
    "FAIL": "Failed",
    "REQUEUE": "Requeued",
    "INVALID_DEPEND": "Dependency can never be met",
    "TIME_LIMIT": "Reached its time limit",
} | {name: f"Reached {share}% of its time limit" for name, share in LIMIT_PERCENTAGES.items()}


def occasion(milestone: Milestone, wanted: frozenset[str]) -> str | None:
    """The mail type that it falls under. One milestone makes at most one mail."""
    report = milestone.report
    if report.type in ("job.started", "job.ended"):
        if milestone.scope == ("array" if "ARRAY_TASKS" in wanted else "task"):
            return None
    elif milestone.scope == "task" and "ARRAY_TASKS" not in wanted:
        return None
    fitting = [_TYPES.get(report.type, "END")]
    if report.type == "job.ended" and report.state not in (JobState.COMPLETED, JobState.CANCELLED):
        fitting = ["TIME_LIMIT"] * (report.state is JobState.TIMEOUT) + ["FAIL", "END"]
    return next((each for each in fitting if each in wanted), None)


def compose(
    report: Report, why: str, notice_id: str, to: list[str], settings: NotificationsConfig
) -> bytes:
    name = _as_text(report.name)
    # These are checked ASCII. The mail library can fold a long one into an empty line.
    head = [f"From: {settings.mail_from}"] if settings.mail_from else []
    head += ["To: " + ",\n ".join(to), f"Message-ID: <{notice_id}@rota.invalid>", ""]
    message = EmailMessage(_POLICY)
    outcome = f", {report.state}" * (report.type == "job.ended")
    outcome += f", ExitCode {report.exit_code}" * (report.exit_code is not None)
    message["Subject"] = f"Rota Job_id={report.id[:100]} Name={name} {_NEWS[why]}{outcome}"
    message["Date"] = report.time
    message["Auto-Submitted"] = "auto-generated"
    facts = {
        "Cluster": report.cluster,
        "Job": report.id,
        "Name": name,
        "User": report.user,
        "State": report.state,
        "Exit code": report.exit_code,
        "Nodes": report.nodes,
        "Elapsed": None if report.elapsed_s is None else timedelta(seconds=report.elapsed_s),
        "Tasks": report.tasks if report.tasks > 1 else None,
        "Failed": report.failed_tasks if report.tasks > 1 and outcome else None,
    }
    lines = [f"{label + ':':11}{value}" for label, value in facts.items() if value is not None]
    message.set_content("\n".join(lines))
    return "\n".join(head).encode() + message.as_bytes()


def _as_text(name: str) -> str:
    """The mail library would decode `=?...?=`, and that can hide a line break."""
    kept = (each if each.isprintable() else " " for each in name[:MAX_NAME_CHARACTERS])
    return "".join(kept).replace("=?", "= ?")
