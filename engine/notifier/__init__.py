"""Webhooks and mail. The notifier is one more reader of the log, so nothing ever waits for it."""

from rota.events.config import Config


def is_needed(config: Config) -> bool:
    settings = config.notifications
    return bool(config.webhooks or settings.allowed_urls or settings.sendmail)
