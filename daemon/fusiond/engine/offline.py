"""A whole table through the engine, for replay, training and evaluation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fusiond.engine.arrays import (
    Ints,
    count_below,
    grouping_order,
    microseconds,
    objects,
    ranges,
    starts_of,
)
from fusiond.engine.batch import NOTHING, Batch
from fusiond.engine.decisions import Decisions
from fusiond.engine.engine import END_OF_TIME, Engine
from fusiond.engine.policy import Policy
from fusiond.engine.rows import Rows, opinion_columns

_ROWS_AT_ONCE = 1 << 19


def decide(policy: Policy, batch: Batch) -> Decisions:
    """Every decision on a valid batch, before lockout. Rows with no time arrive at time 0."""
    engine = Engine(policy)
    made = [decisions for decisions in _run(engine, batch) if decisions is not None]
    decisions = Decisions.join(made) if made else engine.nothing()
    decisions.id = np.arange(1, len(decisions) + 1)
    return decisions


def _run(engine: Engine, batch: Batch) -> Iterator[Decisions | None]:
    for start in range(0, len(batch), _ROWS_AT_ONCE):
        part = batch[start : start + _ROWS_AT_ONCE] if len(batch) > _ROWS_AT_ONCE else batch
        now = 0.0 if part.time is None else float(part.time[-1])
        yield engine.step(part, now, punctual=True).decisions
    yield engine.step(NOTHING, END_OF_TIME, punctual=True).decisions


def rows_behind(batch: Batch, decisions: Decisions) -> Ints:
    """Which rows of the batch each of its decisions judged, window after window."""
    codes, attempts = batch.attempt.codes, len(batch.attempt.names)
    order, sizes = grouping_order(codes, attempts), np.bincount(codes, minlength=attempts)
    attempt = codes[decisions.window]
    starts = starts_of(sizes)[attempt]
    if batch.time is not None:
        time = microseconds(batch.time[order])
        starts += count_below(time, sizes, attempt, microseconds(decisions.start))
    return order[ranges(starts, decisions.rows)]


def rows_at(policy: Policy, batch: Batch, index: Ints, sizes: Ints) -> Rows:
    """Those rows as windows of these sizes, to judge again or to learn from."""
    columns: dict[str, Any] = {n: c[index] for n, c in opinion_columns(policy, batch).items()}
    if batch.claim is not None:
        columns["claim"] = batch.claim.codes[index]
        columns["claims"] = objects([*batch.claim.names, None])
    return Rows(sizes, **columns)
