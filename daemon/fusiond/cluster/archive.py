"""A cluster's history and locks, for the commands."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fusiond.cluster.decision_log import SNAPSHOT
from fusiond.cluster.locking import ClusterLocking
from fusiond.cluster.log import Log, StoredMessage
from fusiond.cluster.records import DecisionMessage, JournalStep, read
from fusiond.cluster.shared import SharedLocks
from fusiond.cluster.streams import Streams
from fusiond.columns.decisions import Decisions
from fusiond.config import Cluster
from fusiond.history.archive import EntryChange, PageChange
from fusiond.limits import MAX_POLICIES
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry
from fusiond.timeline.lockout import names

_CLOCK_MARGIN_SECONDS = 5.0
_PLACES_IN_A_STEP = 2 * (MAX_POLICIES + 1)  # a reload may retire as many routes as it brings


class ClusterArchive(ClusterLocking):
    """`Archive` on JetStream.

    A page's place is its number in its stream. An entry's also says which of its step's it is.
    """

    def __init__(self, settings: Cluster) -> None:
        streams = Streams(settings)
        super().__init__(streams, SharedLocks(streams))
        self.partitions = self._streams.partitions
        self.policy = self._streams.fetch_policy

    def close(self) -> None:
        self._streams.bus.close()

    def _records(self, log: Log, since: float = 0.0) -> Iterator[StoredMessage]:
        after = self._run(log.last_before(since - _CLOCK_MARGIN_SECONDS) if since else log.floor())
        return self._streams.bus.iterate(log.scan(after))

    def _records_at(self, log: Log, places: Iterable[int]) -> Iterator[StoredMessage]:
        """Those that retention has not pruned meanwhile."""
        for place in places:
            record = self._run(log.get(place))
            if record is not None:
                yield record

    def entries(self, partition: int, since: float = 0.0) -> Iterator[Entry]:
        for record in self._records(self._streams.journals[partition], since):
            yield from (entry for entry in _entries_in(record) if entry.now >= since)

    def placed_entries(self, partition: int) -> Iterator[tuple[int, Entry]]:
        for record in self._records(self._streams.journals[partition]):
            yield from enumerate(_entries_in(record), record.seq * _PLACES_IN_A_STEP)

    def pages_near(self, id_: int) -> Iterator[Decisions]:
        bodies = _pages_in(self._records(self._streams.decisions, self._made_at(id_)))
        return (codec.decode_decisions(body, self.policy) for _, body in bodies)

    def page_bodies(self, after: int = 0) -> Iterator[tuple[int, bytes]]:
        log = self._streams.decisions
        after = max(after, self._run(log.floor()))
        return _pages_in(self._streams.bus.iterate(log.scan(after)))

    def _made_at(self, id_: int) -> float:
        """A time no later than that of the decision, by bisecting its partition's journal."""
        own_id, partition = divmod(id_, self.partitions)
        journal = self._streams.journals[partition]
        low = self._run(journal.floor()) + 1
        high = self._run(journal.last())
        time = 0.0
        while low <= high:
            middle = (low + high) // 2
            record = self._run(journal.get(middle))
            if record is None:
                break
            if _entries_in(record)[0].first_id <= own_id:
                low = middle + 1
                time = record.time
            else:
                high = middle - 1
        return time

    def close_windows(self, person: str) -> None:
        self._run(self._streams.close_windows(person))

    def amend_entries(self, partition: int, places: Iterable[int], change: EntryChange) -> None:
        journal = self._streams.journals[partition]
        for place in places:
            seq, index = divmod(place, _PLACES_IN_A_STEP)
            for record in self._records_at(journal, [seq]):
                step = read(record.body, JournalStep)
                entries = step.entries()
                amended = change(entries[index])
                if amended is not None:
                    entries[index] = amended
                    self._run(journal.amend(record, codec.seal(step.with_entries(entries))))

    def amend_pages(self, places: Iterable[int], change: PageChange) -> None:
        log = self._streams.decisions
        self._settle()
        for record in self._records_at(log, places):
            message = read(record.body, DecisionMessage)
            if message.decisions is None:
                continue
            page = change(codec.decode_decisions(message.decisions, self.policy))
            if page is not None:
                body = codec.encode_decisions(page) if len(page) else None
                self._run(log.amend(record, codec.seal(replace(message, decisions=body))))

    def wipe_copies(self, person: str) -> None:
        """Each message carries the changes that it made to the lockouts, by name."""
        log = self._streams.decisions
        last = self._run(log.last())
        self._settle()
        for record in self._records(log):
            if record.seq > last:
                break
            message = read(record.body, DecisionMessage)
            kept = {key: count for key, count in message.lockouts.items() if not names(key, person)}
            if kept != message.lockouts:
                self._run(log.amend(record, codec.seal(replace(message, lockouts=kept))))
        self._run(self._streams.meta.remove(SNAPSHOT))

    def _settle(self) -> None:
        """A new owner would issue a partition's last step again if it found that erased."""
        self._run(self._streams.settle())


def _pages_in(records: Iterable[StoredMessage]) -> Iterator[tuple[int, bytes]]:
    for record in records:
        page = read(record.body, DecisionMessage).decisions
        if page:
            yield record.seq, page


def _entries_in(record: StoredMessage) -> list[Entry]:
    return read(record.body, JournalStep).entries()
