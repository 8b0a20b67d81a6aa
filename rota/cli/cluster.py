"""Commands about the cluster as a whole."""

import re
from typing import Any

from rota.cli.common import parser_for
from rota.cli.site import print_topology
from rota.cli.terminal import print_fields, print_json, print_table, safe
from rota.client import Client
from rota.units import format_duration, format_mib


def status(arguments: list[str]) -> int:
    options = parser_for("status").parse_args(arguments)
    client = Client(retry_for_s=3)
    home = client.home
    found: dict[str, Any] = client.get("/v1/status")
    is_own = home.is_mine and not client.remote
    processes, settings = (home.roles(), home.read_settings()) if is_own else ({}, {})
    if "gateway" in processes:
        processes.setdefault("projector", processes["gateway"])
    found["processes"] = processes
    found["addresses"] = {
        "gateway": client.remote.address if client.remote else home.gateway_socket
    }
    if settings:
        found["addresses"] |= {
            "home": home.path,
            "listen": settings["listen"],
            "log": settings["kafka"] or f"{home.data}/log.db",
            "views": re.sub(r"(?<=//).*@|\?.*", "", settings["redis"]) or f"{home.data}/views.db",
            "messages": home.log_file,
        }
    if options.json:
        print_json(found)
    else:
        _print_status(found)
    return 0 if found["leader"] else 1


def _print_status(found: dict[str, Any]) -> None:
    leader = found["leader"]
    settings = ", ".join(f"{name}={value}" for name, value in found["policy_settings"].items())
    print_fields(
        {
            "cluster": found["cluster"],
            "leader": f"{leader['host']}, epoch {leader['epoch']}" if leader else "none",
            "events": leader and f"{found['seq']}; the views lag by {found['lag']}",
            "nodes": f"{found['nodes']['up']} up, {found['nodes']['away']} away",
            "policy": found["policy"] + (settings and f" ({settings})"),
            "plugins": ", ".join(found["plugins"]),
            **found["addresses"],
            "processes": ", ".join(f"{role} {pid}" for role, pid in found["processes"].items()),
        }
    )
    for error in found["plugin_errors"]:
        print(f"plugin error: {safe(error)}")
    for warning in found["warnings"]:
        print(f"warning: {safe(warning)}")


def nodes(arguments: list[str]) -> None:
    parser = parser_for("nodes")
    parser.add_argument("--topology", action="store_true", help="draw the switches or blocks")
    options = parser.parse_args(arguments)
    found = Client().get("/v1/topology" if options.topology else "/v1/nodes")
    if options.json:
        print_json(found)
        return
    if options.topology:
        print_topology(found)
        return
    print_table(
        (
            "NODE",
            "STATE",
            "CPUS",
            "MEMORY",
            "GPUS",
            "OTHER",
            "PARTITIONS",
            "FEATURES",
            "CONTAINMENT",
            "REASON",
        ),
        (
            (
                node["name"],
                node["state"],
                f"{node['used'].get('cpus', 0)}/{node['cpus']}",
                f"{format_mib(node['used'].get('memory_mib', 0))}/{format_mib(node['memory_mib'])}",
                f"{node['used'].get('gpu', 0)}/{node['gpus']}",
                ",".join(
                    f"{name}={node['used'].get(name, 0)}/{count}"
                    for name, count in node["resources"].items()
                    if name not in ("cpus", "memory_mib", "gpu")
                ),
                ",".join(node["partitions"]),
                ",".join(node["features"]),
                node["containment"],
                node["reason"],
            )
            for node in found
        ),
    )


def schedule(arguments: list[str]) -> None:
    parser = parser_for("schedule")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="only show what it would start")
    instead.add_argument("--dump", action="store_true", help="only list the pending jobs, in order")
    options = parser.parse_args(arguments)
    if options.dump:
        lines = Client().get("/v1/dump").splitlines()
        if options.json:
            print_json({"lines": lines})
        else:
            print("\n".join(line and safe(line) for line in lines))
    elif not options.dry_run:
        reply = Client().send("Schedule")
        if options.json:
            print_json({"seq": reply["seq"]})
    elif options.json:
        print_json(Client().get("/v1/dry-run"))
    elif starts := Client().get("/v1/dry-run"):
        print_table(
            ("JOBID", "ACTION", "PARTITION", "TIME LIMIT", "NODES"),
            (
                (
                    each["id"],
                    each["action"],
                    each["partition"],
                    each["time_limit_s"] and format_duration(each["time_limit_s"]),
                    each["nodes"],
                )
                for each in starts
            ),
        )
    else:
        print("A pass would start nothing now.")
