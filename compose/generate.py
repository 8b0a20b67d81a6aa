"""Makes a CA, certificates, passwords and ACLs for compose.yaml, and the files that clients use."""

import argparse
import hashlib
import secrets
import shlex
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from string import Template

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rota.cli.roles import DEFAULT_CLUSTER, plain_name
from rota.events.log.kafka.acls import grants
from rota.projections.views.redis_connection import acl_rules

HERE = Path(__file__).resolve().parent
LIFETIME = timedelta(days=3650)
PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Place:
    """A server's surroundings as it sees them. The defaults are a container's."""

    port: int
    bind: str = "0.0.0.0"
    config: str = "/rota/config"
    data: str = "/var/lib/kafka/data"
    internal_port: int = 29092
    controller_port: int = 29093


class Authority:
    """Its key is never stored, so nobody can sign more later."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Rota CA {secrets.token_hex(4)}")
        signs_only = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.certificate = self._sign(
            self._name, self._key, LIFETIME, x509.BasicConstraints(True, 0), signs_only
        )

    def issue(self, name: str, lifetime: timedelta = LIFETIME) -> str:
        """A key and its certificate, good for this machine's loopback address."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return private.decode() + self._sign(
            _name(name), key, lifetime, x509.SubjectAlternativeName(hosts)
        )

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        lifetime: timedelta,
        *extensions: x509.ExtensionType,
    ) -> str:
        start = datetime.now(UTC) - timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            start,
            start + lifetime,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def generate(directory: Path, cluster: str, kafka: Place, redis: Place) -> None:
    authority = Authority()
    files = {
        "ca.pem": authority.certificate,
        "client.pem": authority.issue("rota"),
        "compose.env": _lines(
            {
                "ROTA_CREDENTIALS": f"'{directory}'",
                "ROTA_KAFKA_PORT": kafka.port,
                "ROTA_REDIS_PORT": redis.port,
            }
        ),
        **_kafka_files(directory, cluster, kafka),
        **_redis_files(cluster, redis),
    }
    directory.mkdir(0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)
    # A container runs as a user of its own, and is shown only its server's folder. On this
    # machine the directory above keeps others out.
    for server in ("kafka", "redis"):
        files[f"{server}/ca.pem"] = authority.certificate
        files[f"{server}/server.pem"] = authority.issue(server)
        (directory / server).mkdir()
        (directory / server).chmod(0o755)
    for name, content in files.items():
        (directory / name).write_text(content)
        (directory / name).chmod(0o644 if "/" in name else 0o600)


def _kafka_files(directory: Path, cluster: str, place: Place) -> dict[str, str]:
    passwords = {user: secrets.token_hex(24) for user in ("admin", "rota", "auditor")}
    users = " ".join(f'user_{user}="{password}"' for user, password in passwords.items())
    common = {
        "bootstrap.servers": f"127.0.0.1:{place.port}",
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
    }

    def for_kcat(user: str) -> str:
        login = {"sasl.username": user, "sasl.password": passwords[user]}
        return _lines(common | login | {"ssl.ca.location": directory / "ca.pem"})

    def for_java(user: str, folder: Path | str) -> str:
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        jaas = f'{module} required username="{user}" password="{passwords[user]}";'
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": f"{folder}/ca.pem"}
        return _lines(common | {"sasl.jaas.config": jaas} | trust)

    auditing = f"--add --allow-principal User:auditor --topic {cluster}.events --operation Read"
    return {
        "kafka.properties": for_kcat("rota"),
        "kafka-auditor.properties": for_kcat("auditor"),
        "kafka-admin.properties": for_java("admin", directory),
        "kafka/admin.properties": for_java("admin", place.config),
        "kafka/server.properties": _filled("kafka.properties", place, users=users),
        "kafka/log4j2.properties": (HERE / "log4j2.properties").read_text(),
        "kafka/acls": "\n".join([*grants("User:rota", cluster), auditing, ""]),
    }


def _redis_files(cluster: str, place: Place) -> dict[str, str]:
    files, digests = {}, {}
    for user, name in (("rota", "redis.properties"), ("admin", "redis-admin.properties")):
        password = secrets.token_hex(24)
        digests[f"{user}_sha256"] = hashlib.sha256(password.encode()).hexdigest()
        login = {"url": f"rediss://127.0.0.1:{place.port}", "user": user, "password": password}
        files[name] = _lines(login | {"cacert": "ca.pem", "cert": "client.pem"})
    settings = _filled("redis.conf", place, rules=acl_rules(cluster), **digests)
    return files | {"redis/redis.conf": settings}


def _filled(template: str, place: Place, **more: str) -> str:
    return Template((HERE / template).read_text()).substitute(vars(place), **more)


def _lines(settings: dict[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def _port(text: str) -> int:
    if not (text.isdecimal() and 1024 <= int(text) <= 65535):
        raise argparse.ArgumentTypeError("a port is a number from 1024 to 65535")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new or empty one")
    parser.add_argument("--cluster", type=plain_name, default=DEFAULT_CLUSTER, metavar="NAME")
    parser.add_argument("--kafka-port", type=_port, default=9092, metavar="PORT")
    parser.add_argument("--redis-port", type=_port, default=6379, metavar="PORT")
    options = parser.parse_args()
    directory = options.directory.resolve()
    if options.kafka_port in (options.redis_port, Place.internal_port, Place.controller_port):
        parser.error(f"port {options.kafka_port} is taken by Redis, or by the broker's own use")
    try:
        if directory.exists() and any(directory.iterdir()):
            sys.exit(f"{directory} is not empty. For new credentials, remove it or name another.")
        generate(directory, options.cluster, Place(options.kafka_port), Place(options.redis_port))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    compose, here = shlex.quote(str(HERE / "compose.yaml")), shlex.quote(str(directory))
    print(
        f"docker compose -f {compose} --env-file {here}/compose.env up --wait\n"
        f"rota up --detach --cluster {options.cluster} "
        f"--kafka-config {here}/kafka.properties --redis-config {here}/redis.properties"
    )


if __name__ == "__main__":
    main()
