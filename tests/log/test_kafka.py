"""What only the Kafka log has to get right, on a real broker."""

import signal
import threading
import time
from contextlib import closing
from operator import attrgetter

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource

from rota.errors import RotaError
from rota.events.log import LogError
from rota.events.log.kafka import KafkaLog, producer, writer
from rota.events.log.kafka.connection import MAX_BATCH_BYTES, Connection
from rota.events.log.kafka.partition import Partition
from tests.log.support import Store, drained, eventually, in_background, numbered

OUTAGE_LIMIT_S = 10


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


@pytest.fixture
def store(kafka_store):
    return kafka_store


@pytest.fixture
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka.address) as client:
        yield client


def before_commit(leader, fault):
    """Run `fault` when the records are at the broker and only the commit is left to send."""
    end = leader._producer._end
    leader._producer._end = lambda: (fault(), end())


def configure(admin, topic, settings):
    def applied():
        described = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
        return all(described.get(name, {}).get("value") == settings[name] for name in settings)

    admin.alter_configs([ConfigResource("topic", topic, configs=settings)])
    eventually(applied)


def consumed(kafka, topic, partition=0):
    """What an ordinary Kafka client sees."""
    place = TopicPartition(topic, partition)
    with KafkaConsumer(
        bootstrap_servers=kafka.address,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=20,
    ) as consumer:
        consumer.assign([place])
        end, records = consumer.end_offsets([place])[place], []
        while consumer.position(place) < end:
            records += consumer.poll(50).get(place, [])
    return [(record.key, record.value) for record in records]


def test_any_consumer_reads_the_events(store, kafka, cluster):
    store.lead().append(1, [b"\x00one", b"two"], {1: b"secret"})
    assert drained(store.open()) == [b"\x00one", b"two"]
    assert consumed(kafka, f"{cluster}.events") == [(b"1", b"\x00one"), (b"2", b"two")]


@pytest.mark.parametrize(
    ("role", "setting", "bad", "good"),
    [
        ("events", "retention.ms", "604800000", "-1"),
        ("events", "retention.bytes", "1000000000", "-1"),
        ("events", "cleanup.policy", "compact", "delete"),
        ("events", "unclean.leader.election.enable", "true", "false"),
        ("events", "flush.messages", "1000", "1"),
        ("events", "max.message.bytes", "1000000", str(MAX_BATCH_BYTES)),
        ("payloads", "cleanup.policy", "delete", "compact"),
    ],
)
def test_a_setting_that_loses_data_is_refused(store, admin, cluster, role, setting, bad, good):
    store.open()
    configure(admin, f"{cluster}.{role}", {setting: bad})
    with pytest.raises(RotaError) as refusal:
        store.open()
    assert not isinstance(refusal.value, LogError)
    assert f"{cluster}.{role} has {setting}={bad}" in str(refusal.value)
    assert f"--add-config {setting}={good}" in str(refusal.value)
    configure(admin, f"{cluster}.{role}", {setting: good})
    assert store.open().identity


def test_several_partitions_are_refused(store, admin, cluster):
    admin.create_topics({f"{cluster}.events": {"num_partitions": 2}}, wait_for_metadata=True)
    with pytest.raises(RotaError, match="has 2 partitions and needs 1"):
        store.open()


def test_bad_names_are_refused(kafka):
    with pytest.raises(RotaError, match="cluster name 'two words'"):
        KafkaLog(Connection(kafka.address), "two words")
    with pytest.raises(RotaError, match="not HOST:PORT"):
        KafkaLog(Connection("127.0.0.1:port"), "rota")


def test_a_replaced_topic_is_another_log(store, admin, cluster):
    old, leader, reader = store.open(), store.lead(), store.reader()
    leader.append(1, numbered(1, 3), {})
    assert reader.poll(10) == numbered(1, 3)
    admin.delete_topics([f"{cluster}.events"])
    eventually(lambda: f"{cluster}.events" not in admin.list_topics())
    assert store.open().identity != old.identity
    with pytest.raises(LogError, match="replaced"):
        reader.poll(10)
    with pytest.raises(LogError):
        leader.append(4, [b"stale"], {})
    assert drained(store.open()) == []


def test_open_and_aborted_transactions_are_invisible(store):
    log, events = store.open(), [event.ljust(5000) for event in numbered(1, 9)]
    for seq in (1, 4, 7):
        leader = store.lead()
        leader.append(seq, events[seq - 1 : seq + 2], {seq: b"kept"})
        before_commit(leader, crash)
        with pytest.raises(Crash):
            leader.append(seq + 3, [b"lost" * 2000] * 5, {seq + 1: b"lost", seq + 3: b"lost"})
        leader.close()
        assert drained(log) == events[: seq + 2]
    store.lead()
    for after_seq in range(10):
        assert drained(log, after_seq) == events[after_seq:]
    assert log.read_payloads(range(12)) == dict.fromkeys([1, 4, 7], b"kept")


def test_finding_a_record_reads_little_of_its_topic(store, monkeypatch):
    leader = store.lead()
    for first in range(1, 4000, 40):
        added = dict.fromkeys(range(first, first + 40), bytes(2000))
        leader.append(first, [bytes(2000)] * 40, added | {first - 1: None})
    fetch, fetched = Partition._fetch, []

    def counting_fetch(*arguments):
        run = fetch(*arguments)
        fetched.extend(map(attrgetter("offset"), run.records))
        return run

    monkeypatch.setattr(Partition, "_fetch", counting_fetch)
    log = store.open()
    assert len(drained(log, after_seq=3990)) == 10
    assert all(log.read_payloads([job_id]) for job_id in range(3001, 3030))
    assert len(fetched) < 1500


def test_compaction_removes_deleted_payloads_from_a_quiet_topic(
    store, kafka, admin, cluster, monkeypatch
):
    leader, topic = store.lead(), f"{cluster}.payloads"
    for job_id in range(1, 21):
        leader.append(job_id, [b"submitted"], {job_id: b"script %d" % job_id})
    kept = {job_id: b"script %d" % job_id for job_id in (3, 11, 12)}
    leader.append(21, [b"purged"], dict.fromkeys(set(range(1, 21)) - set(kept)))
    # Let hours pass.
    configure(admin, topic, {"segment.ms": "1", "max.compaction.lag.ms": "1"})
    monkeypatch.setattr(writer, "NUDGE_AFTER_S", 0)
    leader.append(22, [b"unrelated"], {})
    eventually(lambda: sum(bool(value) for _, value in consumed(kafka, topic)) == 3, timeout_s=60)
    for job_id in range(22):
        assert store.open().read_payloads([job_id]).get(job_id) == kept.get(job_id)


def test_a_half_written_snapshot_is_ignored_and_then_dropped(store, kafka, cluster):
    log, topic = store.open(), f"{cluster}.snapshots"
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as crashed:
        crashed.send(topic, key=b"99", value=b"a chunk with no manifest", partition=0).get(10)
    assert list(log.snapshots()) == []
    for seq in range(1, 6):
        log.save_snapshot(seq, b"whole")
    assert consumed(kafka, topic) == [(key, b"whole") for key in (b"3", b"4", b"5")]


def test_a_frozen_leader_is_replaced_and_fenced(store):
    frozen = store.leader_process("frozen")
    frozen.send_signal(signal.SIGSTOP)
    successor = in_background(store.lead, "standby").result(20)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.communicate("\n", timeout=20)[0] == "failed\n"
    successor.append(2, numbered(2, 2), {})
    assert drained(store.open()) == numbered(1, 2)


def test_an_idle_leader_learns_that_its_name_was_taken(store):
    first, second = store.lead("same"), store.lead("same")
    eventually(lambda: not first.is_leading())
    first.close()
    time.sleep(0.5)
    second.append(1, [b"not evicted by the first one's leaving"], {})


def test_a_rejected_batch_is_not_passed_off_as_committed(store):
    """The stock producer answers this error by raising its epoch, and then reports a commit."""
    leader = store.lead()
    leader.append(1, [b"kept"], {})
    leader._producer._sequences[leader._topics.events] = 1000
    with pytest.raises(LogError, match="OutOfOrderSequence"):
        leader.append(2, [b"lost"], {})
    assert not leader.is_leading()
    assert drained(store.open()) == [b"kept"]


def test_a_batch_or_a_commit_whose_answer_was_lost_is_repeated_and_stored_once(store):
    leader, answered = store.lead(), set()
    send = leader._brokers.send

    def losing_each_first_answer(request, *arguments):
        answer, kind = send(request, *arguments), type(request).__name__
        if kind not in answered:
            answered.add(kind)
            raise errors.KafkaConnectionError("lost")
        return answer

    leader._brokers.send = losing_each_first_answer
    events = [event.ljust(producer.BATCH_BYTES // 2) for event in numbered(1, 5)]
    leader.append(1, events, {1: b"script"})
    leader.append(6, [b"next"], {})
    assert {"AddPartitionsToTxnRequest", "ProduceRequest", "EndTxnRequest"} <= answered
    assert drained(store.open()) == [*events, b"next"]


def test_events_are_not_committed_without_their_payload(store, admin, cluster):
    log, leader = store.open(), store.lead()
    configure(admin, f"{cluster}.payloads", {"max.message.bytes": "1000"})
    with pytest.raises(LogError, match="MessageSizeTooLarge"):
        leader.append(1, [b"submitted"], {1: bytes(2000)})
    assert drained(log) == []


def everything_fails_in_time(store, log, *also):
    calls = [
        store.open,
        lambda: drained(log),
        lambda: log.read_payloads([1]),
        lambda: log.read_payloads([2]),
        lambda: list(log.snapshots()),
        lambda: log.save_snapshot(1, bytes(3_000_000)),
        *also,
    ]
    deadline, cpu_s = time.monotonic() + OUTAGE_LIMIT_S, time.process_time()
    for call in [in_background(call) for call in calls]:
        assert isinstance(call.exception(deadline - time.monotonic()), LogError)
    assert time.process_time() - cpu_s < 3, "a client spins"


def test_a_broker_frozen_in_mid_commit_fails_every_call_in_time(store, kafka, cluster):
    log, leader, reader = store.open(), store.lead(), store.reader()
    leader.append(1, [b"kept"], {1: b"kept"})
    assert reader.poll(10) == [b"kept"]
    process = Store(
        store.cleanup, KafkaLog, Connection(kafka.address), f"{cluster}-b"
    ).leader_process("other")
    frozen = threading.Event()
    before_commit(leader, lambda: (kafka.pause(), frozen.set()))
    appending = in_background(leader.append, 2, [b"unknown"], {2: b"unknown"})
    assert frozen.wait(20)
    try:
        exiting = in_background(process.communicate, "\n")
        polling = in_background(reader.poll, 0.1)
        everything_fails_in_time(store, log, appending.result)
        assert polling.result(5) == []
        assert exiting.result(5)[0] == "failed\n"
        in_background(leader.close).result(5)
    finally:
        kafka.resume()
    successor = store.lead()
    outcome = (drained(log, after_seq=1), log.read_payloads([2]))
    assert outcome in [([], {}), ([b"unknown"], {2: b"unknown"})]
    successor.append(2 + len(outcome[0]), [b"later"], {})
    assert [event for run in reader.drain() for event in run] == [*outcome[0], b"later"]


def test_a_broker_killed_in_mid_commit_fails_calls_until_it_is_back(
    store, kafka, cluster, monkeypatch
):
    """The stock producer drops a commit that falls due in an outage, and waits for it for ever."""
    log, leader, reader = store.open(), store.lead(), store.reader()
    leader.append(1, [b"before"], {1: b"script"})
    assert reader.poll(10) == [b"before"]
    other = Store(store.cleanup, KafkaLog, Connection(kafka.address), f"{cluster}-b")
    # This commit is to outlast the restart, to show that it is not forgotten.
    monkeypatch.setattr(producer, "TRANSACTION_TIMEOUT_S", 120)
    patient, dead = other.lead(), threading.Event()
    before_commit(patient, lambda: (kafka.kill(), time.sleep(0.2), dead.set()))
    try:
        with monkeypatch.context() as patch:
            patch.setattr(producer, "PATIENCE_S", 120)
            committing = in_background(patient.append, 1, [b"delayed"], {})
            assert dead.wait(20)
            time.sleep(3 * producer.BRISK_S)
        everything_fails_in_time(store, log, lambda: leader.append(2, [b"lost"], {}))
        assert reader.poll(0) == []
        leader.close()
        standby = in_background(log.lead, "first", store.give_up)
    finally:
        kafka.start()
    committing.result(30)
    assert drained(other.open()) == [b"delayed"]
    with closing(standby.result(30)) as successor:
        successor.append(2, [b"after"], {})
    assert reader.poll(20) == [b"after"]


def test_checking_the_acls_disturbs_no_commit(store):
    leader = store.lead()
    before_commit(leader, store.open)
    leader.append(1, [b"kept"], {})
    assert leader.is_leading()
    assert drained(store.open()) == [b"kept"]
