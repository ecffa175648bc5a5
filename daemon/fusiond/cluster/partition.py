"""A partition's owner: inbox in, engines, journal out, and then the decisions.

*Fencing.* Two nodes may both think that they own a partition, as when one was paused. Each step is
appended to the journal only if the journal still ends where this owner left it. So only one of them
can take any step. The other gets a conflict, and throws its engine away.

*Recovery.* A new owner rebuilds the open windows from the journal's last steps. An owner takes its
next step only once it has issued the last one's decisions, so only the last step's can be missing.
The new owner applies that step again and offers its decisions, which the log takes at most once.

*Time* passes for the engine only through the inbox's stamps, so every owner judges alike. When a
deadline comes and no rows do, the owner appends an empty message, a *tick*.

*Resent rows.* A client that moves to another node sends again what was not acknowledged. The owner
drops the rows that it has seen, by their sender's numbering. JetStream's own check for repeated
messages would not do: another node cuts the same rows into other messages, and a pause can outlast
its memory.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fusiond.backend.senders import remembered_seconds
from fusiond.cluster.decision_log import LastIssued
from fusiond.cluster.log import StoredMessage
from fusiond.cluster.records import Announcement, InboxMessage, JournalStep, read
from fusiond.cluster.refitting import refitted
from fusiond.cluster.view import View
from fusiond.columns.batch import Batch
from fusiond.columns.decisions import Reason
from fusiond.policy.routes import Routes
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry
from fusiond.timeline.sequencer import Commit, Sequencer

_GROUP_SECONDS = 0.05  # of the inbox, in one step
_GROUP_BYTES = 1 << 20
_PACE_SECONDS = 0.025  # between steps, so that a trickle does not cost one for each message
_POLL_SECONDS = 0.4  # of the inbox, in case a hint was lost
_REBUILT_ENTRIES = 300  # at a time
_REBUILT_ROWS = 100_000
_TICK_SECONDS = 0.03
_CHECKPOINT_SECONDS = 10.0
_CONFIRM_SECONDS = 1.0  # after a step with decisions, until another shows that they were issued
_MARGIN_SECONDS = 2.0  # the journal's times may be another server's than the inbox's

_Received = tuple[StoredMessage, InboxMessage]
_Windows = defaultdict[str, set[int]]  # by route


class Partition:
    """One spell of ownership. After any failure the node makes a new one."""

    def __init__(self, view: View, number: int) -> None:
        self._view = view
        self._clock = view.clock
        self.number = number
        self._inbox = view.streams.inboxes[number]
        self._journal = view.streams.journals[number]
        self.sequencer = Sequencer(view.routes, view.streams.policy)
        self.serving = False
        self._lag = 0.0  # of the last step behind its rows
        self._active = 0.0  # when the loop last turned, on the steady clock
        self._polled = -math.inf

        self._seq = 0  # of the journal's last step
        self._consumed = 0
        self._consumed_time = 0.0
        self._since = 0.0
        self._senders: dict[str, tuple[int, float]] = {}  # place, and when it last moved
        self._places: dict[str, int] = {}
        self._checkpoint = 0
        self._checkpoint_time = 0.0
        self._ticked = 0.0
        self._last_rows = -math.inf  # when they came, at the latest
        self._unconfirmed = False  # the last step made decisions
        self._doubtful_until = 0.0  # rows logged by then may have been judged in lost steps
        self._recovered_under = (0, 0.0)

    @property
    def behind_seconds(self) -> float:
        if not self.serving:
            return 0.0
        stalled = self._clock.steady() - self._active - _POLL_SECONDS
        return self._lag + max(stalled, 0.0)

    async def run(self) -> None:
        """Until it is cancelled, the store fails, or the streams have to be checked again."""
        await self._recover()
        self._active = self._clock.steady()
        self.serving = True
        while True:
            wait = max(self._next_due(), self._ticked + _TICK_SECONDS) - self._clock.now()
            found = await self._next_messages(wait)
            if found is None or self._circumstances() != self._recovered_under:
                return
            began = self._active = self._clock.steady()
            if found:
                for group in self._groups(found):
                    await self._step(group)
                    self._active = self._clock.steady()
                await asyncio.sleep(began + _PACE_SECONDS - self._clock.steady())
                continue
            self._lag = 0.0
            if wait <= 0:
                await self._tick()

    def retain_keys(self, keys: set[str]) -> None:
        self.sequencer.retain_keys(keys)
        self._inbox.wake()

    def adopt(self, routes: Routes) -> None:
        self.sequencer.adopt(routes)
        self._inbox.wake()

    def _circumstances(self) -> tuple[int, float]:
        """A new connection may be to a server that has restarted, and lost something."""
        return self._view.streams.bus.connections, self._view.losses.latest

    def _next_due(self) -> float:
        if self._unconfirmed:
            return min(self.sequencer.due(), self.sequencer.now + _CONFIRM_SECONDS)
        return self.sequencer.due()

    async def _next_messages(self, wait: float) -> list[StoredMessage] | None:
        """None if the inbox has gone back."""
        if self._clock.steady() - self._polled > _POLL_SECONDS:
            await self._inbox.listen()
            if await self._inbox.last() < self._consumed:
                return None
            self._polled = self._clock.steady()
        await self._inbox.wait(self._consumed, min(wait, _POLL_SECONDS))
        return await self._inbox.next_after(self._consumed)

    async def _tick(self) -> None:
        self._ticked = self._clock.now()
        await self._inbox.append(codec.seal(InboxMessage()))

    async def _recover(self) -> None:
        view = self._view
        await view.decisions.verify(again=True)
        connection = view.streams.bus.connections
        # Read before the journal, so that it can be ahead of the journal only through a loss.
        issued = await view.decisions.last_issued(self.number)
        seq = await self._journal.last()
        stored = await self._journal.get(seq) if seq else None
        # Read after the journal, so that they are no older than what its last owner went by.
        await view.streams.load_policies()
        await view.follow_routes()
        await view.locks.refresh()
        windows: _Windows = defaultdict(set)
        commit = None
        if stored:
            step = read(stored.body, JournalStep)
            await self._rebuild(seq, step, windows)
            commit = self.sequencer.repeat(step.entries())
            _add_windows(windows, commit.entries)
            self._last_rows = commit.now
            self._note(seq, step, commit)

        await self._look_for_loss(issued)
        self._recovered_under = (connection, view.losses.latest)
        safe_id = max(view.losses.first_safe_id, issued.id + 1)
        if self.sequencer.next_id < safe_id:
            self.sequencer.next_id = safe_id
            self._close_as_late(windows)
            self._doubtful_until = max(issued.time, view.decisions.lost_until)
        elif commit:
            await self._issue(commit, is_asked=True)
        self.sequencer.retain_keys(view.keys.valid)

    async def _rebuild(self, seq: int, last: JournalStep, windows: _Windows) -> None:
        """From the steps before the last. Adds the windows that they fed to `windows`."""
        self._checkpoint = last.checkpoint
        self._since = last.since
        entries: list[Entry] = []
        async for found in self._journal.scan(await self._first_needed() - 1, seq - 1):
            for stored in found:
                step = read(stored.body, JournalStep)
                own = step.entries()
                entries += own
                _add_windows(windows, own)
                self._senders |= step.senders
            # The other partitions, and this node's place among the living, must not wait long.
            rows = sum(len(entry.batch) for entry in entries)
            if len(entries) > _REBUILT_ENTRIES or rows > _REBUILT_ROWS:
                self.sequencer.rebuild(entries)
                entries = []
        self.sequencer.rebuild(entries)
        self._senders |= last.senders
        self._places = {sender: place for sender, (place, _) in self._senders.items()}

    def _close_as_late(self, windows: _Windows) -> None:
        for route, numbers in windows.items():
            self.sequencer.void(route, Reason.LATE, sorted(numbers))

    async def _look_for_loss(self, issued: LastIssued) -> None:
        """See losses.py."""
        losses = self._view.losses
        await losses.refresh()
        journal_lost = f"the newest steps of partition {self.number} are gone"
        if issued.id >= self.sequencer.next_id:
            await losses.report(journal_lost, issued.time)
        written_seq, written_time = self._view.last_steps.get(self.number, (0, 0.0))
        if written_seq > self._seq:
            await losses.report(journal_lost, written_time)
        if not await self._inbox.holds(self._consumed, self._consumed_time):
            written = self._consumed_time or self.sequencer.now
            await losses.report(f"the newest rows of partition {self.number} are gone", written)
            self._consumed = await self._inbox.last_before(math.nextafter(written, math.inf))
            self._consumed_time = 0.0

    async def _first_needed(self) -> int:
        first_for_windows = await self._journal.last_before(self._since - _MARGIN_SECONDS) + 1
        return min(self._checkpoint, first_for_windows)

    def _groups(self, found: list[StoredMessage]) -> Iterator[list[_Received]]:
        """Messages close in time arrive together. Those that need care arrive alone."""
        group: list[_Received] = []
        for stored in found:
            message = read(stored.body, InboxMessage)
            notices = (message.forget, message.sessions_of, message.visit_at)
            alone = any(n is not None for n in notices) or self._is_stale(stored, message)
            if group and (alone or not _fits(group, stored)):
                yield group
                group = []
            group.append((stored, message))
            if alone:
                yield group
                group = []
        if group:
            yield group

    def _is_stale(self, stored: StoredMessage, message: InboxMessage) -> bool:
        """A node that was paused may wake up and log rows that were fresh when it took them."""
        if message.batch is None:
            return False
        routes = self._view.routes
        concerned = list(routes)
        if message.routes == self._view.routes_hash:
            names = {part.route for part in (message, *message.more_routes)}
            concerned = [route for route in routes if route.name in names]
        max_age = min(route.policy.window.max_age_seconds for route in concerned)
        return stored.time - message.sent > max_age or stored.time <= self._doubtful_until

    def _unseen_rows(self, group: list[_Received]) -> tuple[dict[str, Batch], dict[str, int]]:
        """By route. With the new places of their senders, to which it moves them."""
        view = self._view
        moved: dict[str, int] = {}
        unseen = []
        for _, message in group:
            found, places = message.unseen(self._places)
            unseen += found
            moved |= places
            self._places |= places
        parts: defaultdict[str, list[Batch]] = defaultdict(list)
        now = max(group[-1][0].time, self.sequencer.now)
        for message, logged in unseen:
            rows = _older_by(logged, now - message.sent)
            if message.routes == view.routes_hash:
                parts[message.route].append(rows)
                continue
            valid_for = view.streams.policy(message.policy) if message.policy else None
            fitting = dict(refitted(rows, valid_for, view.routes))
            view.late_rows += len(rows) - sum(map(len, fitting.values()))
            for route, batch in fitting.items():
                parts[route].append(batch)
        return {route: _joined(batches) for route, batches in parts.items()}, moved

    async def _catch_up_with(self, group: list[_Received]) -> None:
        """Their writers may have known of a change that this node has yet to hear of."""
        view = self._view
        if any(message.sessions_of is not None for _, message in group):
            await view.locks.refresh()
        if any(message.routes not in ("", view.routes_hash) for _, message in group):
            await view.streams.load_policies()
            await view.follow_routes()

    async def _step(self, group: list[_Received]) -> None:
        view = self._view
        sequencer = self.sequencer
        stored, message = group[-1]
        await self._catch_up_with(group)
        # Nothing is awaited from here until the rows are judged, so that the routes stay the same.
        batches, moved = self._unseen_rows(group)
        if message.forget is not None:
            sequencer.forget(message.forget)
        if message.sessions_of is not None:
            sequencer.end_sessions(message.sessions_of)
        if message.visit_at is not None:
            sequencer.end_visit(message.visit_at, message.visit_before)

        since = sequencer.needed_since
        stale = any(self._is_stale(*received) for received in group)
        self._lag = max(self._clock.now() - max(stored.time, sequencer.now), 0.0)
        commit = sequencer.advance(stored.time, 0.0, batches, delay=self._lag, stale=stale)
        if batches:
            self._last_rows = commit.now
        keys = {key for batch in batches.values() if batch.key for key in batch.key.names}
        if not keys <= view.keys.valid:
            await view.follow_keys()
            sequencer.retain_keys(view.keys.valid)

        senders = self._senders_to_record(moved, commit.now)
        first_entry, *more_entries = map(codec.encode_entry, commit.entries)
        step = JournalStep(
            first_entry=first_entry,
            more_entries=more_entries,
            consumed=stored.seq,
            senders=senders,
            checkpoint=self._checkpoint,
            since=since,
            stale=stale,
            consumed_time=stored.time,
        )
        seq = await self._append_fenced(step)
        view.last_steps[self.number] = (seq, stored.time)
        self._note(seq, step, commit)
        await self._issue(commit, is_asked=any(message.asks for _, message in group))
        view.late_rows += commit.late_rows

    async def _append_fenced(self, step: JournalStep) -> int:
        if self._seq:
            return await self._journal.append(codec.seal(step), after=self._seq)
        # The server takes an expected number of 0 as no condition, except within a topic.
        return await self._journal.append(codec.seal(step), after_in_topic=0)

    def _senders_to_record(self, moved: dict[str, int], now: float) -> dict[str, tuple[int, float]]:
        """Those that have moved, or all at a checkpoint."""
        changes = {sender: (place, now) for sender, place in moved.items()}
        self._senders |= changes
        if now < self._checkpoint_time + _CHECKPOINT_SECONDS:
            return changes
        self._checkpoint = self._seq + 1
        self._checkpoint_time = now
        oldest = now - remembered_seconds(self._view.routes)
        self._senders = {name: last for name, last in self._senders.items() if last[1] > oldest}
        self._places = {sender: place for sender, (place, _) in self._senders.items()}
        return self._senders

    def _note(self, seq: int, step: JournalStep, commit: Commit) -> None:
        """Go on from a step that has its place in the journal."""
        self._seq = seq
        self._consumed = step.consumed
        self._consumed_time = step.consumed_time
        self._since = step.since
        if step.stale:
            windows: _Windows = defaultdict(set)
            _add_windows(windows, commit.entries)
            self._close_as_late(windows)
        self._unconfirmed = bool(commit.groups)

    async def _issue(self, commit: Commit, *, is_asked: bool) -> None:
        decisions = self._view.decisions
        changes = []
        for entry in commit.entries:
            attempts = entry.batch.attempt.names
            present = self.sequencer.present(entry.route, attempts)
            changes += decisions.presence.changes(attempts, present)
        announcement = Announcement(self.number, self._consumed, changes)
        is_owed = is_asked or bool(changes)
        for group in commit.groups:
            if issued := await decisions.issue(group, announcement):
                self._view.made.append(issued)
                self.sequencer.end_refused_visits(issued)
                announcement = Announcement(self.number, self._consumed, [])
                is_owed = False
        if is_owed:
            await decisions.announce(announcement)
        # The next step must not compare with what is out of date.
        decisions.presence.hear(Announcement(self.number, 0, changes), self._clock.steady())

    async def tidy(self, expired_before: float, max_bytes: float) -> None:
        self.sequencer.sweep(self.sequencer.until)
        consumed = self._consumed
        if await self._inbox.holds(consumed, self._consumed_time):
            await self._inbox.drop(consumed)
        if self._last_rows >= min(self._since - _MARGIN_SECONDS, self._checkpoint_time):
            # On a quiet partition, only further steps let the last rows go.
            await self._inbox.append(codec.seal(InboxMessage()))
        if self._seq:
            await self._journal.prune(expired_before, max_bytes, await self._first_needed())


def _add_windows(windows: _Windows, entries: list[Entry]) -> None:
    for entry in entries:
        if entry.marks:
            windows[entry.route].update(entry.marks["serial"].tolist())


def _older_by(batch: Batch, seconds: float) -> Batch:
    """Its ages were taken at a node, some moments before the step in which its rows arrive."""
    if batch.age is None:
        return batch
    return replace(batch, age=batch.age + np.float32(max(seconds, 0.0)))


def _joined(batches: list[Batch]) -> Batch:
    return Batch.join(batches) if len(batches) > 1 else batches[0]


def _fits(group: list[_Received], stored: StoredMessage) -> bool:
    size = len(stored.body) + sum(len(earlier.body) for earlier, _ in group)
    return size <= _GROUP_BYTES and stored.time - group[0][0].time <= _GROUP_SECONDS
