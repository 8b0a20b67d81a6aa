"""Logins, TLS and ACLs, on a real Redis."""

import re
import time
import uuid
from contextlib import closing

import pytest

from rota.errors import RotaError
from rota.projections.views import Table, ViewError
from rota.projections.views.redis import RedisViews, try_every_command
from rota.projections.views.redis_connection import RedisConnection, Refused, acl_rules
from tests import servers
from tests.secured import encrypted_key, password_in, private_file, strangers, variant


@pytest.fixture
def connect(redis, tmp_path):
    """As Rota's generated user, but for the changes."""
    return lambda **changes: RedisConnection.from_file(
        variant(redis.client_file, tmp_path / "file", changes)
    )


def round_trip(connection):
    with closing(RedisViews(connection, servers.CLUSTER, uuid.uuid4().hex)) as views:
        rows = {Table.NODES: {"n1": bytes(3_000_000)}}
        return views.write(0, 1, rows) == 1 and views.read({Table.NODES: None}) == (1, rows)


def test_the_generated_user_has_its_own_keys_and_no_more(connect):
    assert round_trip(connect())
    with pytest.raises(Refused, match=re.escape(f"ACL SETUSER rota {acl_rules('other')}")):
        try_every_command(connect(), "other")


def test_a_url_alone_can_say_it_all(redis, connect, tmp_path):
    key = encrypted_key(redis.credentials / "client.pem", tmp_path / "key.pem", "locked")
    address = connect().own_address.replace("//", f"//rota:{password_in(redis.client_file)}@")
    files = f"ssl_ca_certs={redis.credentials}/ca.pem&ssl_certfile={redis.credentials}/client.pem"
    url = f"{address}/2?{files}&ssl_keyfile={key}&ssl_password=locked"
    assert round_trip(RedisConnection.from_url(url))
    from_file = RedisConnection.from_file(private_file(tmp_path / "url", f"\ufeffURL = {url}\r\n"))
    assert round_trip(from_file)
    assert from_file.own_address == f"{connect().own_address}/2"
    assert round_trip(connect(key=key, **{"key-password": "locked"}))


def test_the_manuals_acl_is_enough_and_each_rule_is_needed(redis, connect):
    page = (servers.ROOT / "docs" / "stores.md").read_text()
    assert f"ACL SETUSER rota on >PASSWORD {acl_rules('NAME')}\n" in page
    rules, user = acl_rules("c").split(), uuid.uuid4().hex
    connection = connect(url=f"{connect().own_address}/1", user=user, password="p")
    with redis.as_admin() as admin:
        for left_out in [*rules, None]:
            kept = [rule for rule in rules if rule != left_out]
            admin.execute_command("ACL", "SETUSER", user, "reset", "on", ">p", *kept)
            admin.script_flush()
            if left_out:
                with pytest.raises(Refused, match=f"ACL SETUSER {user} "):
                    try_every_command(connection, "c")
            else:
                try_every_command(connection, "c")
                admin.acl_deluser(user)


def test_wrong_credentials_are_named_at_once(redis, connect, tmp_path):
    other_ca, other_client = strangers(tmp_path)
    unlisted_name = connect().own_address.replace("127.0.0.1", "127.1")
    for changes, message in (
        ({"password": "hunter2"}, "refused the login of rota; check user and password in"),
        ({"user": None, "password": None}, "wants a login"),
        ({"cacert": other_ca}, "not trusted .* set cacert in"),
        ({"cacert": None}, "not trusted .* set cacert in"),
        ({"url": unlisted_name}, "Hostname mismatch.* a name that it lists"),
        ({"cert": None}, "wants a client certificate.*cert in"),
        ({"cert": other_client}, "wants a client certificate.*cert in"),
        (
            {"url": connect().own_address.replace("rediss", "redis"), "cacert": None, "cert": None},
            "redis:// or rediss://",
        ),
    ):
        began = time.monotonic()
        with pytest.raises(ViewError, match=message) as refusal:
            try_every_command(connect(**changes), servers.CLUSTER)
        assert time.monotonic() - began < 4
        assert "hunter2" not in str(refusal.value)
        assert password_in(redis.client_file) not in str(refusal.value)
    assert round_trip(connect(url=f"{unlisted_name}?ssl_check_hostname=false"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user=rota", "set url, or give --redis"),
        ("url=host:6379", ":1: invalid Redis URL: expected redis://"),
        ("url=redis://:hunter2/x@host", "percent-encoded"),
        ("url=redis://:1/hunter2@host", "percent-encoded"),
        ("url=redis://host?pasword=hunter2", "it may have only"),
        ("url=rediss://host?ssl_cert_reqs=none", "always verifies"),
        ("url=rediss://host?ssl_ca_certs=ca.pem", "must be an absolute path"),
        ("url=redis://host\ncacert=ca.pem", "must start with rediss://"),
        ("url=redis://:hunter2@host\npass=other", ":2: the URL has another password"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(tmp_path, content, message):
    with pytest.raises(RotaError, match=message) as refusal:
        RedisConnection.from_file(private_file(tmp_path / "file", content))
    assert "hunter2" not in str(refusal.value)
