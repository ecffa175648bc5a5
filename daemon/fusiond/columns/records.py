"""Decisions as readers get them: one record each."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from fusiond.columns.arrays import Floats, objects
from fusiond.columns.decisions import OUTCOMES, REASON_NAMES, Decisions, Reason


class ExpertRecord(msgspec.Struct, gc=False):
    count: int
    gated: int
    pooled: float | None


class Record(msgspec.Struct, gc=False):
    id: int
    time: float
    expires: float
    attempt: str
    claim: str | None
    outcome: str
    reason: str
    winner: str | None
    score: float | None
    llr: float | None
    threshold: float | None
    observations: int
    policy: str
    policy_name: str
    visit: int | None
    experts: Any
    needs: tuple[str, ...]


@lru_cache(16)
def _experts_type(names: tuple[str, ...]) -> type:
    """Encodes as a map from name to record, and is quicker to build than a dict."""
    rename = {f"expert{number}": name for number, name in enumerate(names)}
    return msgspec.defstruct("Experts", list(rename), rename=rename, gc=False)


def or_none(numbers: Floats) -> list[Any]:
    """As lists, with None for NaN."""
    missing = np.isnan(numbers)
    if missing.any():
        numbers = np.where(missing, np.array(None), numbers)
    items: list[Any] = numbers.tolist()
    return items


def _needs(decisions: Decisions) -> Iterable[tuple[str, ...]]:
    later = decisions.legend.second_step
    if not later:
        return repeat(())
    return [later if asks else () for asks in (decisions.reason == Reason.STEP_UP).tolist()]


def records(decisions: Decisions) -> list[Record]:
    legend = decisions.legend
    counts = decisions.count.T.tolist()
    gated = decisions.gated.T.tolist()
    pooled = or_none(decisions.pooled.T)
    by_expert = [map(ExpertRecord, *own) for own in zip(counts, gated, pooled, strict=True)]
    # In the order of the record's fields.
    columns = (
        decisions.id.tolist(),
        decisions.time.tolist(),
        decisions.expires.tolist(),
        decisions.attempt.tolist(),
        decisions.claim.tolist(),
        objects(list(OUTCOMES))[decisions.outcome].tolist(),
        REASON_NAMES[decisions.reason].tolist(),
        decisions.winner_names.tolist(),
        or_none(decisions.score),
        or_none(decisions.llr),
        or_none(decisions.threshold),
        decisions.observations.tolist(),
        repeat(legend.policy),
        repeat(legend.route),
        decisions.visit.tolist() if legend.has_visits else repeat(None),
        map(_experts_type(legend.experts), *by_expert),
        _needs(decisions),
    )
    return list(map(Record, *columns))
