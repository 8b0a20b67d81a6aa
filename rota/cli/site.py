"""`rota limits`, and the drawing of `rota nodes --topology`."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from rota.cli.common import parser_for
from rota.cli.terminal import print_json, print_table, safe
from rota.client import Client
from rota.units import format_mib

Json = dict[str, Any]

_DIMENSIONS = ("user", "project", "partition", "host")


def limits(arguments: list[str]) -> None:
    parser = parser_for("limits")
    parser.add_argument("-u", "--user", metavar="NAME", help="only those that bear on this user")
    options = parser.parse_args(arguments)
    found = Client().get("/v1/limits" + (f"?user={quote(options.user)}" if options.user else ""))
    if options.json:
        print_json(found)
    elif found:
        print_table(("LIMIT", "FOR", "RESOURCE", "USED", "CAP", "FULL"), map(_limit_row, found))
    else:
        print(
            safe(f"No limit bears on {options.user}." if options.user else "There are no limits.")
        )


def _limit_row(row: Json) -> tuple[object, ...]:
    def amount(number: int | str) -> object:
        is_memory = row["resource"] == "memory_mib" and isinstance(number, int)
        return format_mib(int(number)) if is_memory else number

    used, cap = row["used"], row["cap"]
    whom = ", ".join(f"{key} {row[key] or '(none)'}" for key in _DIMENSIONS if row[key] is not None)
    full = f"{100 * used // cap}%" if isinstance(cap, int) and cap else None
    resource = {"memory_mib": "memory", "gpu": "gpus"}.get(row["resource"], row["resource"])
    return row["name"], whom, resource, amount(used), amount(cap), full


def print_topology(branches: list[Json]) -> None:
    rows = (row for branch in branches for row in _branch_rows(branch, "", ""))
    print_table(("TOPOLOGY", "UP", "FREE CPUS", "NODES"), rows)


def _branch_rows(branch: Json, lead: str, indent: str) -> Iterator[tuple[str, ...]]:
    children = branch["children"]
    yield (
        lead + (branch["name"] or "(unlisted)"),
        f"{branch['up']}/{branch['joined']}",
        f"{branch['free_cpus']}/{branch['cpus']}",
        branch["nodes"],
    )
    for child in children:
        is_last = child is children[-1]
        yield from _branch_rows(
            child, indent + ("└─ " if is_last else "├─ "), indent + ("   " if is_last else "│  ")
        )
