"""Where Redis is and how to log in, from a URL and a file. Also what it means when that fails."""

import os
import re
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url
from redis.retry import Retry

from rota import tls
from rota.errors import RotaError
from rota.projections.views import ViewError
from rota.properties import read_properties, require_private

TIMEOUT_S = 10
COMMANDS = "get set del unlink hset hdel hgetall hmget multi exec evalsha script|load select"

# The file has redis-cli's names, and a URL's query has redis-py's.
_LOGIN = {"user": "username", "password": "password", "key-password": "ssl_password"}
_FILES = {"cacert": "ssl_ca_certs", "cert": "ssl_certfile", "key": "ssl_keyfile"}
_ALIASES = {"uri": "url", "username": "user", "pass": "password"}
_OPTIONS = {
    *("host", "port", "path", "connection_class", "client_name", "ssl_check_hostname"),
    *_LOGIN.values(),
    *_FILES.values(),
    *(name for name in URL_QUERY_ARGUMENT_PARSERS if name.startswith("socket_")),
    *("db", "protocol", "health_check_interval"),
}


class Refused(ViewError):
    """Credentials or permissions are wrong. Only an administrator can mend it."""


def acl_rules(cluster: str) -> str:
    return " ".join([f"~rota:{{{cluster}}}:*", *(f"+{name}" for name in COMMANDS.split())])


class _TlsConnection(redis.Connection):
    """The stock one trusts the system's CAs as well as the one that it is given."""

    def __init__(self, context: ssl.SSLContext, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._context = context

    def _connect(self) -> socket.socket:
        plain = super()._connect()  # type: ignore[no-untyped-call]
        plain.settimeout(self.socket_connect_timeout)
        secured = self._context.wrap_socket(plain, server_hostname=self.host)
        secured.settimeout(self.socket_timeout)
        return secured


@dataclass(frozen=True)
class RedisConnection:
    options: dict[str, Any] = field(repr=False)
    source: str = ""
    """The file that it was read from."""
    own_address: str = ""
    """That file's URL without its secrets, if it has one."""

    @classmethod
    def from_url(cls, url: str) -> Self:
        return cls(_with_tls(_parse(url)))

    @classmethod
    def from_file(cls, path: str, url: str = "") -> Self:
        """`url` serves if the file has none."""
        file = read_properties(path, ["url", *_LOGIN, *_FILES], _ALIASES)
        if not (url := file.get("url") or url):
            raise file.error("", "set url, or give --redis URL")
        try:
            options = _parse(url)
        except RotaError as error:
            raise file.error("url", str(error)) from None
        in_url = file.get("url") and options.keys() & {"password", "ssl_password"}
        if in_url or file.get("password") or file.get("key-password"):
            require_private(path)
        for name, option in (_LOGIN | _FILES).items():
            value = file.file(name) if name in _FILES else file.get(name)
            if value and options.setdefault(option, value) != value:
                raise file.error(name, f"the URL has another {name}; keep one of them")
        return cls(_with_tls(options), path, re.sub(r"\?.*|(?<=//)[^?]*@", "", file.get("url")))

    def open(self) -> redis.Redis:
        defaults: dict[str, Any] = {
            "socket_timeout": TIMEOUT_S,
            "socket_connect_timeout": TIMEOUT_S / 2,
            # Once, for a pooled connection that a restart of the server has closed.
            "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        }
        return redis.Redis.from_pool(redis.ConnectionPool(**defaults | self.options))

    def explain(self, error: redis.RedisError, cluster: str) -> ViewError:
        where = f"in {self.source or 'a file for --redis-config'}"
        user, text = self.options.get("username", "default"), str(error)
        if isinstance(error, redis.AuthenticationError) or "NOAUTH" in text:
            if "password" not in self.options:
                return Refused(f"Redis wants a login; set user and password {where}")
            place = self.source or "the URL"
            return Refused(f"Redis refused the login of {user}; check user and password in {place}")
        if isinstance(error, redis.exceptions.NoPermissionError) or re.search(
            r"ACL failure|user executing the script|no permissions|EXEC without MULTI", text
        ):
            return Refused(
                f"Redis denies {user} a command or key ({text}). "
                f"This grants all that Rota needs: ACL SETUSER {user} {acl_rules(cluster)}"
            )
        if problem := tls.explain(error.__context__, f"cacert {where}", f"cert {where}"):
            return Refused(f"Redis {problem}")
        if re.search(r"closed by server|reset by peer|Broken pipe|SSL|EOF|Timeout connect", text):
            text = (
                f"{text.rstrip('.')}. If it is running, check whether its port takes redis:// "
                f"or rediss://, and whether it wants a client certificate (cert {where})"
            )
        return ViewError(f"Redis is not usable: {text}")


def _parse(url: str) -> dict[str, Any]:
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        if url.count("@") != urlsplit(url).netloc.count("@"):
            raise ValueError  # A password has spilled into the path or the query.
    except ValueError:  # Its message may quote a part of the password.
        raise RotaError(
            "invalid Redis URL: expected redis://, rediss:// or unix://, then HOST[:PORT][/DB] "
            "or a path, with any password percent-encoded"
        ) from None
    if options.pop("ssl_cert_reqs", "required") != "required":
        raise RotaError("invalid Redis URL: Rota always verifies the server; give its CA instead")
    if not options.keys() <= _OPTIONS:
        known = ", ".join(sorted(_OPTIONS - {"host", "port", "path", "connection_class"}))
        raise RotaError(f"invalid Redis URL: after the ? it may have only {known}")
    for option in _FILES.values():
        if not os.path.isabs(options.get(option, "/")):
            raise RotaError(f"invalid Redis URL: {option} must be an absolute path")
    return options


def _with_tls(options: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in options.items() if not name.startswith("ssl_")}
    if options.get("connection_class") is not redis.SSLConnection:
        if plain != options:
            raise RotaError("Redis is given TLS settings, so its URL must start with rediss://")
        return plain
    ca, certificate, key = (options.get(option, "") for option in _FILES.values())
    context = tls.client_context(ca, certificate, key, options.get("ssl_password", ""))
    context.check_hostname = options.get("ssl_check_hostname", True)
    return plain | {"connection_class": _TlsConnection, "context": context}
