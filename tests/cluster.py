"""A real cluster in a directory, driven through the command line. Benchmarks use it too."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from rota.client import Client
from rota.engine import stores
from rota.home import Home
from tests.ports import free_port

ROTA = str(Path(sys.executable).with_name("rota"))


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return result


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Machine:
    """A ROTA_HOME, and the commands that are run with it."""

    def __init__(self, home, work):
        self.home, self.work = Home(str(home)), work
        self.client = Client(self.home)
        self.prefix = []
        """What its commands are run under, such as nsenter."""
        self._background = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._background:
            process.kill()
            process.wait()
        roles = self.home.roles()  # A keeper's death takes its jobs with it.
        for role in sorted(roles, key=lambda role: ("keeper" in role, role != "supervisor")):
            with suppress(ProcessLookupError):
                os.kill(roles[role], signal.SIGKILL)

    def _command(self, arguments, user):
        return [*self.prefix, *(user.rota if user else [ROTA]), *map(str, arguments)]

    def _options(self, env, user):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SBATCH_", "ROTA_"))}
        own = {"ROTA_HOME": self.home.path, "PATH": f"{Path(ROTA).parent}:{os.environ['PATH']}"}
        env = (user.environment if user else inherited) | own | (env or {})
        if user:
            env["PATH"] = user.environment["PATH"]
        return {"env": env, "cwd": self.work, "text": True}

    def run(self, *arguments, status=0, env=None, input="", user=None):
        command = self._command(arguments, user)
        done = subprocess.run(command, capture_output=True, input=input, **self._options(env, user))
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (command, done.stdout, done.stderr)
        return done

    def fails(self, *arguments, status=1, **options):
        return self.run(*arguments, status=status, **options).stderr

    def start(self, *arguments, user=None, env=None, **options):
        pipe = subprocess.PIPE
        streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
        command = self._command(arguments, user)
        process = subprocess.Popen(command, **streams | self._options(env, user) | options)
        self._background.append(process)
        return process

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def submit(self, command, *options, **keywords):
        return self.run(
            "submit", "--parsable", *options, "--wrap", command, **keywords
        ).stdout.strip()

    def kill(self, role):
        pid = eventually(lambda: self.home.pid_of(role))
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.home.pid_of(role) != pid)
        return pid

    def messages(self):
        return Path(self.home.log_file).read_text()


class Cluster(Machine):
    def __init__(self, directory, kafka=None, redis=None, name=None):
        super().__init__(directory / "home", directory / "work")
        self.work.mkdir(parents=True)
        self.name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.redis = redis
        self.store_options = ["--cluster", self.name]
        if kafka:
            self.store_options += ["--kafka", kafka.address, "--redis-config", redis.address_file]
        self.address = None
        self.members = {}

    def __exit__(self, *_):
        for member in self.members.values():
            member.__exit__()
        super().__exit__()

    def up(self, *options, cpus=4, config=None, user=None):
        if config is not None:
            options += ("--config", self.write("rota.toml", config))
        sizes = ("--cpus", cpus, "--memory", "8G")
        self.run("up", "--detach", *sizes, *options, *self.store_options, user=user)
        return self

    def listen(self, host="127.0.0.1"):
        """From the next `up` on."""
        self.address = self.address or f"{host}:{free_port(host)}"
        self.store_options += ["--listen", self.address]
        return self

    def token(self, *options, **keywords):
        return self.run("token", "create", *options, **keywords).stdout.strip()

    def machine(self, name):
        """Another ROTA_HOME, which has yet to join."""
        return self.members.setdefault(name, Machine(self.work.with_name(name), self.work))

    def join(self, name, *options, cpus=2):
        """Starts its agent, over TLS. The first time, it joins."""
        member = self.machine(name)
        if not os.path.exists(member.home.membership):
            options += ("--join", self.address, "--token", self.token("--join"), "--name", name)
        with open(self.work.with_name(f"{name}.log"), "a") as log:
            member.agent = member.start("agent", "--cpus", cpus, *options, stdout=log, stderr=log)
        eventually(lambda: member.home.pid_of("agent") and self.has_agent(name))
        return member

    def add_node(self, name, *options):
        agent = self.start("agent", "--name", name, *options)
        eventually(lambda: self.has_agent(name))
        return agent

    def nodes(self):
        return {node["name"]: node for node in self.client.get("/v1/nodes")}

    def has_agent(self, name):
        return self.nodes().get(name, {"away_since": True})["away_since"] is None

    def node_states(self):
        return {name: node["state"] for name, node in self.nodes().items()}

    def write(self, name, content):
        path = self.work / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        path = self.work / name
        return path.read_text() if path.exists() else ""

    def request(self, command, **spec):
        """For `client.send_all`, where a limit need not be whole minutes."""
        script = b64encode(f"#!/bin/sh\n{command}\n".encode()).decode()
        spec = {"name": "test", "directory": str(self.work), **spec}
        return {"type": "Submit", "spec": spec, "payload": {"script": script}}

    def send(self, command, **spec):
        (reply,) = self.client.send_all([self.request(command, **spec)])
        return str(reply["job_id"])

    def show(self, job):
        return self.client.about(job)

    def wait(self, job):
        return self.client.wait([job])[0]

    def await_start(self, job):
        eventually(lambda: self.client.about(job, "?brief")["started"])

    def history(self, job):
        return self.client.about(job, "/history")

    def open_log(self):
        return stores.open_log(self.home, self.home.read_settings())

    def open_views(self):
        log = self.open_log()
        log.close()
        return stores.open_views(self.home, self.home.read_settings(), log)

    def wipe_views(self):
        """As an outsider would."""
        if self.redis:
            import redis

            with redis.Redis.from_url(self.redis.address) as connection:
                connection.flushall()
        else:
            for path in Path(self.home.data).glob("views.db*"):
                path.unlink(missing_ok=True)
