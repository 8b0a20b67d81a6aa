"""Webhook URLs. The grammar is narrow, so that no two parsers can disagree on where one leads."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rota.errors import Refusal

_CHARACTER = r"(?:[\w.~!$&'()*+,=:@/-]|%[0-9A-Fa-f]{2})"
_URL = re.compile(
    r"(https?)://([A-Za-z0-9][A-Za-z0-9.-]{0,252}|\[[0-9A-Fa-f:]{2,39}\])(?::([0-9]{1,5}))?"
    rf"(/{_CHARACTER}*)?(?:\?((?:{_CHARACTER}|[?;])*))?",
    re.ASCII,
)
# A receiver may resolve these to a path above the one that was allowed.
_CLIMBS = re.compile(r"/\.\.?(/|$)|%(2e|2f|5c|25|3b|00)", re.IGNORECASE)


class Url(NamedTuple):
    origin: str
    """Scheme, host and port."""
    path: str
    query: str

    def lies_within(self, allowed: "Url") -> bool:
        directory = allowed.path.removesuffix("/") + "/"
        return self.origin == allowed.origin and f"{self.path}/".startswith(directory)


def parse_url(text: str, field: str = "") -> Url:
    match = _URL.fullmatch(text)
    if match is None or not 0 < int(match[3] or 1) < 2**16:
        problem = "write a URL like https://host[:port]/path, with no login, space or fragment"
        raise Refusal(problem, field)
    scheme, host, port, path, query = match.groups("")
    if _CLIMBS.search(path):
        raise Refusal("a URL's path may have no . or .. segment, nor an escaped . / \\ ; %", field)
    port = port or ("443" if scheme == "https" else "80")
    return Url(f"{scheme}://{host.lower()}:{int(port)}", path or "/", query)


def check_allowed(text: str, allowed_urls: Iterable[str], field: str = "") -> None:
    if not (allowed := list(allowed_urls)):
        raise Refusal("this cluster allows no webhooks", field)
    url = parse_url(text, field)
    if not any(url.lies_within(parse_url(each)) for each in allowed):
        some = ", ".join(allowed[:5]) + ", ..." * (len(allowed) > 5)
        raise Refusal(f"a webhook must lie within notifications.allowed_urls: {some}", field)
