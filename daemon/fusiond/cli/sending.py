"""Streams a table to a daemon, as if from its experts."""

import math
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.batch import QUALIFIERS, Batch
from fusiond.columns.records import or_none
from fusiond.history.lists import candidate_lists, has_opinion
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.tables.versions import sole_version
from fusiond_client import Expert, FusiondError, RefusedError, UnreachableError

_ROWS_AT_ONCE = 50_000


def send_table(
    table: Table, endpoint: str | None, credentials: Path | None, policy: Policy | None, paced: bool
) -> tuple[int, Counter[str]]:
    """Returns how many observations were sent, and how many were refused for each cause."""
    # With no times, an attempt's rows belong in one window, so they must not lie far apart.
    batch = table.batch if table.batch.time is not None else table.by_attempt().batch
    batch = batch[_says_something(batch, policy)]
    pace = batch.time if paced else None
    refusals: list[FusiondError] = []
    with ExitStack() as stack:
        experts = {}
        for name in batch.expert.names:
            required = policy.experts[name].version if policy else None
            experts[name] = Expert(
                name,
                endpoint,
                credentials=credentials,
                version=required or sole_version(batch, name),
                buffer=2 * _ROWS_AT_ONCE,
                on_error=refusals.append,
            )
            stack.callback(_abandon, experts[name])
        began = time.monotonic()
        for start, stop in pairwise(_cuts(len(batch), pace)):
            if pace is not None:
                time.sleep(max(0, began + pace[start] - pace[0] - time.monotonic()))
            part = batch[start:stop]
            for code, name in enumerate(part.expert.names):
                _publish(experts[name], part[part.expert.codes == code], table.classes)
            for expert in experts.values():
                # Unpaced, no expert may get far ahead of the others.
                if pace is None or stop == len(batch) or expert.pending > _ROWS_AT_ONCE:
                    _flush(expert, start)
    causes: Counter[str] = Counter()
    for error in refusals:
        if isinstance(error, RefusedError) and error.count:
            causes[str(error)] += error.count
    return len(batch), causes


def _says_something(batch: Batch, policy: Policy | None) -> Bools:
    said = has_opinion(batch)
    if batch.claim is not None:
        said |= (batch.claim.codes >= 0) & _from_badge_reader(batch, policy)
    if batch.end is not None:
        said |= batch.end
    return said


def _from_badge_reader(batch: Batch, policy: Policy | None) -> Bools:
    """With no policy to say so, it is an expert that never gives an opinion."""
    if policy is None:
        return ~np.isin(batch.expert.codes, batch.expert.codes[has_opinion(batch)])
    is_reader = np.array([policy.experts[name].role == "claim" for name in batch.expert.names])
    found: Bools = is_reader[batch.expert.codes]
    return found


def _cuts(length: int, pace: Floats | None) -> list[int]:
    """Rows go out together if they are of one millisecond, or else many thousands at a time."""
    cuts = np.arange(0, length, _ROWS_AT_ONCE)
    if pace is not None:
        cuts = np.union1d(cuts, np.diff((pace * 1000).round()).nonzero()[0] + 1)
    return [*cuts.tolist(), length]


def _publish(expert: Expert, batch: Batch, classes: tuple[str, ...]) -> None:
    in_use = batch.columns()
    columns: dict[str, Any] = {}
    for name in in_use.keys() & {"score", *QUALIFIERS}:
        gaps = np.isnan(in_use[name]).any()
        columns[name] = or_none(in_use[name]) if gaps else in_use[name]
    if batch.posterior is not None:
        rows = batch.posterior.tolist()
        columns["posterior"] = [None if math.isnan(row[0]) else row for row in rows]
        columns["classes"] = classes
    if batch.gallery is not None:
        columns["candidates"] = candidate_lists(batch)
        columns["gallery"] = batch.gallery
    if batch.age is not None:
        columns["time"] = time.time() - np.nan_to_num(batch.age).astype(float)
    claims = None if batch.claim is None else batch.claim.tolist()
    expert.publish_many(batch.attempt.tolist(), claim=claims, end=batch.end, **columns)


def _flush(expert: Expert, sent: int) -> None:
    try:
        expert.flush()
    except UnreachableError as error:
        raise UnreachableError(f"stopped after {sent:,} observations: {error}") from None


def _abandon(expert: Expert) -> None:
    """All is flushed by now, unless an error is already on its way to the user."""
    with suppress(UnreachableError):
        expert.close(0)
