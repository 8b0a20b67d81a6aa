"""Whom a job, and the site, may have told about what happens."""

from rota.engine.decide.context import Context
from rota.engine.syntax import unknown
from rota.engine.syntax.mail import check_address, parse_mail_types, parse_recipients
from rota.engine.syntax.urls import check_allowed, parse_url
from rota.errors import Refusal
from rota.events.config import Config
from rota.events.model import JobSpec
from rota.events.types import EVENT_TYPES


def check_notices(context: Context, spec: JobSpec) -> None:
    settings = context.state.cluster.config.notifications
    if spec.webhook:
        check_allowed(spec.webhook, settings.allowed_urls, "webhook")
    if spec.mail_type and not settings.sendmail:
        context.warnings.append("--mail-type is recorded, but this cluster sends no mail")
    elif spec.mail_type and (types := parse_mail_types(spec.mail_type)):
        parse_recipients(spec.mail_user or context.user, settings.mail_domain)
        if "STAGE_OUT" in types:
            context.warnings.append("--mail-type=STAGE_OUT has no effect: there is no burst buffer")


def check_notifications(config: Config) -> None:
    settings = config.notifications
    for url in settings.allowed_urls:
        if parse_url(url, "notifications.allowed_urls").query:
            raise Refusal("an allowed URL has no query; end it at ?", "notifications.allowed_urls")
    if settings.sendmail and not settings.sendmail.startswith("/"):
        raise Refusal("give the program's absolute path", "notifications.sendmail")
    if settings.mail_from:
        check_address(settings.mail_from, "notifications.mail_from")
    if settings.mail_domain:
        check_address(f"user@{settings.mail_domain}", "notifications.mail_domain")
    known = {each.__name__ for each in EVENT_TYPES}
    for at, webhook in enumerate(config.webhooks):
        parse_url(webhook.url, f"webhooks.{at}.url")
        if strangers := set(webhook.events) - known:
            raise unknown("event", min(strangers), known, f"webhooks.{at}.events")
