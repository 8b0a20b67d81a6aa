"""One contract for both view stores."""

import uuid

import pytest
from redis import Redis

from rota.errors import RotaError
from rota.projections.rows import live_state, parse_history
from rota.projections.views import Table, ViewError
from rota.projections.views.redis import RedisViews
from rota.projections.views.sqlite import SqliteViews

JOBS, NODES = Table.ACTIVE_JOBS, Table.NODES


@pytest.fixture(params=["embedded", "kafka"])
def open_views(request, tmp_path):
    if request.param == "embedded":
        return lambda log="log": SqliteViews(tmp_path / "views.db", log)
    url, cluster = request.getfixturevalue("redis").address, uuid.uuid4().hex
    return lambda log="log": RedisViews(url, cluster, log)


def test_rows_and_position_change_together(open_views):
    views = open_views()
    assert views.read({JOBS: None}) == (0, {JOBS: {}})
    assert views.write(0, 3, {JOBS: {"1": b"a", "2": b"\xff\0"}, NODES: {"n": b"c"}}) == 3
    assert views.write(3, 4, {JOBS: {"1": None, "9": None}}) == 4
    assert open_views().read({JOBS: ["1", "2"], NODES: []}) == (
        4,
        {JOBS: {"2": b"\xff\0"}, NODES: {}},
    )


@pytest.mark.parametrize(
    ("after", "upto", "applies"), [(5, 9, True), (2, 6, True), (2, 5, False), (6, 9, False)]
)
def test_a_write_applies_only_if_it_spans_the_position(open_views, after, upto, applies):
    views = open_views()
    views.write(0, 5, {JOBS: {"1": b"old"}})
    position = views.write(after, upto, {JOBS: {"1": b"new"}})
    expected = (upto, b"new") if applies else (5, b"old")
    assert (position, views.read({JOBS: None})[1][JOBS]["1"]) == expected


def test_a_large_batch(open_views):
    views, rows = open_views(), {str(key): b"row%d" % key for key in range(40_001)}
    views.write(0, 1, {JOBS: rows})
    assert views.read({JOBS: None})[1][JOBS] == views.read({JOBS: list(rows)})[1][JOBS] == rows
    views.write(1, 2, {JOBS: dict.fromkeys(rows)})
    assert views.read({JOBS: None}) == (2, {JOBS: {}})


def test_every_user_of_a_store_sees_that_it_was_cleared(open_views):
    views = open_views()
    views.write(0, 5, {JOBS: {"1": b"a"}})
    open_views().clear()
    assert views.write(5, 6, {JOBS: {"2": b"b"}}) == 0
    assert views.read({JOBS: None}) == (0, {JOBS: {}})


def test_another_logs_rows_are_never_seen(open_views):
    open_views().write(0, 5, {JOBS: {"1": b"a"}})
    other = open_views("other")
    assert other.read({JOBS: None}) == (0, {JOBS: {}})
    other.write(0, 1, {JOBS: {"2": b"b"}})
    assert other.read({JOBS: None}) == (1, {JOBS: {"2": b"b"}})


def test_junk_in_redis_counts_as_lost_or_asks_for_a_rebuild(redis):
    views, outsider = RedisViews(redis.address, "junk", "log"), Redis.from_url(redis.address)
    outsider.set("rota:{junk}:log:position", "abc")
    assert views.read({})[0] == 0
    assert views.write(0, 2, {}) == 2
    outsider.set(f"rota:{{junk}}:log:{JOBS}", "not a hash")
    with pytest.raises(ViewError, match="rota rebuild"):
        views.read({JOBS: None})


def test_a_row_that_cannot_be_read_says_how_to_mend_it():
    with pytest.raises(RotaError, match="run `rota rebuild`"):
        live_state(1, {JOBS: {"1": b"not JSON"}})
    with pytest.raises(RotaError, match="run `rota rebuild`"):
        parse_history({"1:1": b"bm8="})
