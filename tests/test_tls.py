"""Certificates that were good once."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from compose.generate import Authority
from rota import tls
from rota.events.log.kafka.client_file import read_connection
from tests.secured import private_file


def verdict(directory, authority, server_pem, more=""):
    private_file(directory / "ca.pem", authority.certificate)
    settings = f"security.protocol=SSL\nssl.ca.location=ca.pem\n{more}"
    client = read_connection(private_file(directory / "client", settings), "localhost:1").tls
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(private_file(directory / "server.pem", server_pem))
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    sides = [
        client.wrap_bio(down, up, server_hostname="localhost"),
        server.wrap_bio(up, down, True),
    ]
    try:
        for side in sides * 2:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        return tls.explain(error, "ca", "cert")
    return sides[0].version()


def test_an_expired_certificate_is_refused(tmp_path):
    authority = Authority()
    expired = authority.issue("kafka", lifetime=timedelta(hours=1))
    assert "has expired); renew it" in verdict(tmp_path, authority, expired)


@pytest.mark.parametrize(("which", "expected"), [(0, "certificate revoked"), (1, "TLSv1.3")])
def test_a_revocation_list_is_heeded(tmp_path, which, expected):
    authority, now = Authority(), datetime.now(UTC) - timedelta(hours=1)
    servers = [authority.issue("kafka"), authority.issue("kafka")]
    bad = x509.load_pem_x509_certificate(servers[0].encode())
    entry = x509.RevokedCertificateBuilder(bad.serial_number, now).build()
    builder = x509.CertificateRevocationListBuilder(bad.issuer, now, now + timedelta(days=1))
    crl = builder.add_revoked_certificate(entry).sign(authority._key, hashes.SHA256())
    private_file(tmp_path / "crl.pem", crl.public_bytes(serialization.Encoding.PEM))
    assert expected in verdict(tmp_path, authority, servers[which], "ssl.crl.location=crl.pem")
