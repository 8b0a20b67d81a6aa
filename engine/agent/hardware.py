"""What this machine has."""

import os
import re
from collections import Counter

from rota.engine.syntax.amounts import parse_devices
from rota.errors import RotaError
from rota.events.model import Hardware

_BRANDS = re.compile(r"\b(nvidia|geforce|tesla|quadro|laptop|gpu|generation)\b")


def detect(cpus: int | None, memory_mib: int | None, gpus: str | None) -> Hardware:
    """Each argument that is given replaces what is found."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    parse_devices(gpus or "", "gpus")
    return Hardware(
        cpus or len(os.sched_getaffinity(0)),
        memory_mib or memory_bytes // 2**20,
        describe_cards(_card_names()) if gpus is None else gpus,
    )


def _card_names() -> list[str]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # No driver, and so no GPU that a job could use.
        return []
    try:
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return list(map(pynvml.nvmlDeviceGetName, cards))
    except pynvml.NVMLError as error:
        raise RotaError(f"NVML cannot list the GPUs: {error}; state them with --gpus") from error
    finally:
        pynvml.nvmlShutdown()


def describe_cards(names: list[str]) -> str:
    """Such as `a100:2,rtx4090:1`. Types that alternate cannot be written so, and go unnamed."""
    types = list(map(_type_of, names))
    if not all(types) or types != sorted(types, key=types.index):
        return str(len(types))
    return ",".join(f"{kind}:{count}" for kind, count in Counter(types).items())


def _type_of(name: str) -> str:
    """The model, as far as its number, and the suffix that tells consumer cards apart."""
    words = re.findall(r"[a-z0-9]+", _BRANDS.sub("", name.lower()))
    numbered = next((at for at, word in enumerate(words) if not word.isalpha()), len(words))
    suffixes = [word for word in words[numbered + 1 :] if word in ("ti", "super", "ada")]
    return "".join(words[: numbered + 1] + suffixes)
