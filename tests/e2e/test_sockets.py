"""Garbage, oversized and slow traffic, on each socket of a cluster that the test has set up."""

import random
import socket
import ssl
import time
from contextlib import ExitStack, suppress

import msgspec
import pytest

from rota import sockets, tokens
from rota.engine.agent.membership import read_membership
from rota.engine.agent.protocol import Exited, Join, Report
from rota.engine.controller.protocol import Call
from rota.engine.net import door
from rota.engine.net.hello import ALPN, Hello, Welcome
from rota.engine.net.wire import frame
from rota.engine.streams import ReadFile, ToNode
from rota.events.model import Hardware
from rota.events.requests import CancelAll
from tests.cluster import Cluster

SOCKETS = [
    "http",
    "streams",
    "node http",
    "node streams",
    "gateway tcp",
    "controller tcp",
    "https",
    "gateway tls",
    "controller tls",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    sockets.raise_file_limit()
    with Cluster(tmp_path_factory.mktemp("sockets")) as cluster:
        cluster.listen().up().join("n2")
        cluster.remote = {"ROTA_ADDRESS": cluster.address, "ROTA_TOKEN": cluster.token()}
        pids = cluster.home.roles()
        yield cluster
        assert cluster.home.roles() == pids
        assert "Traceback" not in cluster.messages() + cluster.work.with_name("n2.log").read_text()


def connect(site, name):
    if name.endswith(("tcp", "tls", "https")):
        host, port = sockets.parse_address(site.address)
        plain = socket.create_connection((host, port + name.startswith("controller")), 30)
        context = tokens.client_context()
        context.set_alpn_protocols([ALPN] if name.endswith("tls") else [])
        return plain if name.endswith("tcp") else context.wrap_socket(plain)
    home = site.members["n2"].home if name.startswith("node") else site.home
    return sockets.connect(
        home.gateway_socket if name.endswith("http") else home.streams_socket, 30
    )


def rest_of(connection):
    """Returns only when the other side has closed it."""
    received = b""
    with connection, suppress(ConnectionError):
        while data := connection.recv(2**16):
            received += data
    return received


def all_is_well(site):
    assert site.members["n2"].run("run", "-wn2", "echo", "well").stdout == "well\n"
    assert site.json("status", env=site.remote)["nodes"] == {"up": 2, "away": 0}


@pytest.mark.parametrize("name", SOCKETS)
def test_garbage_and_oversized_messages_end_only_their_own_connection(site, name):
    rng = random.Random(name)
    nested = b"\x91" * 8000
    for data in (
        *(b"\xff" + rng.randbytes(2000) for _ in range(5)),
        (2**40).to_bytes(8) + b"\r\n\r\n",
        len(nested).to_bytes(8) + nested + b"\r\n\r\n",
        frame({"token": 5}) + b"\r\n\r\n",
        b"GET /" + b"a" * 100_000 + b" HTTP/1.0\r\n\r\n",
    ):
        connection = connect(site, name)
        with suppress(ConnectionError, ssl.SSLEOFError):  # It may be closed before all is sent.
            connection.sendall(data)
        assert b"200 OK" not in rest_of(connection)
    all_is_well(site)


def test_silent_and_dripping_connections_are_cut_off_and_block_nobody(site):
    # A stream of a known user may rightly be silent: its tasks can be.
    names = [name for name in SOCKETS if "streams" not in name]
    with ExitStack() as stack:
        flood = [
            stack.enter_context(connect(site, name))
            for name in ("gateway tcp", "controller tcp")
            for _ in range(3 * door.MAX_STRANGERS_PER_ADDRESS)
        ]
        all_is_well(site)
        flood[0].settimeout(1)
        assert rest_of(flood[0]) == b""  # It has made room, long before its time was up.
        slow = {name: connect(site, name) for name in names}
        for name, connection in slow.items():
            connection.sendall(
                b"GET /v1/" if "http" in name else b"\x16" if "tcp" in name else b"\0"
            )
        drips = [each for name, each in slow.items() if "http" in name]
        deadline = time.monotonic() + 3 * door.GREETING_S
        while drips:
            assert time.monotonic() < deadline
            time.sleep(0.5)
            drips = [each for each in drips if takes_a_byte(each)]
        for name, connection in slow.items():
            assert "http" in name or rest_of(connection) == b""
            connection.close()


def takes_a_byte(connection):
    with suppress(OSError):
        return connection.send(b"a")


def test_one_users_connections_are_bounded(site):
    with ExitStack() as stack:
        for _ in range(door.MAX_PER_USER):
            stack.enter_context(connect(site, "streams"))
        assert rest_of(connect(site, "streams")) == b""
        assert site.run("run", "true", env=site.remote).returncode == 0


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("GET /v1/jobs HTTP/1.0", b"403"),
        ("GET /v1/jobs HTTP/1.0\r\nAuthorization: Bearer rota_\xe9", b"403"),
        ("POST /v1/requests HTTP/1.0\r\nContent-Length: 99", b"403"),
        (
            "POST /v1/requests HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: 99999999999",
            b"413",
        ),
        ("GET /v1/jobs HTTP/1.0\r\nAuthorization: Bearer {}", b"200"),
    ],
    ids=["no token", "bad token", "body", "too large", "good"],
)
def test_https_answers_before_it_reads_a_body_that_it_would_refuse(site, head, status):
    with connect(site, "https") as connection:
        connection.sendall(head.format(site.remote["ROTA_TOKEN"]).encode("latin-1") + b"\r\n\r\n")
        assert connection.recv(12).split()[1] == status


def greet(site, name, hello):
    connection = connect(site, name)
    connection.sendall(frame(hello))
    return connection, msgspec.msgpack.decode(connection.recv(2**16)[8:], type=Welcome).refusal


def test_a_token_is_good_only_for_what_it_was_issued_for(site):
    user, join = site.remote["ROTA_TOKEN"], site.token("--join")
    node = read_membership(site.members["n2"].home).token
    for hello in (
        Hello(user, "http", "daemon"),
        Hello(join, "http", "root"),
        Hello(join, "node"),
        Hello(node, "http"),
    ):
        assert greet(site, "gateway tls", hello)[1]

    job = site.submit("sleep 60", "-xn2")
    site.await_start(job)
    here = site.show(job)["nodes"]
    pose = Join(here, Hardware(1, 1), site.home.read_settings()["id"], "", [], [])
    for name, hello, messages in (
        ("controller tls", Hello(node, "control"), [Call(1, "root", [CancelAll()])]),
        ("controller tls", Hello(node, "control"), [Report([Exited((int(job), 0, 1), 0)]), pose]),
        ("controller tls", Hello(join, "control"), [pose]),
        ("gateway tls", Hello(user, "streams"), [ToNode(here, ReadFile("/etc/hostname", 0))]),
    ):
        connection, refusal = greet(site, name, hello)
        connection.sendall(b"".join(map(frame, messages)))
        assert (refusal, rest_of(connection)) == ("", b"")
    assert [site.show(job)[key] for key in ("state", "attempt")] == ["RUNNING", 1]
    all_is_well(site)


def test_the_controller_refuses_a_token_that_a_gateway_does_not_yet_know_revoked(site):
    with sockets.connect(site.home.controller_socket, 30) as connection:
        connection.sendall(frame(Call(1, "root", [CancelAll()], "0123456789ab")))
        assert b"the token has been revoked" in connection.recv(2**16)


def test_revoking_a_token_closes_its_open_connections(site):
    connection, refusal = greet(site, "gateway tls", Hello(token := site.token(), "streams"))
    site.run("token", "revoke", token)
    assert (refusal, rest_of(connection)) == ("", b"")
