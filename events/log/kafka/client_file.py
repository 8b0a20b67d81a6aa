"""Reads a Kafka client's properties, under librdkafka's names or Java's."""

import re
import ssl

from rota import tls
from rota.events.log.kafka.connection import Connection, Login
from rota.properties import Properties, read_properties, require_private

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
JAAS = "sasl.jaas.config"
SECRETS = ("sasl.password", JAAS, "ssl.key.password", "ssl.keystore.password")
NAMES = (
    *SECRETS,
    "bootstrap.servers",
    "client.id",
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.crl.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.keystore.type",
    "ssl.truststore.type",
    "ssl.truststore.password",
    "enable.ssl.certificate.verification",
)
ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    "ssl.truststore.location": "ssl.ca.location",
    "ssl.keystore.location": "ssl.certificate.location",
}

_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s;"']+))""")
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|(.))")


def read_connection(path: str, bootstrap: str = "") -> Connection:
    """`bootstrap` serves if the file names no brokers."""
    file = read_properties(path, NAMES, ALIASES, continued=[JAAS, "bootstrap.servers"])
    if any(map(file.get, SECRETS)):
        require_private(path)
    protocol = file.choice("security.protocol", PROTOCOLS, "PLAINTEXT")
    for name in file.values:
        # Other clients would go on without the protection that the line seems to give.
        for family in ("SASL", "SSL"):
            if family.lower() in name.split(".") and family not in protocol:
                raise file.error(name, f"{name} needs a security.protocol with {family} in it")
    addresses = re.sub(r"\w+://|\s", "", file.get("bootstrap.servers")) or bootstrap
    if not addresses:
        raise file.error("", "set bootstrap.servers, or give --kafka HOST:PORT")
    return Connection(
        addresses,
        _login(file) if "SASL" in protocol else None,
        _tls(file) if "SSL" in protocol else None,
        file.get("client.id") or "rota",
        path,
    )


def _login(file: Properties) -> Login:
    mechanism = file.choice("sasl.mechanism", MECHANISMS, "")
    user, password = file.get("sasl.username"), file.get("sasl.password")
    if jaas := file.get(JAAS):
        options = {
            name: _unescaped("".join(spellings))
            # Java takes off one layer of escapes as it reads the file, and one as it reads this.
            for name, *spellings in _JAAS_OPTION.findall(_unescaped(jaas))
        }
        if set(options) != {"username", "password"}:
            raise file.error(JAAS, f'{JAAS} must have just username="..." and password="..."')
        if user not in ("", options["username"]) or password not in ("", options["password"]):
            raise file.error(JAAS, f"{JAAS} disagrees with sasl.username or sasl.password")
        user, password = options["username"], options["password"]
    if not (user and password):
        raise file.error("sasl.mechanism", f"{mechanism} needs sasl.username and sasl.password")
    return Login(mechanism, user, password)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)), text)


def _tls(file: Properties) -> ssl.SSLContext:
    for name in ("ssl.keystore.type", "ssl.truststore.type"):
        file.choice(name, ("PEM", "PKCS12", "JKS"), "PEM")  # As in Java, the content decides.
    verifies = "enable.ssl.certificate.verification"
    if file.choice(verifies, ("true", "false"), "true") == "false":
        raise file.error(verifies, "Rota always verifies the broker; set ssl.ca.location instead")
    context = tls.client_context(
        "" if file.get("ssl.ca.location") == "probe" else file.file("ssl.ca.location"),
        file.file("ssl.certificate.location"),
        file.file("ssl.key.location"),
        file.get("ssl.keystore.password") or file.get("ssl.key.password"),
        file.get("ssl.truststore.password"),
    )
    # Java turns it off with an empty value.
    names = file.choice("ssl.endpoint.identification.algorithm", ("https", "none", ""), "https")
    context.check_hostname = names == "https"
    if crl := file.file("ssl.crl.location"):
        tls.check_revocations(context, crl)
    return context
