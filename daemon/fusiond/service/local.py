"""The ledger of a single daemon: one engine, and SQLite.

Each commit steps the engine and then stores the entry. If storing fails, the engine is ahead of the
disk, so it is thrown away and built again from the disk, just as after a restart.
"""

from collections.abc import Iterator
from itertools import chain

from fusiond import limits
from fusiond.config import Config
from fusiond.engine.decisions import Decisions, Reason
from fusiond.engine.engine import Engine, Usage
from fusiond.engine.lockout import Lockouts
from fusiond.engine.timeline import Entry, Timeline
from fusiond.errors import StoreError
from fusiond.service.clock import Clock
from fusiond.service.ledger import Committed, Gauges, Submission
from fusiond.service.senders import Senders
from fusiond.store.sqlite import SqliteStore

PAGE_LENGTH = 2_000
_DAY, _MEGABYTE = 86_400.0, 1 << 20
_TICK_SECONDS = 0.002  # deadlines this close together share a commit
_USAGE_SECONDS = 0.05


class LocalLedger:
    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self._store = SqliteStore(config.state_dir, create=True)
        self._valid_keys: set[str] | None = None
        self._usage_by_key: tuple[float, dict[str, Usage]] = 0.0, {}
        self.healthy = False
        self._store.start_afresh_if_restored(clock.wall())
        clock.resume(self._store.head())
        self._recover()

    def _recover(self) -> None:
        store, policy = self._store, self._config.policy
        store.begin_run(policy, self._clock.boot_id, self._clock.boot_offset)
        head = store.head()
        self.store_id, self.pruned_id = head.store_id, head.pruned_id
        self.last_id, self._next_row = head.next_id - 1, head.next_row
        self._now, self._until = head.now, head.until

        last_policy = head.policy or policy.hash
        entries = store.entries(head.until - Engine(store.policy(last_policy)).memory_seconds)
        first = next(entries, None)
        self._timeline = Timeline(store.policy, first.policy if first else last_policy)
        self._timeline.lockouts = None
        # Whatever these entries decide is stored already.
        for entry in chain([first] if first else [], entries):
            self._timeline.apply(entry)
        self._lockouts = self._timeline.lockouts = Lockouts(store.lockouts())
        self._senders = Senders(
            store.senders(), self._config.limits.senders_per_key, policy.window.max_age_seconds
        )
        self._keys_checked = False
        self.healthy = True

    def close(self) -> None:
        self._store.close()

    def position(self, key: str, sender: str) -> int:
        return self._senders.position(key, sender)

    def room_for_senders(self, key: str) -> int:
        return self._senders.room(key)

    def congestion(self, key: str) -> str | None:
        bounds, engine = self._config.limits, self._timeline.engine
        total = engine.usage()
        if reached := _reached(total, bounds.open_windows, bounds.open_megabytes):
            return reached
        per_key = bounds.open_windows_per_key, bounds.open_megabytes_per_key
        if not key or not _reached(total, *per_key):
            return None
        if (now := self._clock.now()) > self._usage_by_key[0] + _USAGE_SECONDS:
            self._usage_by_key = now, engine.usage_by_key()
        reached = _reached(self._usage_by_key[1].get(key, Usage(0, 0)), *per_key)
        return reached and f"{reached}_per_key"

    def seconds_until_due(self) -> float:
        engine = self._timeline.engine
        if engine.policy.hash != self._config.policy.hash or not self._keys_checked:
            return 0.0
        return max(engine.next_due, self._until + _TICK_SECONDS) - self._clock.now()

    def retain_keys(self, keys: set[str]) -> None:
        self._valid_keys, self._keys_checked = keys, False

    def commit(self, submission: Submission) -> Committed:
        if not submission.positions and not len(submission.batch) and self.seconds_until_due() > 0:
            return Committed()
        return self._append(submission, [])

    def forget(self, claim: str) -> tuple[int, Committed]:
        windows = self._timeline.engine.windows_with("claim", claim)
        return len(windows), self._append(Submission(), [(Reason.FORGOTTEN, windows)], claim)

    def _append(
        self,
        submission: Submission,
        voids: list[tuple[Reason, list[int]]],
        forgotten: str | None = None,
    ) -> Committed:
        if not self.healthy:
            raise StoreError("the store cannot be written")
        engine = self._timeline.engine
        if not self._keys_checked and self._valid_keys is not None:
            removed = (key for key in engine.keys if key not in self._valid_keys)
            if windows := [w for key in removed for w in engine.windows_with("key", key)]:
                voids = [(Reason.KEY_REMOVED, windows), *voids]
        now = max(self._clock.now(), self._now)
        entry = Entry(
            now=now,
            until=max(engine.horizon(now, limits.TURN_ROWS_JUDGED), self._until),
            wall_offset=self._clock.wall_offset(),
            policy=self._config.policy.hash,
            first_row=self._next_row,
            first_id=self.last_id + 1,
            batch=submission.batch,
            voids=voids,
        )
        self.healthy = False
        applied = self._timeline.apply(entry)
        if forgotten is not None:
            self._lockouts.failures.pop(forgotten, None)
            applied.lockouts[forgotten] = None
        pages = [page for decisions in applied.decisions for page in paged(decisions)]
        self._store.append(entry, pages, submission.positions, applied.lockouts)
        self.healthy = self._keys_checked = True
        self._now, self._until = now, entry.until
        self._next_row += len(entry.batch)
        self.last_id += sum(map(len, pages))
        self._senders.advance(submission.positions, now)
        return Committed(pages, applied.late_rows)

    def pages(self, after: int) -> Iterator[Decisions]:
        return self._store.pages(after)

    def id_before(self, wall: float) -> int:
        arrival = wall - self._clock.wall_offset()
        return max(self._store.last_before("pages", arrival), self.pruned_id)

    def tidy(self) -> bool:
        if not self.healthy:
            self._recover()
        store, keep, now = self._store, self._config.retention, self._clock.now()
        engine = self._timeline.engine
        engine.sweep(now)
        if idle := self._senders.idle(now):
            store.drop_senders(idle)
            self._senders.drop(idle)
        if expired := self._lockouts.older_than(now - keep.decision_days * _DAY):
            store.drop_lockouts(expired)
            self._lockouts.drop(expired)
        # Recovery needs the entries behind every window in the table.
        needed = self._until - engine.memory_seconds if engine.usage().windows else now
        more = store.prune(
            "entries",
            now - keep.observation_days * _DAY,
            keep.observation_megabytes * _MEGABYTE,
            needed,
        )
        more |= store.prune(
            "pages", now - keep.decision_days * _DAY, keep.decision_megabytes * _MEGABYTE, now
        )
        self.pruned_id = store.head().pruned_id
        return more

    def gauges(self) -> Gauges:
        engine = self._timeline.engine
        return Gauges(
            open_windows=engine.open_windows(),
            open_bytes=engine.usage().bytes,
            overdue_seconds=max(0.0, self._clock.now() - engine.next_due),
            senders=len(self._senders),
            store_bytes=self._store.file_bytes(),
        )


def paged(decisions: Decisions) -> list[Decisions]:
    if len(decisions) <= PAGE_LENGTH:
        return [decisions]
    return [decisions[at : at + PAGE_LENGTH] for at in range(0, len(decisions), PAGE_LENGTH)]


def _reached(usage: Usage, windows: int, megabytes: int) -> str | None:
    if usage.windows >= windows:
        return "open_windows"
    return "open_megabytes" if usage.bytes >= megabytes * _MEGABYTE else None
