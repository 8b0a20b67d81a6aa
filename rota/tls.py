"""TLS towards the stores: whom a client trusts, who it is, and what a failed handshake means."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from rota.errors import RotaError
from rota.properties import require_private

# OpenSSL's X509_V_ERR_ codes.
_OUT_OF_DATE = {9, 10}
_REVOCATION = {3, 11, 12, 23}
_WRONG_NAME = {62, 64}

_JKS_MAGIC = b"\xfe\xed\xfe\xed"
_PEM_MARK = b"-----BEGIN "


def client_context(
    ca: str = "", certificate: str = "", key: str = "", password: str = "", ca_password: str = ""
) -> ssl.SSLContext:
    """Of files in PEM or PKCS #12. A given CA is trusted in place of the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if os.path.isdir(ca):
        context.load_verify_locations(capath=ca)
    elif ca:
        with _loading(ca, "holds no CA certificate"), _as_pem(ca, ca_password) as path:
            context.load_verify_locations(path)
    else:
        context.load_default_certs()
    if key and not certificate:
        raise RotaError(f"the key {key} is given without its certificate")
    if certificate:
        problem = "cannot be loaded: the certificate needs its own key, and the key its password"
        both = f"{certificate} with {key}" if key else certificate
        with _loading(both, problem), _as_pem(certificate, password) as path:
            require_private(key or certificate)
            # Given None for a password, OpenSSL would ask on the terminal.
            context.load_cert_chain(path, key or None, password)
    return context


def check_revocations(context: ssl.SSLContext, crl: str) -> None:
    with _loading(crl, "holds no revocation list in PEM"):
        context.load_verify_locations(crl)
    context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF


def explain(error: BaseException | None, ca_setting: str, certificate_setting: str) -> str | None:
    """The cause and the fix, if it is a failure that waiting will not mend."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _WRONG_NAME:
            fix = "connect by a name that it lists, or have it reissued"
        elif error.verify_code in _OUT_OF_DATE:
            fix = "renew it, or correct this machine's clock"
        elif error.verify_code in _REVOCATION:
            fix = "it needs to be absent from a current revocation list of its CA"
        else:
            fix = f"set {ca_setting} to the CA that signed it"
        return f"has a certificate that is not trusted ({error.verify_message.rstrip('.')}); {fix}"
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    if reason and "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        return (
            f"wants a client certificate that it trusts ({reason}); "
            f"set {certificate_setting} to one that its CA has signed"
        )
    return None


@contextmanager
def _loading(what: str, problem: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise RotaError(f"{what} {problem}") from None
    except OSError as error:
        raise RotaError(f"{error.filename or what}: {error.strerror}") from None


@contextmanager
def _as_pem(path: str, password: str) -> Iterator[str]:
    """`ssl` takes only paths of PEM files, and a decrypted key must not touch a disk."""
    with open(path, "rb") as file:
        content = file.read()
    if _PEM_MARK in content:
        yield path
        return
    if content.startswith(_JKS_MAGIC):
        raise RotaError(
            f"{path} is in Java's JKS format. Convert it with: keytool -importkeystore "
            f"-srckeystore {path} -destkeystore NEW.p12 -deststoretype PKCS12"
        )
    with open(os.memfd_create("pem"), "wb", buffering=0) as converted:
        converted.write(_pkcs12_to_pem(path, content, password))
        yield f"/proc/self/fd/{converted.fileno()}"


def _pkcs12_to_pem(path: str, content: bytes, password: str) -> bytes:
    from cryptography.hazmat.primitives import serialization  # Slow to import.
    from cryptography.hazmat.primitives.serialization import pkcs12

    try:
        key, own, others = pkcs12.load_key_and_certificates(content, password.encode() or None)
    except ValueError:
        raise RotaError(f"{path} is neither PEM, nor PKCS #12 with the given password") from None
    pem = serialization.Encoding.PEM
    parts = [each.public_bytes(pem) for each in (own, *others) if each]
    if key:
        parts.append(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    return b"".join(parts)
