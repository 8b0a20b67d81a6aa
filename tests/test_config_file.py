"""A bad configuration gets one message, with its line."""

import msgspec
import pytest

from rota.cli.config import checked
from rota.engine.config_file import format_config
from rota.errors import RotaError

FULL = """
[licenses]
matlab = 3

[scheduler]
policy = "easy"

[[nodes]]
names = "n[1-2]"
gpus = "a100:2"
resources = { fpga = 1 }

[[nodes]]
names = "n3"
gpus = 2
resources = { fpga = 2 }

[[partitions]]
name = "a"

[[partitions]]
name = "b"
max_time_s = 60
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text):
        (tmp_path / "c.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return checked("c.toml").config

    return load


def test_what_is_shown_can_be_applied_and_added_to(load):
    config = load(FULL)
    shown = format_config(msgspec.json.decode(msgspec.json.encode(config)))
    assert load(shown) == config
    assert load(shown + '[[partitions]]\nname = "c"').partitions[:2] == config.partitions


def test_crlf_and_a_bom_change_nothing(load):
    assert load("\ufeff" + FULL.replace("\n", "\r\n")) == load(FULL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("policy =", "polcy =", r"c.toml:6: scheduler.polcy: .*did you mean policy\?"),
        ("[scheduler]", "[Scheduler]", r"c.toml:5: .*did you mean scheduler\?"),
        ('"easy"', '"eazy"', r"c.toml:6: .*did you mean easy\?"),
        ("max_time_s = 60", 'max_time_s = "1h"', "c.toml:23: .*expected a whole number, got text"),
        ("max_time_s = 60", "max_time_s = 0", "c.toml:23: .*>= 1"),
        ("max_time_s = 60", 'state = "open"', "c.toml:23: .*down, drain, inactive, up"),
        ("max_time_s = 60", 'qos = ["fast"]', "c.toml:23: .*no QOS 'fast'"),
        ('name = "b"', 'name = "a"', "c.toml:22: .*defined twice"),
        ('name = "b"', 'name = "b c"', "c.toml:22: .*a name of letters"),
        ('name = "b"', "", "c.toml:21: .*missing key `name`"),
        ('"n3"', '"n[3"', "c.toml:14: .*character 2"),
        ("matlab = 3", "matlab = -1", "c.toml:2: licenses"),
        ("matlab = 3", "matlab 3", "not valid TOML.*line 3"),
        ("matlab = 3", "[settings.easy]\ndepth = 1", "c.toml:4: .*no setting 'depth'"),
        ("matlab = 3", "a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_errors(load, old, new, message):
    with pytest.raises(RotaError, match=message):
        load(FULL.replace(old, new))
