"""At which rows a window is looked at before its time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Ints, ranks_within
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


def looks(policy: Policy, tally: Ints, arrival: Arrival, columns: Columns) -> Iterator[Check]:
    """In the order in which to take them. `tally` counts each slot's scores, by expert."""
    if policy.looks_by_margin:
        yield from _as_evidence_grows(policy, tally, arrival, columns)
    elif len(policy.looks):
        completing = _reached(policy, tally, arrival, columns)
        for look, row in enumerate(completing):
            yield Check(look, np.arange(len(row)), row)


def _as_evidence_grows(
    policy: Policy, tally: Ints, arrival: Arrival, columns: Columns
) -> Iterator[Check]:
    """At each row that helps. They thin out, so that a long window costs no more for each row."""
    expert = columns["expert"]
    rows, window, cells, before, after = _count(policy, tally, arrival, columns)
    matchers = policy.has_role["matcher"]
    heard = after >= policy.min_counts[:, None]
    ready = heard[policy.required].all(0) & (heard[matchers].sum(0) >= policy.min_experts)
    ready &= after[matchers].max(0, initial=0) >= FEWEST_FRAMES
    if not ready.any():
        return
    number = before.ravel()[cells] + ranks_within(cells, before.size) + 1
    step = np.maximum((1 << np.log2(number).astype(int)) // _LOOKS_PER_DOUBLING, 1)
    own = expert[rows]
    lean = (columns["score"][rows] - policy.neutral[own]) * policy.direction[own]
    helps = ~(lean <= 0) | (matchers[own] & policy.task.needs_posteriors)
    helps &= ~policy.has_role["shadow"][own]
    is_enough = (number >= FEWEST_FRAMES) | (len(policy.names) > 1)
    chosen = (helps & is_enough & ready[window] & (number % step == 0)).nonzero()[0]
    window = window[chosen]
    row = rows[chosen] - arrival.starts[window]
    # Most windows that pass at all pass their first look, which spares them the others.
    is_first = np.diff(window, prepend=-1) > 0
    yield Check(0, window[is_first], row[is_first])
    yield Check(0, window[~is_first], row[~is_first])


def _count(
    policy: Policy, tally: Ints, arrival: Arrival, columns: Columns
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Add the rows that count to the tally, which is slots by experts.

    Returns those rows, each one's window and cell, and the tally before and after, as experts by
    windows.
    """
    expert = columns["expert"]
    # A badge gives no score, but a look may be waiting for it.
    rows = (~np.isnan(columns["score"]) | policy.has_role["claim"].take(expert)).nonzero()[0]
    window = arrival.window[rows]
    cells = expert[rows].astype(np.intp) * len(arrival.slots) + window
    before = tally[arrival.slots].T
    after = before + np.bincount(cells, minlength=before.size).reshape(before.shape)
    tally[arrival.slots] = after.T
    return rows, window, cells, before, after


def _reached(policy: Policy, tally: Ints, arrival: Arrival, columns: Columns) -> list[Ints]:
    """For each of a model's looks, which of each window's new rows completes its counts.

    If none does, that is the window's number of new rows.
    """
    sizes = arrival.sizes
    expert = columns["expert"]
    rows, window, cells, before, after = _count(policy, tally, arrival, columns)
    completing = []
    number = None  # of each counted row, among its expert's in its window; worked out if needed
    for goal in policy.looks[:, :, None]:
        completed = (after >= goal).all(0) & (before < goal).any(0)
        if not completed.any():
            completing.append(sizes)
            continue
        if number is None:
            number = before.ravel()[cells] + ranks_within(cells, before.size) + 1
        hit = (number == goal[:, 0].take(expert[rows])).nonzero()[0]
        latest = np.zeros(len(sizes), np.intp)
        np.maximum.at(latest, window[hit], rows[hit])
        completing.append(np.where(completed, latest - arrival.starts, sizes))
    return completing
