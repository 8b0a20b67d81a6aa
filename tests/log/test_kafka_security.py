"""Logins, TLS and ACLs, on a real broker."""

import re
import shlex
import socket
import time
from contextlib import ExitStack, closing, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka import admin as api

from rota.events.log import MAX_RECORD_BYTES, SNAPSHOTS_KEPT, LogError
from rota.events.log.kafka import KafkaLog, acls, brokers
from rota.events.log.kafka.brokers import Brokers, Unreachable
from rota.events.log.kafka.client_file import read_connection
from rota.events.log.kafka.connection import Connection, Denied, Refused
from rota.events.log.kafka.partition import Partition
from rota.events.log.kafka.topics import Topic
from tests import servers
from tests.log.support import Store, drained, eventually, in_background
from tests.secured import key_and_certificate, password_in, private_file, strangers, variant

NO_LOGIN = dict.fromkeys(["sasl.mechanism", "sasl.username", "sasl.password"])


def documented_grants():
    page = (servers.ROOT / "docs" / "stores.md").read_text().replace("\\\n", "")
    return [" ".join(line.split()) for line in re.findall(r"^acls (--add .*)", page, re.M)]


def as_acls(arguments):
    """What kafka-acls.sh would make of them, without the seconds that it takes to start."""
    words = shlex.split(arguments)[1:]
    pairs = list(zip(words[::2], words[1::2], strict=True))
    options = dict(pairs)
    (kind,) = options.keys() & {"--topic", "--group", "--transactional-id"}
    resource = api.ResourcePattern(
        api.ResourceType[kind[2:].upper().replace("-", "_")],
        options[kind],
        api.ACLResourcePatternType[options.get("--resource-pattern-type", "literal").upper()],
    )
    names = [re.sub("(?<=.)(?=[A-Z])", "_", value) for key, value in pairs if key == "--operation"]
    allow, principal = api.ACLPermissionType.ALLOW, options["--allow-principal"]
    return [api.ACL(principal, "*", api.ACLOperation[n.upper()], allow, resource) for n in names]


def rota_acls(cluster, principal="User:rota"):
    return [acl for line in acls.grants(principal, cluster) for acl in as_acls(line)]


@pytest.fixture(scope="module")
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka.address) as client:
        yield client


@pytest.fixture
def grant(admin):
    def listed(acl):
        return admin.describe_acls(acl)[0]

    def grant(wanted):
        assert not admin.create_acls(wanted)["failed"]
        eventually(lambda: all(map(listed, wanted)))

    return grant


@pytest.fixture
def connect(kafka, tmp_path):
    """As Rota's generated user, but for the changes."""
    return lambda changes: read_connection(variant(kafka.client_file, tmp_path / "file", changes))


@pytest.fixture
def by_certificate(kafka):
    return NO_LOGIN | {
        "bootstrap.servers": kafka.certificate_address,
        "security.protocol": "SSL",
        "ssl.certificate.location": kafka.credentials / "client.pem",
    }


def set_password(admin, user, mechanism, password):
    kind = api.ScramMechanism[mechanism.replace("-", "_")]
    admin.alter_user_scram_credentials([api.UserScramCredentialUpsertion(user, kind, password)])


def logs_in(connection):
    with closing(Brokers(connection)) as own, suppress(Refused):
        return own.retry(lambda: own.metadata([]))
    return None


def do_everything(connection, cluster, payload=b"script"):
    """Each kind of request that the log makes."""
    with ExitStack() as cleanup:
        store = Store(cleanup, KafkaLog, connection, cluster)
        log, leader = store.open(), store.lead()
        leader.append(1, [b"one", b"two"], {1: payload})
        assert drained(log, after_seq=1) == [b"two"]
        assert log.read_payloads([1]) == {1: payload}
        for seq in range(SNAPSHOTS_KEPT + 1):
            log.save_snapshot(seq, b"state")
        assert len(list(log.snapshots())) == SNAPSHOTS_KEPT
        with closing(Brokers(connection)) as own:
            events, name = Partition(own, log._topics.events), log._topics.controller_id
            assert not own.retry(lambda: events._is_in_transaction(name))


def test_the_manual_lists_the_acls_that_rota_asks_for():
    assert documented_grants()[:-1] == acls.grants("User:rota", "NAME")


def test_those_acls_are_enough_also_for_request_topics(connect, grant, cluster):
    grant(rota_acls(cluster))
    do_everything(connect({}), cluster, payload=bytes(MAX_RECORD_BYTES))
    name = f"{cluster}.requests.pipeline"
    with KafkaAdminClient(**connect({}).driver_settings()) as rota:
        rota.create_topics({name: {"num_partitions": 1}}, wait_for_metadata=True)
    with closing(Brokers(connect({}))) as own:
        requests = Partition(own, Topic(name, own.topic(name).topic_id))
        offset = requests.write(b"id", b"request")
        assert requests.read(offset).records[0].value == b"request"


@pytest.mark.parametrize("left_out", range(7))
def test_each_of_them_is_needed_and_is_named_at_the_start(connect, grant, cluster, left_out):
    wanted = rota_acls(cluster)
    lacking = wanted.pop(left_out)
    grant(wanted)
    with pytest.raises(Denied) as denial:
        KafkaLog(connect({}), cluster)
    cause, *fix = str(denial.value).splitlines()
    assert f"{lacking.operation.name.title().replace('_', '')} on " in cause
    assert "User:rota" in cause
    assert [line.partition("ADMIN_FILE ")[2] for line in fix] == acls.grants("User:rota", cluster)


def test_an_acl_that_is_taken_away_is_named_and_works_again_once_back(
    connect, admin, grant, cluster
):
    grant(wanted := rota_acls(cluster))
    with ExitStack() as cleanup:
        store = Store(cleanup, KafkaLog, connect({}), cluster)
        log, leader = store.open(), store.lead()
        leader.append(1, [b"kept"], {1: b"script"})
        admin.delete_acls(wanted[:5])
        eventually(lambda: not any(admin.describe_acls(acl)[0] for acl in wanted[:5]))
        for call in (lambda: leader.append(2, [b"lost"], {}), lambda: log.read_payloads([1])):
            with pytest.raises(Denied, match="no ACL that lets User:rota"):
                call()
        grant(wanted)
        assert log.read_payloads([1]) == {1: b"script"}
        assert drained(log) == [b"kept"]


def test_an_auditor_reads_the_events_and_nothing_else(kafka, kafka_store, grant, cluster):
    kafka_store.lead().append(1, [b"event"], {1: b"secret"})
    grant(as_acls(documented_grants()[-1].replace("NAME", cluster)))
    auditor = read_connection(str(kafka.credentials / "kafka-auditor.properties"))
    place = TopicPartition(f"{cluster}.events", 0)
    with KafkaConsumer(
        **auditor.driver_settings(), isolation_level="read_committed", auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([place])
        assert [record.value for record in consumer.poll(10_000)[place]] == [b"event"]
    topics = kafka_store.open()._topics
    with closing(Brokers(auditor)) as own:
        for attempt in (
            lambda: Partition(own, topics.payloads).read(0),
            lambda: Partition(own, topics.snapshots).span(),
            lambda: Partition(own, topics.events).write(b"2", b"forged"),
        ):
            with pytest.raises(Denied):
                attempt()


@pytest.mark.parametrize(
    ("mechanism", "protocol"), [("SCRAM-SHA-256", "SASL_PLAINTEXT"), ("SCRAM-SHA-512", "SASL_SSL")]
)
def test_scram(kafka, connect, admin, grant, cluster, mechanism, protocol):
    user, password = f"ou={cluster},x", "pass word=,é"
    changes = {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
    if protocol == "SASL_PLAINTEXT":
        changes |= {"bootstrap.servers": kafka.sasl_plaintext_address, "ssl.ca.location": None}
    connection = connect(changes | {"security.protocol": protocol})
    with closing(Brokers(connection)) as early:
        with pytest.raises(Refused, match=f"refused the {mechanism} login of {user}"):
            early.retry(lambda: early.metadata([]))
        set_password(admin, user, mechanism, password)
        grant(rota_acls(cluster, f"User:{user}"))
        eventually(lambda: logs_in(connection))
        assert early.retry(lambda: early.metadata([])).brokers, "the refusal is remembered"
    do_everything(connection, cluster)


def test_a_client_certificate(connect, by_certificate, grant, cluster):
    with pytest.raises(Denied, match="the certificate's principal"):
        KafkaLog(connect(by_certificate), cluster)
    grant(rota_acls(cluster, "User:CN=rota"))
    do_everything(connect(by_certificate), cluster)


def test_javas_key_stores(kafka, connect, by_certificate, tmp_path):
    key, certificate = key_and_certificate(kafka.credentials / "client.pem")
    ca = x509.load_pem_x509_certificate((kafka.credentials / "ca.pem").read_bytes())
    changes = by_certificate | {"ssl.certificate.location": None, "ssl.ca.location": None}
    for store, parts in (
        ("keystore", (key, certificate, [ca])),
        ("truststore", (None, None, [ca])),
    ):
        encryption = serialization.BestAvailableEncryption(store.encode())
        content = pkcs12.serialize_key_and_certificates(b"rota", *parts, encryption)
        changes[f"ssl.{store}.location"] = private_file(tmp_path / store, content)
        changes |= {f"ssl.{store}.password": store, f"ssl.{store}.type": "PKCS12"}
    assert logs_in(connect(changes))
    assert logs_in(read_connection(str(kafka.credentials / "kafka-admin.properties")))


def test_wrong_credentials_are_named_at_once(kafka, connect, by_certificate, cluster, tmp_path):
    other_ca, other_client = strangers(tmp_path)
    unlisted_name = connect({}).bootstrap.replace("127.0.0.1", "127.1")
    no_tls = {"security.protocol": "SASL_PLAINTEXT", "ssl.ca.location": None}
    client_certificate = "client certificate that it trusts .* ssl.certificate.location in"
    for changes, message in (
        ({"sasl.password": "hunter2"}, "refused the PLAIN login of rota; check sasl.username"),
        ({"ssl.ca.location": other_ca}, "not trusted .* set ssl.ca.location in"),
        ({"ssl.ca.location": None}, "not trusted .* set ssl.ca.location in"),
        ({"bootstrap.servers": unlisted_name}, "Hostname mismatch.* a name that it lists"),
        (by_certificate | {"ssl.certificate.location": None}, client_certificate),
        (by_certificate | {"ssl.certificate.location": other_client}, client_certificate),
        (no_tls | {"bootstrap.servers": kafka.address}, "takes no SASL login"),
        (no_tls, "does not answer in SASL_PLAINTEXT"),
    ):
        began = time.monotonic()
        with pytest.raises(Refused, match=message) as refusal:
            KafkaLog(connect(changes), cluster)
        assert time.monotonic() - began < brokers.REQUEST_TIMEOUT_S, changes
        assert "hunter2" not in str(refusal.value)
        assert password_in(kafka.client_file) not in str(refusal.value)
    unchecked = {"ssl.endpoint.identification.algorithm": "none"}
    assert logs_in(connect(unchecked | {"bootstrap.servers": unlisted_name}))


def test_a_listener_that_hangs_up_on_the_protocol_is_explained(kafka, connect, monkeypatch):
    monkeypatch.setattr(brokers, "REQUEST_TIMEOUT_S", 1)

    def failure(connection):
        with closing(Brokers(connection)) as own:
            own.retry(lambda: own.metadata([]), patience_s=0)

    for attempt in [
        in_background(failure, connection)
        for connection in (
            Connection(kafka.sasl_plaintext_address),
            connect(NO_LOGIN | {"security.protocol": "SSL"}),
            connect({"bootstrap.servers": kafka.address}),
        )
    ]:
        with pytest.raises(LogError, match=r"hangs up on .* set security\.protocol"):
            attempt.result(10)


def test_a_handshake_that_is_never_answered_is_given_up(connect, monkeypatch):
    """Or the driver would wait on that one connection for ever, also once the broker is back."""
    monkeypatch.setattr(brokers, "REQUEST_TIMEOUT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with closing(Brokers(connect({"bootstrap.servers": address}))) as own:
            with pytest.raises(Unreachable):
                own.retry(lambda: own.metadata([]), patience_s=1.2)
            silent.settimeout(1)
            for _ in range(2):
                silent.accept()[0].close()
