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


class Cluster:
    def __init__(self, directory, kafka=None, redis=None, name=None):
        self.home = Home(str(directory / "home"))
        self.work = directory / "work"
        self.work.mkdir(parents=True)
        self.client = Client(self.home)
        self.name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.redis = redis
        self.store_options = ["--cluster", self.name]
        if kafka:
            self.store_options += ["--kafka", kafka.address, "--redis", redis.address]
        self._background = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._background:
            process.kill()
            process.communicate()
        roles = self.home.roles()  # A keeper's death takes its jobs with it.
        for role in sorted(roles, key=lambda role: ("keeper" in role, role != "supervisor")):
            with suppress(ProcessLookupError):
                os.kill(roles[role], signal.SIGKILL)

    def _options(self, env):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SBATCH_", "ROTA_"))}
        path = f"{Path(ROTA).parent}:{os.environ['PATH']}"
        env = inherited | {"ROTA_HOME": self.home.path, "PATH": path} | (env or {})
        return {"env": env, "cwd": self.work, "text": True}

    def run(self, *arguments, status=0, env=None, input=""):
        command = [ROTA, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, input=input, **self._options(env))
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (command, done.stdout, done.stderr)
        return done

    def fails(self, *arguments, status=1, **options):
        return self.run(*arguments, status=status, **options).stderr

    def start(self, *arguments):
        pipe = subprocess.PIPE
        command = [ROTA, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=pipe, stderr=pipe, **self._options(None))
        self._background.append(process)
        return process

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def up(self, *options, cpus=4, config=None):
        if config is not None:
            options += ("--config", self.write("rota.toml", config))
        self.run("up", "--detach", "--cpus", cpus, "--memory", "8G", *options, *self.store_options)
        return self

    def add_node(self, name, *options):
        agent = self.start("agent", "--name", name, *options)
        eventually(lambda: self.node_states().get(name, "away") != "away")
        return agent

    def node_states(self):
        return {node["name"]: node["state"] for node in self.client.get("/v1/nodes")}

    def write(self, name, content):
        path = self.work / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        path = self.work / name
        return path.read_text() if path.exists() else ""

    def submit(self, command, *options, **keywords):
        return self.run(
            "submit", "--parsable", *options, "--wrap", command, **keywords
        ).stdout.strip()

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

    def kill(self, role):
        pid = eventually(lambda: self.home.pid_of(role))
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.home.pid_of(role) != pid)
        return pid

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

    def messages(self):
        return Path(self.home.log_file).read_text()
