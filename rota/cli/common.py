"""What the commands share: their parser, and how they write times and sizes."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from rota.cli.main import COMMANDS


def parser_for(command: str, reports: bool = True) -> argparse.ArgumentParser:
    summary = COMMANDS[command][1]
    parser = argparse.ArgumentParser(
        f"rota {command}", description=f"{summary[0].upper()}{summary[1:]}."
    )
    if reports:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def argument_type(parse: Callable[[str], int]) -> Callable[[str], int]:
    """So that argparse shows the parser's own message."""

    def checked(text: str) -> int:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from error

    return checked


def local_time(moment: str | None) -> str | None:
    return moment and f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%dT%H:%M:%S}"


def seconds_between(start: str, end: str | None) -> int:
    until = datetime.fromisoformat(end) if end else datetime.now().astimezone()
    return max(0, int((until - datetime.fromisoformat(start)).total_seconds()))


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)
