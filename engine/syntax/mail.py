"""The values of `--mail-type` and `--mail-user`."""

import re

from rota.engine.syntax import unknown
from rota.errors import Refusal

MAX_RECIPIENTS = 10
MAX_ADDRESS_CHARACTERS = 254
LIMIT_PERCENTAGES = {"TIME_LIMIT_50": 50, "TIME_LIMIT_80": 80, "TIME_LIMIT_90": 90}

_ALL = frozenset({"BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND"})
_KNOWN = _ALL | {"ALL", "NONE", "ARRAY_TASKS", "STAGE_OUT", "TIME_LIMIT", *LIMIT_PERCENTAGES}
# To sendmail, a leading - is an option, | a program and / a file.
_ADDRESS = re.compile(r"\w[\w+=-]*(\.[\w+=-]+)*(@\w[\w-]*(\.[\w-]+)*)?", re.ASCII)


def parse_mail_types(text: str) -> frozenset[str]:
    types = frozenset(filter(None, text.upper().split(",")))
    if strangers := types - _KNOWN:
        raise unknown("mail type", min(strangers)[:80], _KNOWN, "mail_type")
    if "NONE" in types:
        return frozenset()
    return types - {"ALL"} | _ALL if "ALL" in types else types


def check_address(address: str, field: str) -> None:
    if len(address) > MAX_ADDRESS_CHARACTERS or not _ADDRESS.fullmatch(address):
        raise Refusal(f"{address[:80]!r} is not an address like ann or ann@example.org", field)


def parse_recipients(text: str, domain: str) -> list[str]:
    addresses = [each.strip(" ") for each in text.split(",")]
    if len(addresses) > MAX_RECIPIENTS:
        raise Refusal(f"a job's mail may have {MAX_RECIPIENTS} recipients", "mail_user")
    for address in addresses:
        check_address(address, "mail_user")
    return [f"{each}@{domain}" if domain and "@" not in each else each for each in addresses]
