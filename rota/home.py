"""A local cluster's directory: where things are, and which roles are running in it."""

import fcntl
import json
import os
import pwd
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rota.errors import RotaError

# A struct flock: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi")


SHARED_HOME = "/var/lib/rota"


def _default_path() -> str:
    """Root's is where every user can reach it. Others use that, unless they have their own."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    own = f"{state}/rota"
    uses_shared = os.getuid() == 0 or (os.path.isdir(SHARED_HOME) and not os.path.isdir(own))
    return SHARED_HOME if uses_shared else own


class Home:
    def __init__(self, path: str | None = None) -> None:
        self.path = os.path.abspath(path or os.environ.get("ROTA_HOME") or _default_path())
        self.default_config = f"{self.path}/rota.toml"
        self.data = f"{self.path}/data"
        self.membership = f"{self.data}/membership.json"
        self.outbox = f"{self.data}/outbox.db"
        self.run = f"{self.path}/run"
        self.log_file = f"{self.run}/rota.log"
        self.controller_socket = f"{self.run}/controller.sock"
        self.nodes_socket = f"{self.run}/nodes.sock"
        self.public = f"{self.path}/public"
        self.gateway_socket = f"{self.public}/gateway.sock"
        self.streams_socket = f"{self.public}/streams.sock"

    def create(self) -> None:
        """Whoever can write the log can run code as this user, so nobody else may come near."""
        is_shared = os.getuid() == 0
        if os.access(self.path, os.F_OK) and os.stat(self.path).st_uid != os.getuid():
            raise RotaError(f"{self.path} is another user's; set ROTA_HOME to a directory of yours")
        os.makedirs(self.path, 0o700, exist_ok=True)
        mode = os.stat(self.path).st_mode
        if mode & 0o002 or (is_shared and mode & 0o020):
            raise RotaError(f"{self.path} must not be writable by others")
        if is_shared and set(os.listdir(self.path)) <= {"rota.toml"}:
            os.chmod(self.path, mode | 0o011)
        for directory in (self.data, self.run, self.public):
            os.makedirs(directory, 0o700, exist_ok=True)
            os.chmod(directory, 0o711 if is_shared and directory == self.public else 0o700)

    @property
    def is_mine(self) -> bool:
        return os.access(self.run, os.R_OK)

    def closed_directory(self) -> str | None:
        """One that keeps other users from the public sockets and from their own scripts."""
        path = os.path.realpath(self.path)
        while path != "/" and os.stat(path).st_mode & 0o001:
            path = os.path.dirname(path)
        return None if path == "/" else path

    def spool(self, node: str) -> str:
        return f"{self.data}/nodes/{node}"

    def scripts(self, node: str) -> str:
        return f"{self.public}/scripts/{node}"

    def claim(self, role: str, wait: bool = False) -> bool:
        """Become the one process in this role, until exit."""
        descriptor = os.open(f"{self.run}/{role}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            os.close(descriptor)
            return False
        return True

    @contextmanager
    def exclusively(self, purpose: str) -> Iterator[None]:
        with open(f"{self.run}/{purpose}.turn", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def pid_of(self, role: str) -> int | None:
        """From the kernel, so never stale. Asking about one's own role would give up the claim."""
        try:
            with open(f"{self.run}/{role}.lock") as file:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
        except FileNotFoundError:
            return None
        kind, *_, pid = _FLOCK.unpack(answer)
        return None if kind == fcntl.F_UNLCK else int(pid)

    def roles(self) -> dict[str, int]:
        """A node that was given a name of its own has the roles `agent.NAME` and `keeper.NAME`."""
        names = sorted(os.listdir(self.run)) if self.is_mine else []
        roles = (name.removesuffix(".lock") for name in names if name.endswith(".lock"))
        return {role: pid for role in roles if (pid := self.pid_of(role))}

    def read_settings(self) -> dict[str, str]:
        """Which stores the cluster uses. Empty before the first start."""
        try:
            with open(f"{self.data}/settings.json") as file:
                return dict(json.load(file))
        except FileNotFoundError:
            return {}
        except PermissionError as error:
            raise RotaError(f"only the owner of {self.path} may do this") from error

    def write_settings(self, settings: dict[str, str]) -> None:
        replace_file(f"{self.data}/settings.json", json.dumps(settings, indent=2).encode())


def replace_file(path: str, content: bytes) -> None:
    """After a power cut the file is the old one or the new one, and after a return the new one."""
    draft = f"{path}.{os.getpid()}"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise
    os.replace(draft, path)
    directory = os.open(os.path.dirname(path), os.O_DIRECTORY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # As in many containers.
        return str(uid)
