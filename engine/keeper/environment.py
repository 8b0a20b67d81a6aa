"""A program's variables and the names of its files."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from rota.engine.keeper.protocol import Account

NO_ARRAY_INDEX = 4294967294
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_PATTERN = re.compile(r"%([0-9]{0,2})([jJAaxuNnst%])")
# What is started from inside a job must not take over that one's description of itself, nor a way
# to the cluster other than the node's own.
_NOT_INHERITED = re.compile(
    rb"SLURM_(ARRAY_|JOB_|STEP|NTASKS|NPROCS|CPUS_|MEM_PER_|GPUS|RESTART_COUNT)"
    rb"|ROTA_(TOKEN|ADDRESS|REDIS_URL)$"
)


def compose(
    user: str, account: Account, given: bytes, variables: Mapping[str, str]
) -> dict[bytes, bytes]:
    return _inherited(user, account, given) | _encoded(variables)


@lru_cache(maxsize=1)
def _inherited(user: str, account: Account, given: bytes) -> dict[bytes, bytes]:
    basics = {"HOME": account.home, "USER": user, "LOGNAME": user, "SHELL": account.shell}
    entries = (entry.partition(b"=") for entry in given.split(b"\0"))
    own = {name: value for name, _, value in entries if name and not _NOT_INHERITED.match(name)}
    return _encoded(basics | {"PATH": _DEFAULT_PATH}) | own


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): value.encode() for name, value in variables.items()}


def file_path(pattern: str, directory: str, words: Mapping[str, int | str]) -> str:
    def expand(match: re.Match[str]) -> str:
        word = words.get(match[2], "%")
        return word if isinstance(word, str) else str(word).zfill(min(int(match[1] or 0), 10))

    # As in Slurm, a backslash anywhere turns the patterns off.
    name = pattern.replace("\\", "") if "\\" in pattern else _PATTERN.sub(expand, pattern)
    return pattern and os.path.join(directory, name)
