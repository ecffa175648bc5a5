"""Thresholds under which a false-accept rate is a ceiling, not an average.

The obvious threshold for a rate of 1% is the score that 1% of the training impostors beat. On new
people it fails about half of the time, since the sample was as likely to be lucky as unlucky.
`ceiling` moves it up until it fails only once in 1 / (1 - confidence) trainings. It takes the
higher of two bounds.

**The count of errors.** Suppose a threshold lets in k of the n wrong windows. It is safe if

    (sqrt(k + 1) + z * sqrt(2 * d) / 2) ** 2  <=  n * far

- The square root of a count is close to normal with a variance of 1/4, and z is the normal
  quantile of the confidence.
- k + 1, because the threshold is itself one of the scores. A new window beats the (k + 1)th
  highest of n with a chance of about k + 1 in n.
- d is how many windows make one independent trial. Errors cluster: some people are easy to
  imitate, some imitate well, and the hops of one sliding window share their frames.
- 2, because the people to come are a sample too, and vary as much as those in training did.

**The spread between people.** With few people, d cannot be read off a handful of errors: the
samples that happen to lack a good imitator look both safest and most alike. So the second bound
looks at all the scores. It turns them into normal scores by rank, and finds how much of their
variance lies between people. The mean of so few people is uncertain by a normal law, and their
variance by a chi-squared one. The bound is the quantile for the rate at the pessimistic end of
both. With very few people it lies past the highest score, and follows the slope of the upper tail.

Nothing here knows what a score means, so any task can use it: give it one number for each window
that must not be accepted, where higher is nearer to being accepted.
"""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import chdtri, ndtri
from scipy.stats import norm, rankdata

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.evaluation.people import People

FEWEST_PEOPLE = 3  # two say nothing useful about how much people differ

# Up to this many people in a role, their spread is a bound too. The imitators to come are always
# new. The people imitated are mostly those who stay enrolled, so fewer of them are enough.
_FEW_IMITATORS = 100
FEW_PEOPLE = 20

_ANY_RATE = 1e-6
_SAMPLES = 2  # the people in training, and those to come
_UNSEEN = 1  # the window whose score is the threshold
_UPPER_TAIL = 0.9  # the quantile from which the slope of the scores is measured
_MOST_ALIKE = 0.95  # of the variance
_GRID = (np.arange(200) + 0.5) / 200  # evenly spaced quantiles, in place of random draws


def attempts_needed(far: float, confidence: float) -> int:
    """With fewer, even no errors at all would not show the rate. At 95% this is 3 / far."""
    return math.ceil(round(-math.log(1 - confidence), 2) / far - 1e-6)


def lowest_rate(attempts: float, confidence: float) -> float:
    """The reverse: under this rate, so many attempts are too few."""
    return attempts_needed(_ANY_RATE, confidence) * _ANY_RATE / attempts


def ceiling(
    scores: Floats,
    people: People,
    far: float,
    confidence: float,
    taken: Bools | None = None,
    *,
    new_people: bool = True,
) -> float:
    """The lowest threshold that these wrong windows show to be safe, or NaN if none is.

    `scores` and `people` have a row for each window, which is accepted if its score is above the
    threshold. A score of -inf is never accepted. `taken` marks the windows that are accepted
    whatever the threshold, and so use up part of the rate. Without `new_people`, the windows to
    come are by the same people, so their spread is no bound.

    Of 1,000 attempts by as many people, a rate of 5% lets in 33 here, and not 50:

    >>> each = np.arange(1000)
    >>> ceiling(each.astype(float), People(each, each, each), far=0.05, confidence=0.95)
    966.0
    """
    if people.attempts < attempts_needed(far, confidence):
        return math.nan
    if taken is not None:
        scores = np.where(taken, np.inf, scores)
    bound = _bound_by_count(scores, people, far, confidence)
    if new_people:
        bound = float(np.maximum(bound, _bound_by_spread(scores, people, far, confidence)))
    if bound == np.inf:
        # The rate is used up, so no other window may pass.
        others = scores[scores < np.inf]
        return float(others.max()) if len(others) else math.nan
    return bound


def headcount(person: Ints) -> int:
    """How many different people these are."""
    return int(np.count_nonzero(np.bincount(person)))


def effective_headcount(person: Ints) -> float:
    """People count by their share of the windows: five busy ones among many idle ones are five."""
    sizes = np.bincount(person)
    return len(person) ** 2 / float(sizes @ sizes)


def _bound_by_count(scores: Floats, people: People, far: float, confidence: float) -> float:
    budget = len(scores) * far
    z = float(ndtri(confidence))
    most = min(int(budget), len(scores) - 1)
    top = np.argpartition(-scores, most)[: most + 1]
    top = top[np.argsort(-scores[top], kind="stable")]

    def is_over(count: int) -> bool:
        """Whether a new sample could pass the budget, if this many of these were accepted."""
        errors = np.zeros(len(scores), bool)
        errors[top[:count]] = True
        spread = _SAMPLES * people.windows_per_trial(errors, confidence)
        return (math.sqrt(count + _UNSEEN) + z * math.sqrt(spread) / 2) ** 2 > budget

    allowed = bisect_left(range(1, most + 1), True, key=is_over)
    return float(scores[top[allowed]])


def _bound_by_spread(scores: Floats, people: People, far: float, confidence: float) -> float:
    # Where only one person is named for each window, that is taken to be the imitator.
    roles = [people.real] if _are_few(people.real, _FEW_IMITATORS) else []
    if (people.real != people.claimed).any():
        if headcount(people.real) < FEWEST_PEOPLE:
            return math.nan
        if _are_few(people.claimed, FEW_PEOPLE):
            roles.append(people.claimed)
    if not roles:
        return -math.inf
    normal = ndtri((rankdata(scores) - 0.5) / len(scores))
    nominal = -float(ndtri(far))
    shifts = [_shift(normal, person, nominal, confidence) for person in roles]
    # Even among people who are all alike, a quantile of so many attempts is this uncertain.
    chance = math.sqrt(far * (1 - far) / people.attempts) / float(norm.pdf(nominal))
    # The errors are independent, so they add as the sides of a right angle do.
    margin = math.hypot(*shifts, float(ndtri(confidence)) * chance)
    return _score_at(np.sort(scores), nominal + margin)


def _are_few(person: Ints, most: int) -> bool:
    """Whether they are few, and their scores can be compared between them and within each."""
    comparable = FEWEST_PEOPLE <= headcount(person) <= len(person) / 2
    return comparable and round(effective_headcount(person)) <= most


def _shift(normal: Floats, person: Ints, nominal: float, confidence: float) -> float:
    """How far above `nominal` the same quantile of everybody's scores may lie, in normal scores."""
    sizes = np.bincount(person)
    totals = np.bincount(person, normal - normal.mean())
    named = sizes > 0
    explained = float((totals[named] ** 2 / sizes[named]).sum())
    within = (normal.var() * len(normal) - explained) / (len(normal) - named.sum())
    noise = within * (named.sum() - 1) / len(normal)
    between = max(explained / len(normal) - noise, 0.0)

    people = max(effective_headcount(person), FEWEST_PEOPLE)
    possible = between * people / chdtri(people - 1, _GRID)
    means = ndtri(_GRID)[:, None] * np.sqrt(possible / people)
    quantiles = means + nominal * np.sqrt(max(1 - between, 0.0) + possible)
    shift = max(float(np.quantile(quantiles, confidence)) - nominal, 0.0)
    # The more alike a person's scores, the more the sample's tail is one person's, and too short.
    # This stretch is not derived: it is what kept the confidence in simulations.
    return shift / math.sqrt(1 - min(between, _MOST_ALIKE) ** 1.5)


def _score_at(ascending: Floats, normal: float) -> float:
    """The score that has this normal score. Past the highest, the upper tail goes on straight."""
    places = ndtri((np.arange(len(ascending)) + 0.5) / len(ascending))
    if normal <= places[-1]:
        return float(ascending[places.searchsorted(normal)])
    if not np.isfinite(ascending[-1]):
        return float(ascending[-1])
    start = max(int(_UPPER_TAIL * (len(ascending) - 1)), int(np.isfinite(ascending).argmax()))
    if start == len(ascending) - 1:
        return float(ascending[-1])
    slope = (ascending[-1] - ascending[start]) / (places[-1] - places[start])
    return float(ascending[-1] + slope * (normal - places[-1]))
