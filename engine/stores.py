"""Opens a cluster's log and views. Nothing else knows which pair of stores it has."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rota.events.log import Log
from rota.home import Home
from rota.projections.views import ViewError, ViewStore

if TYPE_CHECKING:  # The drivers are slow to import, and an embedded cluster needs neither.
    from rota.events.log.kafka.connection import Connection
    from rota.projections.views.redis_connection import RedisConnection


def open_log(home: Home, settings: dict[str, str]) -> Log:
    if settings["kafka"]:
        from rota.events.log.kafka import KafkaLog

        return KafkaLog(kafka_connection(settings), settings["cluster"])
    from rota.events.log.sqlite import SqliteLog

    return SqliteLog(Path(home.data, "log.db"))


def open_views(home: Home, settings: dict[str, str], log: Log) -> ViewStore:
    if settings["redis"]:
        from rota.projections.views.redis import RedisViews

        return RedisViews(redis_connection(settings), settings["cluster"], log.identity)
    from rota.projections.views.sqlite import SqliteViews

    return SqliteViews(Path(home.data, "views.db"), log.identity)


def kafka_connection(settings: dict[str, str]) -> "Connection":
    from rota.events.log.kafka.client_file import read_connection
    from rota.events.log.kafka.connection import Connection

    path = settings.get("kafka_config")
    return read_connection(path, settings["kafka"]) if path else Connection(settings["kafka"])


def redis_connection(settings: dict[str, str]) -> "RedisConnection":
    from rota.projections.views.redis_connection import RedisConnection

    path, url = settings.get("redis_config"), settings["redis"]
    return RedisConnection.from_file(path, url) if path else RedisConnection.from_url(url)


def addresses_in_files(settings: dict[str, str]) -> dict[str, str]:
    """By store, and without secrets."""
    found = {}
    if "kafka_config" in settings:
        found["kafka"] = kafka_connection(settings).bootstrap
    if "redis_config" in settings:
        found["redis"] = redis_connection(settings).own_address or settings["redis"]
    return found


def check(home: Home, settings: dict[str, str], views_may_be_away: bool) -> None:
    """Raises unless the stores answer, accept the credentials and allow all that Rota does."""
    with closing(open_log(home, settings)) as log:
        if settings["redis"]:
            from rota.projections.views.redis import try_every_command
            from rota.projections.views.redis_connection import Refused

            try:
                try_every_command(redis_connection(settings), settings["cluster"])
            except ViewError as error:
                if isinstance(error, Refused) or not views_may_be_away:
                    raise
        elif not views_may_be_away:
            with closing(open_views(home, settings, log)) as views:
                views.read({})
