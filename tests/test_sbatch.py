"""sbatch's options and directives."""

import os
import time
from base64 import b64decode
from datetime import datetime, timedelta

import pytest

from rota.errors import RotaError
from rota.sbatch.parser import Choices
from rota.sbatch.request import Submission
from rota.units import parse_duration_s, parse_mib, parse_time_us


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SBATCH_")]:
        monkeypatch.delenv(name)

    def read(*words, header="", script=None):
        content = script if script is not None else f"#!/bin/sh\n{header}\ntrue\n".encode()
        (tmp_path / "job.sh").write_bytes(content)
        command_line = Choices()
        return Submission(command_line, command_line.read_words([*words, "job.sh"]))

    return read


@pytest.mark.parametrize(
    "words",
    [
        ["--time=5"],
        ["--time", "5"],
        ["-t5"],
        ["-t", "5"],
        ["-Ht5"],
        ["-t9", "-Ht", "5"],
        ["-t5", "--"],
    ],
)
def test_gnu_forms(read, words):
    assert read(*words).spec["time_limit_s"] == 300


def test_a_prefix_must_be_unambiguous(read):
    assert read("--constrain=a").spec["demand"] == {"constraint": "a"}
    assert read("--requ").spec["requeue"] is True
    with pytest.raises(RotaError, match="ambiguous: --time, --time-min"):
        read("--tim=5")


@pytest.mark.parametrize(
    ("text", "wait_s"), [("2", None), ("2@5", 300), ("2@0", 0), ("2@infinite", None)]
)
def test_switches_and_segment(read, text, wait_s):
    demand = read(f"--switches={text}", "--segment=4").spec["demand"]
    assert (demand["switches"], demand.get("switch_wait_s"), demand["segment"]) == (2, wait_s, 4)


def test_an_optional_value_never_takes_the_next_word(read):
    spec = read("--nice", "--exclusive").spec
    assert (spec["nice"], spec["demand"], spec["name"]) == (100, {"exclusive": True}, "job.sh")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5", 300),
        ("2:30", 180),
        ("36:00:00", 129_600),
        ("1-2", 93_600),
        ("1-2:03", 93_780),
        ("1-0:0:1", 86_460),
        ("0", 0),
        ("UNLIMITED", 0),
    ],
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    ("text", "mib"),
    [("100", 100), ("4GB", 4096), ("4g", 4096), ("1K", 1), ("1025k", 2), ("1T", 2**20), ("0", 0)],
)
def test_sizes(text, mib):
    assert parse_mib(text) == mib


def test_times():
    assert parse_time_us("2031-02-03T04:05Z") == 1_927_857_900 * 10**6
    assert parse_time_us("2031-02-03") == datetime(2031, 2, 3).timestamp() * 10**6
    assert parse_time_us("now+2hours") / 1e6 == pytest.approx(time.time() + 7200, abs=60)
    for text, hour in (("4:30pm", 16), ("12:30AM", 0), ("noon", 12)):
        moment = datetime.fromtimestamp(parse_time_us(text) / 1e6)
        assert moment.hour == hour
        assert -timedelta(minutes=1) < moment - datetime.now() <= timedelta(days=1)


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("--mem=1.5G", "invalid --mem '1.5G'"),
        ("--mem=16Go", "invalid --mem"),
        ("-t 1:2:3:4", "invalid --time"),
        ("-t 99999999-0", "too large"),
        ("-n 0", "invalid --ntasks"),
        ("-n ٣", "invalid --ntasks"),
        ("--begin=25:00", "invalid --begin"),
        ("--task-per-node=1", "did you mean --tasks-per-node"),
        ("-z", "unrecognized option '-z'"),
        ("--hold=yes", "takes no value"),
        ("-J", "needs a value"),
        ("-J two words", "invalid directive 'words'"),
        ("-J 'open", "no closing quotation"),
        ("\N{EN DASH}-time=5", "invalid directive"),
        ("--contiguous", "--contiguous is not supported"),
        ("--switches=1@", "expected MINUTES"),
        ("--signal=USR9", "expected a signal"),
        ("hetjob", "hetjob"),
        (f"-J {'x' * 5000}", "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_directive_is_named_with_its_line(read, directive, message):
    with pytest.raises(RotaError, match=f"^job.sh:3: .*{message}"):
        read(header=f"\n#SBATCH {directive}")


def test_where_directives_count(read):
    header = """
# a comment, and a blank line

#SBATCH -J "a b" -A '$X' --comment=c#d # -t 1
#SBATCH -t 2 -t 3
##SBATCH -t 4
 #SBATCH -t 5
echo
#SBATCH -t 6"""
    found = read(header=header)
    assert [found.spec[key] for key in ("name", "account", "comment", "time_limit_s")] == [
        "a b",
        "$X",
        "c",
        180,
    ]
    assert [warning[:18] for warning in found.warnings] == ["job.sh:8: ignored,"]


def test_the_command_line_beats_variables_which_beat_directives(read, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "2")
    monkeypatch.setenv("SBATCH_JOB_NAME", "variable")
    spec = read("-J", "line", "--mem=5", header="#SBATCH -J script -t 1 -A a --mem-per-cpu=9").spec
    assert (spec["name"], spec["time_limit_s"], spec["account"]) == ("line", 120, "a")
    assert spec["demand"] == {"memory_per_node_mib": 5}


CLEAN = b"#!/bin/sh\n#SBATCH -J name\n\necho hi\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n\n" + CLEAN,
        CLEAN.replace(b"name\n", b"name\r\n"),
    ],
)
def test_a_script_as_people_save_it(read, saved):
    found = read(script=saved)
    assert (found.spec["name"], b64decode(found.payload["script"])) == ("name", CLEAN)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (b" \n", "empty"),
        (b"echo\n", "start with #!"),
        (CLEAN.decode().encode("utf-16"), "UTF-8"),
        (b"#!" * 2**22, "may have"),
    ],
    ids=range(4),
)
def test_what_is_no_script(read, script, message):
    with pytest.raises(RotaError, match=message):
        read(script=script)


def test_export(read, monkeypatch):
    monkeypatch.setitem(os.environb, b"ODD", b"\xff")

    def exported(text):
        return set(b64decode(read(f"--export={text}").payload["environment"]).split(b"\0")[:-1])

    assert exported("NONE") == set()
    assert exported("ODD,A=b=c,UNSET") == {b"ODD=\xff", b"A=b=c"}
    assert exported("ALL,ODD=1") == exported("ALL") - {b"ODD=\xff"} | {b"ODD=1"}


def test_pbs_lines_count_unless_ignored(read):
    header = "#PBS -N old -l select=2:ncpus=4:mem=2gb,walltime=90\n#PBS -q long\n#SBATCH -J new"
    spec = read(header=header).spec
    assert (spec["name"], spec["time_limit_s"], spec["partitions"]) == ("new", 120, ["long"])
    assert spec["demand"] == {
        "min_nodes": 2,
        "max_nodes": 2,
        "min_cpus_per_node": 4,
        "memory_per_node_mib": 2048,
    }
    assert read("--ignore-pbs", header=header).spec["demand"] == {}
    with pytest.raises(RotaError, match=r"job.sh:2: .*place=scatter.*--ignore-pbs"):
        read(header="#PBS -l place=scatter")
