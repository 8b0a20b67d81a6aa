"""The manual's examples hold."""

import re
from pathlib import Path

from rota.cli.config import checked
from rota.cli.main import COMMANDS
from rota.events import reference
from rota.events.config import Config
from rota.events.types import EVENT_TYPES
from rota.gateway.http import ROUTES
from rota.sdk.submissions import JobOptions

DOCS = Path(__file__).parents[1] / "docs"


def test_the_configuration_page_is_valid_and_gives_the_true_defaults(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", (DOCS / "configuration.md").read_text(), re.S)
    (tmp_path / "example.toml").write_text(example)
    config, defaults = checked(str(tmp_path / "example.toml")).config, Config()
    for section in (
        "scheduler",
        "priority",
        "jobs",
        "access",
        "scripts",
        "health",
        "notifications",
    ):
        assert getattr(config, section) == getattr(defaults, section)


def test_every_command_and_event_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    names = [f"rota {name}" for name in COMMANDS] + [each.__name__ for each in EVENT_TYPES]
    assert [name for name in names if name not in manual] == []


def test_the_examples_of_site_scripts_are_valid(tmp_path):
    for example in re.findall(r"```toml\n(.*?)```", (DOCS / "nodes.md").read_text(), re.S):
        (tmp_path / "example.toml").write_text(example)
        assert checked(str(tmp_path / "example.toml")).config.scripts != Config().scripts


def test_the_event_reference_is_what_make_reference_writes():
    assert (DOCS / "events.md").read_text() == reference.page()


def test_every_route_and_option_of_the_client_is_in_the_manual():
    http, python = (DOCS / "http.md").read_text(), (DOCS / "python.md").read_text()
    assert [each.path for each in ROUTES if f"{each.path}`" not in http] == []
    assert [name for name in JobOptions.__annotations__ if f"`{name}`" not in python] == []


def test_the_examples_of_notifications_are_valid(tmp_path):
    for example in re.findall(r"```toml\n(.*?)```", (DOCS / "notifications.md").read_text(), re.S):
        (tmp_path / "example.toml").write_text(example)
        assert checked(str(tmp_path / "example.toml")).config != Config()
