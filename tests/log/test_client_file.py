"""Kafka's client properties, as administrators write them."""

import pytest

from compose.generate import Authority
from rota.errors import RotaError
from rota.events.log.kafka.client_file import read_connection
from rota.events.log.kafka.connection import Login
from tests.secured import encrypted_key, private_file, strangers

KCAT = """\
bootstrap.servers=a:9093,b:9093
security.protocol=SASL_SSL
sasl.mechanisms=SCRAM-SHA-512
sasl.username=rota
sasl.password=hunter2 #=:"é\\
"""
JAVA = r"""
! Java's other comment
bootstrap.servers : SASL_SSL://a:9093, \
    SASL_SSL://b:9093
security.protocol = SASL_SSL
sasl.mechanism = SCRAM-SHA-512
sasl.jaas.config = org.apache.kafka.common.security.scram.ScramLoginModule required \
    username=rota \
    password="hunter2 #\=:\\"\u00e9\\\\";
"""
TLS = "bootstrap.servers=a:1\nsecurity.protocol=ssl\n"


@pytest.fixture
def read(tmp_path):
    return lambda content: read_connection(private_file(tmp_path / "client", content))


@pytest.mark.parametrize(
    "content",
    [
        KCAT,
        JAVA,
        "\ufeff" + KCAT.replace("\n", "\r\n\r\n"),
        JAVA.replace("\n", "  \r\n"),
        KCAT.replace("security.protocol=SASL_SSL", "  Security.Protocol = sasl_ssl\t") + "# end",
        KCAT.replace("SCRAM-SHA", "scram-sha") + "sasl.username=rota",
    ],
    ids=["kcat", "java", "bom-crlf", "java-crlf", "case", "repeated"],
)
def test_every_spelling_gives_the_same_connection(read, content):
    connection = read(content)
    assert (connection.bootstrap, connection.protocol) == ("a:9093,b:9093", "SASL_SSL")
    assert connection.login == Login("SCRAM-SHA-512", "rota", 'hunter2 #=:"é\\')
    assert connection.tls.check_hostname
    assert "hunter2" not in f"{connection} {connection!r}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no settings"),
        (KCAT.encode("utf-16"), "not text in UTF-8"),
        (KCAT + "hunter2\n", ":6: expected NAME=VALUE"),
        (KCAT.replace("=rota", '="rota"'), ":4: write the value of sasl.username without quotes"),
        (KCAT + "hunter2=\n", ":6: this is not a setting"),
        (KCAT + "sasl.pasword=hunter2\n", ":6: unknown setting; did you mean sasl.password?"),
        (KCAT + "session.timeout.ms=1\n", "session.timeout.ms is not a setting that Rota takes"),
        (KCAT + "sasl.password=hunter2\n", ":6: sasl.password has another value on line 5"),
        (KCAT.replace("SASL_SSL", "TLS"), ":2: security.protocol must be one of PLAINTEXT, SSL"),
        (KCAT.replace("SASL_SSL", "SSL"), ":3: sasl.mechanism needs a security.protocol with SASL"),
        (KCAT.replace("SCRAM-SHA-512", "GSSAPI"), "sasl.mechanism must be one of PLAIN, SCRAM"),
        (KCAT.replace("sasl.username=rota", ""), "needs sasl.username and sasl.password"),
        (KCAT.partition("\n")[2], "set bootstrap.servers, or give --kafka"),
        (JAVA.replace("username", "user"), "must have just username="),
        (JAVA + "sasl.username=other", "disagrees with sasl.username"),
        ("ssl.ca.location=ca.pem", "needs a security.protocol with SSL"),
        (TLS + "ssl.ca.location=absent.pem", "absent.pem: No such file"),
        (TLS + "ssl.ca.location=client", "is neither PEM, nor PKCS #12"),
        (TLS + "ssl.key.location=key.pem", "without its certificate"),
        (TLS + "ssl.crl.location=client", "holds no revocation list"),
        (TLS + "enable.ssl.certificate.verification=false", "always verifies"),
    ],
    ids=lambda value: "" if len(value) > 65 else None,
)
def test_a_mistake_is_named_and_no_secret_is_repeated(read, content, message):
    with pytest.raises(RotaError) as refusal:
        read(content)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_secrets_that_every_user_can_read_are_refused(read, tmp_path):
    strangers(tmp_path)
    with_key = TLS + "ssl.certificate.location=other-client.pem"
    for name, content in (("client", KCAT), ("other-client.pem", with_key)):
        assert read(content).tls
        (tmp_path / name).chmod(0o644)
        with pytest.raises(RotaError, match=f"chmod o-rw {tmp_path / name}"):
            read(content)


def test_a_key_that_cannot_be_used_is_named(read, tmp_path):
    strangers(tmp_path)
    encrypted_key(tmp_path / "other-client.pem", tmp_path / "locked.pem", "right")
    private_file(tmp_path / "unrelated.pem", Authority().issue("rota"))
    private_file(tmp_path / "old.jks", b"\xfe\xed\xfe\xed\0\0\0\2")
    start = TLS + "ssl.certificate.location=other-client.pem\nssl.key.location="
    assert read(start + "locked.pem\nssl.key.password=right").tls
    for rest in ("locked.pem", "locked.pem\nssl.key.password=wrong", "unrelated.pem"):
        with pytest.raises(RotaError, match="needs its own key, and the key its password"):
            read(start + rest)
    with pytest.raises(RotaError, match="keytool -importkeystore"):
        read(TLS + "ssl.keystore.location=old.jks")
