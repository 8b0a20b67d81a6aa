"""Signatures as Standard Webhooks defines them. Secrets are derived, so none is stored."""

import hmac
from base64 import b64encode

from rota.engine.net.identity import Identity


def signing_key(identity: Identity, version: int, kind: str, owner: str) -> bytes:
    # Nodes hold SHA-256 digests under the same secret. Another hash keeps these apart from theirs.
    purpose = f"webhook {version} {kind} {owner}".encode()
    return hmac.digest(identity.launch_secret, purpose, "sha512")[:32]


def as_secret(key: bytes) -> str:
    return f"whsec_{b64encode(key).decode()}"


def signed_headers(key: bytes, notice_id: str, now_s: int, body: bytes) -> dict[str, str]:
    signature = hmac.digest(key, f"{notice_id}.{now_s}.".encode() + body, "sha256")
    return {
        "webhook-id": notice_id,
        "webhook-timestamp": str(now_s),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
