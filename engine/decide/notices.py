"""Whom a job may have told about itself."""

from rota.engine.decide.context import Context
from rota.errors import Refusal
from rota.events.model import JobSpec


def check_notices(context: Context, spec: JobSpec) -> None:
    if spec.webhook:
        raise Refusal("this cluster allows no webhooks", "webhook")
    if spec.mail_type:
        context.warnings.append("--mail-type is recorded, but this cluster sends no mail")
