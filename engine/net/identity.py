"""The cluster's own secrets. They are a payload, so that every controller and gateway has them."""

import hmac
import os
import ssl
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from rota import tokens
from rota.engine.net.hello import ALPN
from rota.events.log import Log

PAYLOAD_ID = 0
"""Below every job's."""


class Identity(Struct):
    certificate_der: bytes
    private_key_pem: bytes
    launch_secret: bytes

    @property
    def pin(self) -> str:
        return tokens.pin_for(self.certificate_der)

    def launch_key(self, node: str) -> bytes:
        """One for each node, so that what a node knows signs nothing for another."""
        return hmac.digest(self.launch_secret, node.encode(), "sha256")

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        context.set_alpn_protocols([ALPN, "http/1.1"])
        with open(os.memfd_create("identity"), "wb", buffering=0) as file:  # It takes only a path.
            file.write(
                self.private_key_pem + ssl.DER_cert_to_PEM_cert(self.certificate_der).encode()
            )
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def read_identity(log: Log) -> Identity | None:
    """None until the first controller has committed."""
    stored = log.read_payloads([PAYLOAD_ID]).get(PAYLOAD_ID)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Identity)


def create_identity(cluster: str) -> Identity:
    from cryptography import x509  # Slow to import, and needed once in a cluster's life.
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, cluster)])
    validity = (datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC))
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *validity
    )
    return Identity(
        builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER),
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
        os.urandom(32),
    )
