"""A workflow as a TOML file."""

import os
import re
import sys
import tomllib
from typing import Any

from rota.errors import Refusal, RotaError
from rota.workflows import KEYS, Options, Workflow, hint

MAX_FILE_CHARACTERS = 32 * 2**20

_SECTIONS = ("name", "defaults", "jobs")


def read_workflow(path: str) -> Workflow:
    """`-` is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
        if len(text) > MAX_FILE_CHARACTERS:
            raise Refusal(f"a workflow file may have {MAX_FILE_CHARACTERS} characters")
        stem = os.path.splitext(os.path.basename(path))[0]
        return _workflow(tomllib.loads(text), "workflow" if path == "-" else stem)
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RotaError(f"{path} is not UTF-8 text; save it as that") from error
    except RecursionError as error:
        raise RotaError(f"{path} is not valid TOML: it is nested too deeply") from error
    except ValueError as error:
        raise RotaError(f"{path} is not valid TOML: {error}{_quoted_line(text, error)}") from error
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}", refusal.field) from refusal


def _quoted_line(text: str, error: ValueError) -> str:
    """With escapes, since the fault may be a character that looks like a space or a quote."""
    match = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(match[1]) - 1] if match else ""
    return f"\n  {line[:100].encode('ascii', 'backslashreplace').decode()}" if line else ""


def _workflow(document: dict[str, Any], default_name: str) -> Workflow:
    top = _table(document, "", _SECTIONS)
    name, jobs = top.get("name", default_name), top.get("jobs", {})
    if not isinstance(name, str):
        raise Refusal("name: expected text")
    if not isinstance(jobs, dict):
        raise Refusal("jobs: begin each job with [jobs.NAME]")
    defaults = _table(top.get("defaults", {}), "defaults.", ("env", *Options.__annotations__))
    env = defaults.pop("env", {})
    if not isinstance(env, dict):
        raise Refusal("defaults.env: expected a table, such as { name = ... }")
    workflow = Workflow(name, **defaults)
    for job, table in jobs.items():
        keys = _table(table, f"jobs.{job[:128]}.", KEYS)
        if isinstance(own := keys.get("env", {}), dict):
            keys["env"] = env | own
        workflow.job(job, keys.pop("run", ""), **keys)
    return workflow


def _table(table: object, prefix: str, known: tuple[str, ...]) -> dict[str, Any]:
    """Letter case, and - for _, make no difference to a key."""
    if not isinstance(table, dict):
        raise Refusal(f"{prefix[:-1]}: expected a table, begun with [{prefix[:-1]}]")
    found = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in known:
            advice = hint(key, known) or f"; the keys are {', '.join(known)}"
            raise Refusal(f"{prefix}{written[:80]}: there is no such key{advice}")
        if key in found:
            raise Refusal(f"{prefix}{written}: the key is given twice")
        found[key] = value
    return found
