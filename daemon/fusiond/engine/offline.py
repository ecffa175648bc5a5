"""A whole table through the engine, for replay, training and evaluation."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fusiond.columns.arrays import (
    Ints,
    count_below,
    grouping_order,
    microseconds,
    objects,
    ranges,
    starts_of,
)
from fusiond.columns.batch import NOTHING, Batch, Coded
from fusiond.columns.decisions import Decisions, Reason
from fusiond.engine.engine import END_OF_TIME, Engine
from fusiond.fusion.rows import Rows, opinion_columns, without_ignored
from fusiond.fusion.spellings import with_one_spelling
from fusiond.policy.schema import Policy

_ROWS_AT_ONCE = 1 << 18


def decide(policy: Policy, batch: Batch) -> Decisions:
    """Every decision on a valid batch, before lockout. Rows with no time arrive at time 0."""
    run = _attempt_by_attempt if batch.time is None and _is_grouped(batch) else _in_time
    made = [decisions for decisions in run(policy, batch) if decisions is not None]
    decisions = Decisions.join(made) if made else Engine(policy).nothing()
    if (np.diff(decisions.time) < 0).any():
        decisions = decisions[decisions.time.argsort(kind="stable")]
    decisions.id = np.arange(1, len(decisions) + 1)
    return decisions


def final_decisions(policy: Policy, batch: Batch) -> Decisions:
    """One for each window: without the step-ups that a later decision followed."""
    decisions = decide(policy, batch)
    if not policy.second_step:
        return decisions
    asks = decisions.reason == Reason.STEP_UP
    return decisions[~(asks & np.isin(decisions.window, decisions.window[~asks]))]


def _is_grouped(batch: Batch) -> bool:
    codes = batch.attempt.codes
    return bool((codes[1:] >= codes[:-1]).all())


def _in_time(policy: Policy, batch: Batch, first_row: int = 0) -> Iterator[Decisions | None]:
    engine = Engine(policy, timeless=batch.time is None)
    engine.rows_seen = first_row
    for start, stop in pairwise(_cuts(batch)):
        part = batch[start:stop] if stop - start < len(batch) else batch
        now = 0.0 if part.time is None else float(part.time[-1])
        yield engine.step(part, now, punctual=True).decisions
    yield engine.step(NOTHING, END_OF_TIME, punctual=True).decisions


def _cuts(batch: Batch) -> list[int]:
    if len(batch) <= 2 * _ROWS_AT_ONCE:
        return sorted({0, len(batch)})
    return [*range(0, len(batch), _ROWS_AT_ONCE), len(batch)]


def _attempt_by_attempt(policy: Policy, batch: Batch) -> Iterator[Decisions | None]:
    """Attempts share no state, so a few can be seen to their end while they are in the cache."""
    codes = batch.attempt.codes
    cuts = np.unique(codes.searchsorted(codes[::_ROWS_AT_ONCE])).tolist()
    for start, stop in pairwise([*cuts, len(batch)]):
        yield from _in_time(policy, batch[start:stop], start)


def rows_behind(batch: Batch, decisions: Decisions) -> Ints | slice:
    """Which rows of the batch each of its decisions judged, window after window."""
    grouped = _is_grouped(batch)
    codes = batch.attempt.codes
    attempts = len(batch.attempt.names)
    whole = decisions.rows.sum() == len(batch) and len(decisions) == attempts
    if grouped and whole and (decisions.window == starts_of(decisions.rows)).all():
        return slice(None)
    order = grouping_order(codes, attempts)
    sizes = np.bincount(codes, minlength=attempts)
    attempt = codes[decisions.window]
    starts = starts_of(sizes)[attempt]
    if batch.time is not None:
        time = microseconds(batch.time[order])
        starts += count_below(time, sizes, attempt, microseconds(decisions.start))
        # Several windows may have opened at one instant.
        place_of = np.empty_like(order)
        place_of[order] = np.arange(len(order))
        starts = np.maximum(starts, place_of[decisions.window])
    return order[ranges(starts, decisions.rows)]


def rows_at(
    policy: Policy, batch: Batch, index: Ints | slice, sizes: Ints, fates: Ints | None = None
) -> Rows:
    """Those rows as windows of these sizes, to judge again or to learn from."""
    columns: dict[str, Any] = {n: c[index] for n, c in opinion_columns(policy, batch).items()}
    if batch.age is not None or batch.time is not None:
        arrival = np.zeros(len(batch)) if batch.time is None else batch.time
        columns["time"] = microseconds(arrival[index])
    if batch.end is not None:
        columns["end"] = batch.end[index]
    names = []
    if batch.claim is not None:
        columns["claim"] = batch.claim.codes[index]
        names = batch.claim.names
    if batch.candidate is not None and "candidate" in columns:
        # One numbering for both, with the claims first, so that their codes stay as they are.
        people = Coded.of([*names, *batch.candidate.names])
        recode = np.append(people.codes[len(names) :], np.int32(-1))
        columns["candidate"] = recode[columns["candidate"]]
        names = people.names
    if fates is not None:
        columns = without_ignored(columns | {"fate": fates[index]})
        del columns["fate"]
    return with_one_spelling(policy, Rows(sizes, claims=objects([*names, None]), **columns))
