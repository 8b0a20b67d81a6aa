"""Views in Redis or Valkey: one hash per table, and a key for the position."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import redis

from rota.projections.views import Changes, Query, Rows, Table, ViewError
from rota.projections.views.redis_connection import RedisConnection, Refused

# Redis does not roll back. The position is taken away first and put back last, so that a write
# that fails half-way leaves views that count as lost. After the two sequence numbers come the
# commands, each as its name, its key's number, a count and that many values.
_WRITE = """
local position = tonumber(string.match(redis.call('GET', KEYS[1]) or '', '^%d+$') or 0)
if position < tonumber(ARGV[1]) or position >= tonumber(ARGV[2]) then return position end
redis.call('DEL', KEYS[1])
if position == 0 then redis.call('UNLINK', unpack(KEYS)) end
local at = 3
while at <= #ARGV do
  local last = at + 2 + tonumber(ARGV[at + 2])
  redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
  at = last + 1
end
redis.call('SET', KEYS[1], ARGV[2])
return tonumber(ARGV[2])
"""

_VALUES_PER_COMMAND = 4000  # Lua's stack holds 8000.
_KEY_NUMBER = {table: number for number, table in enumerate(Table, start=2)}


class RedisViews:
    def __init__(self, connection: RedisConnection | str, cluster: str, log_identity: str) -> None:
        if isinstance(connection, str):
            connection = RedisConnection.from_url(connection)
        self._connection, self._cluster = connection, cluster
        self._redis = connection.open()
        self._prefix = f"rota:{{{cluster}}}:{log_identity}:"
        self._keys = [self._prefix + name for name in ("position", *Table)]
        self._write = self._redis.register_script(_WRITE)

    def read(self, query: Query) -> tuple[int, Rows]:
        wanted = {table: keys for table, keys in query.items() if keys is None or keys}
        with self._reporting_errors(), self._redis.pipeline() as transaction:
            transaction.get(self._keys[0])
            for table, keys in wanted.items():
                if keys is None:
                    transaction.hgetall(self._prefix + table)
                else:
                    transaction.hmget(self._prefix + table, list(keys))
            position, *answers = transaction.execute()
        rows: Rows = {table: {} for table in query}
        for (table, keys), answer in zip(wanted.items(), answers, strict=True):
            if keys is None:
                rows[table] = {key.decode(): row for key, row in answer.items()}
            else:
                rows[table] = {key: row for key, row in zip(keys, answer, strict=True) if row}
        return int(position) if position and position.isdigit() else 0, rows

    def write(self, after_seq: int, upto_seq: int, changes: Changes) -> int:
        arguments: list[str | bytes | int] = [after_seq, upto_seq]
        for table, rows in changes.items():
            stored = [part for key, row in rows.items() if row is not None for part in (key, row)]
            deleted = [key for key, row in rows.items() if row is None]
            for command, values in (("HSET", stored), ("HDEL", deleted)):
                for at in range(0, len(values), _VALUES_PER_COMMAND):
                    some = values[at : at + _VALUES_PER_COMMAND]
                    arguments += (command, _KEY_NUMBER[table], len(some), *some)
        with self._reporting_errors():
            return int(self._write(self._keys, arguments))

    def clear(self) -> None:
        with self._reporting_errors():
            self._redis.unlink(*self._keys)

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            if "WRONGTYPE" in str(error):
                problem = "a key of the views has the wrong type; run `rota rebuild`"
                raise ViewError(problem) from error
            raise self._connection.explain(error, self._cluster) from error


def try_every_command(connection: RedisConnection, cluster: str) -> None:
    """On keys of its own, so that a missing permission shows before anything depends on it."""
    with closing(RedisViews(connection, cluster, f"trial-{uuid.uuid4().hex}")) as views:
        try:
            views.write(0, 1, {Table.CLUSTER: {"stored": b"row", "deleted": None}})
            views.read({Table.CLUSTER: None, Table.NODES: ["any"]})
        except Refused:
            with suppress(ViewError):
                views.clear()
            raise
        views.clear()
