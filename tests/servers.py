"""Real Kafka and Redis servers for tests, demos and benchmarks, with handles to break them.

They come from compose/ where a Docker engine answers, and are otherwise child processes.
"""

import base64
import fcntl
import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from redis import Redis, RedisError

ROOT = Path(__file__).resolve().parent.parent
COMPOSE_FILE = ROOT / "compose" / "compose.yaml"
POM = ROOT / "compose" / "kafka-jars" / "pom.xml"
JARS = ROOT / ".cache" / "kafka-jars"
START_TIMEOUT_S = 90

KAFKA_PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
log.dirs={data}
log.flush.interval.messages=1
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
log.cleaner.backoff.ms=500
# A killed broker cannot register again until its old session has expired.
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
"""

LOG4J_PROPERTIES = """\
appender.console.type=Console
appender.console.name=console
rootLogger.level=WARN
rootLogger.appenderRef.console.ref=console
"""


class NativeServer:
    """A child process, which the kernel kills if this process dies."""

    def __init__(self, address, command, answers, output):
        self.address = address
        self._command = ["setpriv", "--pdeathsig", "KILL", *command]
        self._answers = answers
        self._output = output
        # The death signal follows the parent thread, so that thread must outlive any caller's.
        self._parent_thread = ThreadPoolExecutor(max_workers=1)
        self._process = None

    def start(self):
        """Start on the same port and data, unless it is running, and wait until it answers."""
        if self._process is None or self._process.poll() is not None:
            self._process = self._parent_thread.submit(self._spawn).result()
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._answers(self.address):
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


class ComposeServer:
    """A service of a compose project."""

    def __init__(self, address, compose, service, answers):
        self.address = address
        self._compose = compose
        self._service = service
        self._answers = answers

    def start(self):
        self._control("start")
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._answers(self.address):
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
    """compose/ under a name, ports and a password of its own. Starts nothing."""

    def __init__(self, directory):
        kafka_port, redis_port = free_ports(2)
        password = secrets.token_hex(16)
        variables = private_directory(directory) / "compose.env"
        variables.write_text(
            f"ROTA_KAFKA_PORT={kafka_port}\n"
            f"ROTA_REDIS_PORT={redis_port}\n"
            f"ROTA_REDIS_PASSWORD={password}\n"
        )
        self.name = f"rota-{secrets.token_hex(4)}"
        self.program = ["docker", "compose", "--env-file", str(variables)]
        self.command = [*self.program, "-f", str(COMPOSE_FILE), "-p", self.name]
        self.kafka = ComposeServer(f"127.0.0.1:{kafka_port}", self.command, "kafka", kafka_answers)
        self.redis = ComposeServer(
            redis_url(redis_port, password), self.command, "redis", redis_answers
        )

    @contextmanager
    def removed_on_exit(self):
        """Containers are not our children, so a shell removes them when its input closes."""
        script = 'read -r _; exec "$@" down --volumes --timeout 0'
        with subprocess.Popen(
            ["sh", "-c", script, "sh", *self.command], stdin=subprocess.PIPE, start_new_session=True
        ):
            yield self


@contextmanager
def servers(directory):
    """Kafka and Redis, from wherever this machine can get them."""
    directory = Path(directory)
    if docker_answers():
        with ComposeProject(directory / "compose").removed_on_exit() as project:
            run([*project.command, "up", "--wait"])
            yield project.kafka, project.redis
    else:
        with kafka_server(directory / "kafka") as kafka, redis_server(directory / "redis") as redis:
            yield kafka, redis


def kafka_server(directory):
    """A context manager for one Apache Kafka node. Its address is HOST:PORT."""
    directory = private_directory(directory)
    port, controller_port = free_ports(2)
    data = directory / "data"
    properties, log4j = directory / "server.properties", directory / "log4j2.properties"
    properties.write_text(
        KAFKA_PROPERTIES.format(port=port, controller_port=controller_port, data=data)
    )
    log4j.write_text(LOG4J_PROPERTIES)
    java = ["java", "-Xmx768m", f"-Dlog4j2.configurationFile={log4j}", "-cp", f"{kafka_jars()}/*"]
    cluster_id = base64.urlsafe_b64encode(b"rota" + secrets.token_bytes(12)).decode().rstrip("=")
    if not data.exists():
        run([*java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", properties])
    command = [*java, "kafka.Kafka", properties]
    output = directory / "kafka.log"
    return NativeServer(f"127.0.0.1:{port}", command, kafka_answers, output).running()


def redis_server(directory):
    """A context manager for a Redis that keeps nothing on disk. Its address is a URL."""
    directory = private_directory(directory)
    (port,) = free_ports(1)
    password = secrets.token_hex(16)
    config = directory / "redis.conf"
    config.write_text(
        f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\ndir "{directory}"\n'
    )
    command = [redis_program(), config]
    output = directory / "redis.log"
    return NativeServer(redis_url(port, password), command, redis_answers, output).running()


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


def redis_url(port, password):
    return f"redis://:{password}@127.0.0.1:{port}/0"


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


def kafka_answers(address):
    host, port = address.rsplit(":", 1)
    try:
        # A plain connection first, because the client logs an error for each refusal.
        socket.create_connection((host, int(port)), timeout=1).close()
        KafkaAdminClient(bootstrap_servers=address, bootstrap_timeout_ms=5000).close()
    except (OSError, KafkaError):
        return False
    return True


def redis_answers(url):
    try:
        with Redis.from_url(url, retry=None) as client:
            return client.ping()
    except RedisError:
        return False


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def private_directory(path):
    path = Path(path).resolve()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def run(command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[-4000:]}")
