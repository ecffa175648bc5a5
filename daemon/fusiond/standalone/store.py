"""Reading and writing the SQLite store."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, fields
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from fusiond.backend.clock import Clock
from fusiond.backend.ledger import Event, decode_event, encode_event
from fusiond.backend.retention import Allowance
from fusiond.backend.senders import SenderId
from fusiond.columns.decisions import Decisions
from fusiond.errors import StoreError
from fusiond.limits import CHECKPOINT_BYTES, ROUND_PRUNED_ROWS
from fusiond.policy.routes import Route, Routes
from fusiond.policy.schema import Policy
from fusiond.standalone import positions as stored_positions
from fusiond.standalone.database import (
    FILE_NAME,
    PAGE_BYTES,
    DamagedStoreError,
    connect,
    note_damage,
    store_errors,
)
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry
from fusiond.timeline.lockout import Changes, Failures
from fusiond.timeline.locks import Locks
from fusiond.timeline.sequencer import Commit

Log = Literal["entries", "pages", "ledger"]
"""The tables of entries, of decisions and of events."""

_LAST_ROW = (1 << 63) - 1
_READ_AHEAD_BYTES = 128 << 10
_MOST_PAGES = (1 << 32) - 2  # SQLite's own limit
_LEAST_WRITTEN_BYTES = 2 * PAGE_BYTES  # by a transaction
_LARGE_COMMIT_BYTES = 8 * PAGE_BYTES


class Pruning(NamedTuple):
    """Which rows of a log may go."""

    keep: Allowance
    now: float
    needed: float  # rows from this time on stay regardless


@dataclass(frozen=True, slots=True)
class Head:
    """Where the store stands after its last commit."""

    store_id: str
    now: float
    until: float
    boot_id: str
    boot_offset: float
    next_row: int
    next_id: int
    pruned_id: int
    entries_bytes: int


_HEAD_COLUMNS = ", ".join(field.name for field in fields(Head))


class SqliteStore:
    """The tables of database.py. Whatever goes wrong comes out as a StoreError."""

    def __init__(self, state_dir: Path, *, create: bool = False) -> None:
        self.path = state_dir / FILE_NAME
        self._connection = connect(state_dir, create=create)
        self._policies: dict[str, Policy] = {}
        self._moved = stored_positions.Moved()
        self._damage: DamagedStoreError | None = None
        self.logged_bytes = 0  # roughly, since the last checkpoint
        self.logged_bulk_bytes = 0  # of those, in large commits

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, *arguments: object) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, arguments).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guarded(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self.logged_bytes += _LEAST_WRITTEN_BYTES
            yield self._connection

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A file that was once found malformed is used no more, though other pages may be sound."""
        if self._damage:
            raise DamagedStoreError(*self._damage.args)
        try:
            with store_errors(self.path):
                yield
        except DamagedStoreError as error:
            self._damage = error
            note_damage(self.path.parent)
            raise

    @property
    def is_damaged(self) -> bool:
        return self._damage is not None

    def head(self) -> Head:
        return Head(*self.query(f"SELECT {_HEAD_COLUMNS} FROM head")[0])

    def file_bytes(self) -> int:
        total = 0
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                total += Path(f"{self.path}{suffix}").stat().st_size
        return total

    def policy(self, hash_: str) -> Policy:
        if hash_ not in self._policies:
            found = self.query("SELECT body FROM policies WHERE hash = ?", hash_)
            if not found:
                raise StoreError(f"{self.path} is damaged: policy {hash_} is not in it")
            self._policies[hash_] = msgspec.json.decode(codec.unseal(found[0][0]), type=Policy)
        return self._policies[hash_]

    def limit_growth(self, more_bytes: int) -> int:
        """Let the file grow by at most so much. Returns its room in bytes, free pages included."""
        ((page_bytes, pages, free_pages),) = self.query(
            "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
        )
        most = min((self.path.stat().st_size + more_bytes) // page_bytes, _MOST_PAGES)
        self.query(f"PRAGMA max_page_count = {most}")
        return int((max(most - pages, 0) + free_pages) * page_bytes)

    def routes(self) -> Routes:
        """Those of the last commit. There are none if no daemon has run yet."""
        rows = self.query("SELECT name, prefix, policy FROM routes ORDER BY rowid")
        return Routes([Route(name, prefix, self.policy(hash_)) for name, prefix, hash_ in rows])

    def archive_policies(self, routes: Routes) -> None:
        policies = {route.policy.hash: route.policy for route in routes}
        with self.transaction() as db:
            db.executemany(
                "INSERT OR IGNORE INTO policies VALUES (?, ?)",
                [(hash_, codec.seal(policy.to_json())) for hash_, policy in policies.items()],
            )
        self._policies |= policies

    def begin_run(self, clock: Clock, store_id: str, next_id: int) -> None:
        """Note where the clock and the ids go on from."""
        with self.transaction() as db:
            db.execute(
                "UPDATE head SET store_id = ?, next_id = ?, now = ?, boot_id = ?, boot_offset = ?",
                (store_id, next_id, clock.now(), clock.boot_id, clock.boot_offset),
            )

    def note_time(self, now: float) -> None:
        with self.transaction() as db:
            db.execute("UPDATE head SET now = max(now, ?)", (now,))

    def append(
        self,
        commit: Commit,
        positions: Mapping[SenderId, int],
        lockouts: Changes,
        old_entries: Pruning,
        *,
        routes: Routes | None = None,
        locks: Locks | None = None,
        event: Event | None = None,
    ) -> None:
        """All or none of it, and on the disk before this returns. Give what has changed."""
        now = commit.now
        entries = [(now, codec.encode_entry(entry)) for entry in commit.entries]
        pages = [(int(g.id[-1]), now, codec.encode_decisions(g)) for g in commit.groups]
        entries_bytes = sum(len(body) for _, body in entries)
        self.logged_bytes += entries_bytes + sum(len(body) for _, _, body in pages)
        with self.transaction() as db:
            if entries_bytes >= _LARGE_COMMIT_BYTES:
                self.logged_bulk_bytes += entries_bytes
                # What is deleted must be overwritten. Done here, the new entries do that for free.
                last, _ = self._prunable("entries", old_entries, entries_bytes, entries_bytes)
                db.execute("DELETE FROM entries WHERE id <= ?", (last,))
            db.executemany("INSERT INTO entries (now, body) VALUES (?, ?)", entries)
            if pages:
                db.executemany("INSERT INTO pages VALUES (?, ?, ?)", pages)
            if lockouts:
                _write_lockouts(db, lockouts)
            if routes is not None:
                db.execute("DELETE FROM routes")
                listed = [(route.name, route.prefix, route.policy.hash) for route in routes]
                db.executemany("INSERT INTO routes VALUES (?, ?, ?)", listed)
            if locks is not None:
                db.execute("DELETE FROM locks")
                db.executemany("INSERT INTO locks VALUES (?, ?)", locks.since.items())
            if event is not None:
                _write_event(db, event)
            moved = self._moved.advanced(db, positions, now)
            db.execute(
                "UPDATE head SET now=?, until=?, wall_offset=?, next_row=?, next_id=?,"
                " moved_senders=?",
                (now, commit.until, commit.wall_offset, commit.next_row, commit.next_id, moved),
            )

    def locks(self) -> Locks:
        if not self._has_table("locks"):
            return Locks()
        return Locks(dict(self.query("SELECT name, since FROM locks")))

    def _has_table(self, name: str) -> bool:
        """A store that is only being read may be of an earlier format."""
        return bool(self.query("SELECT name FROM sqlite_master WHERE name = ?", name))

    def events(self, after: int = 0) -> Iterator[tuple[int, Event]]:
        if self._has_table("ledger"):
            for place, body in self.blobs("ledger", after, until_now=True):
                yield place, decode_event(body)

    def record(self, event: Event) -> None:
        with self.transaction() as db:
            _write_event(db, event)

    def senders(self) -> list[tuple[str, str, int, float]]:
        with self._guarded():
            return stored_positions.read_all(self._connection)

    def drop_senders(self, senders: list[SenderId]) -> None:
        with self.transaction() as db:
            stored_positions.drop(db, senders)

    def lockouts(self) -> dict[str, Failures]:
        rows = self.query(
            "SELECT claim, failures, time, route, step_up FROM lockouts ORDER BY time"
        )
        return {key: Failures(*count) for key, *count in rows}

    def change_lockouts(self, changes: Changes) -> None:
        with self.transaction() as db:
            _write_lockouts(db, changes)

    def blobs(
        self, log: Log, after: int = 0, *, until_now: bool = False
    ) -> Iterator[tuple[int, bytes]]:
        """Each query is over before anything is yielded, so a slow reader never pins the
        write-ahead log. Many callers want only the first, so it reads ahead little by little.
        """
        last = self.query(f"SELECT max(id) FROM {log}")[0][0] if until_now else _LAST_ROW
        sql = f"SELECT id, body FROM {log} WHERE id > ? AND id <= ? ORDER BY id"
        read_bytes = 0
        while True:
            found = []
            enough = read_bytes + min(read_bytes, _READ_AHEAD_BYTES)
            with self._guarded(), closing(self._connection.execute(sql, (after, last))) as rows:
                for after, body in rows:
                    found.append((after, body))
                    read_bytes += len(body)
                    if read_bytes >= enough:
                        break
            if not found:
                return
            yield from found

    def replace(self, log: Log, row: int, body: bytes | None) -> None:
        began = time.monotonic()
        with self.transaction() as db:
            if body is None:
                db.execute(f"DELETE FROM {log} WHERE id = ?", (row,))
            else:
                db.execute(f"UPDATE {log} SET body = ? WHERE id = ?", (body, row))
        # SQLite has no queue for its lock, so a running daemon needs a gap to get it.
        time.sleep(2 * (time.monotonic() - began))

    def checkpoint(self) -> None:
        """Between commits, so that seldom one has to do it with a reply waiting."""
        self.query("PRAGMA wal_checkpoint(PASSIVE)")
        self.logged_bytes = 0
        self.logged_bulk_bytes = 0

    def empty_log(self) -> bool:
        """Fold the write-ahead log into the file and cut it to nothing, unless it is in use."""
        # Waiting here for a reader would keep the daemon from writing.
        self.query("PRAGMA busy_timeout = 20")
        self.checkpoint()
        return not self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def entries(self, since: float = 0.0) -> Iterator[Entry]:
        """From this time on the arrival clock."""
        blobs = self.blobs("entries", self.last_before("entries", since))
        return (codec.decode_entry(body) for _, body in blobs)

    def decisions(self, after: int = 0) -> Iterator[Decisions]:
        """The groups that may hold a decision with a greater id."""
        return (codec.decode_decisions(body, self.policy) for _, body in self.blobs("pages", after))

    def last_before(self, log: Log, now: float) -> int:
        """The id of the last row from before `now`, or 0. Bisecting saves keeping an index."""
        sql = f"SELECT id, now FROM {log} WHERE id >= ? ORDER BY id LIMIT 1"
        low = 0
        high = self.query(f"SELECT coalesce(max(id), 0) FROM {log}")[0][0]
        while low < high:
            middle = (low + high + 1) // 2
            found = self.query(sql, middle)
            if found and found[0][1] < now:
                low = found[0][0]
            else:
                high = middle - 1
        return int(low)

    def prune(self, log: Log, pruning: Pruning, at_once: int) -> bool:
        """Delete about `at_once` bytes. Returns whether there may be more to delete."""
        last, more = self._prunable(log, pruning, at_once)
        if last:
            with self.transaction() as db:
                db.execute(f"DELETE FROM {log} WHERE id <= ?", (last,))
                if log == "pages":
                    db.execute("UPDATE head SET pruned_id = ?", (last,))
            # Until then the file still holds what was deleted.
            self.logged_bytes += CHECKPOINT_BYTES
        return more

    def _prunable(
        self, log: Log, pruning: Pruning, at_once: int, incoming_bytes: int = 0
    ) -> tuple[int, bool]:
        """The id up to which to delete, or 0, and whether more rows may follow."""
        keep, now, needed = pruning
        excess = self.query(f"SELECT {log}_bytes FROM head")[0][0] + incoming_bytes - keep.bytes
        oldest = f"SELECT id, now, length(body) FROM {log} ORDER BY id"
        last = 0
        freed = 0
        with self._guarded(), closing(self._connection.execute(oldest)) as rows:
            for count, (row, time_, size) in enumerate(rows, 1):
                is_kept = time_ >= now - keep.seconds and freed >= excess
                if is_kept or time_ >= needed:
                    break
                last = row
                freed += size
                if freed >= at_once or count == ROUND_PRUNED_ROWS:
                    return last, True
        return last, False


def _write_event(db: sqlite3.Connection, event: Event) -> None:
    db.execute("INSERT INTO ledger (body) VALUES (?)", (encode_event(event),))


def _write_lockouts(db: sqlite3.Connection, changes: Changes) -> None:
    cleared = [(key,) for key, failures in changes.items() if failures is None]
    db.executemany("DELETE FROM lockouts WHERE claim = ?", cleared)
    raised = [(key, *count) for key, count in changes.items() if count]
    # In the table's own order, so that each page is visited once.
    raised.sort(key=itemgetter(0))
    db.executemany("INSERT OR REPLACE INTO lockouts VALUES (?, ?, ?, ?, ?)", raised)
