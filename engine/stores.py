"""Opens a cluster's log and views. Nothing else knows which pair of stores it has."""

from pathlib import Path

from rota.events.log import Log
from rota.home import Home
from rota.projections.views import ViewStore


def open_log(home: Home, settings: dict[str, str]) -> Log:
    if settings["kafka"]:
        from rota.events.log.kafka import KafkaLog

        return KafkaLog(settings["kafka"], settings["cluster"])
    from rota.events.log.sqlite import SqliteLog

    return SqliteLog(Path(home.data, "log.db"))


def open_views(home: Home, settings: dict[str, str], log: Log) -> ViewStore:
    if settings["redis"]:
        from rota.projections.views.redis import RedisViews

        return RedisViews(settings["redis"], settings["cluster"], log.identity)
    from rota.projections.views.sqlite import SqliteViews

    return SqliteViews(Path(home.data, "views.db"), log.identity)
