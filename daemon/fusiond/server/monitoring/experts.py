"""Running figures on each expert's observations. All are sums over many, never single scores."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Ints
from fusiond.columns.batch import Batch
from fusiond.columns.decisions import Decisions
from fusiond.fusion.pooling import gate_and_calibrate
from fusiond.fusion.rows import Rows, opinion_columns
from fusiond.policy.schema import Policy
from fusiond.server.monitoring.drift import Drift

SCORE_BUCKETS = 10
_RATE_SECONDS = 10.0
_LOG_ODDS = np.log(np.arange(1, SCORE_BUCKETS) / np.arange(SCORE_BUCKETS - 1, 0, -1))


@dataclass(frozen=True, slots=True)
class Activity:
    """What `status` tells of an expert."""

    observations: int = 0
    gated: int = 0
    per_second: float = 0.0
    last_seen: float = np.nan

    def __add__(self, other: "Activity") -> "Activity":
        return Activity(
            self.observations + other.observations,
            self.gated + other.gated,
            self.per_second + other.per_second,
            float(np.fmax(self.last_seen, other.last_seen)),
        )


class ExpertFigures:
    """Counts, rates, score histograms, drift and disagreement, in the policy's order."""

    def __init__(self, policy: Policy, now: float) -> None:
        self._policy = policy
        experts = len(policy.names)
        # Experts by score buckets, then gated, then with no opinion.
        self._tally: Ints = np.zeros((experts, SCORE_BUCKETS + 2), np.int64)
        self.compared: Ints = np.zeros(experts, np.int64)
        self.disagreed: Ints = np.zeros(experts, np.int64)
        self.last_seen = np.full(experts, np.nan)
        self._samples: deque[tuple[float, Ints]] = deque([(now, self.observed)])
        self._scaled = policy.calibrated
        self.drift = Drift(policy)
        # A raw score has no scale to be bucketed on until it is trained.
        self.bucketed = (self._scaled | ~policy.raw) & ~policy.has_role["claim"]

    @property
    def observed(self) -> Ints:
        """A badge's rows count, though they hold no opinion."""
        badges = np.where(self._policy.has_role["claim"], self._tally[:, -1], 0)
        observed: Ints = self._tally[:, :-1].sum(1) + badges
        return observed

    @property
    def gated(self) -> Ints:
        return self._tally[:, -2]

    @property
    def buckets(self) -> Ints:
        return self._tally[:, :SCORE_BUCKETS]

    def add(self, batch: Batch, now: float) -> None:
        rows = Rows(np.array([len(batch)]), **opinion_columns(self._policy, batch))
        passed, scores = gate_and_calibrate(self._policy, rows)
        strength = rows.strength
        width = self._tally.shape[1]
        bucket = np.fmax(np.fmin(strength * SCORE_BUCKETS, SCORE_BUCKETS - 1), 0).astype(np.int16)
        if self._scaled.any():
            calibrated = np.sum([scores > edge for edge in _LOG_ODDS], axis=0, dtype=np.int16)
            bucket = np.where(self._scaled.take(rows.expert), calibrated, bucket)
        if not passed.all():
            bucket[~passed] = SCORE_BUCKETS + ~rows.scored[~passed]
        bucket += rows.expert * np.int16(width)
        added = np.bincount(bucket, minlength=self._tally.size).reshape(-1, width)
        self._tally += added
        self.last_seen[added.any(1)] = now
        self.drift.add(batch, rows, now)

    def compare(self, decisions: Decisions) -> None:
        """A matcher disagrees when it leans against the mean of the other matchers."""
        if decisions.legend.experts != self._policy.names:
            return
        lean = (decisions.pooled - self._policy.neutral) * self._policy.direction
        # A raw score is on a scale of its own, so that only its side can be compared.
        lean = np.where(self._policy.on_vendor_threshold, np.sign(lean) / 2, lean)
        here = ~np.isnan(lean) & self._policy.has_role["matcher"]
        lean = np.where(here, lean, 0.0)
        self.compared += (here & (here.sum(1, keepdims=True) > 1)).sum(0)
        self.disagreed += (lean * (lean.sum(1, keepdims=True) - lean) < 0).sum(0)

    def tick(self, now: float) -> None:
        self.drift.tick()
        self._samples.append((now, self.observed))
        while self._samples[1][0] <= now - _RATE_SECONDS:
            self._samples.popleft()

    def activity(self, now: float) -> dict[str, Activity]:
        then, earlier = self._samples[0]
        observed = self.observed
        rates = (observed - earlier) / max(now - then, 1.0)
        columns = (observed, self.gated, rates, self.last_seen)
        found = map(Activity, *(column.tolist() for column in columns))
        return dict(zip(self._policy.names, found, strict=True))
