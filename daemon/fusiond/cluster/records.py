"""What the cluster's logs hold. Each record is sealed with a checksum.

Each field states its stored name. Those names are the format, and the attributes' are free.
"""

import math
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, field

from fusiond.columns.arrays import Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry
from fusiond.timeline.lockout import Changes

FORMAT_VERSION = 3  # all that the earlier ones held reads as it is
_R = TypeVar("_R", bound=Struct)


class InboxMessage(Struct, omit_defaults=True):
    """In a partition's inbox: observations, a notice to act on, or a mere tick."""

    sent: float = field(name="sent", default=0.0)  # when a node found the rows to be fresh
    batch: Any = field(name="batch", default=None)
    provenance: Any = field(name="provenance", default=None)  # each row's sender and place
    forget: str | None = field(name="forget", default=None)
    sessions_of: str | None = field(name="sessions_of", default=None)  # locked, or unlocked
    visit_at: str | None = field(name="visit_at", default=None)  # an attempt whose visit is to end,
    visit_before: float = field(name="visit_before", default=math.inf)  # if it began by then
    asks: bool = field(name="asks", default=False)  # for an announcement
    route: str = field(name="route", default=DEFAULT_ROUTE)
    policy: str = field(name="policy", default="")  # the hash that the rows are valid under
    routes: str = field(name="routes", default="")  # the hash of those that its writer ran
    # The rows that came with these for other routes. They are logged together, or not at all.
    more_routes: list["InboxMessage"] = field(name="more_routes", default_factory=list)

    @classmethod
    def of(cls, batch: Batch, senders: Coded, places: Ints, sent: float) -> Self:
        provenance = codec.pack_columns({"senders": senders, "places": places})
        return cls(sent, codec.encode_batch(batch), provenance)

    def unseen(
        self, reached: dict[str, int]
    ) -> tuple[list[tuple["InboxMessage", Batch]], dict[str, int]]:
        """Each route's rows that lie past their sender's place in `reached`, and the new places.

        A client that fails over sends again what another node may have logged in part. So each
        row has a *place*, a number that rises through its sender's rows. Places take no account of
        routes, since a reload may have put the rows under others by then.
        """
        if self.batch is None:
            return [], {}
        found = []
        moved: dict[str, int] = {}
        for part in (self, *self.more_routes):
            columns = codec.unpack_columns(part.provenance)
            senders = columns["senders"]
            places = columns["places"]
            # The last is for the code -1: rows with no sender are always new.
            known = np.array([*(reached.get(name, 0) for name in senders.names), -1])
            new = places > known.take(senders.codes)
            np.maximum.at(known, senders.codes, places)
            for name, place in zip(senders.names, known[:-1].tolist(), strict=True):
                moved[name] = max(place, moved.get(name, 0))
            if new.any():
                batch = codec.decode_batch(part.batch)
                found.append((part, batch if new.all() else batch[new]))
        return found, moved


class JournalStep(Struct):
    """In a partition's journal: one commit, and what a new owner needs to go on from it."""

    first_entry: bytes = field(name="entry")
    consumed: int = field(name="consumed")  # the last message of the inbox that it took in
    # Place and time: of the senders that moved or, at a checkpoint, of them all.
    senders: dict[str, tuple[int, float]] = field(name="senders")
    checkpoint: int = field(name="checkpoint")  # the last step that has them all
    since: float = field(name="since")  # the entries from then on rebuild the windows it judged
    stale: bool = field(name="stale")  # its rows were held up on their way to the inbox
    consumed_time: float = field(name="consumed_time", default=0.0)  # 0: not recorded
    more_entries: list[bytes] = field(name="more_entries", default_factory=list)

    def entries(self) -> list[Entry]:
        return [codec.decode_entry(entry) for entry in (self.first_entry, *self.more_entries)]

    def with_entries(self, entries: list[Entry]) -> Self:
        first, *more = map(codec.encode_entry, entries)
        return msgspec.structs.replace(self, first_entry=first, more_entries=more)


class Announcement(Struct):
    """See presence.py."""

    partition: int = field(name="partition")
    consumed: int = field(name="consumed")
    changes: list[tuple[bytes, int, bool]] = field(name="changes")  # an attempt, and its `Present`


class DecisionMessage(Struct):
    """In the log of decisions: a group of one partition's, and how they changed the lockouts.

    One with no ids only makes an announcement, or clears a name's lockout, or is padding.
    """

    decisions: bytes | None = field(name="page", default=None)
    # Of the group as it was issued, in its partition's own count.
    first_id: int = field(name="first_id", default=0)
    last_id: int = field(name="last_id", default=0)
    lockouts: Changes = field(name="lockouts", default_factory=dict)
    announcement: Announcement | None = field(name="announcement", default=None)
    # The lockout that it clears is a claim's alone, and nothing is being erased.
    is_confirmed: bool = field(name="confirmed", default=False)


def read(body: bytes, kind: type[_R]) -> _R:
    return msgspec.msgpack.decode(codec.checked(body), type=kind)
