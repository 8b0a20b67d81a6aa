"""What every log demands of an append. Finding a record again depends on this order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from rota.events.log import MAX_RECORD_BYTES, LogError


@dataclass(slots=True)
class Tail:
    """The highest numbers that a log holds."""

    seq: int
    job_id: int
    """-1 for none, since payload 0 is the cluster's own."""

    def advance(
        self, first_seq: int, events: Sequence[bytes], payloads: Mapping[int, bytes | None]
    ) -> None:
        """Move past one append, or refuse it."""
        added = {job_id: payload for job_id, payload in payloads.items() if payload is not None}
        if events and first_seq <= self.seq:
            raise LogError(f"Event {first_seq} cannot follow event {self.seq}")
        if added and min(added) <= self.job_id:
            raise LogError(f"The payload of job {min(added)} cannot follow that of {self.job_id}")
        largest = max(map(len, chain(events, added.values())), default=0)
        if largest > MAX_RECORD_BYTES:
            raise LogError(f"A record of {largest} bytes exceeds the limit of {MAX_RECORD_BYTES}")
        if events:
            self.seq = first_seq + len(events) - 1
        self.job_id = max(added, default=self.job_id)
