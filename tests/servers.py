"""Real Kafka and Redis servers for tests, demos and benchmarks, with handles to break them.

They come from compose/ where a Docker engine answers, and are otherwise child processes with
the same generated settings. `credentials` is the generator's directory. For tests each also gets
a plain way in, at `address`, and Kafka a listener for client certificates.
"""

import fcntl
import hashlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from redis import RedisError

from compose.generate import Place, generate
from rota.events.log.kafka.client_file import read_connection
from rota.projections.views.redis_connection import RedisConnection
from tests.ports import free_ports

ROOT = Path(__file__).resolve().parent.parent
COMPOSE_FILE = ROOT / "compose" / "compose.yaml"
POM = ROOT / "compose" / "kafka-jars" / "pom.xml"
JARS = ROOT / ".cache" / "kafka-jars"
START_TIMEOUT_S = 90

CLUSTER = "rota"
"""The one that the generated ACLs are for."""

KAFKA_FOR_TESTS = """\
super.users=User:CN=kafka;User:admin;User:ANONYMOUS
listener.name.ssl.ssl.client.auth=required
log.cleaner.dedupe.buffer.size=8388608
log.cleaner.backoff.ms=500
# A killed broker cannot register again until its old session has expired.
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
"""


class KafkaAccess:
    """The ways into a broker whose settings have just been generated."""

    def __init__(self, credentials, bind, for_tests):
        self.credentials = credentials
        self.client_file = credentials / "kafka.properties"
        self.ports = free_ports(3) if for_tests else []
        if not for_tests:
            return
        self.address, self.certificate_address, self.sasl_plaintext_address = (
            f"127.0.0.1:{port}" for port in self.ports
        )
        listeners = dict(zip(("PLAINTEXT", "SSL", "SASL_PLAINTEXT"), self.ports, strict=True))
        added = {
            "listeners": [f"{name}://{bind}:{port}" for name, port in listeners.items()],
            "advertised.listeners": [f"{name}://127.0.0.1:{at}" for name, at in listeners.items()],
            "listener.security.protocol.map": [f"{name}:{name}" for name in listeners],
        }
        path, lines = credentials / "kafka" / "server.properties", []
        for line in path.read_text().splitlines():
            lines.append(",".join([line, *added.get(line.partition("=")[0], [])]))
            if line.startswith("listener.name.clients."):
                lines.append(line.replace("clients", "sasl_plaintext", 1))
        path.write_text("\n".join([*lines, KAFKA_FOR_TESTS]))

    def answers(self):
        connection = read_connection(str(self.credentials / "kafka-admin.properties"))
        host, port = connection.bootstrap.rsplit(":", 1)
        try:
            # A plain connection first, because the client logs an error for each refusal.
            socket.create_connection((host, int(port)), timeout=1).close()
            KafkaAdminClient(**connection.driver_settings(), bootstrap_timeout_ms=5000).close()
        except (OSError, KafkaError):
            return False
        return True


class RedisAccess:
    """The ways into a Redis whose settings have just been generated."""

    def __init__(self, credentials, for_tests):
        self.credentials = credentials
        self.client_file = credentials / "redis.properties"
        self.ports = free_ports(1) if for_tests else []
        if not for_tests:
            return
        password = secrets.token_hex(16)
        self.address = f"redis://tests:{password}@127.0.0.1:{self.ports[0]}/0"
        self.address_file = credentials / "redis-tests.properties"
        self.address_file.touch(0o600)
        self.address_file.write_text(f"url={self.address}\n")
        with (credentials / "redis" / "redis.conf").open("a") as settings:
            settings.write(f"port {self.ports[0]}\nuser tests on >{password} ~* +@all\n")

    def as_admin(self):
        return RedisConnection.from_file(str(self.credentials / "redis-admin.properties")).open()

    def answers(self):
        try:
            with self.as_admin() as client:
                return client.ping()
        except RedisError:
            return False


class Server:
    """Shows its `access` as its own."""

    def __init__(self, access):
        self._access = access

    def __getattr__(self, name):
        return getattr(self._access, name)


class NativeServer(Server):
    """A child process, which the kernel kills if this process dies."""

    def __init__(self, access, command, output):
        super().__init__(access)
        self._command = ["setpriv", "--pdeathsig", "KILL", *command]
        self._output = output
        # The death signal follows the parent thread, so that thread must outlive any caller's.
        self._parent_thread = ThreadPoolExecutor(max_workers=1)
        self._process = None

    def start(self):
        """Start on the same port and data, unless it is running, and wait until it answers."""
        if self._process is None or self._process.poll() is not None:
            self._process = self._parent_thread.submit(self._spawn).result()
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{self._output.read_text()[-4000:]}")
            time.sleep(0.05)

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def running(self):
        with self._parent_thread:
            try:
                self.start()
                yield self
            finally:
                self.kill()

    def _spawn(self):
        with self._output.open("ab") as output:
            # Its own session, so that Ctrl-C reaches the server's users before the server.
            return subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )


class ComposeServer(Server):
    """A service of a compose project."""

    def __init__(self, access, compose, service):
        super().__init__(access)
        self._compose = compose
        self._service = service

    def start(self):
        self._control("start")
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.answers():
            if time.monotonic() > deadline:
                raise RuntimeError(f"The {self._service} container did not start")
            time.sleep(0.05)

    def kill(self):
        self._control("kill")

    def pause(self):
        self._control("pause")

    def resume(self):
        self._control("unpause")

    def _control(self, verb):
        run([*self._compose, verb, self._service])


class ComposeProject:
    """compose/ under a name, ports and credentials of its own. Starts nothing."""

    def __init__(self, directory, for_tests=True):
        credentials = private_directory(directory)
        generate(credentials, CLUSTER, *map(Place, free_ports(2)))
        kafka = KafkaAccess(credentials, "0.0.0.0", for_tests)
        redis = RedisAccess(credentials, for_tests)
        services = {
            name: {"ports": [f"127.0.0.1:{port}:{port}" for port in access.ports]}
            for name, access in (("kafka", kafka), ("redis", redis))
        }
        (more_ports := credentials / "ports.json").write_text(json.dumps({"services": services}))
        self.name = f"rota-{secrets.token_hex(4)}"
        self.program = ["docker", "compose", "--env-file", str(credentials / "compose.env")]
        self.program += ["-f", str(COMPOSE_FILE), "-f", str(more_ports)]
        self.command = [*self.program, "-p", self.name]
        self.kafka = ComposeServer(kafka, self.command, "kafka")
        self.redis = ComposeServer(redis, self.command, "redis")

    @contextmanager
    def removed_on_exit(self):
        """Containers are not our children, so a shell removes them when its input closes."""
        script = 'read -r _; exec "$@" down --volumes --timeout 0'
        with subprocess.Popen(
            ["sh", "-c", script, "sh", *self.command], stdin=subprocess.PIPE, start_new_session=True
        ):
            yield self


@contextmanager
def servers(directory, for_tests=True):
    """Kafka and Redis, from wherever this machine can get them."""
    directory = Path(directory)
    if docker_answers():
        with ComposeProject(directory / "compose", for_tests).removed_on_exit() as project:
            run([*project.command, "up", "--wait"])
            yield project.kafka, project.redis
    else:
        with (
            kafka_server(directory / "kafka", for_tests) as kafka,
            redis_server(directory / "redis", for_tests) as redis,
        ):
            yield kafka, redis


def kafka_server(directory, for_tests=True):
    """A context manager for one Apache Kafka node. Its address is HOST:PORT."""
    credentials = native_credentials(directory)
    access = KafkaAccess(credentials, "127.0.0.1", for_tests)
    command = kafka_script(credentials, "serve")
    return NativeServer(access, command, credentials / "kafka.log").running()


def grant_generated_acls(kafka):
    """A container does this as it starts. Here it is left to those who need it, being slow."""
    if isinstance(kafka, NativeServer):
        run(kafka_script(kafka.credentials, "grant"))


def kafka_script(credentials, verb):
    places = [f"ROTA_KAFKA_CONFIG={credentials / 'kafka'}", f"ROTA_KAFKA_JARS={kafka_jars()}"]
    return ["env", *places, "sh", COMPOSE_FILE.with_name("kafka.sh"), verb]


def redis_server(directory, for_tests=True):
    """A context manager for a Redis that keeps nothing on disk. Its address is a URL."""
    credentials = native_credentials(directory)
    access = RedisAccess(credentials, for_tests)
    command = [redis_program(), credentials / "redis" / "redis.conf", "--dir", credentials]
    return NativeServer(access, command, credentials / "redis.log").running()


def native_credentials(directory):
    directory = private_directory(directory)
    port, *own_ports, redis_port = free_ports(4)
    kafka = Place(port, "127.0.0.1", f"{directory}/kafka", f"{directory}/data", *own_ports)
    generate(directory, CLUSTER, kafka, Place(redis_port, "127.0.0.1", f"{directory}/redis"))
    return directory


def missing_programs():
    """What to install before `servers` can work. Empty where a Docker engine answers."""
    if docker_answers():
        return []
    needed = ["java", "setpriv"] if jars_are_current() else ["java", "mvn", "setpriv"]
    missing = [program for program in needed if not shutil.which(program)]
    return missing if redis_program() else [*missing, "redis-server"]


@cache
def docker_answers():
    return shutil.which("docker") is not None and all(
        subprocess.run(["docker", *question], capture_output=True).returncode == 0
        for question in (["info"], ["compose", "version"])
    )


def redis_program():
    return shutil.which("redis-server") or shutil.which("valkey-server")


def kafka_jars():
    JARS.parent.mkdir(exist_ok=True)
    with JARS.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars_are_current():
            shutil.rmtree(JARS, ignore_errors=True)
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={JARS}"]
            run(["mvn", "--batch-mode", "-f", POM, "dependency:copy-dependencies", *options])
            jars_stamp().touch()
    return JARS


def jars_are_current():
    return jars_stamp().exists()


def jars_stamp():
    return JARS / f"resolved-{hashlib.sha256(POM.read_bytes()).hexdigest()[:16]}"


def private_directory(path):
    path = Path(path).resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def run(command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[-4000:]}")
