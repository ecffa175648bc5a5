"""The figures that are kept for each policy."""

from dataclasses import dataclass, field

import numpy as np

from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.batch import Batch
from fusiond.columns.decisions import ACCEPT, OUTCOME_OF, OUTCOMES, REASON_NAMES, Decisions
from fusiond.policy.routes import Route
from fusiond.server.monitoring.experts import ExpertFigures
from fusiond.server.monitoring.galleries import Galleries

STEPS_OF_SECONDS = np.outer(10.0 ** np.arange(-4, 3), [1, 2.5, 5]).ravel().round(5)
_WAITS_AT_A_DOOR = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 1.5, 2, 3, 5, 10])


@dataclass
class Durations:
    edges: Floats
    total: float = 0.0
    counts: Ints = field(init=False)

    def __post_init__(self) -> None:
        self.counts = np.zeros(len(self.edges) + 1, np.int64)

    def add(self, seconds: Floats) -> None:
        self.counts += np.bincount(self.edges.searchsorted(seconds), minlength=len(self.counts))
        self.total += float(seconds.sum())


class PolicyFigures:
    """One route's observations and decisions."""

    def __init__(self, route: Route, now: float) -> None:
        self.route = route
        self.experts = ExpertFigures(route.policy, now)
        self.galleries = Galleries(route.policy)
        self.reasons = np.zeros(len(REASON_NAMES), np.int64)
        self.decision_times = Durations(STEPS_OF_SECONDS[6:19])
        self.accept_times = Durations(_WAITS_AT_A_DOOR)

    def under(self, route: Route, now: float) -> "PolicyFigures":
        """After a reload. The experts' figures start again if the policy has changed."""
        if route.policy.hash == self.route.policy.hash:
            self.route = route
            return self
        fresh = PolicyFigures(route, now)
        fresh.reasons = self.reasons
        fresh.decision_times = self.decision_times
        fresh.accept_times = self.accept_times
        return fresh

    def observed(self, batch: Batch, now: float) -> None:
        self.experts.add(batch, now)
        self.galleries.add(batch, now)

    def decided(self, decisions: Decisions, wall_offset: float) -> None:
        self.reasons += np.bincount(decisions.reason, minlength=len(self.reasons))
        self.experts.compare(decisions)
        seconds = (decisions.time - wall_offset - decisions.start).clip(0)
        self.decision_times.add(seconds)
        if self.route.policy.window.kind == "attempt":
            self.accept_times.add((seconds + decisions.earliest_age)[decisions.outcome == ACCEPT])

    def outcomes(self) -> dict[str, int]:
        counts = np.bincount(OUTCOME_OF, self.reasons).astype(int)
        return dict(zip(OUTCOMES, counts.tolist(), strict=True))
