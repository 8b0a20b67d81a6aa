"""What may be sent where, and what the outbox keeps."""

import email
import email.policy
from datetime import UTC, datetime

import pytest

from rota.engine.decide.notices import check_notifications
from rota.engine.notifier import outbox
from rota.engine.notifier.letters import compose
from rota.engine.notifier.milestones import Report
from rota.engine.notifier.notices import Notice, Receiver
from rota.engine.syntax.mail import parse_mail_types, parse_recipients
from rota.engine.syntax.urls import check_allowed
from rota.errors import Refusal
from rota.events.config import Config, NotificationsConfig, WebhookConfig
from rota.events.model import JobState

ALLOWED = ["https://ci.example/hooks"]


@pytest.mark.parametrize("rest", ["/hooks", "/hooks/", "/hooks/a/b?c=/../d", ":443/hooks/a%20b"])
def test_a_url_below_an_allowed_one_passes(rest):
    assert check_allowed(f"https://CI.example{rest}", ALLOWED) is None


@pytest.mark.parametrize(
    "url",
    [
        "http://ci.example/hooks",
        "https://ci.example:444/hooks",
        "https://ci.example/hooksy",
        "https://ci.example/",
        "https://ci.example.other.example/hooks",
        "https://ci.example@other.example/hooks",
        "https://ci.example\\@other.example/hooks",
        "https://other.example#@ci.example/hooks",
        "https://ci.example/hooks/../admin",
        "https://ci.example/hooks/..;/admin",
        "https://ci.example/hooks/%2E%2e/admin",
        "https://ci.example/hooks/%252e%252e/admin",
        "https://ci.example/hooks/a\r\nHost: other.example",
        "https://ci.example/hooks\n",
        "ci.example/hooks",
    ],
)
def test_any_other_url_is_refused(url):
    with pytest.raises(Refusal):
        check_allowed(url, ALLOWED)


@pytest.mark.parametrize(
    "text",
    [
        "-Cfile",
        "|tee x",
        "/tmp/x",
        "a@b\nBcc: c@d",
        "a b",
        "a,,b",
        "<a@b>",
        "a.@b..c",
        "a," * 10 + "a",
    ],
)
def test_a_recipient_is_only_ever_an_address(text):
    with pytest.raises(Refusal) as caught:
        parse_recipients(text, "")
    assert caught.value.field == "mail_user"


def test_mail_types_are_slurms():
    assert parse_mail_types("all,time_limit") >= {"BEGIN", "END", "FAIL", "TIME_LIMIT"}
    assert parse_mail_types("END,NONE") == set()
    with pytest.raises(Refusal, match="did you mean BEGIN"):
        parse_mail_types("begn")


@pytest.mark.parametrize(
    "name", ["a\r\nBcc: x@y", "=?utf-8?q?a=0D=0ABcc:_x@y?=", "a\u2028Bcc: x@y\x85.", "é" * 4000]
)
def test_a_jobs_name_stays_inside_the_subject(name):
    report = Report("job.ended", "c", 1, datetime.now(UTC), "7", name, "ann", JobState.FAILED)
    text = compose(report, "FAIL", "msg_1", ["ann", "b" * 81, "c" * 83], NotificationsConfig())
    message = email.message_from_bytes(text, policy=email.policy.default)
    assert "Bcc" not in message
    assert message["Subject"].isprintable()
    assert message["Subject"].endswith("Failed, FAILED")
    assert text.isascii()


@pytest.mark.parametrize(
    ("config", "field"),
    [
        (Config(notifications=NotificationsConfig(sendmail="sendmail")), "sendmail"),
        (Config(notifications=NotificationsConfig(mail_from="-X")), "mail_from"),
        (Config(notifications=NotificationsConfig(allowed_urls=("*",))), "allowed_urls"),
        (Config(webhooks=(WebhookConfig("a", "https://u:p@ci.example"),)), "0.url"),
        (Config(webhooks=(WebhookConfig("a", ALLOWED[0], ("JobEnded",)),)), "0.events"),
    ],
)
def test_a_bad_configuration_is_refused_by_its_key(config, field):
    with pytest.raises(Refusal) as caught:
        check_notifications(config)
    assert caught.value.field.endswith(field)


def test_a_full_outbox_takes_other_owners_notices_and_gives_up_old_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 2)
    path, (ann, bob) = str(tmp_path / "box"), (Receiver("mail", u, u) for u in ("ann", "bob"))
    box = outbox.Outbox(path, "log")
    box.add([Notice(ann, "1", b"")], 5, 0, now_s=100)
    box.add([Notice(ann, "2", b""), Notice(ann, "3", b""), Notice(bob, "4", b"")], 9, 0, now_s=200)
    box = outbox.Outbox(path, "log")
    assert (box.seq, box.receivers) == (9, {ann: 2, bob: 1})
    assert box.expire(ann, before_s=150) == 1
    assert box.first(ann).notice.id == "2"


def test_a_damaged_outbox_starts_again(tmp_path):
    (tmp_path / "box").write_bytes(b"garbage" * 1000)
    assert outbox.Outbox(str(tmp_path / "box"), "log").seq == 0
