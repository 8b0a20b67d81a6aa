"""`rota config`."""

import os

import msgspec

from rota.cli.common import parser_for
from rota.cli.terminal import print_json, safe, warn
from rota.client import Client
from rota.engine.config_file import ConfigFile, format_config, read_config
from rota.errors import Refusal


def config(arguments: list[str]) -> None:
    parser = parser_for("config", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    show = verbs.add_parser("show", help="the running configuration, as TOML that apply takes")
    check = verbs.add_parser("check", help="validate a file; needs no cluster")
    check.add_argument("file", metavar="FILE")
    apply = verbs.add_parser("apply", help="replace the whole configuration")
    apply.add_argument("file", nargs="?", metavar="FILE", help="default: the file last applied")
    for verb in (show, check, apply):
        verb.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)

    if options.verb == "show":
        current = Client().get("/v1/config")["config"]
        if options.json:
            print_json(current)
        else:
            print(format_config(current), end="")
        return
    file, warnings = (
        (checked(options.file), []) if options.verb == "check" else _apply(options.file)
    )
    warn(warnings)
    if options.json:
        print_json({"file": file.path, "warnings": warnings})
    else:
        print(
            safe(f"{file.path} is valid." if options.verb == "check" else f"Applied {file.path}.")
        )


def checked(path: str) -> ConfigFile:
    from rota.engine import discovery
    from rota.engine.decide.configure import check_config
    from rota.engine.scheduler.plugins import PluginHost

    file = read_config(path)
    try:
        check_config(file.config, PluginHost(discovery.load))
    except Refusal as refusal:
        raise file.error(str(refusal), refusal.field) from refusal
    return file


def _apply(path: str | None) -> tuple[ConfigFile, list[str]]:
    client = Client()
    file = read_config(path or client.get("/v1/config")["source"] or client.home.default_config)
    # A pipe cannot be read again, by SIGHUP or to look for edits.
    is_lasting = os.path.isfile(file.path) and not file.path.startswith("/dev/")
    source = os.path.abspath(file.path) if is_lasting else ""
    try:
        reply = client.send("Reconfigure", config=msgspec.to_builtins(file.config), source=source)
    except Refusal as refusal:
        raise file.error(str(refusal), refusal.field) from refusal
    return file, reply.get("warnings", [])
