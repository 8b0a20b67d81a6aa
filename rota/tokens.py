"""Tokens as people hold them. Each pins the server's certificate, so it is shown to no other."""

import hashlib
import os
import re
import ssl

from rota.errors import RotaError

_PIN_DIGITS = 40
_TOKEN = re.compile(rf"rota_([0-9a-f]{{{_PIN_DIGITS}}})_[0-9a-f]{{48}}")


class WrongServer(RotaError):
    pass


def pin_for(certificate_der: bytes) -> str:
    return hashlib.sha256(certificate_der).hexdigest()[:_PIN_DIGITS]


def mint(pin: str) -> str:
    return f"rota_{pin}_{os.urandom(24).hex()}"


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def pin_of(token: str) -> str:
    if match := _TOKEN.fullmatch(token):
        return match[1]
    raise RotaError("that is not a whole token: it is rota_ and 89 more characters")


def client_context() -> ssl.SSLContext:
    """It trusts no authority: `check_server` must pass before anything is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def check_server(connection: ssl.SSLSocket | ssl.SSLObject, token: str, address: str) -> None:
    if pin_for(connection.getpeercert(binary_form=True) or b"") != pin_of(token):
        raise WrongServer(f"{address} is not the cluster that this token is for")
