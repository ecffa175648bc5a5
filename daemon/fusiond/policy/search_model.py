"""What training learned about candidate lists. It holds no names, so the gallery is free to change.

1. A `ListScale` turns each score on a matcher's list into a log-likelihood ratio. A score counts
   for less when its rivals on the list scored high too.
2. A person's gain is how much better that is than not being listed. Gains are never negative, and
   add up over matchers.
3. `Limits` say what total a person must pass, for a claim and for a search of each size.
4. An early `Look` asks for a margin on top of that.
5. With `Factors`, the gain without each one must pass a `Guard`.

Scores here always rise with likeness, so a distance has its sign turned first.

What else was tried: scores alone let a quarter of strangers in once conditions improved, and leads
alone missed more members. One regression over all matchers missed no fewer, and doubled the rate in
good conditions. The best rival, the rank and the spread added nothing. An offset for each member
helped keystrokes, hurt faces and voices, and would put names in the model.
"""

from functools import cached_property
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta, field

from fusiond.columns.arrays import Bools, Floats, Ints, widened
from fusiond.policy.combiners import UNBOUNDED, Finite
from fusiond.policy.factors import Factors
from fusiond.policy.profile import Profile
from fusiond.policy.stretch import Stretch
from fusiond.policy.strict import Count, Section, Share, require
from fusiond_client.wire import MAX_CANDIDATES, MAX_GALLERY

_NotNegative = Annotated[float, Meta(ge=0, le=UNBOUNDED)]


def first_places(scores: Floats, places: int) -> Floats:
    """Lists by exactly that many places, with NaN where a list has ended."""
    return widened(scores, places, np.nan)[:, :places]


def references(scores: Floats, depth: Ints) -> Floats:
    """For each score, the mean of the other places among the first `depth` of its list.

    `scores` is lists by places, best first. Whoever would have filled a missing place scored no
    more than the list's last, so that stands in. A score with no rival gets -inf, and a place that
    is missing or too deep gets NaN.

    >>> references(np.array([[9.0, 3.0, 1.0], [9.0, 3.0, np.nan]]), np.array([3, 3])).tolist()
    [[2.0, 5.0, 6.0], [3.0, 6.0, nan]]
    """
    within = np.arange(scores.shape[1]) < depth[:, None]
    used = np.where(within, scores, np.nan)
    filled = np.fmin.accumulate(used, axis=1)
    total = np.where(within, filled, 0.0).sum(1)
    found: Floats = (total[:, None] - used) / np.maximum(depth - 1, 1)[:, None]
    found[depth == 1] -= np.inf
    return found


def normal_score(place: Floats | float, gallery: Floats | float) -> Floats:
    """How many standard deviations above a gallery's mean that place on its list usually is.

    >>> normal_score(np.array([1.0, 2.0, 3.0]), 3).round(2).tolist()
    [0.87, 0.0, -0.87]
    """
    share_below = 1 - (place - 0.375) / (np.maximum(gallery, place) + 0.25)
    scores: Floats = np.vectorize(NormalDist().inv_cdf, [float])(share_below)
    return scores


def _strength_of_rivals(depth: Ints | int, gallery: Floats | float) -> Floats:
    """The normal score of the middle one of the first place's rivals."""
    return normal_score((2 + depth) / 2, gallery)


class ListScale(Section, frozen=True):
    """How much evidence a place on one matcher's list is.

        llr = slope * (score - level(reference)) + offset

    The reference is the mean score of the rivals. A discount of 0 judges the score alone, and one
    of 1 only its lead over them. Past `high`, only the lead counts, whatever the discount.
    """

    depth: Annotated[int, Meta(ge=1, le=MAX_CANDIDATES)]  # the places that are used
    gallery: Annotated[float, Meta(gt=0, le=MAX_GALLERY)]  # its mean size in training
    slope: Finite
    discount: Annotated[float, Meta(ge=0, le=1)]
    offset: Finite
    absent: Finite  # the llr of somebody who is not listed
    # The references that strangers had in training: a low one, the median and a high one.
    low: Finite
    usual: Finite
    high: Finite
    highest: Finite  # a list with a score above this is not believed
    few_frames: Count  # in a window; fewer were rare in training
    many_frames: Count  # from here on they are trusted in full
    lowest: Finite = -UNBOUNDED  # a score under this is no comparison, as with a stale template
    spread: _NotNegative = 0.0  # of a stranger's scores over a gallery
    # Its thresholds hold however far every score rises. For that, `high` is no more than `usual`,
    # and a list of one, which cannot show a rise, is gated.
    rise_proof: bool = False
    stretch: Stretch | None = None

    def __post_init__(self) -> None:
        require(self.slope > 0 and self.absent <= 0, "a list's scale must favour high scores")
        require(self.low <= self.usual <= self.high, "a list's references are out of order")
        if self.stretch:
            require(self.usual <= self.stretch.onset, "a list's stretch is out of order")

    def is_shallow(self, gallery: Floats, length: Ints) -> Bools:
        """Which lists show too few rivals of the strength that training saw."""
        enough = max((self.depth + 1) // 2, min(self.depth, 2))
        shallow: Bools = (length > 0) & (np.minimum(self._depth_for(gallery), length) < enough)
        return shallow

    def _depth_for(self, gallery: Floats) -> Ints:
        """The fifth best of 50 is as strong as the tenth of 100: fewer people, fewer places."""
        depth: Ints = np.rint(self.depth * np.minimum(gallery / self.gallery, 1)).astype(np.intp)
        return depth

    def ratios(self, scores: Floats, gallery: Floats, cautious: Bools) -> Floats:
        """Lists by places, with NaN for a place that is not used.

        Weak rivals earn a `cautious` list nothing: its references are never under the usual one.
        """
        scores = first_places(scores, self.depth)
        length = np.count_nonzero(~np.isnan(scores), axis=1)
        depth = np.where(cautious, length, self._depth_for(gallery))
        # The low floor stops failed comparisons, with a score such as -1, from making a huge lead.
        floor = np.where(cautious, self.usual, self.low)
        reference = np.maximum(references(scores, depth), floor[:, None])
        if cautious.any():
            strong = self._strong_references(scores[cautious], gallery[cautious], length[cautious])
            reference[cautious] = np.maximum(reference[cautious], strong)
        if self.stretch:
            # A cautious list is unlike those in training, so it cannot show a stretch.
            undone = self.stretch.undone(scores, reference, self.usual)
            scores = np.where(cautious[:, None], scores, undone)
        return self.ratios_at(scores, reference)

    def _strong_references(self, scores: Floats, gallery: Floats, length: Ints) -> Floats:
        """From just the places that are as strong as those in training, with two rivals at least.

        The weak rivals further down a small gallery's list would hide a rise in every score. In
        the smallest galleries even the best are weak, so they are credited with what they lack,
        and with a little more for being so few.
        """
        depth = np.minimum(np.maximum(self._depth_for(gallery), 3), length)
        lacking = _strength_of_rivals(self.depth, self.gallery) - _strength_of_rivals(
            depth, gallery
        )
        credit = self.spread * np.maximum(lacking + 1 / np.maximum(depth, 1), 0)
        # A deeper place takes the reference of the last of those, which is the highest.
        strong: Floats = np.fmax.accumulate(references(scores, depth), axis=1) + credit[:, None]
        return strong

    def ratios_at(self, scores: Floats, reference: Floats | float) -> Floats:
        taken = level(reference, self.discount, self.usual, self.high)
        return self.slope * (scores - taken) + self.offset

    def surplus(self, ratios: Floats, frames: Ints) -> Floats:
        """By how much each place beats being unlisted, as one frame's share of its window.

        `frames` is how many lists the matcher has in each list's window. A few are trusted less.
        """
        counted = np.minimum(frames, self.many_frames)
        trust = counted / (counted + 1) * (self.many_frames + 1) / self.many_frames
        surplus: Floats = (trust[:, None] * ratios - self.absent) / frames[:, None]
        return surplus


def level(reference: Floats | float, discount: float, usual: float, high: float) -> Floats:
    """What is taken off a score.

    Good conditions raise every score, a stranger's too. So a rise past `high` is taken off in
    full, and as it goes on, so is any part from `usual` to `high` that had been let off.
    """
    beyond = np.maximum(reference - high, 0)
    let_off = (1 - discount) * np.minimum(beyond, high - usual)
    taken: Floats = discount * np.minimum(reference, high) + beyond + let_off
    return taken


class Rung(Section, frozen=True):
    """The threshold for a search of up to so many people."""

    gallery: Annotated[int, Meta(ge=1, le=MAX_GALLERY)]
    threshold: Finite


class Guard(Section, frozen=True):
    """A threshold on a person's gain from just these matchers."""

    experts: tuple[str, ...]
    threshold: Finite


class Limits(Section, frozen=True):
    """Thresholds on a person's total gain, for one kind of window."""

    experts: tuple[str, ...]  # the matchers present
    cautious: bool = False  # one of its lists is shallow
    brief: bool = False  # one of its matchers sent few frames
    claim: Finite | None = None
    search: tuple[Rung, ...] = ()
    guards: tuple[Guard, ...] = ()

    def __post_init__(self) -> None:
        thresholds = [self.claim or 0.0, *(rung.threshold for rung in self.search)]
        # With a gain of 0, somebody on no list must never pass.
        require(min(thresholds) >= 0, "a threshold is below 0")
        require(
            all(lower.gallery < upper.gallery for lower, upper in pairwise(self.search)),
            "the sizes of gallery are out of order",
        )

    def thresholds(self, gallery: Floats, claimed: Bools) -> Floats:
        """For each window, or NaN if it was not trained."""
        rung = np.searchsorted([rung.gallery for rung in self.search], gallery)
        searching = np.array([*(rung.threshold for rung in self.search), np.nan])[rung]
        return np.where(claimed, np.nan if self.claim is None else self.claim, searching)


class Look(Section, frozen=True):
    """An early look. It judges all the lists so far, once each matcher has so many."""

    frames: dict[str, Count]
    margin: _NotNegative  # on top of the threshold


class SearchModel(Section, frozen=True, dict=True):
    """The fitted numbers of a search policy."""

    scales: dict[str, ListScale]
    limits: tuple[Limits, ...]
    far: Share
    confidence: Share
    looks: tuple[Look, ...] = ()
    profiles: dict[str, Profile] = field(default_factory=dict)
    factors: Factors | None = None

    def __post_init__(self) -> None:
        for limits in self.limits:
            named = set(limits.experts).union(*(guard.experts for guard in limits.guards))
            known = named <= set(self.scales)
            require(limits.experts and known, "a threshold names an unknown expert")
        for look in self.looks:
            require(set(look.frames) == set(self.scales), "a look needs a count for each matcher")
        for earlier, later in pairwise(self.looks):
            rising = all(earlier.frames[name] <= later.frames[name] for name in self.scales)
            require(rising and earlier.frames != later.frames, "looks out of order")

    def frames_awaited(self, names: tuple[str, ...], needed: Bools) -> Ints:
        """Looks by those experts. A look waits for the `needed` matchers, and for the quickest."""
        frames = np.zeros((len(self.looks), len(names)), np.intp)
        for own, look in zip(frames, self.looks, strict=True):
            own[:] = [look.frames.get(name, 0) for name in names]
        is_quickest = np.arange(len(names)) == frames.sum(0).argmax()
        return np.where(needed | is_quickest, frames, 0)

    @property
    def plain_limits(self) -> list[Limits]:
        """For windows like those in training: one for each set of matchers."""
        return [limits for limits in self.limits if not limits.cautious and not limits.brief]

    @cached_property
    def largest_gallery(self) -> int:
        """Up to this size, every set of matchers that can search does. 0 if none can."""
        ladders = (limits.search for limits in self.plain_limits if limits.search)
        return min((ladder[-1].gallery for ladder in ladders), default=0)

    def limits_for(self, present: set[str]) -> list[Limits]:
        """Those of these matchers, or else of the smallest set that holds them all.

        A larger set's are safe, since a matcher that is missing adds no gain.
        """
        holding = [limits.experts for limits in self.limits if present <= set(limits.experts)]
        if not present or not holding:
            return []
        smallest = min(holding, key=len)
        return [limits for limits in self.limits if limits.experts == smallest]
