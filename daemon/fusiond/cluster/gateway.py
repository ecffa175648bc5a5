"""Takes a turn's rows to their partitions' inboxes, and keeps senders' places for every node."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fusiond.backend.interface import Submission
from fusiond.cluster.bus import ConflictError, gathered
from fusiond.cluster.positions import SharedPositions, digest
from fusiond.cluster.records import InboxMessage
from fusiond.cluster.streams import Streams
from fusiond.columns.arrays import Bools, Ints, grouping_order
from fusiond.columns.batch import Batch, Coded
from fusiond.limits import INBOX_MESSAGE_BYTES
from fusiond.policy.routes import Routes
from fusiond.timeline.codec import seal


def partitions_of(attempts: list[str], partitions: int) -> Ints:
    checksums = np.fromiter(map(zlib.crc32, map(str.encode, attempts)), np.uint32, len(attempts))
    return (checksums % partitions).astype(np.uint16)


class _Rows(NamedTuple):
    """One route's, on their way to one partition."""

    heading: InboxMessage
    batch: Batch
    senders: Coded
    places: Ints

    def only(self, rows: Ints | Bools) -> "_Rows":
        return _Rows(self.heading, self.batch[rows], self.senders[rows], self.places[rows])

    def as_message(self) -> InboxMessage:
        rows = InboxMessage.of(self.batch, self.senders, self.places, self.heading.sent)
        return replace(self.heading, batch=rows.batch, provenance=rows.provenance)


def _messages(parts: list[_Rows]) -> Iterator[bytes]:
    """One, if it fits. However few of them get logged, no sender's rows are left with a gap."""
    first, *more = (part.as_message() for part in parts)
    message = seal(replace(first, more_routes=more))
    sizes = np.array([len(part.batch) for part in parts])
    if len(message) <= INBOX_MESSAGE_BYTES or sizes.sum() == 1:
        yield message
        return
    # Rows with no sender just keep their order.
    places = np.concatenate([np.where(part.senders.codes < 0, 0, part.places) for part in parts])
    early = np.zeros(len(places), bool)
    early[places.argsort(kind="stable")[: len(places) // 2]] = True
    for half in (early, ~early):
        chosen = zip(parts, np.split(half, sizes.cumsum()[:-1]), strict=True)
        yield from _messages([part.only(rows) for part, rows in chosen if rows.any()])


class Gateway:
    """What any node writes, whichever partitions it owns."""

    def __init__(self, streams: Streams, wrote: Callable[[int, int], None]) -> None:
        """`wrote` is told the partition and the number of each message of rows."""
        self._streams = streams
        self._wrote = wrote
        self.positions = SharedPositions(streams.senders)

    def submit(self, submission: Submission, routes: Routes, sent: float) -> None:
        """Returns once all of it is replicated. `sent` is in the cluster's time."""
        parts: defaultdict[int, list[_Rows]] = defaultdict(list)
        count = self._streams.partitions
        routes_hash = routes.hash
        for name, batch, provenance in submission.parts:
            route = routes.named(name)
            assert route and provenance
            heading = InboxMessage(sent, route=name, policy=route.policy.hash, routes=routes_hash)
            own = _Rows(heading, batch, *provenance())
            partition = partitions_of(batch.attempt.names, count).take(batch.attempt.codes)
            stops = np.bincount(partition, minlength=count).cumsum()
            for number, rows in enumerate(np.split(grouping_order(partition, count), stops[:-1])):
                if len(rows):
                    parts[number].append(own.only(rows))
        messages = {number: list(_messages(rows)) for number, rows in parts.items()}
        self._streams.bus.run(self._store(messages, submission))

    def partition_of(self, attempt: str) -> int:
        return int(partitions_of([attempt], self._streams.partitions)[0])

    async def tell_owner(self, attempt: str, notice: InboxMessage) -> None:
        await self._streams.inboxes[self.partition_of(attempt)].append(seal(notice))

    async def hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        """The first ticket to be stored wins. It lapses with the senders' positions."""
        name = f"taken.{digest((key, str(decision_id)))}"
        try:
            await self._streams.senders.put(name, ticket.encode(), revision=0)
        except ConflictError:
            return (await self._streams.senders.get(name)).data == ticket.encode()
        return True

    async def _store(self, messages: dict[int, list[bytes]], submission: Submission) -> None:
        async def in_order(number: int) -> None:
            for message in messages[number]:
                self._wrote(number, await self._streams.inboxes[number].append(message))

        await gathered(*map(in_order, messages))
        # Only now, or another node could acknowledge a resend whose rows never got in.
        await self.positions.advance(submission.positions)
