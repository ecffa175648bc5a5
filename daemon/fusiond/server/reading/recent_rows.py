"""The observations that reached this daemon lately, late ones included, looked up by attempt.

Keeping a batch costs one reference. It is indexed only if somebody asks, so a daemon that nobody
calls `wait_for` on pays next to nothing.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from fusiond.columns.arrays import Ints, objects
from fusiond.columns.batch import Batch, Coded
from fusiond.fusion.rows import Rows, opinion_columns
from fusiond.fusion.sightings import Sightings, sightings
from fusiond.limits import LOOK_BACK_SECONDS, MAX_RECENT_BATCH_CELLS, MAX_RECENT_ROWS
from fusiond.policy.schema import Policy

_OPENING_SECONDS = 0.5  # the longest that a row takes from here to its window
VISIT_GAP_SECONDS = 1.0  # the longest between frames of somebody who stays
_BATCH_OVERHEAD_ROWS = 50  # a batch's own objects take about as much memory as this many rows
_CELLS_IN_A_ROW = 4  # of posteriors and lists, likewise


class Row(Struct, gc=False):
    """Times are on the daemon's steady clock."""

    arrived: float
    captured: float
    expert: str
    claim: str | None
    scored: bool
    end: bool
    badge: bool  # it is a badge's, and has a claim
    source: "_Arrived"
    place: int

    def sighting(self) -> tuple[bool, str | None]:
        """Whether it shows somebody, as the engine's visits have it, and whom if it says."""
        seen = self.source.sightings
        if seen is None:
            return False, None
        return bool(seen.shown[self.place]), seen.person[self.place]


class _Arrived:
    """One policy's rows of one round."""

    def __init__(self, policy: Policy, batch: Batch, time: float) -> None:
        self.time = time
        self.size = len(batch) + _BATCH_OVERHEAD_ROWS
        self._policy = policy
        self._batch = batch
        self._opinion = batch.score  # NaN where a row has none
        cells = 0
        if batch.posterior is not None:
            self._opinion = np.fmax(self._opinion, batch.posterior[:, 0])
            cells += batch.posterior.size
        if batch.gallery is not None:
            self._opinion = np.fmax(self._opinion, batch.gallery)
        if batch.candidate is not None:
            cells += batch.candidate.codes.size
        self._whole = cells <= MAX_RECENT_BATCH_CELLS
        if self._whole:
            self.size += cells // _CELLS_IN_A_ROW
        else:
            self._batch = replace(batch, posterior=None, candidate=None, candidate_score=None)

    @cached_property
    def sightings(self) -> Sightings | None:
        if not self._whole:
            return None
        batch = self._batch
        columns = opinion_columns(self._policy, batch)
        # Rows index claims and candidates into one list of names.
        claim = batch.claim or Coded([], np.full(len(batch), -1))
        names = list(claim.names)
        if batch.candidate is not None:
            listed = columns["candidate"]
            columns["candidate"] = np.where(listed < 0, -1, listed + len(names))
            names += batch.candidate.names
        sizes = np.array([len(batch)])
        rows = Rows(sizes, claim=claim.codes, claims=objects([*names, None]), **columns)
        return sightings(self._policy, rows)

    @cached_property
    def code_of(self) -> dict[str, int]:
        names = self._batch.attempt.names
        return dict(zip(names, range(len(names)), strict=True))

    def rows_with(self, code: int) -> list[Row]:
        batch = self._batch
        places = (batch.attempt.codes == code).nonzero()[0]
        captured: Iterable[float] = repeat(self.time)
        if batch.age is not None:
            captured = [
                self.time - age if age > 0 else self.time for age in batch.age[places].tolist()
            ]
        experts = _names_at(batch.expert, places)
        claims = [None] * len(places) if batch.claim is None else _names_at(batch.claim, places)
        scored = [not math.isnan(opinion) for opinion in self._opinion[places].tolist()]
        ends = repeat(False) if batch.end is None else batch.end[places].tolist()
        badges: Iterable[bool] = repeat(False)
        if "claim" in self._policy.roles:
            roles = (self._policy.experts[expert].role for expert in experts)
            badges = [r == "claim" and c is not None for r, c in zip(roles, claims, strict=True)]
        columns = (captured, experts, claims, scored, ends, badges, repeat(self), places.tolist())
        return list(map(Row, repeat(self.time), *columns))


def _names_at(column: Coded, places: Ints) -> list[Any]:
    names = column.names
    return [None if code < 0 else names[code] for code in column.codes[places].tolist()]


class RecentRows:
    """Holds every row that arrived after `complete_after`."""

    def __init__(self, now: float) -> None:
        self._batches: deque[_Arrived] = deque()
        self._size = 0
        self.complete_after = now

    def add(self, policy: Policy, batch: Batch, now: float) -> None:
        arrived = _Arrived(policy, batch, now)
        self._batches.append(arrived)
        self._size += arrived.size
        self.trim(now)

    def trim(self, now: float) -> None:
        batches = self._batches
        too_old = now - LOOK_BACK_SECONDS
        while batches and (self._size > MAX_RECENT_ROWS or batches[0].time < too_old):
            dropped = batches.popleft()
            self._size -= dropped.size
            self.complete_after = dropped.time

    def arrived_just_before(self, attempt: str, time: float) -> bool:
        for arrived in reversed(self._batches):
            if arrived.time < time - VISIT_GAP_SECONDS:
                break
            if arrived.time < time and attempt in arrived.code_of:
                return True
        return False

    def of(self, attempt: str, opened: float) -> list[Row]:
        """The attempt's rows from a window's opening on, oldest first.

        A row is noted here a moment before it opens a window, so they start with the last ones to
        arrive at or before that time.
        """
        rows: list[Row] = []
        since = opened - _OPENING_SECONDS
        for arrived in reversed(self._batches):
            if arrived.time < since:
                break
            code = arrived.code_of.get(attempt)
            if code is not None:
                rows += reversed(arrived.rows_with(code))
                if arrived.time <= opened:
                    since = arrived.time
        rows.reverse()
        return rows
