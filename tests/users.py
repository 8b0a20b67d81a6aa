"""Real Unix accounts, and a copy of Rota and its Python that they can reach."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rota

LAUNCHER = """#!/bin/sh
exec {python} -m rota "$@"
"""


class User:
    def __init__(self, name, group, installed):
        self.name, self.group, self.uid = name, group, pwd.getpwnam(name).pw_uid
        self.switch = ["setpriv", f"--reuid={name}", f"--regid={name}", "--init-groups"]
        self.rota = [*self.switch, str(installed / "bin/rota")]
        self.environment = {
            "PATH": f"{installed}/bin:/usr/local/bin:/usr/bin:/bin",
            "PYTHONHOME": str(installed),
            "LD_LIBRARY_PATH": f"{installed}/lib",
        }

    def shell(self, command):
        return subprocess.run([*self.switch, "sh", "-c", command], capture_output=True, text=True)


@contextmanager
def public_directory():
    """pytest's own directories are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="rota-test-", ignore_cleanup_errors=True) as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def accounts(count):
    """Each has a further group of its own."""
    with public_directory() as installed, ExitStack() as afterwards:
        install(installed)
        made = []
        for _ in range(count):
            name = f"rota{uuid.uuid4().hex[:8]}"
            subprocess.run(["groupadd", "--system", f"{name}x"], check=True)
            afterwards.callback(subprocess.run, ["groupdel", f"{name}x"])
            subprocess.run(
                ["useradd", "--system", "--user-group", "-G", f"{name}x", name], check=True
            )
            afterwards.callback(subprocess.run, ["userdel", "--force", name], capture_output=True)
            made.append(User(name, f"{name}x", installed))
        yield made


def install(prefix):
    """This Python may live in root's home, and the checkout too."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    target = prefix / "lib" / stdlib.name
    unused = shutil.ignore_patterns("site-packages", "test", "tests", "config-*", "mypy*", "*.pth")
    copy = {"copy_function": link_or_copy, "ignore": unused}
    shutil.copytree(stdlib, target, **copy)
    shutil.copytree(sysconfig.get_path("purelib"), target, dirs_exist_ok=True, **copy)
    shutil.copytree(Path(rota.__file__).parent, target / "rota", dirs_exist_ok=True, **copy)
    for library in Path(sys.base_prefix, "lib").glob("libpython3*.so*"):
        link_or_copy(library, prefix / "lib" / library.name)
    (prefix / "bin").mkdir()
    link_or_copy(sys.executable, python := prefix / "bin/python3")
    (prefix / "bin/rota").write_text(LAUNCHER.format(python=python))
    (prefix / "bin/rota").chmod(0o755)


def link_or_copy(source, target):
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)
