"""Who may do what."""

from enum import IntEnum

from rota.errors import Forbidden
from rota.projections.state import Cluster


class Role(IntEnum):
    USER = 0
    OPERATOR = 1
    ADMINISTRATOR = 2


def check_served(cluster: Cluster, user: str) -> None:
    """Only root can run a job as somebody else."""
    if cluster.owner not in ("root", user):
        raise Forbidden(f"this cluster serves only {cluster.owner}")


def role_of(cluster: Cluster, user: str) -> Role:
    access = cluster.config.access
    if user == cluster.owner or user in access.administrators:
        return Role.ADMINISTRATOR
    return Role.OPERATOR if user in access.operators else Role.USER


def require(who: str, held: Role, needed: Role, action: str, field: str = "") -> None:
    if held < needed:
        raise Forbidden(f"only an {needed.name.lower()} may {action}, and {who} is none", field)
