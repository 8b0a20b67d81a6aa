"""`rota config`."""

import argparse
import os
import sys
from itertools import groupby

import msgspec

from rota.cli import config_history
from rota.cli.common import argument_type, parser_for
from rota.cli.terminal import print_json, safe, warn
from rota.client import Client
from rota.engine.config_file import ConfigFile, format_config, read_config, tables_of
from rota.errors import Refusal
from rota.events.config import Config
from rota.units import parse_count


def config(arguments: list[str]) -> None:
    parser = parser_for("config", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    number = argument_type(parse_count)

    def verb(name: str, run: object, meaning: str) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=meaning, description=meaning)
        added.add_argument("--json", action="store_true", help="print JSON")
        added.set_defaults(run=run)
        return added

    show = verb("show", _show, "the running configuration, as TOML that apply takes")
    show.add_argument("version", nargs="?", type=number, metavar="VERSION", help="a past one")
    check = verb("check", _check, "validate a file; needs no cluster")
    check.add_argument("file", metavar="FILE")
    apply = verb("apply", _apply, "replace the whole configuration")
    apply.add_argument("file", nargs="?", metavar="FILE", help="default: the file last applied")
    history = verb("history", config_history.history, "who changed what, and when")
    history.add_argument("-n", "--last", type=number, metavar="N", help="only so many versions")
    diff = verb(
        "diff", config_history.diff, "compare versions or files; by default, the last change"
    )
    diff.add_argument(
        "first",
        nargs="?",
        metavar="VERSION|FILE",
        help="alone: what has changed since the version, or what applying the file would change",
    )
    diff.add_argument("second", nargs="?", metavar="VERSION|FILE", help="compare the first to this")
    rollback = verb("rollback", config_history.rollback, "apply a past configuration again")
    rollback.add_argument(
        "version", nargs="?", type=number, metavar="VERSION", help="default: the previous one"
    )
    convert = verb("import", _import, "print a Slurm site's configuration as Rota's TOML")
    convert.add_argument("file", metavar="slurm.conf")
    options = parser.parse_args(arguments)
    options.run(options)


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


def _show(options: argparse.Namespace) -> None:
    path = f"/v1/config/versions/{options.version}" if options.version else "/v1/config"
    shown = Client().get(path)["config"]
    if options.json:
        print_json(shown)
    else:
        print(format_config(tables_of(msgspec.convert(shown, Config))), end="")


def _check(options: argparse.Namespace) -> None:
    from rota.engine.almanac import read_files

    file, warnings = checked(options.file), []
    try:
        read_files(file.config.calendar)
    except Refusal as refusal:  # They need be on the controller's machine only.
        warnings.append(str(file.error(str(refusal), refusal.field)))
    _conclude(options, file, warnings, f"{file.path} is valid.")


def _apply(options: argparse.Namespace) -> None:
    client = Client()
    path = options.file or client.get("/v1/config")["source"] or client.home.default_config
    file = read_config(path)
    # A pipe cannot be read again, by SIGHUP or to look for edits.
    is_lasting = os.path.isfile(file.path) and not file.path.startswith("/dev/")
    source = os.path.abspath(file.path) if is_lasting else ""
    try:
        reply = client.send("Reconfigure", config=msgspec.to_builtins(file.config), source=source)
    except Refusal as refusal:
        raise file.error(str(refusal), refusal.field) from refusal
    _conclude(options, file, reply.get("warnings", []), f"Applied {file.path}.")


def _conclude(
    options: argparse.Namespace, file: ConfigFile, warnings: list[str], outcome: str
) -> None:
    warn(warnings)
    if options.json:
        print_json({"file": file.path, "warnings": warnings})
    else:
        print(safe(outcome))


def _import(options: argparse.Namespace) -> None:
    from rota.engine.scheduler.wording import count
    from rota.slurmconf import import_site

    site = import_site(options.file)
    if options.json:
        print_json(
            msgspec.to_builtins({"toml": site.toml, "config": site.config, "notes": site.notes})
        )
        return
    print(site.toml, end="", flush=True)
    lines = []
    for note in (note for note in site.notes if note.kind != "not needed"):
        others = len(note.places) - 1
        where = note.places[0] + f" (and {count(others, 'more line')})" * bool(others)
        lines.append(f"{where}: {note.kind}: {note.setting}: {note.reason}")
    needless = sorted((note.reason, note.key) for note in site.notes if note.kind == "not needed")
    for reason, notes in groupby(needless, lambda each: each[0]):
        lines.append(f"not needed: {', '.join(key for _, key in notes)}: {reason}")
    partitions = count(len(site.config.partitions), "partition")
    lines.append(f"Imported {count(site.node_count, 'node')} and {partitions}.")
    print("\n".join(map(safe, lines)), file=sys.stderr)
