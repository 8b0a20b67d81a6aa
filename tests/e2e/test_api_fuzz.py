"""Schemathesis finds no crash, hang, 5xx or undocumented answer. `make fuzz-api` runs it longer.

Nothing that it generates can run or call out: the cluster's agent is stopped first, and `disarm`
takes out whatever the controller, the gateway or the notifier would run, open or dial.
"""

import os
import socket
from collections import Counter
from random import Random

import hypothesis
import pytest
import requests
import schemathesis
import urllib3
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from rota import sockets
from rota.events.config import Config
from rota.gateway.http import ROUTES
from tests.cluster import Cluster, eventually

EXAMPLES = int(os.environ.get("ROTA_FUZZ_EXAMPLES", 6))
SEED = int(os.environ.get("ROTA_FUZZ_SEED", 1))
IS_LONG = "ROTA_FUZZ_EXAMPLES" in os.environ
HANG_S = 15
AT_ONCE = {"wait_s": 0, "for_s": 0, "briefly": "true"}  # Or these routes would hold answers back.
LIKELY = {
    "job": ["1", "1", "2", "3", "3_1", "3_[0-2]"],
    "workflow": ["7"],
    "workflow_id": [7],
    "version": ["1", "running"],
    "directory": ["/"],
    "script": ["IyEvYmluL3NoCg=="],
}
NEEDED = """type name spec payload specs jobs work schedule config changes signal nodes reason
    reservation start_us duration_s token digest kind token_id producer users address""".split()  # noqa: SIM905
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
ARMED = ("scripts", "health", "notifications", "webhooks", "source", "schema_registry")
# A section that is in neither list fails the test, so that somebody decides.
HARMLESS = """scheduler priority jobs access licenses settings nodes partitions qos accounts groups
    limits topology switches blocks preemption calendar dedicated_times outages"""


def disarm(value, dead_end):
    if isinstance(value, list):
        return [disarm(each, dead_end) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: dead_end if key == "address" else disarm(each, dead_end)
        for key, each in value.items()
        if key not in ARMED and not str(key).endswith(("_file", "_command"))
    }


def session_on(path):
    class Connection(urllib3.connection.HTTPConnection):
        def _new_conn(self):
            return sockets.connect(path, HANG_S)

    class Pool(urllib3.HTTPConnectionPool):
        ConnectionCls = Connection

    session, adapter = requests.Session(), requests.adapters.HTTPAdapter()
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    session.adapters.clear()
    session.mount("http://", adapter)
    session.trust_env = False
    return session


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("fuzz")) as cluster, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        messages = cluster.write("messages", "")
        with open(messages, "a") as log:
            roles = [cluster.start("controller", stderr=log)]
            eventually(lambda: cluster.home.pid_of("controller"))
            roles.append(cluster.start("gateway", stderr=log))
            eventually(lambda: os.path.exists(cluster.home.gateway_socket))
            agent = cluster.start("agent", "--cpus", 4, stderr=log)
        eventually(cluster.nodes)
        cluster.wait(cluster.send("true", stdout="/dev/null"))
        cluster.send("true", hold=True)
        cluster.send("true", hold=True, array="0-3")
        assert cluster.json("workflow", "run", cluster.write("w.toml", WORKFLOW))["id"] == 7
        agent.terminate()
        agent.wait()
        eventually(lambda: not cluster.home.pid_of("keeper"))
        session = session_on(cluster.home.gateway_socket)
        schema = schemathesis.openapi.from_dict(session.get("http://rota/v1/openapi.json").json())
        yield schema, session, f"127.0.0.1:{dead_end.getsockname()[1]}"
        assert [role.poll() for role in roles] == [None, None]
        assert "Traceback" not in messages.read_text()
        cluster.run("verify")


WORKFLOW = '[jobs.a]\nrun = "true"\ndependency = "afterok:2"\n[jobs.b]\nrun = "true"\nafter = "a"\n'


def test_every_section_of_the_configuration_is_known_to_be_harmless_or_is_taken_out():
    assert set(Config.__struct_fields__) <= {*ARMED, *HARMLESS.split()}


def test_the_document_is_valid_openapi(target):
    target[0].validate()


def nudged(value, random):
    """Most of what is generated fails the first check. This gets to the later ones."""
    if isinstance(value, list):
        return [nudged(each, random) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: random.choice(LIKELY[key]) if key in LIKELY else nudged(each, random)
        for key, each in value.items()
        if key in LIKELY or key in NEEDED or random.random() < 0.3
    }


def fuzz(target, route, cases, examples):
    _, session, dead_end = target
    names, statuses = route.parameters.__struct_fields__, Counter()
    at_once = {name: value for name, value in AT_ONCE.items() if name in names}

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def send(case):
        call(case)
        case.path_parameters = nudged(case.path_parameters, random)
        case.query, case.body = nudged(case.query, random), nudged(case.body, random)
        if route.path == "/v1/jobs" and isinstance(case.body, dict):
            case.body = case.body | {"command": "true", "script": ""}
        call(case)

    def call(case):
        case.body, case.query = disarm(case.body, dead_end), {**(case.query or {}), **at_once}
        response = case.call(base_url="http://rota", session=session, timeout=HANG_S)
        statuses[response.status_code] += 1
        if response.status_code == 503 and route.path.endswith("/output"):
            assert "node" in response.json()["error"]  # Its agent is stopped.
        else:
            case.validate_response(response, checks=CHECKS)

    random = Random(SEED)
    send()
    print(f"{route.method} {route.path}, seed {SEED}: {dict(statuses)}")
    return statuses


# The route that can change everything comes last, so that the others find their jobs.
@pytest.mark.parametrize(
    "route",
    sorted(ROUTES, key=lambda route: route.path == "/v1/requests"),
    ids=lambda route: f"{route.method} {route.path}",
)
def test_generated_requests_get_documented_answers(target, route):
    operation = target[0][route.path][route.method]
    statuses = fuzz(
        target, route, operation.as_strategy(), EXAMPLES * (5 if route.body_type else 1)
    )
    assert statuses[200] or statuses[503], "nothing got past the first checks"
    # For a body with many fields, schemathesis takes long to prepare the invalid ones.
    has_query = len(route.parameters.__struct_fields__) > len(route.path_names)
    if has_query or (route.body_type and IS_LONG):
        invalid = operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)
        fuzz(target, route, invalid, EXAMPLES // 10 + 1 if route.body_type else EXAMPLES)


def test_whatever_that_left_behind_can_be_read(target):
    for route in (each for each in ROUTES if each.method == "GET"):
        assert fuzz(target, route, target[0][route.path]["GET"].as_strategy(), EXAMPLES // 3)
