"""Thresholds on a stranger's gain, under which a rate of false accepts is a ceiling.

This is `training.ceiling` for trials that are too many to list. Each visit is a false claim to be
every enrolled person, and nearly all of those have no gain. The threshold is the higher of two.

**By count** is that module's first bound, on the true rate: it has no factor for the people to come
being a sample too. Here the errors allowed are kept as a fraction, which buys its share of the gap
to the next gain, since a search often may make only two or three.

**By people.** So few errors cannot show how much people differ, and the samples that happen to lack
a good imitator look both safest and most alike. A wider tail can show it, so it is widened until it
holds enough independent trials. Its mean excess, with the doubt that they leave, is followed out to
the rate. That assumes a tail no heavier than exponential, which the count does not.

Only visitors are a sample. The gallery is what it is, so errors do not cluster by who is named.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from fusiond.columns.arrays import Floats, Ints
from fusiond.evaluation.visitors import Visitors
from fusiond.training.ceiling import attempts_needed, headcount, lowest_rate

FEWEST_PEOPLE = 5
FEWEST_VISITS = 30

_TAIL_WIDTHS = range(5, 11)  # times the errors that the rate allows
_ENOUGH_IN_TAIL = 12  # independent trials


@dataclass(frozen=True)
class Trials:
    """Chances for a stranger to pass. Those that have no row here have no gain."""

    per_window: Ints  # 1 for a search, the gallery's size for claims, 0 if it takes no part
    gain: Floats  # of each row, as are the rest
    window: Ints
    named: Ints  # whom the stranger would pass for, or -1
    count: Floats  # how many trials the row stands for


class Ceiling:
    """The trials in order of gain, ready to give a threshold for any rate.

    "The first n rows" are the errors of a threshold just under the nth highest gain.
    """

    def __init__(self, trials: Trials, visitors: Visitors, confidence: float) -> None:
        order = (-trials.gain).argsort(kind="stable")
        self._gain = trials.gain[order]
        self._count = trials.count[order]
        self._named = trials.named[order]
        self._visitor = visitors.person[trials.window[order]]
        self._errors = np.append([0], self._count.cumsum())  # in the first n rows
        self._total = float(trials.per_window.sum())
        self._confidence = confidence
        self._numbers = int(max(visitors.person.max(), trials.named.max(initial=0))) + 1
        self._trials_by_person = np.bincount(visitors.person, trials.per_window, self._numbers)

        taking_part = trials.per_window > 0
        self.people = headcount(visitors.person[taking_part])
        self.visits = headcount(visitors.visit[taking_part])
        # The windows of one visit are too alike to count as more than one.
        self.attempts = self._total * self.visits / max(int(taking_part.sum()), 1)

    @property
    def lowest_rate(self) -> float:
        return lowest_rate(self.attempts, self._confidence)

    def can_show(self, far: float) -> bool:
        enough = self.people >= FEWEST_PEOPLE and self.visits >= FEWEST_VISITS
        return enough and self.attempts >= attempts_needed(far, self._confidence)

    def threshold(self, far: float) -> float:
        """The lowest that these trials show to be safe, or NaN if they are too few."""
        if not self.can_show(far):
            return math.nan
        if not len(self._gain):
            return 0.0
        return float(np.maximum(self.by_count(far), self._by_people(far)))

    def by_count(self, far: float) -> float:
        if not len(self._gain):
            return 0.0
        budget = self._total * far
        z = float(ndtri(self._confidence))

        def tolerated(rows: int) -> float:
            """The errors that keep the true rate in budget, if they cluster as these rows do."""
            doubt = z * math.sqrt(self._clustering(rows)) / 2
            return max(math.sqrt(budget) - doubt, 0) ** 2 - 1

        most = min(int(self._errors[1:].searchsorted(budget, "right")), len(self._gain) - 1)
        rows = bisect_left(range(1, most + 1), True, key=lambda n: self._errors[n] > tolerated(n))
        allowed = np.clip(tolerated(rows + 1), self._errors[rows], self._errors[rows + 1])
        return self._letting_in(allowed)

    def _by_people(self, far: float) -> float:
        budget = self._total * far
        for width in _TAIL_WIDTHS:
            wanted = min(width * budget, self._total / 2)
            rows = int(np.clip(self._errors.searchsorted(wanted), 1, len(self._gain)))
            if self._errors[rows] / self._clustering(rows) >= _ENOUGH_IN_TAIL:
                break
        threshold = self._along_tail(rows, budget)
        # Gains stop at 0. Trials that lie there thin the mean excess, and the tail looks too light.
        gaining = int(np.count_nonzero(self._gain > 0))
        if gaining < rows and self._errors[gaining] > budget:
            uncut = self._along_tail(gaining, budget)
            if uncut > threshold:
                return uncut
        return threshold

    def _along_tail(self, rows: int, budget: float) -> float:
        """Where a tail fitted to the first rows leaves only `budget` errors, or NaN."""
        errors = self._errors[rows]
        independent = errors / self._clustering(rows)
        if independent < 1:
            return math.nan
        start = self._letting_in(errors)
        excess = np.average(self._gain[:rows], weights=self._count[:rows]) - start
        steps = max(math.log(errors / budget), 0)
        t = stdtrit(max(independent - 1, 1), self._confidence)
        return float(start + excess * (steps + t * math.sqrt((1 + steps**2) / independent)))

    def _letting_in(self, errors: float) -> float:
        """The threshold that so many of these trials pass."""
        return float(np.interp(errors, self._errors, np.append(self._gain, [0.0])))

    def _clustering(self, rows: int) -> float:
        """How much more the count of the first rows varies than if trials were independent."""
        rate = self._errors[rows] / self._total
        by_person = np.bincount(self._visitor[:rows], self._count[:rows], self._numbers)
        excess = by_person - rate * self._trials_by_person
        variance = excess @ excess + self._mutual_errors(rows)
        # That variance is itself estimated from few people.
        freedom = max(self.people - 1, 2)
        widening = (stdtrit(freedom, self._confidence) / ndtri(self._confidence)) ** 2
        variance *= self.people / freedom * widening
        return max(float(variance / (self._errors[rows] * max(1 - rate, 0.5))), 1.0)

    def _mutual_errors(self, rows: int) -> float:
        """If Ann passes for Bo, then Bo tends to pass for Ann: those two are not independent."""
        has_name = self._named[:rows] >= 0
        visitor = self._visitor[:rows][has_name].astype(np.int64)
        keys = visitor * self._numbers + self._named[:rows][has_name]
        pairs, times = np.unique(keys, return_counts=True)
        reverse = pairs % self._numbers * self._numbers + pairs // self._numbers
        _, one, other = np.intersect1d(pairs, reverse, assume_unique=True, return_indices=True)
        return float(times[one] @ times[other])
