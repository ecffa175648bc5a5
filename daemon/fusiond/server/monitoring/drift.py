"""Keeps the bands of each expert's latest scores, and tests them against the model's profile.

The loop only collects. The test is run when somebody asks for it.
"""

import math
from collections import OrderedDict, deque
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.batch import Batch
from fusiond.fusion.rows import Rows
from fusiond.fusion.watching import watched_scores
from fusiond.policy.profile import Profile
from fusiond.policy.schema import Policy

# The latest so many attempts are each tested: a large change shows soon, and a small one later.
# A longer span would only show that the site's people are not the very ones of training.
SPANS = (125, 500)
_FEWEST = 50  # attempts to report on
_MOST_PER_TICK = 1_000  # of one expert's, which bounds the cost on a busy site
_SAME_PERSON_SECONDS = 600.0
_MOST_REMEMBERED = 10_000


class Reading(NamedTuple):
    evidence: float  # healthy scores reach x about once in 10**x readings, or less
    share: float  # of the scores that are out of place


class Drift:
    """For the experts that a policy's model has profiles of."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        profiles = policy.trained.profiles if policy.trained else {}
        self._watches = {name: _Watch(profile) for name, profile in profiles.items()}

    def add(self, batch: Batch, rows: Rows, now: float) -> None:
        """`rows` are the batch's."""
        sent = batch.expert.names
        wanting = [name for name, watch in self._watches.items() if watch.room and name in sent]
        if not wanting:
            return
        scores = watched_scores(self._policy, rows)
        watched = ~np.isnan(scores)
        for name in wanting:
            own = (watched & (rows.expert == self._policy.names.index(name))).nonzero()[0]
            self._watches[name].add(batch, own, scores, now)

    def tick(self) -> None:
        for watch in self._watches.values():
            watch.room = _MOST_PER_TICK

    def readings(self) -> dict[str, Reading]:
        enough = ((name, w) for name, w in self._watches.items() if len(w.bands) >= _FEWEST)
        return {name: watch.reading() for name, watch in enough}


class _Watch:
    """One expert. A visit or a session gives one score, since one person's are all alike."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._edges = np.array(profile.edges)
        self._counted_at: OrderedDict[int, float] = OrderedDict()  # oldest first
        self.bands: deque[int] = deque(maxlen=max(SPANS))
        self.room = _MOST_PER_TICK

    def add(self, batch: Batch, own: Ints, scores: Floats, now: float) -> None:
        if len(own) > 1:
            _, first = np.unique(batch.attempt.codes[own], return_index=True)
            own = own[np.sort(first)[: self.room]]
        self.room -= len(own)
        bands = self._edges.searchsorted(scores[own]).tolist()
        for visit, band in zip(_visits(batch, own), bands, strict=True):
            if now - self._counted_at.get(visit, -math.inf) >= _SAME_PERSON_SECONDS:
                self._counted_at[visit] = now
                self._counted_at.move_to_end(visit)
                self.bands.append(band)
        while len(self._counted_at) > _MOST_REMEMBERED:
            self._counted_at.popitem(last=False)

    def reading(self) -> Reading:
        # Copied in one step, since the loop may be adding more.
        bands = np.array(self.bands.copy())
        counts = [np.bincount(bands[-span:], minlength=len(self._edges) + 1) for span in SPANS]
        misfit = self._profile.misfit(np.array(counts, float))
        evidence = _evidence(float(misfit.deviance.max()), self._profile.freedom)
        return Reading(evidence, float(misfit.share[-1]))


def _visits(batch: Batch, rows: Ints) -> list[int]:
    """A hash of each row's attempt and of whom it shows, since a door's attempt is everybody's."""
    columns = [(batch.attempt.names, batch.attempt.codes[rows])]
    if batch.claim is not None:
        columns.append((batch.claim.names, batch.claim.codes[rows]))
    if batch.candidate is not None and batch.candidate_score is not None:
        columns.append((batch.candidate.names, batch.candidate.codes[rows, 0]))
    texts = [[names[c] if c >= 0 else "" for c in codes.tolist()] for names, codes in columns]
    return [hash("".join(parts)) for parts in zip(*texts, strict=True)]


def _evidence(deviance: float, freedom: int) -> float:
    """Minus the log10 of the chance of so large a deviance in any of the spans.

    >>> round(_evidence(46.86, 10), 2)  # a chance of 1e-6 in each of two
    5.7
    """
    if not deviance:
        return 0.0
    # On 2k degrees of freedom, the tail is a Poisson count's chance of being under k.
    mean = deviance / 2
    terms = [k * math.log(mean) - mean - math.lgamma(k + 1) for k in range(math.ceil(freedom / 2))]
    log_chance = float(np.logaddexp.reduce(terms)) + math.log(len(SPANS))
    return max(0.0, -log_chance / math.log(10))
