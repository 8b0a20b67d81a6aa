"""Routes what callers send to their own steps and files, and to nobody else's."""

from collections import Counter
from collections.abc import Callable

from rota.engine.keeper import accounts
from rota.engine.keeper.flock import Flock
from rota.engine.keeper.session import Session
from rota.engine.keeper.shepherd import Read
from rota.engine.streams import (
    Absent,
    Attach,
    FilePart,
    FromNode,
    Hangup,
    ReadFile,
    Relayed,
    Returned,
)

MAX_READS_PER_USER = 8


class Callers:
    def __init__(self, flock: Flock, send: Callable[[Returned], None]) -> None:
        self._flock, self._send = flock, send
        self.sessions: dict[tuple[object, int], Session] = {}
        """By attempt and step. One outlives its attempt until its caller has heard the end."""
        self.is_reachable = False
        self._by_channel: dict[int, Session] = {}
        self._reads: Counter[str] = Counter()

    def hear(self, relayed: Relayed) -> None:
        channel, message = relayed.channel, relayed.message

        def answer(reply: FromNode) -> None:
            self._send(Returned(channel, reply))

        if isinstance(message, ReadFile):
            self._read(relayed.user, message, answer)
        elif isinstance(message, Attach):
            session = self.sessions.get((message.key, message.number))
            if session is None or session.user != relayed.user:
                answer(Absent(is_reachable=True))
                return
            if (before := self._by_channel.get(channel)) and before.channel == channel:
                before.detach()
            self._by_channel[channel] = session
            session.attach(message, channel, answer)
        elif (session := self._by_channel.get(channel)) and session.channel == channel:
            session.hear(message)
        elif not isinstance(message, Hangup):
            answer(Absent(is_reachable=False))

    def cut_off(self) -> None:
        self.is_reachable = False
        for session in self.sessions.values():
            session.detach()

    def tick(self, patience_s: int) -> None:
        for key, session in list(self.sessions.items()):
            session.tick(self.is_reachable, patience_s)
            if session.is_spent:
                del self.sessions[key]
                session.detach()
        self._by_channel = {
            key: each for key, each in self._by_channel.items() if each.channel == key
        }

    def _read(self, user: str, wish: ReadFile, answer: Callable[[FromNode], None]) -> None:
        def on_part(part: object) -> None:
            self._reads[user] -= 1
            answer(part if isinstance(part, FilePart) else FilePart(b"", 0, "the reader died"))

        if self._reads[user] >= MAX_READS_PER_USER:
            answer(FilePart(b"", 0, "earlier reads on this node still hang"))
        elif account := accounts.look_up(user):
            self._reads[user] += 1
            self._flock.use_file(Read(account, wish.path, wish.offset), on_part)
        else:
            answer(FilePart(b"", 0, f"the node has no user {user}"))
