"""What the layers above may rely on, whichever log they have."""

import random
import threading
import time

import pytest

from rota.events.log import MAX_RECORD_BYTES, SNAPSHOTS_KEPT, LogError
from tests.log.support import drained, eventually, in_background, numbered


@pytest.fixture(params=["sqlite", "kafka"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


def test_a_new_log_is_empty_and_has_one_identity(store):
    logs = [opening.result(20) for opening in [in_background(store.open) for _ in range(4)]]
    assert len({log.identity for log in logs}) == 1
    assert drained(logs[0]) == []
    assert logs[0].read_payloads([1]) == {}
    assert list(logs[0].snapshots()) == []
    assert store.reader().poll(0) == []


def test_reading_starts_after_any_seq(store):
    log, writer = store.open(), store.lead()
    # In Kafka each commit leaves a gap in the offsets.
    events, seq = [event.ljust(3000) for event in numbered(1, 40)], 1
    for count in (1, 1, 7, 1, 20, 2, 8):
        writer.append(seq, events[seq - 1 : seq - 1 + count], {})
        seq += count
    for after_seq in range(43):
        assert drained(log, after_seq) == events[after_seq:]


def test_a_reader_ahead_of_the_log_skips_to_its_seq(store):
    writer, reader = store.lead(), store.reader(after_seq=3)
    assert list(reader.drain()) == []
    writer.append(1, numbered(1, 2), {})
    writer.append(3, numbered(3, 4), {})
    assert reader.poll(10) == numbered(4, 4)


def test_drain_sees_every_commit_that_has_returned(store):
    writer, reader = store.lead(), store.reader()
    for seq in range(1, 41):
        writer.append(seq, numbered(seq, seq), {})
        assert list(reader.drain()) == [numbered(seq, seq)]


def test_a_long_log_comes_in_bounded_runs(store):
    events = [event.ljust(300) for event in numbered(1, 10_000)]
    store.lead().append(1, events, {})
    runs = list(store.reader().drain())
    assert len(runs) > 1
    assert [event for run in runs for event in run] == events


def test_a_commit_in_another_process_wakes_every_poll(store):
    process = store.leader_process("other")
    polls = [in_background(store.reader(after_seq=1).poll, 120) for _ in range(2)]
    time.sleep(0.2)
    assert process.communicate("\n", timeout=20)[0] == "appended\n"
    assert [poll.result(10) for poll in polls] == [[b"from the process"]] * 2


def test_payloads_are_found_among_gaps_and_deletions(store):
    chance = random.Random(1)
    writer, stored, deleted = store.lead(), {}, set()
    for seq in range(1, 31):
        new_ids = chance.sample(range(seq * 20, seq * 20 + 20), chance.choice([0, 1, 12]))
        added = {job_id: chance.randbytes(chance.choice([0, 50, 20_000])) for job_id in new_ids}
        removed = chance.sample(sorted(stored), len(stored) // 10)
        writer.append(seq, numbered(seq, seq), added | dict.fromkeys(removed))
        deleted.update(removed)
        stored = {key: value for key, value in (stored | added).items() if key not in deleted}
    log = store.open()
    wanted = [job_id for job_id in range(700) if job_id not in deleted]
    assert log.read_payloads(wanted) == stored
    for job_id in chance.sample(wanted, 40) + chance.sample(sorted(stored), len(stored)):
        assert log.read_payloads([job_id]).get(job_id) == stored.get(job_id)


def test_a_payload_is_readable_as_soon_as_it_is_committed(store):
    log, writer = store.open(), store.lead()
    for job_id in range(1, 11):
        assert log.read_payloads([job_id]) == {}
        writer.append(job_id, [b"submitted"], {job_id: b"script"})
        assert log.read_payloads([job_id]) == {job_id: b"script"}


def test_a_deletion_needs_no_event_and_spares_other_payloads(store):
    writer = store.lead()
    writer.append(1, [b"submitted"], {1: b"one", 2: b"two"})
    writer.append(2, [], {1: None, 99: None})
    writer.append(2, [b"submitted"], {3: b"three"})
    assert store.open().read_payloads([1, 2, 3]) == {2: b"two", 3: b"three"}


def test_the_largest_records_fit(store):
    log, large = store.open(), random.Random(2).randbytes(MAX_RECORD_BYTES)
    store.lead().append(1, [b"", large, b"after"], {1: large, 2: b"small"})
    assert drained(log) == [b"", large, b"after"]
    assert log.read_payloads([1, 2]) == {1: large, 2: b"small"}


@pytest.mark.parametrize(
    ("first_seq", "payloads"),
    [(2, {6: b"new", 7: bytes(MAX_RECORD_BYTES + 1)}), (1, {6: b"new"}), (2, {6: b"new", 4: b""})],
    ids=["too large", "repeated seq", "falling job id"],
)
def test_a_bad_append_stores_nothing_and_ends_the_writer(store, first_seq, payloads):
    log, earlier = store.open(), store.lead()
    earlier.append(1, [b"kept"], {5: b"kept"})
    earlier.close()
    writer = store.lead()
    with pytest.raises(LogError):
        writer.append(first_seq, [b"lost"], payloads)
    with pytest.raises(LogError):
        writer.append(2, [b"lost"], {})
    assert not writer.is_leading()
    assert drained(log) == [b"kept"]
    assert log.read_payloads(range(10)) == {5: b"kept"}


def test_the_newest_snapshots_are_kept(store):
    log, large = store.open(), random.Random(3).randbytes(MAX_RECORD_BYTES + 5)
    for seq, snapshot in [(1, b"a"), (2, b"b"), (5, large), (4, b""), (3, b"old"), (3, b"again")]:
        log.save_snapshot(seq, snapshot)
    log.save_snapshot(2, b"from a projector that lags")
    assert list(store.open().snapshots()) == [(5, large), (4, b""), (3, b"again")]


def test_concurrent_snapshots_do_not_mix(store):
    log = store.open()
    snapshots = {seq: bytes([seq]) * 3_000_000 for seq in range(1, SNAPSHOTS_KEPT + 1)}
    for saving in [in_background(log.save_snapshot, *item) for item in snapshots.items()]:
        saving.result(30)
    assert dict(log.snapshots()) == snapshots


def test_a_snapshot_dropped_during_a_listing_is_left_out(store):
    log = store.open()
    for seq in (1, 2):
        log.save_snapshot(seq, b"old")
    listing = log.snapshots()
    assert next(listing) == (2, b"old")
    for seq in (3, 4, 5):
        log.save_snapshot(seq, b"new")
    assert list(listing) == []


def test_standbys_wait_until_the_leader_steps_down(store):
    leader = store.lead("m")
    standbys = [in_background(store.lead, name) for name in ("a", "z")]
    for seq in range(1, 11):
        leader.append(seq, numbered(seq, seq), {})
        time.sleep(0.1)
    assert not any(standby.done() for standby in standbys)
    leader.close()
    assert not leader.is_leading()
    # Sooner than a session in Kafka could expire.
    eventually(lambda: any(standby.done() for standby in standbys), timeout_s=5)
    (successor,) = [standby.result() for standby in standbys if standby.done()]
    with pytest.raises(LogError):
        leader.append(11, [b"stale"], {})
    successor.append(11, numbered(11, 11), {})
    assert drained(store.open()) == numbered(1, 11)


def test_a_standby_can_give_up(store):
    leader, give_up = store.lead(), threading.Event()
    standby = in_background(store.open().lead, "second", give_up)
    time.sleep(0.3)
    give_up.set()
    assert standby.result(5) is None
    leader.append(1, [b"still leading"], {})


def test_a_killed_leader_returns_without_waiting_for_a_timeout(store):
    store.leader_process("first").kill()
    in_background(store.lead, "first").result(5).append(2, numbered(2, 2), {})
    assert drained(store.open()) == numbered(1, 2)


def test_two_writers_never_both_commit(store, request):
    log, old = store.open(), store.lead()
    acknowledged = []

    def append_until_fenced():
        while True:
            old.append(len(acknowledged) + 1, [b"old"], {})
            acknowledged.append(b"old")
            time.sleep(0.001)

    appending = in_background(append_until_fenced)
    eventually(lambda: len(acknowledged) > 5)
    # Break the election, leaving only the fence. In Kafka, taking the same name does that.
    if "sqlite" in request.node.name:
        request.getfixturevalue("log_path").with_suffix(".db.lock").unlink()
    new = store.lead()
    inherited = drained(log)
    new.append(len(inherited) + 1, [b"new"], {})
    assert isinstance(appending.exception(20), LogError)
    assert len(inherited) - len(acknowledged) in (0, 1)
    assert drained(log) == [*inherited, b"new"]
