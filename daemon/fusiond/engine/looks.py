"""At which rows a window is looked at before its time."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, ranks_within
from fusiond.engine.feed import Arrival
from fusiond.fusion.margins import FEWEST_FRAMES
from fusiond.fusion.rows import Columns
from fusiond.policy.schema import Policy

_LOOKS_PER_DOUBLING = 8


class Check(NamedTuple):
    """Windows to judge, each up to one of its new rows. A window may come several times."""

    look: int | None  # None for the final judgement
    window: Ints  # index into the arrival's, ascending
    row: Ints  # among that window's new rows


class _Counts:
    """Adds an arrival's scores to a tally, which is slots by experts."""

    def __init__(self, policy: Policy, tally: Ints, arrival: Arrival, columns: Columns) -> None:
        # A badge gives no score, but a look may be waiting for it.
        is_badge = policy.has_role["claim"].take(columns["expert"])
        self.rows = (~np.isnan(columns["score"]) | is_badge).nonzero()[0]
        self.never = len(arrival.order)
        # Of each of those rows.
        self.expert = columns["expert"][self.rows].astype(np.intp)
        self.window = arrival.window[self.rows]
        self._cells = self.expert * len(arrival.slots) + self.window
        # Experts by windows.
        self.before = tally[arrival.slots].T
        added = np.bincount(self._cells, minlength=self.before.size)
        self.after = self.before + added.reshape(self.before.shape)
        tally[arrival.slots] = self.after.T

    @cached_property
    def number(self) -> Ints:
        """Of each counted row, among its expert's in its window, from 1."""
        earlier = self.before[self.expert, self.window]
        number: Ints = earlier + ranks_within(self._cells, self.before.size) + 1
        return number

    def reaching(self, goal: Ints) -> Ints:
        """Experts by windows: the row that brings each to its goal; -1 if it was there already."""
        row = np.where(self.before >= goal[:, None], -1, self.never)
        hit = (self.number == goal[self.expert]).nonzero()[0]
        row[self.expert[hit], self.window[hit]] = self.rows[hit]
        return row


def looks(policy: Policy, tally: Ints, arrival: Arrival, columns: Columns) -> Iterator[Check]:
    """In the order in which to take them. `tally` counts each slot's scores, by expert."""
    if policy.looks_by_margin or len(policy.looks):
        counts = _Counts(policy, tally, arrival, columns)
        if policy.looks_by_margin:
            yield from _as_evidence_grows(policy, counts, arrival, columns["score"])
        else:
            yield from _as_the_model_says(policy, counts, arrival)


def _as_the_model_says(policy: Policy, counts: _Counts, arrival: Arrival) -> Iterator[Check]:
    """Each at the row that completes its counts."""
    for look, goal in enumerate(policy.looks):
        was_short = (counts.before < goal[:, None]).any(0)
        window = (was_short & (counts.after >= goal[:, None]).all(0)).nonzero()[0]
        if len(window):
            yield Check(look, window, (counts.reaching(goal).max(0) - arrival.starts)[window])


def _as_evidence_grows(
    policy: Policy, counts: _Counts, arrival: Arrival, scores: Floats
) -> Iterator[Check]:
    """At each row that helps. They thin out, so that a long window costs no more for each row."""
    if counts.after.max() < FEWEST_FRAMES:
        return
    number = counts.number
    expert = counts.expert
    step = np.maximum((1 << np.log2(number).astype(int)) // _LOOKS_PER_DOUBLING, 1)
    lean = (scores[counts.rows] - policy.neutral[expert]) * policy.direction[expert]
    helps = ~(lean <= 0) | (policy.has_role["matcher"][expert] & policy.task.needs_posteriors)
    helps &= ~policy.has_role["shadow"][expert]
    could_accept = counts.rows >= _first_with_enough(policy, counts)[counts.window]
    chosen = (helps & could_accept & (number % step == 0)).nonzero()[0]
    window = counts.window[chosen]
    row = counts.rows[chosen] - arrival.starts[window]
    # Most windows that pass at all pass their first look, which spares them the others.
    is_first = begins_a_run(window)
    yield Check(0, window[is_first], row[is_first])
    yield Check(0, window[~is_first], row[~is_first])


def _first_with_enough(policy: Policy, counts: _Counts) -> Ints:
    """For each window, the row from which on it has the experts and frames that an accept needs."""
    matchers = policy.has_role["matcher"]
    if not np.count_nonzero(matchers):
        return np.full(counts.after.shape[1], counts.never)
    heard = counts.reaching(policy.min_counts)
    has_required = heard[policy.required].max(0, initial=-1)
    has_matchers = np.sort(heard[matchers], axis=0)[policy.min_experts - 1]
    has_frames = counts.reaching(np.full(len(matchers), FEWEST_FRAMES))[matchers].min(0)
    first: Ints = np.maximum(has_required, np.maximum(has_matchers, has_frames))
    return first


def begins_a_run(window: Ints) -> Bools:
    """Which items of a `Check` are the first of their window."""
    is_first = np.ones(len(window), bool)
    is_first[1:] = window[1:] != window[:-1]
    return is_first
