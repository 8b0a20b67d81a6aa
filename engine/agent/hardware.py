"""What this machine has."""

import glob
import os

from rota.engine.syntax.amounts import parse_devices
from rota.events.model import Hardware


def detect(cpus: int | None, memory_mib: int | None, gpus: str | None) -> Hardware:
    """Each argument that is given replaces what is found."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cards = len(glob.glob("/dev/nvidia[0-9]*"))
    parse_devices(gpus or "", "gpus")
    return Hardware(
        cpus or len(os.sched_getaffinity(0)),
        memory_mib or memory_bytes // 2**20,
        str(cards or "") if gpus is None else gpus,
    )
