"""A bad configuration gets one message, with its line."""

import re
import tomllib

import msgspec
import pytest

from rota.cli.config import checked
from rota.engine.config_diff import changes
from rota.engine.config_file import format_config, read_config, tables_of
from rota.errors import RotaError
from rota.events.config import Config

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
    shown = format_config(tables_of(config))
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
        ("max_time_s = 60", 'max_time_s = "1h"', "c.toml:23: .*whole number.*so write 3600"),
        ("max_time_s = 60", "max_time_s = 0", "c.toml:23: .*from 1 to .*leave the key out"),
        ("max_time_s = 60", 'state = "open"', "c.toml:23: .*down, drain, inactive, up"),
        ("max_time_s = 60", 'qos = ["fast"]', "c.toml:23: .*no QOS 'fast'"),
        ('name = "b"', 'name = "a"', "c.toml:22: .*defined twice"),
        ('name = "b"', 'name = "b c"', "c.toml:22: .*a name of letters"),
        ('name = "b"', "", "c.toml:21: .*missing key `name`"),
        ('"n3"', '"n[3"', "c.toml:14: .*character 2"),
        ("matlab = 3", "matlab = -1", "c.toml:3: licenses.matlab: "),
        ("matlab = 3", "matlab 3", "c.toml:3: not valid TOML.*write key = value\n  matlab 3"),
        ("matlab = 3", "[settings.easy]\ndepth = 1", "c.toml:4: .*no setting 'depth'"),
        ("matlab = 3", "[settings.fifo]", "c.toml:3: settings: .*in use named 'fifo'"),
        ("matlab = 3", '"mat lab" = 3', "c.toml:3: licenses.mat lab: the key must be a name"),
        ("matlab = 3", "mat.lab = 3", "c.toml:3: .*a dot in quotes"),
        ("matlab = 3", "NodeName=n1 CPUs=2", "c.toml is Slurm's.*rota config import"),
        ('"easy"', "easy", "c.toml:6: .*put text in double quotes"),
        ("[scheduler]", "[[scheduler]]", r"c.toml:5: .*as a section, \[scheduler\]"),
        ("[scheduler]", "[[queues]]", "c.toml:5: .*did you mean partitions"),
        ("max_time_s = 60", "MaxTime = 60", "c.toml:23: .*did you mean max_time_s"),
        ("max_time_s = 60", "max_time_s = 02:00:00", "c.toml:23: .*so write 7200"),
        ("max_time_s = 60", "kill_wait_s = 60", r"c.toml:23: .*belongs under \[jobs\]"),
        ("max_time_s = 60", "zebra = 60", "c.toml:23: .*use one of name, nodes, "),
        ("max_time_s = 60", 'users = "ann, bob"', r'c.toml:23: .*write \["ann", "bob"\]'),
        ("max_time_s = 60", 'default = "yes"', "c.toml:23: .*write true"),
        ("max_time_s = 60", 'state = "UP"', 'c.toml:23: .*did you mean "up"'),
        ("gpus = 2", 'memory_mib = "64G"', "c.toml:15: .*so write 65536"),
        ("fpga = 2", "fpga = -2", "c.toml:16: nodes.1.resources.fpga: "),
        ("matlab = 3", "a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_errors(load, old, new, message):
    with pytest.raises(RotaError, match=message):
        load(FULL.replace(old, new))


def sample_of(kind):
    """A value that is not the key's default, for every type of the vocabulary."""
    info = msgspec.inspect
    match kind:
        case info.StructType():
            return {each.name: value_for(each) for each in kind.fields}
        case info.UnionType():
            return sample_of(kind.types[0])
        case info.VarTupleType():
            return [sample_of(kind.item_type)]
        case info.DictType():
            return {"some.name": sample_of(kind.value_type)}
        case info.LiteralType():
            return kind.values[0]
        case info.IntType():
            return 13
        case info.BoolType():
            return True
    return "text" if "A-Z" in kind.pattern else 'a "b"\\\t, ]\n\x1b\x9b\u202e[[é]]'


def value_for(field):
    if isinstance(field.default, bool):
        return not field.default
    return sample_of(field.type)


EVERYTHING = sample_of(msgspec.inspect.type_info(Config))
KEYS = [
    (section, key)
    for section, value in EVERYTHING.items()
    for key in (value[0] if isinstance(value, list) else value)
    if key != "some.name"
]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """By the types alone."""
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "c.toml").write_text(text)
        return read_config("c.toml").config

    return read


def edited(section, key, new):
    """The section alone, with other keys in the place of one."""
    is_list = isinstance(EVERYTHING[section], list)
    keys = EVERYTHING[section][0] if is_list else EVERYTHING[section]
    keys = {name: value for name, value in keys.items() if name != key} | new
    return {section: [keys] if is_list else keys}


def test_every_key_survives_being_shown_and_stays_text_in_a_terminal(read):
    config = msgspec.convert(EVERYTHING, Config)
    shown = format_config(tables_of(config))
    assert tomllib.loads(shown) == EVERYTHING
    assert read(shown) == config
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[access]\nmay_reboot = []",
        "[groups]\nempty = []",
        "[settings.a]",
        "[settings.a]\nb = []",
    ],
)
def test_empty_values_survive_being_shown(read, text):
    config = read(text)
    assert read(format_config(tables_of(config))) == config


def test_a_mistake_in_any_key_is_named_with_its_line_and_a_fix(read):
    for section, key in KEYS:
        path = rf"{section}\.(0\.)?{key}"
        text = format_config(edited(section, key, {f"{key}x": 1}))
        with pytest.raises(RotaError, match=rf"^c.toml:\d+: {path}x: .*did you mean {key}\?"):
            read(text)
        text = format_config(edited(section, key, {key: 0.5}))
        line = text.split("\n").index(f"{key} = 0.5") + 1
        with pytest.raises(RotaError, match=rf"^c.toml:{line}: {path}: expected .+, not 0.5"):
            read(text)


def test_a_change_to_any_key_shows_in_the_diff():
    whole = msgspec.convert(EVERYTHING, Config)
    for section, key in KEYS:
        try:
            other = msgspec.convert(EVERYTHING | edited(section, key, {}), Config)
        except msgspec.ValidationError:  # It is required.
            continue
        found = [change.key for change in changes(other, whole)]
        assert len(found) == (other != whole)
        assert all(re.match(rf"{section}\.(.+\.)?{key}\b", each, re.S) for each in found)


def test_sections_are_compared_by_name_and_by_order(read):
    def difference(text):
        return [msgspec.structs.astuple(each) for each in changes(read(FULL), read(text))]

    assert difference(FULL.replace("60", "90")) == [("partitions.b.max_time_s", 60, 90)]
    assert difference(FULL.replace('"b"', '"c"')) == [
        ("partitions.b", {"name": "b", "max_time_s": 60}, None),
        ("partitions.c", None, {"name": "c", "max_time_s": 60}),
    ]
    first = '[[partitions]]\nname = "a"\n'
    assert difference(FULL.replace(first, "") + first) == [
        ("partitions (order)", ["a", "b"], ["b", "a"])
    ]
    assert difference(FULL + '[[nodes]]\nnames = "n3"\ncpus = 1') == [
        ("nodes.n3#2", None, {"names": "n3", "cpus": 1})
    ]


def test_dates_and_times_need_no_quotes(load):
    text = """
        [calendar]
        prime_time = "08:00-17:00"
        holidays = [2027-12-24]
        [[outages]]
        start = 2027-03-01 16:00:00
        end = 2027-03-01T20:00:00+01:00
    """
    config = load(text)
    assert config.calendar.holidays == ("2027-12-24",)
    assert config.outages[0].start == "2027-03-01T16:00:00"
    assert config.outages[0].end == "2027-03-01T20:00:00+01:00"
