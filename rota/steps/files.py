"""Opens the output files that several tasks of a step share."""

import os
from functools import cache
from typing import Any

from rota.client import Client
from rota.engine.keeper.environment import NO_ARRAY_INDEX, file_path
from rota.engine.streams import Command
from rota.projections.arrays import parse_indices


def is_for_each_task(pattern: str) -> bool:
    return file_path(pattern, "", {"t": 0}) != file_path(pattern, "", {"t": 1})


def open_shared_files(
    client: Client, step: dict[str, Any], command: Command, patterns: dict[int, str]
) -> dict[tuple[str, int], int]:
    """Their descriptors, by node and stream."""
    if not patterns:
        return {}
    job = client.about(step["job"], "?brief")
    job_id, task, _ = step["key"]
    array = job["spec"].get("array", "")
    indices = parse_indices(array)
    own_id = job_id + (task + 1) % indices.size
    words = {
        "j": own_id,
        "J": f"{own_id}.{step['number']}",
        "A": job_id,
        "a": indices.index_at(task) if array else NO_ARRAY_INDEX,
        "s": step["number"],
        "x": job["name"],
        "u": job["user"],
    }
    appends = job["spec"].get("append") if command.append is None else command.append
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
    opened = cache(lambda path: os.open(path, flags, 0o666))
    return {
        (node, stream): opened(
            file_path(pattern, command.directory, words | {"N": node, "n": rank})
        )
        for stream, pattern in patterns.items()
        for rank, node in enumerate(step["tasks"])
    }
