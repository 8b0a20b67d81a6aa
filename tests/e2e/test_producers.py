"""Outside systems on a real broker: kcat, Java, Go and kafka-python."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tests.cluster import Cluster, eventually
from tests.core.test_producers import SMALL_SCHEMA, as_confluent, as_json
from tests.e2e.conftest import QUICK_KILL

ROOT = Path(__file__).parents[2]
EXAMPLES, SCHEMAS = ROOT / "examples/producers", ROOT / "schemas"
ME = subprocess.check_output(["id", "-un"], text=True).strip()


def need(*programs):
    if missing := [each for each in programs if not shutil.which(each)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Needs {', '.join(missing)}")


@pytest.fixture(scope="module")
def site(kafka, redis, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("producers"), kafka, redis) as cluster:
        cluster.up(config=QUICK_KILL)
        cluster.broker = kafka.address
        cluster.sender = KafkaProducer(bootstrap_servers=kafka.address, max_request_size=2**22)
        yield cluster
        cluster.sender.close()
        cluster.run("verify")
        assert "Traceback" not in cluster.messages()


def add(site, name, *options):
    return site.json("producer", "add", name, "--users", ME, *options)["topic"]


def send(site, topic, *records):
    for future in [site.sender.send(topic, record) for record in records]:
        future.get(30)


def job(site, request_id, command="true", **fields):
    return as_json(request_id=request_id, command=command, directory=str(site.work), **fields)


def read_through(site, name, offset):
    def has_got_there():
        return any(
            each["name"] == name and each["next_offset"] > offset
            for each in site.client.get("/v1/producers")
        )

    eventually(has_got_there)
    return [event for event in site.json("events") if event.get("producer") == name]


def leaving_nothing(command):
    """A job starts in its user's home, where a test must leave nothing."""
    return f'test "$PWD" = ~ && rm slurm-$SLURM_JOB_ID.out; {command}'


def test_kcat_submits_json_and_reads_the_completion(site):
    need("kcat")
    topic, kcat = add(site, "kcat"), ["kcat", "-b", site.broker]
    request = as_json(request_id="from-kcat", command=leaving_nothing("exit $(($? + 3))"))
    subprocess.run([*kcat, "-P", "-t", topic, "-z", "zstd"], input=request, check=True)
    (outcome,) = read_through(site, "kcat", 0)
    assert site.wait(str(outcome["job_id"]))["exit_code"] == 3
    seq = site.history(str(outcome["job_id"]))[-1]["seq"]
    keys = subprocess.check_output(
        [*kcat, "-C", "-e", "-q", "-t", f"{site.name}.events", "-f", "%k\n"]
    )
    assert b"%d" % seq in keys.split()


def test_the_java_example(site, tmp_path):
    need("java", "mvn")
    add(site, "java")
    fetch = [
        "mvn",
        "-q",
        "--batch-mode",
        "dependency:copy-dependencies",
        f"-DoutputDirectory={tmp_path}",
    ]
    shutil.copy(EXAMPLES / "java/pom.xml", tmp_path)
    subprocess.run(fetch, cwd=tmp_path, check=True)
    (settings := tmp_path / "client.properties").write_text(f"bootstrap.servers={site.broker}")
    java = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{tmp_path}/*",
        EXAMPLES / "java/Submit.java",
    ]
    printed = subprocess.check_output(
        [*java, settings, SCHEMAS, site.name, "java", leaving_nothing("exit 4")], text=True
    )
    assert printed == f"job {read_through(site, 'java', 0)[0]['job_id']} FAILED 4\n"


@pytest.mark.timeout(400)
def test_the_go_example(site):
    need("go")
    add(site, "go")
    go = ["go", "run", "-gcflags=all=-N -l", "."]  # Unoptimised, it compiles sooner.
    printed = subprocess.check_output(
        [*go, site.broker, SCHEMAS, site.name, "go", leaving_nothing("true")],
        cwd=EXAMPLES / "go",
        text=True,
    )
    assert printed == f"job {read_through(site, 'go', 0)[0]['job_id']} COMPLETED 0\n"


def test_requests_wait_while_rota_is_down_and_run_once_whatever_is_killed(site):
    topic = add(site, "patient")
    site.run("down")
    count = 1500
    send(
        site,
        topic,
        *(job(site, f"r{n // 2}", hold=True) for n in range(2 * count)),
        job(site, "last", "echo $A >> ran", environment={"A": "b"}),
    )
    site.up()
    site.kill("controller")
    events = read_through(site, "patient", 2 * count)
    assert [event["offset"] for event in events] == list(range(2 * count + 1))
    assert [event["type"] for event in events[:-1]] == [
        "RequestAccepted",
        "RequestRepeated",
    ] * count
    site.wait(str(events[-1]["job_id"]))
    assert (site.read("ran"), len(site.client.get("/v1/jobs"))) == ("b\n", count)
    site.client.send("CancelAll")

    reader = KafkaConsumer(bootstrap_servers=site.broker)
    place = TopicPartition(topic, 0)
    send(site, topic, job(site, "more"))
    eventually(lambda: reader.beginning_offsets([place])[place] > 2 * count)
    reader.close()


def test_records_that_cannot_be_read_are_refused_and_aborted_ones_are_not_seen(site):
    need("kcat")
    topic = add(site, "clumsy")
    send(site, topic, b"\xff", job(site, "huge", "x" * 2**21))
    subprocess.run(
        [b"kcat", "-b", site.broker, "-P", "-t", topic, "-H", b"\xff=1"],
        input=job(site, "header"),
        check=True,
    )
    careful = KafkaProducer(bootstrap_servers=site.broker, transactional_id=topic)
    careful.init_transactions()
    careful.begin_transaction()
    careful.send(topic, job(site, "aborted")).get(30)
    careful.abort_transaction()
    careful.close()
    send(site, topic, job(site, "good"))
    events = read_through(site, "clumsy", 4)
    assert [(event["type"], event["request_id"], event["topic"]) for event in events] == [
        ("RequestRefused", "", topic),
        ("RequestRefused", "huge", topic),
        ("RequestRefused", "", topic),
        ("RequestAccepted", "good", topic),
    ]
    assert "header" in events[2]["reason"]


def test_a_flood_from_one_producer_does_not_hold_up_another(site):
    loud, quiet = add(site, "loud"), add(site, "quiet")
    site.run("down")
    flood = b"".join(as_json(request_id=str(n), action="schedule") + b"\n" for n in range(20_000))
    subprocess.run(["kcat", "-b", site.broker, "-P", "-t", loud], input=flood, check=True)
    send(site, quiet, job(site, "polite"))
    site.up()
    (polite,) = read_through(site, "quiet", 0)
    assert polite["seq"] < read_through(site, "loud", 19_999)[-5000]["seq"]


class Registry(BaseHTTPRequestHandler):
    """The one route of Confluent's registry that Rota uses."""

    def do_GET(self):
        status = 503 if self.server.is_down else 200 if self.path == "/schemas/ids/7" else 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"schema": json.dumps(SMALL_SCHEMA)}).encode())

    def log_message(self, *_):
        pass


def test_confluent_records_wait_for_their_registry_and_unknown_ids_are_refused(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.is_down = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert "without credentials" in site.fails(
            "producer", "add", "x", "--users", ME, "--schema-registry", "http://a:b@c"
        )
        topic = add(site, "framed", "--schema-registry", url)
        send(
            site,
            topic,
            as_confluent(request_id="c", command=leaving_nothing(":"), cpus_per_task=2),
            b"\0\0\0\0\x08",
        )
        eventually(lambda: "schema registry" in str(site.client.get("/v1/status")["warnings"]))
        server.is_down = False
        good, unknown = read_through(site, "framed", 1)
        server.shutdown()
    assert site.wait(str(good["job_id"]))["cpus"] == 2
    assert "no id 8" in unknown["reason"]


def test_what_was_written_without_leave_never_runs_and_a_replaced_topic_is_noticed(site):
    topic = add(site, "fickle")
    site.run("producer", "remove", "fickle")
    send(site, topic, job(site, "uninvited"))
    printed = site.run("producer", "add", "fickle", "--users", ME).stdout
    assert f"--topic {topic} --operation Write" in printed
    assert f"bootstrap.servers={site.broker}" in printed
    send(site, topic, job(site, "invited"))
    assert [event["request_id"] for event in read_through(site, "fickle", 1)] == ["invited"]

    with KafkaAdminClient(bootstrap_servers=site.broker) as admin:
        admin.delete_topics([topic])
    eventually(lambda: "was replaced" in str(site.client.get("/v1/status")["warnings"]))
    add(site, "fickle")
    subprocess.run(
        ["kcat", "-b", site.broker, "-P", "-t", topic], input=job(site, "anew"), check=True
    )
    assert read_through(site, "fickle", 0)[-1]["request_id"] == "anew"


def test_the_embedded_stores_have_no_producers(tmp_path):
    with Cluster(tmp_path) as cluster:
        assert "embedded" in cluster.up().fails("producer", "add", "p", "--users", ME)
