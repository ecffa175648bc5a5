"""The backend of a single daemon: one timeline, and SQLite.

Each commit steps the engines and then stores their entries. If storing fails, they are ahead of
the disk, so they are thrown away and built again from the disk, just as after a restart.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from fusiond import limits
from fusiond.backend.ages import Offsets
from fusiond.backend.clock import Clock
from fusiond.backend.congestion import limit_for, limits_reached, usage_of
from fusiond.backend.interface import Committed, Gauges, Issued, Submission
from fusiond.backend.ledger import Event, unlocking
from fusiond.backend.locking import ShutOut, list_shut_out
from fusiond.backend.retention import Allowances
from fusiond.backend.senders import Senders, longest_max_age
from fusiond.backend.witness import Progress, Witness
from fusiond.columns.arrays import Floats
from fusiond.columns.decisions import Decisions
from fusiond.config import Config
from fusiond.engine.engine import Engine
from fusiond.engine.windows import Present
from fusiond.errors import StoreError
from fusiond.policy.routes import Routes
from fusiond.standalone.compaction import open_with_small_pages
from fusiond.standalone.disk import hold_what_is_left, room_to_grow
from fusiond.standalone.resumption import resume
from fusiond.standalone.store import Head, Pruning, SqliteStore
from fusiond.standalone.upkeep import Upkeep
from fusiond.timeline.entries import Entry
from fusiond.timeline.lockout import Changes, Lockouts
from fusiond.timeline.locks import Locks, lock_key
from fusiond.timeline.sequencer import Commit, Sequencer

_USAGE_SECONDS = 0.05  # between counts of each key's windows, which are slow
_QUICKLY_COUNTED_WINDOWS = 10_000
_ROOM_TO_RESUME_BYTES = 256 << 10


class StandaloneBackend:
    """See `Backend`. While it is not healthy it takes nothing, and `tidy` tries to recover."""

    bell = None
    pace_seconds = 0.0

    def __init__(self, config: Config, clock: Clock, *, stands_in: bool = False) -> None:
        """It `stands_in` for a stopped daemon in a command, which has the store open already."""
        self._config = config
        self._clock = clock
        self._keep = Allowances.of(config.retention, config.routes)
        self._valid_keys: set[str] | None = None
        self._congested: dict[str, str] = {}
        self._count_congestion_at = -math.inf
        self._congestion_counted = -math.inf
        self._id_ceiling = 0
        self._prune_at = -math.inf
        self.healthy = False
        self._witness = Witness(config.state_dir)
        # Even opening the store needs a little space.
        room_to_grow(config.state_dir)
        if stands_in:
            self._store = SqliteStore(config.state_dir, create=True)
        else:
            self._store = open_with_small_pages(config.state_dir)
        self._upkeep = Upkeep(self._store)
        self._resumption = resume(self._store, self._witness, clock, config.routes)
        self.store_id = self._resumption.store_id
        self._load()
        # On a full disk it starts all the same, to prune and to say what is wrong.
        with suppress(StoreError):
            self._start_writing()

    @property
    def routes(self) -> Routes:
        return self._config.routes

    def _load(self) -> None:
        """Build all that is held in memory from what is on the disk."""
        store = self._store
        head = store.head()
        self._stored_routes = store.routes()
        sequencer = Sequencer(self.routes, store.policy)
        sequencer.now = head.now
        sequencer.until = head.until
        sequencer.rebuild(self._recent_entries(head, self._stored_routes))
        sequencer.next_row = head.next_row
        sequencer.next_id = max(head.next_id, self._resumption.next_id)
        if self._valid_keys is not None:
            sequencer.retain_keys(self._valid_keys)
        self._sequencer = sequencer
        self._locks = store.locks()
        self._lockouts = Lockouts(store.lockouts())
        self._lockouts.adopt(self.routes)
        self._senders = Senders(store.senders(), self._config.limits.senders_per_key, self.routes)
        self.pruned_position = head.pruned_id
        self.last_position = sequencer.next_id - 1
        self._ahead_of_disk = False

    def _recent_entries(self, head: Head, routes: Routes) -> Iterator[Entry]:
        """Those that rebuild the open windows. Notes the offsets of unexpired decisions too."""
        self._offsets = Offsets()
        needed_since = {r.name: head.until - Engine(r.policy).memory_seconds for r in routes}
        unexpired_since = self._clock.now() - longest_max_age(routes)
        hashes = {route.policy.hash for route in routes}
        for entry in self._store.entries(min([unexpired_since, *needed_since.values()])):
            if entry.policy in hashes:
                self._offsets.note(entry.first_id, entry.wall_offset)
            else:
                # A reboot may have skipped too little for another policy's accepts to expire.
                self._offsets = Offsets()
            if entry.now >= needed_since.get(entry.route, math.inf):
                yield entry

    def _start_writing(self) -> None:
        if self._upkeep.limit_growth() < _ROOM_TO_RESUME_BYTES:
            raise StoreError(f"{self._store.path}: the disk is full: free space or lower retention")
        next_id = self._sequencer.next_id
        self._store.archive_policies(self.routes)
        self._store.begin_run(self._clock, self.store_id, next_id)
        # From here on the file itself must not look like a backup. See `_refuse_a_stray_log`.
        self._store.checkpoint()
        self._upkeep.wrote(self._clock.now())
        self._update_witness()
        self.healthy = True

    def _update_witness(self, *, stopping: bool = False) -> None:
        """Tell the witness how far the store has got, before anybody else is told."""
        next_id = self._sequencer.next_id
        ceiling = self._id_ceiling
        if stopping:
            ceiling = next_id
        elif next_id > ceiling:
            ceiling = next_id + limits.RESERVED_IDS
        rows = self._sequencer.next_row
        progress = Progress(self.store_id, self._clock.boot_id, rows, next_id, ceiling)
        self._witness.write(progress, sync=ceiling != self._id_ceiling)
        self._id_ceiling = ceiling

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(hold_what_is_left, self._config.state_dir)
            stack.callback(self._store.close)
            stack.callback(self._witness.close)
            if self.healthy:
                with suppress(StoreError):
                    self._store.note_time(self._clock.now())
                    self._update_witness(stopping=True)

    def position(self, key: str, sender: str, seq: int) -> int:
        return self._senders.position(key, sender)

    def congestion(self, key: str, new_senders: int = 0) -> str | None:
        """Asked for every message, so it is counted at most once between commits."""
        now = self._clock.now()
        if now >= self._count_congestion_at:
            self._congested = limits_reached(self._engines, self._config.limits)
            self._congestion_counted = now
            self._count_congestion_at = math.inf
        return self._senders.limit_for(key, new_senders) or limit_for(key, self._congested)

    @property
    def _engines(self) -> Collection[Engine]:
        return self._sequencer.engines.values()

    def _usage_changed(self) -> None:
        self._count_congestion_at = self._congestion_counted
        if sum(engine.slots_in_use for engine in self._engines) >= _QUICKLY_COUNTED_WINDOWS:
            self._count_congestion_at += _USAGE_SECONDS

    def seconds_until_due(self) -> float:
        return self._sequencer.due() - self._clock.now()

    def behind_seconds(self) -> float:
        return max(0.0, self._clock.now() - self._sequencer.next_deadline)

    def hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        """There is no other node."""
        return True

    def retain_keys(self, keys: set[str]) -> None:
        self._valid_keys = keys
        self._sequencer.retain_keys(keys)

    def present(self, route: str, attempts: list[str]) -> Present:
        return self._sequencer.present(route, attempts)

    def has_judged(self, attempt: str, acknowledged_by: float) -> bool:
        """Rows are judged before they are acknowledged."""
        return True

    def end_visit(self, attempt: str, seconds_ago: float) -> None:
        self._sequencer.end_visit(attempt, self._clock.now() - seconds_ago)

    def adopt(self, config: Config) -> None:
        self._store.archive_policies(config.routes)
        self._config = config
        self._keep = Allowances.of(config.retention, config.routes)
        self._sequencer.adopt(config.routes)
        self._lockouts.adopt(config.routes)
        self._senders.adopt(config.limits.senders_per_key, config.routes)
        self._prune_at = -math.inf
        self._usage_changed()

    def commit(self, submission: Submission) -> Committed:
        idle = not self.healthy or self.seconds_until_due() > 0
        if idle and not submission.positions and not submission.parts:
            return Committed()
        self._begin_commit()
        return self._finish_commit(submission)

    def forget(self, claim: str) -> tuple[int, Committed]:
        self._begin_commit()
        closed = self._sequencer.forget(claim)
        committed = self._finish_commit(Submission(), clearing=claim)
        return closed, replace(committed, forgot=True)

    def lock(self, name: str, by: str) -> tuple[bool, Committed]:
        wall = self._clock.wall()
        locks = self._locks.adding(name, wall)
        changed = locks is not self._locks
        event = Event(wall, "lock", by, name) if changed else None
        self._begin_commit()
        self._sequencer.end_sessions(name)
        return changed, self._finish_commit(Submission(), locks=locks, event=event)

    def unlock(self, name: str, by: str) -> tuple[bool, Committed]:
        locks = self._locks.without(name)
        was_locked = locks is not self._locks
        changed = was_locked or self._lockouts.has_failures(name)
        since = self._locks.since.get(lock_key(name))
        event = unlocking(name, since, by, self._clock.wall()) if changed else None
        self._begin_commit()
        if was_locked:
            self._sequencer.end_sessions(name)
        return changed, self._finish_commit(Submission(), locks=locks, clearing=name, event=event)

    def is_locked(self, name: str) -> bool:
        return name in self._locks

    def confirm(self, claim: str, submission: Submission, event: Event) -> Committed:
        self._begin_commit()
        cleared = self._lockouts.clear_claim(claim)
        return self._finish_commit(submission, cleared=cleared, event=event)

    def record(self, event: Event) -> None:
        self._begin_commit()
        self._ahead_of_disk = False
        self._store.record(event)
        self.healthy = True
        self._upkeep.wrote(self._clock.now())

    def shut_out(self) -> list[ShutOut]:
        clock = self._clock
        return list_shut_out(self._locks, self._lockouts, clock.now(), clock.wall_offset())

    def _begin_commit(self) -> None:
        """It counts as failed until it is finished, so that no error can leave it looking done.

        While it is not healthy nothing more is taken, and `tidy` loads memory afresh.
        """
        if not self.healthy:
            cause = "it is damaged" if self._store.is_damaged else "is the disk full?"
            raise StoreError(f"{self._store.path} cannot be written: {cause}")
        self.healthy = False
        self._ahead_of_disk = True

    def _finish_commit(
        self,
        submission: Submission,
        *,
        locks: Locks | None = None,
        clearing: str | None = None,
        cleared: Changes | None = None,
        event: Event | None = None,
    ) -> Committed:
        """With new `locks`, or a lockout `cleared` before or `clearing` after, and the `event`."""
        first_id = self._sequencer.next_id
        commit = self._advance(submission)
        in_force = self._locks if locks is None else locks
        counts: Changes = cleared or {}
        for group in commit.groups:
            in_force.overrule(group)
            rule = self._store.policy(group.legend.policy).lockout
            counts |= self._lockouts.apply(rule, group, commit.wall_offset)
            self._sequencer.end_refused_visits(group)
        if clearing is not None:
            counts |= self._lockouts.clear(clearing)
        routes = None if self.routes is self._stored_routes else self.routes
        old = Pruning(self._keep.observations, commit.now, self._sequencer.needed_since)
        self._store.append(
            commit, submission.positions, counts, old, routes=routes, locks=locks, event=event
        )
        self._update_witness()
        self._ahead_of_disk = False
        self.healthy = True

        self._locks = in_force
        self._stored_routes = self.routes
        self._upkeep.wrote(commit.now)
        self.last_position = commit.next_id - 1
        self._senders.advance(submission.positions, commit.now)
        self._offsets.note(first_id, commit.wall_offset)
        self._usage_changed()
        issued = list(map(self._issued, commit.groups))
        untidy = self._upkeep.has_bulk_to_checkpoint
        return Committed(issued, commit.groups, commit.late_rows, untidy=untidy)

    def _advance(self, submission: Submission) -> Commit:
        """The rows go in as of when they arrived. What has fallen due since shares their write."""
        now = self._clock.now()
        arrived = min(now, submission.arrived_by)
        advance = partial(self._sequencer.advance, rows_judged=submission.rows_judged)
        offset = self._clock.wall_offset()
        batches = {part.route: part.batch for part in submission.parts}
        first = advance(arrived, offset, batches, delay=now - arrived)
        if not arrived < self._sequencer.next_deadline <= now:
            return first
        last = advance(now, offset, {})
        return replace(
            last,
            entries=first.entries + last.entries,
            groups=first.groups + last.groups,
            late_rows=first.late_rows,
        )

    def _issued(self, decisions: Decisions) -> Issued:
        offset = self._offsets.at(int(decisions.id[0]))
        return Issued(decisions, decisions.id, offset, wall_offset=offset)

    def issued_after(self, position: int) -> Iterator[Issued]:
        return map(self._issued, self._store.decisions(position))

    def ages(self, issued: Issued) -> Floats:
        return issued.ages_at(self._clock.now(), self._locks)

    def has_reached(self, position: int) -> bool:
        return position <= self.last_position

    def position_before(self, wall: float) -> int:
        arrival = wall - self._clock.wall_offset()
        return max(self._store.last_before("pages", arrival), self.pruned_position)

    def tidy(self) -> bool:
        """Called several times a second, so it must cost next to nothing while all is quiet."""
        if self._store.is_damaged:
            self.healthy = False
        if not self.healthy:
            return self._recover()
        now = self._clock.now()
        self._sequencer.sweep(now)
        self._usage_changed()
        more = False
        if now >= self._prune_at:
            more = self._prune()
            more |= self._drop_what_has_lapsed()
            self._prune_at = now if more else now + limits.PRUNE_SECONDS
        self._upkeep.tend_log(now)
        return more

    def _recover(self) -> bool:
        """Returns whether there is more to prune first."""
        if self._ahead_of_disk:
            self._load()
        self._upkeep.limit_growth()
        # A log that has been folded into the file can be written over.
        self._store.checkpoint()
        more = self._prune()
        if not more:
            self._start_writing()
        return more

    def _prune(self) -> bool:
        now = self._clock.now()
        needed = self._sequencer.needed_since if usage_of(self._engines).windows else now
        entries = Pruning(self._keep.observations, now, needed)
        pages = Pruning(self._keep.decisions, now, now)
        self._upkeep.limit_growth()
        try:
            return self._upkeep.prune(entries, pages)
        finally:
            self.pruned_position = self._store.head().pruned_id

    def _drop_what_has_lapsed(self) -> bool:
        """Returns whether there may be more."""
        now = self._clock.now()
        if idle := self._senders.idle(now):
            self._store.drop_senders(idle)
            self._senders.drop(idle)
            self._upkeep.wrote(now)
        if lapsed := self._lockouts.lapsed(now - self._keep.lockout_seconds):
            self._store.change_lockouts(lapsed)
            self._lockouts.update(lapsed)
            self._upkeep.wrote(now)
        return len(lapsed) == limits.ROUND_PRUNED_ROWS

    def gauges(self) -> Gauges:
        by_route = {name: e.open_windows() for name, e in self._sequencer.engines.items()}
        return Gauges(
            open_windows=sum(by_route.values()),
            open_windows_by_route=by_route,
            open_bytes=usage_of(self._engines).bytes,
            overdue_seconds=self.behind_seconds(),
            senders=len(self._senders),
            store_bytes=self._store.file_bytes(),
        )
