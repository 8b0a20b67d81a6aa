"""Snapshots in a topic of two partitions: chunks in one, and in the other a manifest for each.

The manifest is written last and lists its chunks' offsets. So savers may interleave, a snapshot
that was cut short does not exist, and listing them reads no chunk.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from rota.events.log import SNAPSHOTS_KEPT
from rota.events.log.kafka.brokers import Brokers
from rota.events.log.kafka.partition import OffsetGone, Partition
from rota.events.log.kafka.topics import Topic

CHUNK_BYTES = 2**20


class Manifest(msgspec.Struct, frozen=True):
    seq: int
    chunk_offsets: list[int]


class SnapshotStore:
    def __init__(self, brokers: Brokers, topic: Topic) -> None:
        self._chunks = Partition(brokers, topic, 0)
        self._manifests = Partition(brokers, topic, 1)

    def save(self, seq: int, snapshot: bytes) -> None:
        key = b"%d" % seq
        offsets = [
            self._chunks.write(key, snapshot[start : start + CHUNK_BYTES])
            for start in range(0, len(snapshot) or 1, CHUNK_BYTES)
        ]
        self._manifests.write(key, msgspec.json.encode(Manifest(seq, offsets)))
        complete = self._complete()
        # Not sooner, since the chunks before the oldest manifest may be another saver's.
        if len(complete) > SNAPSHOTS_KEPT:
            kept = _newest(complete)
            self._chunks.delete_before(min(m.chunk_offsets[0] for m in kept.values()))
            self._manifests.delete_before(min(kept))

    def newest_first(self) -> Iterator[tuple[int, bytes]]:
        for manifest in _newest(self._complete()).values():
            with suppress(OffsetGone):  # Dropped since the listing.
                chunks = [
                    self._chunks.read(at, 1).records[0].value for at in manifest.chunk_offsets
                ]
                yield manifest.seq, b"".join(chunks)

    def _complete(self) -> dict[int, Manifest]:
        """By the manifest's own offset."""
        while True:
            with suppress(OffsetGone):  # Another saver dropped the oldest meanwhile.
                runs = list(self._manifests.runs(self._manifests.span()))
                break
        chunks = self._chunks.span()
        complete = {}
        for record in (record for run in runs for record in run.records):
            with suppress(msgspec.DecodeError):
                manifest = msgspec.json.decode(record.value or b"", type=Manifest)
                if manifest.chunk_offsets and all(at in chunks for at in manifest.chunk_offsets):
                    complete[record.offset] = manifest
        return complete


def _newest(manifests: dict[int, Manifest]) -> dict[int, Manifest]:
    """Of two with one sequence number, the later one counts."""
    offsets = {manifest.seq: offset for offset, manifest in manifests.items()}
    seqs = sorted(offsets, reverse=True)[:SNAPSHOTS_KEPT]
    return {offsets[seq]: manifests[offsets[seq]] for seq in seqs}
