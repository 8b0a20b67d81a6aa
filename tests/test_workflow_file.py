"""Workflow files and the builder."""

import re
from pathlib import Path

import msgspec
import pytest

from rota.errors import RotaError
from rota.events import requests as rq
from rota.workflow_file import read_workflow
from rota.workflows import Workflow

FILE = """[jobs.fetch]
run = "./fetch.sh"
retries = 2
[jobs.train]
run = "python train.py"
after = ["fetch"]
gpus = 1
"""


def read(tmp_path, text):
    (path := tmp_path / "flow.toml").write_bytes(text.encode())
    return read_workflow(str(path)).request()


def test_a_file_is_the_builders_request_however_it_was_saved(tmp_path):
    built = Workflow("flow")
    built.job(
        "train", "python train.py", after=[built.job("fetch", "./fetch.sh", retries=2)], gpus=1
    )
    untidy = "\ufeff" + FILE.replace("\n", " \r\n\r\n").replace("gpus", "GPUs").replace(
        "jobs", "Jobs"
    )
    assert read(tmp_path, FILE) == read(tmp_path, untidy) == built.request()
    request = msgspec.convert(built.request(), rq.AnyRequest)
    assert [(spec.retries, spec.demand.gpus) for spec in request.specs] == [(2, ""), (0, "1")]


def test_defaults_give_way_and_a_handler_without_after_comes_last():
    built = Workflow(memory="1G", exclusive=True, gpus=1)
    built.job("page", "true", after=built.job("alert", "true", when="failure"))
    built.job("b", "true", after="a", memory=5, exclusive=False, gpus=0)
    built.job("a", "true")
    request = msgspec.convert(built.request(), rq.AnyRequest)
    graph = [(job.name, job.after) for job in request.jobs]
    assert graph == [("a", ()), ("b", ("a",)), ("alert", ("a", "b")), ("page", ("alert",))]
    demands = [
        (d.memory_per_node_mib, d.exclusive, d.gpus) for d in (s.demand for s in request.specs)
    ]
    assert demands == [(1024, True, "1"), (5, False, "")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (FILE + "retrys = 1", "jobs.train.retrys: there is no such key; did you mean retries?"),
        (FILE + "memory = 'lots'", "jobs.train.memory: invalid value 'lots'"),
        (FILE + "cpus = [1]", "jobs.train.cpus: expected text or a number"),
        (FILE + "when = 'never'", "jobs.train.when: expected success, failure, always"),
        (FILE + "throttle = 2", "jobs.train.throttle: only a job with for_each"),
        (FILE + "for_each = { x = [] }", "jobs.train.for_each.x: expected a list"),
        (FILE + "for_each = { 'a;b' = [1] }", "jobs.train.for_each: 'a;b' cannot be a variable"),
        (FILE + "[jobs.x]", "jobs.x.run: expected a command"),
        (FILE + "[jobs.'x\"y']", 'jobs.x"y.name: a name has'),
        (FILE.replace('["fetch"]', '["fetc"]'), "jobs.train.after: there is no job 'fetc'; did"),
        (FILE.replace("retries = 2", "after = 'train'"), "a cycle: fetch -> train -> fetch"),
        (FILE + "[defaults]\ntime = 'x'", "defaults.time: invalid value"),
        (FILE + "gpus = 2", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (FILE + "cpus =\xa02", "cpus =\\xa02"),
        ("[[jobs]]", "[jobs.NAME]"),
        ("", "at least one job"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_the_job_and_key(tmp_path, text, problem):
    with pytest.raises(RotaError, match=re.escape(problem)):
        read(tmp_path, text)


def test_the_manuals_examples_are_valid(tmp_path):
    page = (Path(__file__).parents[1] / "docs/workflows.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", page, re.S)
    assert [len(read(tmp_path, each)["jobs"]) for each in examples] == [2, 4]


def test_a_handler_for_failures_also_waits_for_the_cleanup_and_what_follows_it():
    flow = Workflow()
    flow.job("alert", "true", when="failure")
    flow.job("page", "true", after="alert")
    flow.job("clean", "true", when="always")
    flow.job("post", "true", after="clean")
    flow.job("work", "true")
    assert {job["name"]: job["after"] for job in flow.graph()} == {
        "work": [],
        "clean": ["work"],
        "post": ["clean"],
        "alert": ["work", "clean", "post"],
        "page": ["alert"],
    }
