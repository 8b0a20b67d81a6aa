"""Slurm's host lists and names, as Rota writes them."""

import re

import msgspec

from rota.engine.syntax import hostlist
from rota.events.model import Name
from rota.slurmconf.records import blaming
from rota.slurmconf.report import Report
from rota.slurmconf.settings import Setting

MAX_LISTED_HOSTS = 5_000_000


class HostLists:
    """A short list can name many hosts, so all of a site's lists share one limit."""

    def __init__(self) -> None:
        self._listed = 0

    def expand(self, setting: Setting) -> list[str]:
        with blaming(setting):
            hosts = hostlist.expand(",".join(setting.items()), "host list")
        self.count(setting, len(hosts))
        return list(dict.fromkeys(hosts))

    def count(self, setting: Setting, hosts: int) -> None:
        self._listed += hosts
        if self._listed > MAX_LISTED_HOSTS:
            raise setting.error(f"a site's lists may name {MAX_LISTED_HOSTS} hosts in all")


def rota_name(name: str, setting: Setting, report: Report) -> str:
    """Slurm allows more characters in a name than Rota does."""
    try:
        return str(msgspec.convert(name, Name))
    except msgspec.ValidationError:
        renamed = re.sub(r"^[^A-Za-z0-9]|[^\w.@$-]", "_", name)[:128] or "_"
        how = f"{name[:128]} is named {renamed}, since a name has only letters, digits and _.@-"
        report.changed(setting, how)
        return renamed
