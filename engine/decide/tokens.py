"""Issuing and revoking tokens, and enrolling nodes."""

from rota.engine.access import Role
from rota.engine.decide.context import Context
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Token
from rota.projections.state import State

MAX_TOKENS_PER_SUBJECT = 100
MAX_NODES = 100_000


def issue(context: Context, request: rq.IssueToken) -> list[ev.Event]:
    token, state = request.token, context.state
    if token.kind == "node":
        raise Refusal("a node gets its own token by joining", "kind")
    if bool(token.subject) != (token.kind == "user"):
        raise Refusal("a user's token names the user, and a join token nobody", "subject")
    if token.subject != context.user:
        context.require(Role.ADMINISTRATOR, "issue a token for another user or for nodes")
    if token.subject and state.cluster.owner not in ("root", token.subject):
        raise Refusal(f"this cluster serves only {state.cluster.owner}", "subject")
    if token.id in state.tokens:
        raise Refusal(f"there is already a token {token.id}", "digest")
    if token.expires_us is not None and token.expires_us <= context.now_us:
        raise Refusal("the token would already have expired", "expires_us")
    if len(_tokens_of(state, token.kind, token.subject)) >= MAX_TOKENS_PER_SUBJECT:
        raise Refusal(f"there may be {MAX_TOKENS_PER_SUBJECT} such tokens; revoke some first")
    return [ev.TokenIssued(token)]


def revoke(context: Context, request: rq.RevokeToken) -> list[ev.Event]:
    token = context.state.tokens.get(request.token_id)
    if token is None:
        raise Refusal(f"there is no token {request.token_id[:80]}")
    if (token.kind, token.subject) != ("user", context.user):
        context.require(Role.ADMINISTRATOR, "revoke a token that is not their own")
    return [ev.TokenRevoked(token.id)]


def enrol(state: State, token: Token) -> list[ev.Event]:
    """A name stays with the machine that took it, so a join token cannot take over its jobs."""
    name = token.subject
    if state.tokens.get(token.id) == token:
        return []
    if token.id in state.tokens or len(state.tokens) >= MAX_NODES:
        raise Refusal("the cluster cannot take this token")
    if name in state.nodes or _tokens_of(state, "node", name):
        advice = f"give this one another --name, or first run `rota node remove {name}`"
        raise Refusal(f"there is already a node {name}; {advice}")
    return [ev.TokenIssued(token)]


def _tokens_of(state: State, kind: str, subject: str) -> list[Token]:
    return [each for each in state.tokens.values() if each.subject == subject and each.kind == kind]
