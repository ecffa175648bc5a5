"""Decides observations under a policy of the caller's choice: a table's, or the stored ones."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import polars as pl

from fusiond.columns.arrays import Ints
from fusiond.columns.batch import NOTHING, Batch
from fusiond.columns.decisions import Decisions
from fusiond.engine.engine import END_OF_TIME, Engine
from fusiond.engine.offline import decide
from fusiond.fusion.validity import faults
from fusiond.history.archive import Archive
from fusiond.history.comparison import Comparison, keyed_frame, stored_frame, stored_frames
from fusiond.history.export import EVERYTHING, Selection, alike_pieces, observed_entries, table_of
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.tables.versions import of_other_versions
from fusiond.tables.write import decisions_frame
from fusiond.timeline.entries import Entry
from fusiond.timeline.lockout import Lockouts

log = logging.getLogger("fusiond")


def replay_table(table: Table, policy: Policy) -> Decisions:
    """Lockout needs to know what came when, so it applies only to a table with times."""
    decisions = decide(policy, table.fitted_to(policy).batch)
    if table.batch.time is not None:
        Lockouts().apply(policy.lockout, decisions)
    return decisions


def what_if(archive: Archive, policy: Policy, selection: Selection = EVERYTHING) -> Comparison:
    """The stored observations under another policy, each window beside the nearest stored one."""
    if next(_arrivals(archive, selection), None) is None:
        raise selection.found_nothing()
    columns = decisions_frame(Engine(policy).nothing()).columns
    return Comparison(
        [*columns, "was_id", "was", "was_reason"], _compared(archive, policy, selection)
    )


def _arrivals(archive: Archive, selection: Selection) -> Iterator[Entry]:
    """All partitions' rows in one order, since lockouts span them."""
    partitions = [
        observed_entries(archive, number, selection) for number in range(archive.partitions)
    ]
    return iter(heapq.merge(*partitions, key=lambda entry: entry.now))


def _compared(archive: Archive, policy: Policy, selection: Selection) -> Iterator[pl.DataFrame]:
    stored = None
    for decisions in _decided(archive, policy, selection):
        if stored is None:
            # Only now, so that it reaches at least as far as the observations do.
            stored = _StoredDecisions(archive, policy)
        yield stored.beside(keyed_frame(decisions))


def _decided(archive: Archive, policy: Policy, selection: Selection) -> Iterator[Decisions]:
    """As a daemon would have: on the arrival clock, with Unix time added at the end."""
    engine = Engine(policy)
    lockouts = Lockouts()
    next_id = 1
    for batch, now, wall_offset in _steps(archive, policy, selection):
        decisions = engine.step(batch, now, punctual=True).decisions
        if decisions is not None:
            lockouts.apply(policy.lockout, decisions)
            decisions.id = np.arange(next_id, next_id + len(decisions))
            decisions.time += wall_offset
            next_id += len(decisions)
            yield decisions


def _steps(
    archive: Archive, policy: Policy, selection: Selection
) -> Iterator[tuple[Batch, float, float]]:
    """Rows, the time that they take the engine to, and the wall clock's offset until then."""
    left_out: Counter[str] = Counter()
    wall_offset = 0.0
    between_steps = groupby(_arrivals(archive, selection), lambda entry: entry.wall_offset)
    for piece in (own for _, entries in between_steps for own in alike_pieces(archive, entries)):
        if piece[0].wall_offset != wall_offset:
            yield NOTHING, piece[0].now, wall_offset
            wall_offset = piece[0].wall_offset
        table = table_of(archive, piece, [entry.now for entry in piece])
        table = table.without(selection.ignored)
        if table.classes != policy.fusion.classes and table.batch.posterior is not None:
            table = table.fitted_to(policy)
        usable = np.ones(len(table.batch), bool)
        for fault in faults(policy, table.batch):
            left_out[fault.message] += int((fault.rows & usable).sum())
            usable &= ~fault.rows
        for name, other in of_other_versions(table.batch, policy.experts).items():
            left_out[f"they are of another version of {name}"] += int((other & usable).sum())
            usable &= ~other
        if usable.any():
            yield table[usable].fitted_to(policy).batch, piece[-1].now, wall_offset
    yield NOTHING, END_OF_TIME, wall_offset
    for message, count in left_out.items():
        log.warning("%d observations are left out: %s", count, message)


class _StoredDecisions:
    """Holds just those stored decisions that are near in time to the ones being made.

    Sliding windows are matched on the time of the hop, and attempt windows on their start. The
    order of issue is only roughly that order, and a partition may have fallen far behind. So a
    first pass notes, for each piece, the earliest time in it or in any later one.
    """

    def __init__(self, archive: Archive, policy: Policy) -> None:
        window = policy.window
        self._on = "instant" if window.kind == "sliding" else "start"
        self._length = round(policy.longest_window_seconds * 1e6)
        self._tolerance = round((window.hop_seconds or window.seconds) * 1e6 / 2)
        earliest = [self._times(frame).min() for frame in stored_frames(archive)]
        self._earliest_unread = np.minimum.accumulate(earliest[::-1]).tolist()  # the next is last
        self._unread = stored_frames(archive)
        self._held = stored_frame(Engine(policy).nothing())

    def _times(self, frame: pl.DataFrame) -> Ints:
        return frame[self._on].to_numpy()

    def beside(self, frame: pl.DataFrame) -> pl.DataFrame:
        times = self._times(frame)
        # A window that is decided later than these may have started up to its length before them.
        recent = pl.col(self._on) >= times.min() - self._length - self._tolerance
        parts = [self._held.filter(recent)]
        while self._next_time() <= times.max() + self._tolerance:
            self._earliest_unread.pop()
            parts.append(next(self._unread, self._held.clear()).filter(recent))
        self._held = pl.concat(parts)
        stored = self._held.select("attempt", "asks", self._on, "was_id", "was", "was_reason")
        matched = frame.sort(self._on).join_asof(
            stored.sort(self._on),
            on=self._on,
            by=["attempt", "asks"],
            strategy="nearest",
            tolerance=self._tolerance,
            check_sortedness=False,
        )
        return matched.sort("id")

    def _next_time(self) -> float:
        return self._earliest_unread[-1] if self._earliest_unread else math.inf
