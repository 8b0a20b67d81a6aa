"""Fixtures for the whole suite: real servers, and data that is not in the repository."""

import os
import shlex
from pathlib import Path

import pytest

from tests import servers, users


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"kafka", "redis"} & set(item.fixturenames) or "kafka" in parameters(item):
            item.add_marker(pytest.mark.kafka)


def parameters(item):
    """A fixture that picks its server by a parameter does not show in `fixturenames`."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value for value in values if isinstance(value, str)]


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    if servers.docker_answers():
        yield request.getfixturevalue("containers").kafka
    else:
        require_programs()
        with servers.kafka_server(tmp_path_factory.mktemp("kafka")) as server:
            yield server


@pytest.fixture(scope="session")
def redis(request, tmp_path_factory):
    if servers.docker_answers():
        yield request.getfixturevalue("containers").redis
    else:
        require_programs()
        with servers.redis_server(tmp_path_factory.mktemp("redis")) as server:
            yield server


def require_programs():
    if missing := servers.missing_programs():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"Needs Kafka and Redis: start a Docker engine, or install {', '.join(missing)}")


@pytest.fixture(scope="session")
def as_root():
    if os.getuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Needs root")


@pytest.fixture(scope="session")
def people(as_root):
    """Two Unix accounts, made for these tests."""
    with users.accounts(2) as accounts:
        yield accounts


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("ROTA_TEST_DATA"):
        pytest.skip("ROTA_TEST_DATA does not name a directory of test data")
    return Path(os.environ["ROTA_TEST_DATA"])


@pytest.fixture(scope="session")
def containers(compose_project, docker_services):
    return compose_project


@pytest.fixture(scope="session")
def compose_project(tmp_path_factory):
    with servers.ComposeProject(tmp_path_factory.mktemp("compose")).removed_on_exit() as project:
        yield project


# The remaining fixtures point pytest-docker at that project.


@pytest.fixture(scope="session")
def docker_compose_command(compose_project):
    return shlex.join(compose_project.program)


@pytest.fixture(scope="session")
def docker_compose_project_name(compose_project):
    return compose_project.name


@pytest.fixture(scope="session")
def docker_compose_file():
    return str(servers.COMPOSE_FILE)
