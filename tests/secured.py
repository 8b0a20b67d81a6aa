"""Client files and certificates for tests of logins and TLS."""

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from compose.generate import Authority


def private_file(path, content):
    path.touch(0o600)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def variant(original, path, changes):
    """A copy of a client file. None takes a setting out."""
    settings = dict(line.split("=", 1) for line in original.read_text().splitlines())
    for name in settings.keys() & {"cacert", "cert"}:
        settings[name] = original.parent / settings[name]
    kept = {name: value for name, value in (settings | changes).items() if value is not None}
    return private_file(path, "".join(f"{name}={value}\n" for name, value in kept.items()))


def password_in(path):
    return path.read_text().partition("password=")[2].split()[0]


def strangers(directory):
    """A CA that no server knows, and a client's certificate from it."""
    authority = Authority()
    return (
        private_file(directory / "other-ca.pem", authority.certificate),
        private_file(directory / "other-client.pem", authority.issue("rota")),
    )


def key_and_certificate(path):
    content = path.read_bytes()
    key = serialization.load_pem_private_key(content, None)
    return key, x509.load_pem_x509_certificate(content)


def encrypted_key(source, path, password):
    key, _ = key_and_certificate(source)
    encryption = serialization.BestAvailableEncryption(password.encode())
    return private_file(
        path,
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        ),
    )
