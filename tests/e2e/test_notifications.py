"""Webhooks and mail, to a receiver and a sendmail of the test's own."""

import base64
import email
import email.policy
import hmac
import json
import os
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cluster import Cluster, eventually

SENDMAIL = """#!/bin/sh
cd "$(dirname "$0")"
[ -e refuse ] && { echo queue is full >&2; exit 75; }
{ echo "X-Arguments: $*"; cat; } > draft.$$ && mv draft.$$ "mail.$(date +%s%N)"
"""
CONFIG = """
[notifications]
allowed_urls = ["{url}/jobs"]
sendmail = "{sendmail}"
mail_from = "rota@site.example"
mail_domain = "site.example"
first_retry_s = 1
timeout_s = 60
[[webhooks]]
name = "audit"
url = "{url}/site"
events = ["JobCompleted"]
"""


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.statuses, self.over = defaultdict(list), {}, threading.Event()

    def bodies(self, path, count):
        eventually(lambda: len(self.calls[path]) >= count)
        return [json.loads(body) for _, body in self.calls[path]]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.statuses.get(self.path, 204)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls[self.path].append((self.headers, body))
        if status is None:
            self.server.over.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def receiver(stores):  # A new one for each pair.
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture(scope="module")
def site(receiver, stores, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("notices"), *stores) as cluster:
        (sendmail := cluster.write("sendmail", SENDMAIL)).chmod(0o700)
        cluster.config = CONFIG.format(url=receiver.url, sendmail=sendmail)
        yield cluster.up(config=cluster.config)
        assert "Traceback" not in cluster.messages()


def is_signed(call, secret):
    headers, body = call
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    return headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def mails(site, job, count):
    def found():
        texts = (path.read_bytes() for path in sorted(site.work.glob("mail.*")))
        parsed = (email.message_from_bytes(text, policy=email.policy.default) for text in texts)
        own = [each for each in parsed if each["Subject"].replace("_", " ").split()[2][3:] == job]
        return len(own) >= count and own

    return eventually(found)


def backlog(site, address):
    found = [each for each in site.client.get("/v1/notifications") if address in each["address"]]
    return found[0] if found and found[0]["failures"] else None


def test_a_jobs_start_and_end_arrive_signed_and_the_site_has_its_own_secret(site, receiver):
    job = site.submit("exit 3", "--webhook", f"{receiver.url}/jobs/plain?key=a%20b")
    started, ended = receiver.bodies("/jobs/plain?key=a%20b", 2)
    assert (started["type"], started["id"], started["state"]) == ("job.started", job, "RUNNING")
    assert (ended["type"], ended["state"], ended["exit_code"]) == ("job.ended", "FAILED", 3)
    assert [each["type"] for each in receiver.bodies("/site", 1)] == ["JobCompleted"]
    own = site.run("notifications", "secret").stdout.strip()
    audit = site.json("notifications", "secret", "--webhook", "audit")["secret"]
    assert all(is_signed(call, own) for call in receiver.calls["/jobs/plain?key=a%20b"])
    assert [is_signed(receiver.calls["/site"][0], each) for each in (audit, own)] == [True, False]
    log = json.dumps(site.client.get("/v1/events"))
    assert not any(each.removeprefix("whsec_") in log for each in (own, audit))


def test_what_is_not_allowed_is_refused_at_submission(site, receiver):
    for option, complaint in (
        (f"--webhook={receiver.url}/site", "--webhook: a webhook must lie within"),
        ("--mail-user=-X/tmp/log", "--mail-user: '-X/tmp/log' is not an address"),
    ):
        assert complaint in site.fails("submit", "--mail-type=END", option, "--wrap", "true")


def test_an_array_reports_as_a_whole_and_so_does_a_job_that_never_ran(site, receiver):
    hook = {"webhook": f"{receiver.url}/jobs/array", "mail_type": "FAIL,ARRAY_TASKS"}
    array = site.send("[ $SLURM_ARRAY_TASK_ID != 2 ]", array="0-3", **hook)
    started, ended = receiver.bodies("/jobs/array", 2)
    assert (started["id"], started["type"]) == (array, "job.started")
    assert (ended["state"], ended["tasks"], ended["failed_tasks"]) == ("FAILED", 4, 1)
    assert [each["Subject"].split()[1] for each in mails(site, array, 1)] == [f"Job_id={array}_2"]
    hook = {"webhook": f"{receiver.url}/jobs/doomed", "mail_type": "ALL"}
    doomed = site.send("true", dependency=f"afterok:{array}", **hook)
    assert "can never be met" in mails(site, doomed, 1)[0]["Subject"]
    site.client.send("Cancel", job=doomed)
    assert [each["state"] for each in receiver.bodies("/jobs/doomed", 1)] == ["CANCELLED"]


def test_mail_follows_a_job_up_to_its_time_limit(site):
    mail = {"mail_type": "BEGIN,END,TIME_LIMIT,TIME_LIMIT_50", "mail_user": "ann,bo@far.example"}
    job = site.send("sleep 60", name="x\nBcc: eve", time_limit_s=3, **mail)
    found = mails(site, job, 3)
    assert [each["Subject"].partition("Name=x Bcc: eve ")[2] for each in found] == [
        "Began",
        "Reached 50% of its time limit",
        "Reached its time limit, TIMEOUT, ExitCode 143",
    ]
    assert found[0]["X-Arguments"] == "-i -f rota@site.example -- ann@site.example bo@far.example"
    assert "Bcc" not in found[0]


def test_failures_block_nobody_and_are_retried_in_order_across_a_restart(site, receiver):
    receiver.statuses |= {"/jobs/hangs": None, "/jobs/moved": 307, "/jobs/gone": 410}
    site.write("refuse", "")
    for name in ("hangs", "moved", "gone", "fine"):
        job = site.send("true", webhook=f"{receiver.url}/jobs/{name}", mail_type="END")
    assert len(receiver.bodies("/jobs/fine", 2)) == len(receiver.bodies("/jobs/gone", 2)) == 2
    assert "not followed" in eventually(lambda: backlog(site, "moved"))["error"]
    assert "75: queue is full" in eventually(lambda: backlog(site, "@"))["error"]
    assert "/jobs/moved" in site.run("notifications").stdout
    site.kill("gateway")
    eventually(lambda: not site.home.pid_of("notifier"))
    receiver.statuses.clear()
    (site.work / "refuse").unlink()
    assert "Ended, COMPLETED" in mails(site, job, 1)[0]["Subject"]
    eventually(lambda: site.client.get("/v1/notifications") == [])
    for path in ("/jobs/hangs", "/jobs/moved"):
        *starts, end = (headers["webhook-id"] for headers, _ in receiver.calls[path])
        assert len(starts) > 1
        assert len({*starts, end}) == 2
        assert receiver.bodies(path, 3)[-1]["type"] == "job.ended"
    assert len(receiver.calls["/jobs/fine"]) == 2
    assert not receiver.calls["/elsewhere"]


def test_a_lost_outbox_is_made_again_and_a_disallowed_url_gets_no_more(site, receiver):
    receiver.statuses["/jobs/late"] = 500
    site.send("true", webhook=f"{receiver.url}/jobs/late")
    eventually(lambda: backlog(site, "late"))
    for path in site.work.parent.glob("home/data/outbox.db*"):
        os.unlink(path)
    site.kill("notifier")
    eventually(lambda: backlog(site, "late"))
    assert len({headers["webhook-id"] for headers, _ in receiver.calls["/jobs/late"]}) == 1
    before = site.client.get("/v1/notifications/secret")
    stricter = site.config.replace('/jobs"]', '/other"]\nsecret_version = 2')
    site.run("config", "apply", site.write("stricter.toml", stricter))
    assert site.client.get("/v1/notifications/secret") != before
    eventually(lambda: not backlog(site, "late"))
    assert "its URL is no longer allowed" in site.messages()
    site.run("config", "apply", site.write("none.toml", ""))
    eventually(lambda: not site.home.pid_of("notifier"))
