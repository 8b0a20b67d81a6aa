"""Views in Redis or Valkey: one hash per table, and a key for the position."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from rota.errors import RotaError
from rota.projections.views import Changes, Query, Rows, Table, ViewError

TIMEOUT_S = 10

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
    def __init__(self, url: str, cluster: str, log_identity: str) -> None:
        try:
            self._redis = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_S,
                socket_connect_timeout=TIMEOUT_S / 2,
                # Once, for a pooled connection that a restart of the server has closed.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
        except ValueError as error:
            raise RotaError(f"invalid Redis URL: {error}") from error
        self._prefix = f"rota:{{{cluster}}}:{log_identity}:"
        self._keys = [self._prefix + name for name in ("position", *Table)]
        self._write = self._redis.register_script(_WRITE)

    def read(self, query: Query) -> tuple[int, Rows]:
        wanted = {table: keys for table, keys in query.items() if keys is None or keys}
        with _reporting_errors(), self._redis.pipeline() as transaction:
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
        with _reporting_errors():
            return int(self._write(self._keys, arguments))

    def clear(self) -> None:
        with _reporting_errors():
            self._redis.unlink(*self._keys)

    def close(self) -> None:
        self._redis.close()


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        if "WRONGTYPE" in str(error):
            raise ViewError("a key of the views has the wrong type; run `rota rebuild`") from error
        raise ViewError(f"Redis is not usable: {error}") from error
