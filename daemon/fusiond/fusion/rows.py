"""The rows of many windows, in the policy's terms: what gets judged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusiond.columns.arrays import Bools, Column, Floats, Ints, Objects, microseconds
from fusiond.columns.batch import QUALIFIERS, Batch
from fusiond.policy.schema import Policy

Columns = dict[str, Column]

# A row's *fate* is what engine/visits.py made of it: some of these bits, or -1 for none.
IGNORED = 1  # it is somebody else's
DOUBTED = 2  # a window that ends with it does not accept
REPEATED = 4  # its visit has had its accept
_BLANKS = {"score": np.nan, "gallery": np.nan, "age": np.nan, "claim": -1, "end": False}


@dataclass
class Rows:
    """Windows end to end, each in arrival order. `sizes` has a row per window.

    Change one only by `replace`, since it remembers what follows from its columns.
    """

    sizes: Ints
    expert: Ints  # index into the policy's experts
    score: Floats  # NaN if the row gives no opinion; a posterior's first item; a list's best
    posterior: Floats | None = None  # only in identification
    density: Floats | None = None
    quality: Floats | None = None
    variance: Floats | None = None
    time: Ints | None = None  # of arrival, in microseconds; left out where nothing needs it
    age: Floats | None = None
    end: Bools | None = None
    claim: Ints | None = None  # index into `claims`, whose last item is None
    claims: Objects | None = None
    gallery: Floats | None = None
    # Rows by the longest list, best first. Names are indexes into `claims` too, or -1.
    candidate: Ints | None = None
    candidate_score: Floats | None = None

    def named(self, codes: Ints) -> Objects:
        if self.claims is None:
            return np.full(len(codes), None, object)
        return self.claims[codes]

    @cached_property
    def window(self) -> Ints:
        """Of each row."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def cell(self) -> Ints:
        """Of each row: its place in a flattened table of experts by windows."""
        cell: Ints = np.multiply(self.expert, len(self.sizes), dtype=np.intp)
        cell += self.window
        return cell

    @cached_property
    def captured(self) -> Ints:
        """In microseconds. A row that states no age was captured as it arrived."""
        assert self.time is not None
        return capture_times(self.time, self.age)

    @property
    def scored(self) -> Bools:
        return ~np.isnan(self.score)

    def ended(self, experts: int) -> Bools:
        """Experts by windows: which have said `end`."""
        ended = np.zeros((experts, len(self.sizes)), bool)
        if self.end is not None:
            ended.put(self.cell[self.end], True)
        return ended

    @property
    def strength(self) -> Floats:
        """One number for each opinion: its score, or its highest posterior."""
        if self.posterior is None:
            return self.score
        strength: Floats = np.fmax(self.score, self.posterior.max(1))
        return strength


def capture_times(time: Ints, age: Floats | None) -> Ints:
    return time if age is None else time - microseconds(np.fmax(age, 0, dtype=float))


def has_fate(fates: Ints, bit: int) -> Bools:
    return (fates > 0) & (fates & bit > 0)


def without_ignored(columns: Columns) -> Columns:
    """An ignored row keeps its place in its window, but says nothing."""
    if "fate" not in columns:
        return columns
    ignored = has_fate(columns["fate"], IGNORED)
    given = _BLANKS.keys() & columns.keys()
    return columns | {name: np.where(ignored, _BLANKS[name], columns[name]) for name in given}


def expert_codes(policy: Policy, batch: Batch) -> Ints:
    """Each row's expert, as an index into the policy's."""
    index = np.array([policy.names.index(name) for name in batch.expert.names], np.uint8)
    return index.take(batch.expert.codes)


def opinion_columns(policy: Policy, batch: Batch) -> Columns:
    """A valid batch as the columns of `Rows`, but for claims and arrival times.

    Its candidates are still indexes into the batch's own names.
    """
    experts = expert_codes(policy, batch)
    columns: Columns = {"expert": experts, "score": _within_range(policy, experts, batch.score)}
    if batch.posterior is not None:
        posterior = batch.posterior.clip(0, None)
        posterior /= posterior.sum(1, keepdims=True)
        stand_in, kept = policy.task.opinions(posterior)
        columns["score"] = np.where(np.isnan(batch.score), stand_in, columns["score"])
        if kept is not None:
            columns["posterior"] = kept
    if batch.gallery is not None:
        columns |= _lists(policy, batch, columns)
    for name in (*QUALIFIERS, "age", "gallery"):
        column = getattr(batch, name)
        if column is not None:
            columns[name] = column
    return columns


def _lists(policy: Policy, batch: Batch, columns: Columns) -> Columns:
    """An empty list is an opinion too: that it is nobody. Its score is its expert's threshold."""
    assert batch.gallery is not None
    experts = columns["expert"]
    best = policy.neutral[experts]
    lists: Columns = {}
    if batch.candidate is not None and batch.candidate_score is not None:
        names = batch.candidate.codes
        scores = np.where(names >= 0, batch.candidate_score, np.nan)
        badness = scores * np.where(policy.gives_distance[experts], 1.0, -1.0)[:, None]
        badness[names < 0] = np.inf
        if (badness[:, 1:] < badness[:, :-1]).any():
            order = badness.argsort(axis=1, kind="stable")
            names = np.take_along_axis(names, order, axis=1)
            scores = np.take_along_axis(scores, order, axis=1)
        if names.shape[1]:
            lists = {"candidate": names, "candidate_score": scores}
            best = np.where(names[:, 0] >= 0, scores[:, 0], best)
    return lists | {"score": np.where(np.isnan(batch.gallery), columns["score"], best)}


def _within_range(policy: Policy, experts: Ints, scores: Floats) -> Floats:
    """Rounding can put a probability a hair outside 0 to 1, which validation lets pass."""
    outside = (scores < 0) | (scores > 1)
    if not np.count_nonzero(outside) or policy.raw.all():
        return scores
    return np.where(policy.raw.take(experts), scores, scores.clip(0, 1))
