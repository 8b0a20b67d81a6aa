"""What compose/ would start. The servers of the other tests run the same settings."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests import servers
from tests.secured import password_in


def generate(*arguments):
    command = [sys.executable, servers.COMPOSE_FILE.with_name("generate.py"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, umask=0o077)


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generated") / "two words"
    assert generate(directory, "--kafka-port", "19092", "--cluster", "lab").returncode == 0
    return directory


@pytest.fixture
def compose():
    if program := shutil.which("docker-compose"):
        return [program]
    if servers.docker_answers():
        return ["docker", "compose"]
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("Needs docker-compose")


def test_no_listener_is_open_without_credentials(credentials):
    lines = (credentials / "kafka" / "server.properties").read_text().splitlines()
    kafka = dict(line.split("=", 1) for line in lines if line[:1].isalpha())
    protocols = dict(each.split(":") for each in kafka["listener.security.protocol.map"].split(","))
    for name in (each.partition(":")[0] for each in kafka["listeners"].split(",")):
        certificate = kafka.get(f"listener.name.{name.lower()}.ssl.client.auth")
        assert (protocols[name], certificate) in [("SASL_SSL", None), ("SSL", "required")]
    assert "ANONYMOUS" not in kafka["super.users"]
    redis = (credentials / "redis" / "redis.conf").read_text().splitlines()
    assert {"port 0", "user default off resetpass", "tls-auth-clients yes"} <= set(redis)


def test_credentials_are_private_and_never_overwritten(credentials):
    files = [each for each in credentials.iterdir() if each.is_file()]
    assert {each.stat().st_mode & 0o077 for each in [credentials, *files]} == {0}
    assert all(each.stat().st_mode & 0o004 for each in credentials.glob("*/*")), "for containers"
    before = password_in(credentials / "kafka.properties")
    assert "is not empty" in generate(credentials).stderr
    assert password_in(credentials / "kafka.properties") == before


def test_compose_takes_the_file_only_with_credentials(compose, credentials, tmp_path):
    def config(*options):
        command = [*compose, *options, "config", "--format", "json"]
        return subprocess.run(command, capture_output=True, text=True)

    assert "run compose/generate.py" in config("-f", servers.COMPOSE_FILE).stderr
    text = config("-f", servers.COMPOSE_FILE, "--env-file", credentials / "compose.env").stdout
    services = json.loads(text)["services"].values()
    ports = [(p["host_ip"], p["published"], p["target"]) for s in services for p in s["ports"]]
    assert ports == [("127.0.0.1", "19092", 19092), ("127.0.0.1", "6379", 6379)]
    mounted = [v["source"] for s in services for v in s["volumes"] if v["type"] == "bind"]
    assert [os.path.exists(source) for source in mounted] == [True] * 3
    for name in ("kafka.properties", "redis.properties"):
        assert password_in(credentials / name) not in text
    for_tests = config(*servers.ComposeProject(tmp_path).program[2:], "-f", servers.COMPOSE_FILE)
    assert [len(s["ports"]) for s in json.loads(for_tests.stdout)["services"].values()] == [4, 2]
