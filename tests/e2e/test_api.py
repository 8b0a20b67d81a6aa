"""The HTTP API, `rota events` and the Python client."""

import http.client
import json
import os
import re
import subprocess
import sys
from datetime import timedelta

import pytest

import rota
from rota import sockets
from rota.events.types import JobCompleted, JobEvent, JobSubmitted
from rota.gateway.objects import JobObject
from tests.cluster import Cluster

HOOKS = "http://127.0.0.1:{port}/hooks"


@pytest.fixture(scope="module")
def site(stores, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("api"), *stores) as cluster:
        yield cluster.listen().up()
        assert "Traceback" not in cluster.messages()


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.chdir(site.work)
    return rota.connect(home=site.home.path)


def call(site, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("rota")
    connection.sock = sockets.connect(site.home.gateway_socket, 20)
    connection.request(method, path, body and json.dumps(body), headers)
    return connection.getresponse()


def next_data(stream):
    while not (line := stream.readline()).startswith(b"data: "):
        assert line
    return json.loads(line[6:])


def test_importing_rota_loads_nothing_else():
    script = "import sys; a = set(sys.modules); import rota; print(*set(sys.modules) - a)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "rota\n"
    assert all(getattr(rota, name) for name in rota.__all__)
    assert set(rota.JobInfo.__struct_fields__) <= set(JobObject.__struct_fields__)


def test_a_job_is_submitted_once_and_waited_for(client):
    job = client.submit("echo $WORD; exit 3", request_id="r1", env={"WORD": "a,b=c"})
    assert client.submit("true", request_id="r1") == job == client.job(int(job.id))
    assert (job.wait().exit_code, job.output()) == (3, "a,b=c\n")
    with pytest.raises(rota.JobFailed, match=f"job {job.id} is FAILED: exit code 3"):
        job.info().check()


def test_options_mean_what_sbatchs_do(client, site):
    script = site.write("job.sh", '#!/bin/sh\n#SBATCH -J inner\necho "$1" $SLURM_ARRAY_TASK_ID\n')
    first = client.submit(["echo", "$HOME; x"], hold=True, cpus=2, time=timedelta(seconds=90))
    array = client.submit(script=script, arguments=["a b"], array=range(1, 8, 3), after=first)
    with pytest.raises(TimeoutError):
        array.wait(0.05)
    assert first.id in [each.id for each in client.jobs(user=client.user, states=["PENDING"])]
    first.release()
    one, other = client.wait([first, array])
    assert (one.cpus, one.time_limit_s, other.name, other.tasks) == (2, 120, "inner", 3)
    assert (first.output(), array.task(7).output()) == ("$HOME; x\n", "a b 7\n")


def test_mistakes_are_named(client):
    with pytest.raises(TypeError, match="did you mean memory"):
        client.submit("true", memry=1)
    with pytest.raises(rota.RotaError, match="invalid --mem 'lots'"):
        client.submit("true", memory="lots")
    with pytest.raises(rota.Refusal, match="allows no webhooks"):
        client.submit("true", webhook="https://ci.example/")
    with pytest.raises(rota.NotFound):
        client.job(10**9)


def test_a_batch_keeps_what_was_accepted_and_a_repeat_adds_only_the_rest(client):
    batch = [rota.Submission("true", hold=True), rota.Submission("true", cpus=99), "exit 1"]
    with pytest.raises(rota.BatchRefused, match="1 of 3 were refused; number 1") as caught:
        client.submit_many(batch, request_id="b")
    batch[1] = "true"
    held, *others = jobs = client.submit_many(batch, request_id="b")
    assert caught.value.results[::2] == jobs[::2]
    ends = client.as_completed(jobs, timeout=30)
    assert {next(ends).id, next(ends).id} == {job.id for job in others}
    held.cancel()
    assert [(each.id, each.state) for each in ends] == [(held.id, "CANCELLED")]


def test_a_workflow_runs_and_resumes(client, site):
    flow = rota.Workflow("pair")
    check = flow.job("check", "test -e go")
    flow.job("say", "echo $word", after=[check], for_each={"word": ["a", "b"]})
    run = client.run(flow, request_id="w")
    assert client.run(flow, request_id="w").id == client.workflows()[-1].id == run.id
    assert (run.wait().state, run.job("say")) == ("FAILED", None)
    site.write("go", "")
    run.resume()
    assert client.workflow(run.id).wait().state == "COMPLETED"
    assert run.job("say").task(1).output() == "b\n"
    with pytest.raises(rota.Refusal, match=r"jobs\.big\.cpus"):
        client.run(site.write("big.toml", '[jobs.big]\nrun = "true"\ncpus = 99\n'))


def test_a_signal_lets_a_job_go(client):
    job = client.submit("true", dependency="signal:ready")
    assert job.info().state == "PENDING"
    client.notify("ready")
    assert job.wait(30).state == "COMPLETED"


def test_plain_http_submits_cancels_and_explains_its_errors(site):
    job = json.load(call(site, "POST", "/v1/jobs", {"command": "true", "hold": True}))["id"]
    assert json.load(call(site, "DELETE", f"/v1/jobs/{job}"))["state"] == "CANCELLED"
    for method, path, status, words in (
        ("GET", "/v1/jobs?usr=ann", 400, "no parameter 'usr'"),
        ("GET", "/v1/jobs?limit=0", 400, "limit"),
        ("GET", "/v1/events/stream?type=JobComplete", 400, "did you mean JobCompleted"),
        ("DELETE", "/v1/jobs/999999", 404, "no job 999999"),
        ("PUT", "/v1/jobs", 405, "openapi.json"),
    ):
        response = call(site, method, path)
        assert (response.status, words in json.load(response)["error"]) == (status, True), path


def test_pages_neither_repeat_nor_miss_when_jobs_leave(site, client):
    jobs = client.submit_many([rota.Submission("true", hold=True)] * 7)
    path, seen = "/v1/jobs?limit=3&state=PENDING", []
    while path:
        response = call(site, "GET", path)
        page = [each["id"] for each in json.load(response)]
        assert 0 < len(page) <= 3
        seen += page
        client.job(page[0]).cancel()
        path = response.headers.get("Link", "").partition(">")[0][1:]
    assert seen == [job.id for job in jobs]


def test_pages_of_ended_jobs_add_up_to_the_list(site, client):
    array = client.submit("true", array="0-20:2", hold=True)
    site.client.send("Cancel", job=f"{array.id}_[4,18]")
    site.client.send("Release", job=f"{array.id}_[0,2,6-12:2]")
    site.client.wait([f"{array.id}_[0-12:2]"])
    client.submit("true", array="0-999", hold=True).cancel()
    client.submit("true").wait()
    for query in ("all&limit=1", "all&limit=4", "all&state=COMPLETED&limit=3"):
        path, seen = f"/v1/jobs?{query}", []
        while path:
            response = call(site, "GET", path)
            seen += json.load(response)
            path = response.headers.get("Link", "").partition(">")[0][1:]
        whole = site.client.get(f"/v1/jobs?{query.rpartition('&')[0]}")
        assert seen == sorted(
            whole, key=lambda each: list(map(int, re.findall(r"\d+", each["id"])))
        )


def test_a_stream_is_pushed_and_resumes_after_the_last_id(site, client):
    stream = call(site, "GET", "/v1/events/stream?new&type=JobSubmitted,JobCompleted")
    job = client.submit("true")
    submitted, completed = next_data(stream), next_data(stream)
    assert (submitted["job_id"], completed["type"]) == (int(job.id), "JobCompleted")
    last = {"Last-Event-ID": str(submitted["seq"])}
    assert next_data(call(site, "GET", "/v1/events/stream?type=JobCompleted", **last)) == completed


@pytest.mark.skipif(os.getuid() != 0, reason="only root's cluster serves other users")
def test_a_user_sees_no_others_tokens_or_webhooks(site, client):
    hooks = HOOKS.format(port=site.address.rpartition(":")[2])  # Its jobs stay held.
    config = {"notifications": {"allowed_urls": [hooks]}}
    site.client.send("Reconfigure", config=config)
    site.token()
    other = rota.connect(site.address, token=(token := site.token("--user", "nobody")))
    secret = client.submit("true", hold=True, webhook=f"{hooks}/sesame")
    site.client.send("Update", job=secret.id, changes={"comment": "again"})
    own = other.submit("true", hold=True, webhook=f"{hooks}/mine")
    site.client.send("Reconfigure", config={})
    remote = {"ROTA_ADDRESS": site.address, "ROTA_TOKEN": token}
    events = site.json("events", env=remote)
    assert [e["token"]["subject"] for e in events if e["type"] == "TokenIssued"] == ["nobody"]
    shown = [events, *(site.json(verb, secret.id, env=remote) for verb in ("show", "history"))]
    assert ["sesame" in str(each) for each in shown] == [False] * 3
    assert "/mine" in str(events)
    assert "sesame" in str(list(client.events(jobs=[secret])))
    own.cancel()
    filtered = site.json("events", "--user", "nobody", env=remote)
    assert filtered == site.json("events", "--user", "nobody")
    assert [each["type"] for each in filtered] == ["JobSubmitted", "JobStopped"]
    assert "only an administrator" in site.fails(
        "notifications", "secret", "--webhook", "any", env=remote
    )


def test_a_slip_is_refused_or_read_as_meant(site, client):
    with pytest.raises(TypeError, match="several commands"):
        client.submit_many("true")
    with pytest.raises(rota.Refusal, match="more than zero"):
        client.submit("true", time=timedelta(seconds=-5))
    job = client.submit('test "$N" = 1', env={"N": 1})
    job.wait().check()
    assert job.id in [each.id for each in client.jobs(states="COMPLETED")]
    assert list(client.events(jobs=[])) == []
    for body, words in (
        ({"script": "#!/bin/sh\n\n#SBATCH --hold\ntrue"}, "#SBATCH"),
        ({"command": "a\0b"}, "NUL"),
    ):
        assert words in json.load(call(site, "POST", "/v1/jobs", body))["error"]
    assert json.load(call(site, "GET", "/v1/jobs?limit=0"))["field"] == "limit"
    assert call(site, "GET", "/v1/events?after=1&new").status == 400
    assert "200 letters, digits and _./=-" in site.fails("notify", "a@b")


def test_following_outlasts_a_gateway_and_the_owner_reads_while_it_is_down(site, client):
    events = client.events(JobEvent, after=None, follow=True)
    first = client.submit("true")
    seen = next(events)
    assert isinstance(seen, JobSubmitted)
    follower = site.start("events", "-f", "--json", "--type=JobCompleted", f"--after={seen.seq}")
    site.kill("gateway")
    second = client.submit("true", after=first)
    found = [seen]
    while (type(found[-1]), found[-1].job_id) != (JobCompleted, int(second.id)):
        found.append(next(events))
    assert found == list(client.events(JobEvent, after=seen.seq - 1))
    ends = [json.loads(follower.stdout.readline()) for _ in range(2)]
    assert [str(each["job_id"]) for each in ends] == [first.id, second.id]
    site.run("down")
    assert site.json("events", "--job", second.id, "--type", "JobCompleted") == ends[1:]
    assert site.json("events", "--node", "nowhere") == []
    with pytest.raises(rota.Unavailable):
        second.wait()
