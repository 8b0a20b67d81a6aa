"""The examples on the pages about site policy are valid."""

import re
from pathlib import Path

import pytest

from rota.cli.config import checked
from rota.events.config import Config

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["limits", "topology", "preemption", "calendar", "partitions"])
def test_each_example_is_a_valid_configuration(tmp_path, page):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)
    assert examples
    for example in examples:
        (tmp_path / "example.toml").write_text(example)
        assert checked(str(tmp_path / "example.toml")).config != Config()
