"""A whole table through the engine, for replay, training and evaluation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fusiond.engine.arrays import (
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


def rows_judged(policy: Policy, batch: Batch, decisions: Decisions) -> Rows:
    """The rows behind each of `decide(policy, batch)`, to judge again or to learn from."""
    codes, attempts = batch.attempt.codes, len(batch.attempt.names)
    order, sizes = grouping_order(codes, attempts), np.bincount(codes, minlength=attempts)
    attempt = codes[decisions.window]
    time = np.zeros(len(batch), np.int64) if batch.time is None else microseconds(batch.time[order])
    earlier = count_below(time, sizes, attempt, microseconds(decisions.start))
    index = order[ranges(starts_of(sizes)[attempt] + earlier, decisions.rows)]
    columns: dict[str, Any] = {n: c[index] for n, c in opinion_columns(policy, batch).items()}
    if batch.claim is not None:
        columns |= {
            "claim": batch.claim.codes[index],
            "claims": objects([*batch.claim.names, None]),
        }
    return Rows(decisions.rows, **columns)


def windows_of(policy: Policy, batch: Batch) -> tuple[Rows, Decisions]:
    """The rows of every window that the policy decides, and those decisions, in one order."""
    decisions = decide(policy, batch)
    return rows_judged(policy, batch, decisions), decisions
