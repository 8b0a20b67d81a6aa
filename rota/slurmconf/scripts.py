"""Prologs, epilogs, the reboot program and the health check. Rota runs each with `/bin/sh -c`."""

import glob
import re
import shlex
from typing import Any

from rota.slurmconf.records import Record

_SCRIPTS = {
    "prolog": "prolog",
    "epilog": "epilog",
    "controller_prolog": "prologslurmctld",
    "controller_epilog": "epilogslurmctld",
}
_FLAGS_THAT_ALLOCATE = ("alloc", "contain")
# Slurm runs the matches from Z to A, and stops at the first that fails.
_RUN_MATCHES = (
    '(for s in {}; do set -- "$s" "$@"; done; for s; do [ ! -e "$s" ] || "$s" || exit; done)'
)


def scripts(general: Record) -> dict[str, Any]:
    report, keys = general.report, dict[str, Any]()
    flags = [general.take_item("prologflags", flag) for flag in _FLAGS_THAT_ALLOCATE]
    for key, name in _SCRIPTS.items():
        settings = general.take_all(name)
        keys[key] = " && ".join(_command(each.value) for each in settings) or None
        for setting in settings[1:]:
            report.changed(setting, "all are run in turn; older Slurm runs only the last")
        if settings and key == "prolog" and not any(flags):
            report.changed(
                settings[0], "it runs on all of a job's nodes, as with PrologFlags=Alloc"
            )
        elif settings and key.startswith("controller"):
            report.changed(settings[0], "it runs as the cluster's owner, and not as SlurmUser")
    if timeout := general.take("prologepilogtimeout"):
        keys["timeout_s"] = timeout.limit()
    if general.take_item("schedulerparameters", "nohold_on_prolog_fail"):
        keys["hold_on_prolog_failure"] = False
    if reboot := general.take("rebootprogram"):
        keys |= {
            "reboot": reboot.value,
            "reboot_timeout_s": general.number("resumetimeout") or None,
        }
    return keys


def health(general: Record) -> dict[str, Any]:
    program, interval_s = general.take("healthcheckprogram"), general.number("healthcheckinterval")
    if program and interval_s:
        how = "a node is closed while this exits with an error; Slurm ignores its exit status"
        general.report.changed(program, how)
        return {"check": shlex.quote(program.value), "interval_s": interval_s}
    if program:
        general.report.dropped(program, "without a HealthCheckInterval, it is not run regularly")
    return {}


def _command(path: str) -> str:
    if not glob.has_magic(path):
        return shlex.quote(path)
    return _RUN_MATCHES.format(re.sub(r"[^\w/.*?\[\]!-]", r"\\\g<0>", path))
