"""Makes the stored decisions again, each entry under the policy that it ran under.

The stored decisions lead. For each piece of them, every partition's timeline is run just far
enough to have made them again, so memory does not grow with the length of the history.

Locks and lockouts are taken from the record and not worked out again. They depend on what the
entries do not hold: decisions since pruned or forgotten, counts that were cleared, and the order in
which partitions issued their decisions.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import (
    DEFAULT_ROUTE,
    OUTCOMES,
    REASON_NAMES,
    REJECT,
    Decisions,
    Legend,
    Reason,
)
from fusiond.errors import InputError
from fusiond.history.archive import Archive
from fusiond.history.comparison import Comparison, keyed_frame, stored_frames
from fusiond.history.facts import stored_facts
from fusiond.history.merging import decided_again
from fusiond.history.pieces import entry_pieces, page_groups
from fusiond.history.traces import endings
from fusiond.tables.write import decisions_frame
from fusiond.timeline.entries import Entry, Timeline, public_ids

_KEY = ["window", "instant", "step"]
_FROM_THE_RECORD = [REASON_NAMES[Reason.LOCKED_OUT], REASON_NAMES[Reason.LOCKED]]


@dataclass
class _Gap:
    """Where `forget` erased a sliding window's decisions: between these two Unix times."""

    after: float
    before: float = math.inf


_Gaps = dict[int, list[_Gap]]  # by window


def reproduce(archive: Archive, policy_name: str | None = None) -> Comparison:
    """With a name, only that policy's decisions are given."""
    # These fix where they end before the decisions do, so that none outruns its stored decision.
    reruns = [_Rerun(archive, partition) for partition in range(archive.partitions)]
    shapes: dict[Legend, Decisions] = {}
    with_endings: set[tuple[int, int]] = set()
    upgraded = -math.inf
    for stored in page_groups(archive):
        if stored.legend.by_earlier_release:
            upgraded = max(upgraded, float(stored.time.max()))
        shapes[stored.legend] = stored[np.zeros(0, np.intp)]
        with_endings.update(_windows_of(stored[endings(stored)], archive.partitions))
    if not shapes:
        raise InputError("there are no decisions to compare")
    columns = dict.fromkeys(n for none in shapes.values() for n in decisions_frame(none).columns)
    names = {legend.route for legend in shapes}
    for (partition, window), gaps in _gaps(archive, with_endings).items():
        reruns[partition].gaps[window] = gaps
    frames = _compared(archive, reruns)
    if policy_name is not None:
        if policy_name not in names:
            raise InputError(f"no decision is stored under a policy named {policy_name!r}")
        frames = (frame.filter(pl.col("policy_name") == policy_name) for frame in frames)
    if names != {DEFAULT_ROUTE}:
        columns["policy_name"] = None
    return Comparison([*columns, "was", "was_reason"], frames, upgraded)


def _windows_of(decisions: Decisions, partitions: int) -> list[tuple[int, int]]:
    return list(zip((decisions.id % partitions).tolist(), decisions.window.tolist(), strict=True))


def _gaps(archive: Archive, windows: set[tuple[int, int]]) -> dict[tuple[int, int], list[_Gap]]:
    """Around each ending, from the decision before it to the one after it."""
    gaps: defaultdict[tuple[int, int], list[_Gap]] = defaultdict(list)
    if not windows:
        return gaps
    last_kept = dict.fromkeys(windows, -math.inf)
    for decision in stored_facts(archive):
        window = (decision.id % archive.partitions, decision.window)
        if window not in windows:
            continue
        found = gaps[window]
        in_gap = bool(found) and found[-1].before == math.inf
        if not decision.is_ending:
            last_kept[window] = decision.time
            if in_gap:
                found[-1].before = decision.time
        elif not in_gap:
            found.append(_Gap(after=last_kept[window]))
    return gaps


def _compared(archive: Archive, reruns: list["_Rerun"]) -> Iterator[pl.DataFrame]:
    """In the order of issue. One that matches no stored decision comes as soon as that is sure."""
    for issued in stored_frames(archive):
        stored = issued.drop("attempt", "start").with_row_index("order")
        matched = []
        for partition, rerun in enumerate(reruns):
            own = stored.filter(pl.col("was_id") % len(reruns) == partition)
            for frame in rerun.beside(own):
                matched.append(frame.filter(pl.col("was").is_not_null()))
                yield frame.filter(pl.col("was").is_null())
        if matched:
            yield _as_issued(pl.concat(matched, how="diagonal").sort("order"))
    for rerun in reruns:
        yield from rerun.remainder()


def _as_issued(frame: pl.DataFrame) -> pl.DataFrame:
    locked_out = pl.col("was_reason").is_in(_FROM_THE_RECORD)
    return frame.with_columns(
        id="was_id",
        outcome=pl.when(locked_out).then(pl.lit(OUTCOMES[REJECT])).otherwise("outcome"),
        reason=pl.when(locked_out).then("was_reason").otherwise("reason"),
    )


class _Rerun:
    """One partition's timeline, run again as far as it is asked to."""

    def __init__(self, archive: Archive, partition: int) -> None:
        self._archive = archive
        self._partition = partition
        self._entries = archive.entries(partition)
        self._next = next(self._entries, None)
        self._timeline = Timeline(archive.policy)
        if self._next is not None:
            self._first = self._next
        self._waiting: list[pl.DataFrame] = []  # what the last entry made, until it is matched
        self.gaps: _Gaps = {}

    def beside(self, stored: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Run up to the entry that made the last of these, and join what it makes with them.

        That entry may have made more, whose stored forms come with the next call.
        """
        if stored.is_empty():
            return
        last_id = stored["was_id"][-1] // self._archive.partitions
        stored = stored.unique(_KEY, keep="first")
        for frame in self._run(last_id):
            yield frame.join(stored, on=_KEY, how="left")
        for index, frame in enumerate(self._waiting):
            yield frame.join(stored, on=_KEY, how="inner")
            self._waiting[index] = frame.join(stored, on=_KEY, how="anti")

    def remainder(self) -> Iterator[pl.DataFrame]:
        yield from self._run(math.inf)
        yield from self._waiting

    def _run(self, last_id: float) -> Iterator[pl.DataFrame]:
        """Apply the entries that began by that id. The decisions of the last are left waiting."""
        last: list[Entry] = []
        for piece in entry_pieces(self._entries_to(last_id)):
            yield from self._waiting
            self._waiting = []
            yield from self._frames(last + piece[:-1])
            last = piece[-1:]
        self._waiting += self._frames(last)

    def _entries_to(self, last_id: float) -> Iterator[Entry]:
        while self._next is not None and self._next.first_id <= last_id:
            yield self._next
            self._next = next(self._entries, None)

    def _frames(self, entries: list[Entry]) -> list[pl.DataFrame]:
        alike: defaultdict[Legend, list[Decisions]] = defaultdict(list)
        for decisions in self._apply(entries):
            alike[decisions.legend].append(decisions)
        return [keyed_frame(Decisions.join(parts)) for parts in alike.values()]

    def _apply(self, entries: list[Entry]) -> Iterator[Decisions]:
        for made in decided_again(self._timeline, entries, self._archive.policy):
            made.id = public_ids(made.id, self._partition, self._archive.partitions)
            # The first rows of the oldest windows may have been pruned.
            whole = (made.window >= self._first.first_row) | (made.start > self._first.now)
            if self.gaps:
                whole &= ~self._in_gaps(made)
            if whole.all():
                yield made
            elif whole.any():
                yield made[whole]

    def _in_gaps(self, made: Decisions) -> Bools:
        """These hops judged a forgotten person's rows too, so what is left says nothing."""
        inside = np.zeros(len(made), bool)
        for window in self.gaps.keys() & made.window.tolist():
            for gap in self.gaps[window]:
                inside |= (
                    (made.window == window) & (gap.after < made.time) & (made.time < gap.before)
                )
        return inside
