"""Rota: a batch scheduler whose only source of truth is an event log.

The Python client's names are loaded on first use, since every command imports this package.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.errors import Forbidden, NotFound, Refusal, RotaError, Unavailable
    from rota.sdk.connection import BatchRefused, Connection, connect
    from rota.sdk.jobs import Job, JobFailed, JobInfo
    from rota.sdk.submissions import JobOptions, Submission
    from rota.sdk.workflows import StageInfo, WorkflowInfo, WorkflowRun
    from rota.workflow_file import read_workflow
    from rota.workflows import Workflow

__all__ = [
    "BatchRefused", "Connection", "Forbidden", "Job", "JobFailed", "JobInfo", "JobOptions",
    "NotFound", "Refusal", "RotaError", "StageInfo", "Submission", "Unavailable", "Workflow",
    "WorkflowInfo", "WorkflowRun", "connect", "read_workflow",
]  # fmt: skip

if not TYPE_CHECKING:  # Or a type checker would accept any name.
    _MODULES = {
        "errors": "Forbidden NotFound Refusal RotaError Unavailable",
        "sdk.connection": "BatchRefused Connection connect",
        "sdk.jobs": "Job JobFailed JobInfo",
        "sdk.submissions": "JobOptions Submission",
        "sdk.workflows": "StageInfo WorkflowInfo WorkflowRun",
        "workflow_file": "read_workflow",
        "workflows": "Workflow",
    }

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(__import__(f"rota.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'rota' has no attribute {name!r}")

    def __dir__():
        return __all__
