"""Where Kafka is and how to log in, for every connection. Also what it means when that fails."""

import ssl
from dataclasses import dataclass, field
from typing import Any

from kafka import errors

from rota import tls
from rota.events.log import MAX_RECORD_BYTES, LogError

MAX_BATCH_BYTES = MAX_RECORD_BYTES + 2**16


class Refused(LogError):
    """One side does not accept the other's credentials. Only an administrator can mend it."""


class Denied(Refused):
    """The login worked, and an ACL is missing."""


@dataclass(frozen=True, slots=True)
class Login:
    mechanism: str
    user: str
    password: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Connection:
    bootstrap: str
    """HOST:PORT, or several with commas."""
    login: Login | None = None
    tls: ssl.SSLContext | None = None
    client_id: str = "rota"
    source: str = ""
    """The file that it was read from."""

    def __str__(self) -> str:
        return f"Kafka at {self.bootstrap}"

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.login else "") + ("SSL" if self.tls else "PLAINTEXT")

    def driver_settings(self) -> dict[str, Any]:
        """For any of kafka-python's clients."""
        settings = {
            "bootstrap_servers": [address.strip() for address in self.bootstrap.split(",")],
            "client_id": self.client_id,
            "reconnect_backoff_max_ms": 500,
            "receive_message_max_bytes": 4 * MAX_BATCH_BYTES,
            "security_protocol": self.protocol,
            "ssl_context": self.tls,
        }
        if login := self.login:
            # SCRAM's own escapes, which the driver leaves out.
            escaped = login.user.replace("=", "=3D").replace(",", "=2C")
            settings |= {
                "sasl_mechanism": login.mechanism,
                "sasl_plain_username": login.user if login.mechanism == "PLAIN" else escaped,
                "sasl_plain_password": login.password,
            }
        return settings

    def refusal(self, error: BaseException) -> Refused | None:
        """The driver's error with its cause and fix, unless waiting may mend it."""
        where = self._where
        if isinstance(error, errors.AuthorizationError):
            return Denied(f"{self} has no ACL that lets {self.who} do this: {error}")
        if problem := tls.explain(
            _cause(error), f"ssl.ca.location {where}", f"ssl.certificate.location {where}"
        ):
            return Refused(f"{self} {problem}")
        match self.login, error:
            case Login(mechanism, user), errors.SaslAuthenticationFailedError():
                return Refused(
                    f"{self} refused the {mechanism} login of {user}; "
                    f"check sasl.username, sasl.password and sasl.mechanism {where}"
                )
            case Login(mechanism), errors.UnsupportedSaslMechanismError():
                return Refused(f"{self} does not offer {mechanism}; change sasl.mechanism {where}")
            case Login(), errors.IllegalSaslStateError():
                return Refused(f"{self} takes no SASL login; change security.protocol {where}")
            case _, errors.InvalidReceiveError():
                return Refused(f"{self} does not answer in {self.protocol}; {self._protocol_fix}")
        return None

    def first_contact_failure(self, error: BaseException) -> str:
        """A listener of another protocol just hangs up, but so does a proxy in an outage."""
        hung_up = isinstance(_cause(error), ssl.SSLError | ConnectionResetError | BrokenPipeError)
        if hung_up or "socket disconnected" in str(error):
            return f"it hangs up on {self.protocol}; if it is running, {self._protocol_fix}"
        return str(error)

    @property
    def who(self) -> str:
        if self.login:
            return f"User:{self.login.user}"
        return "the certificate's principal" if self.tls else "User:ANONYMOUS"

    @property
    def _where(self) -> str:
        return f"in {self.source or 'a file for --kafka-config'}"

    @property
    def _protocol_fix(self) -> str:
        return f"check the port, and set security.protocol and the credentials {self._where}"


def _cause(error: BaseException) -> BaseException | None:
    """The driver wraps a socket's error in either of two ways."""
    return next((each for each in error.args if isinstance(each, OSError)), error.__context__)
