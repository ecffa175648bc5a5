"""What training learned, and how it scores a window.

1. A `Scale` turns each raw score into evidence, which the engine pools for each expert.
2. The experts that are present pick a `Stage`, whose form combines their evidence into logits.
3. `Liveness`, if there is any, can pull those down and never up.
4. The window's frame counts pick a level, and the stage has a threshold for each level.
5. With `Factors`, the experts that are left without each one must pass a guard, a stage of its own.
6. With a `FirstStep`, some experts have a stage that may decide without the rest.

Evidence has the shape (experts, windows, k), where k is 1 in verification and the number of classes
in identification. Models are stored, so a new field must default to the behaviour without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.policy.combiners import UNBOUNDED, Finite, Form, Vector
from fusiond.policy.factors import Factors
from fusiond.policy.profile import Profile
from fusiond.policy.strict import Section, Share, require

_Place = Annotated[int, Meta(ge=0)]  # of an expert in the policy
_Frames = Annotated[int, Meta(ge=0, le=1_000_000)]


def _ascends(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values))


class Scale(Section, frozen=True):
    """One expert's raw scores: which to believe, and how much evidence each is.

        evidence = ratio(score) * gain(quality)

    Both curves are straight between their points and flat beyond them. The gain is 1 unless
    training found that scores of low quality say less.

    >>> scale = Scale((0.0, 1.0), (-4.0, 4.0), qualities=(10.0, 20.0), gains=(0.5, 1.0))
    >>> scale(np.array([0.75, 0.75]), np.array([10.0, 20.0])).tolist()
    [1.0, 2.0]
    """

    scores: Vector  # ascending
    ratios: Vector  # natural-log likelihood ratios, one for each of `scores`
    lowest: Finite = -UNBOUNDED
    highest: Finite = UNBOUNDED
    failure_codes: Vector = ()
    qualities: Vector = ()  # ascending
    gains: Vector = ()  # one for each of `qualities`

    def __post_init__(self) -> None:
        steps = np.diff(self.ratios)
        require(
            len(self.scores) == len(self.ratios) > 1
            and _ascends(self.scores)
            and ((steps >= 0).all() or (steps <= 0).all()),
            "a scale must be monotonic",
        )
        require(
            len(self.qualities) == len(self.gains)
            and _ascends(self.qualities)
            and all(gain >= 0 for gain in self.gains),
            "a scale needs a gain of 0 or more for each quality",
        )

    def believes(self, scores: Floats) -> Bools:
        believed = (scores >= self.lowest) & (scores <= self.highest)
        for code in self.failure_codes:
            believed &= scores != code
        return believed

    def __call__(self, scores: Floats, quality: Floats | None = None) -> Floats:
        ratios: Floats = np.interp(scores, self.scores, self.ratios)
        if not self.gains:
            return ratios
        # Leaving the quality out must never help, so such a score gets its worst reading.
        worst: Floats = np.minimum(ratios * min(self.gains), ratios * max(self.gains))
        if quality is None:
            return worst
        weighed = ratios * np.interp(quality, self.qualities, self.gains)
        return np.where(np.isnan(quality), worst, weighed)


class Stage(Section, frozen=True):
    """The combiner and thresholds for one set of experts. A threshold of None cannot accept."""

    experts: tuple[_Place, ...]
    form: Form
    thresholds: tuple[Finite | None, ...] = ()  # one for each level
    stay_thresholds: tuple[Finite | None, ...] = ()


class Liveness(Section, frozen=True):
    """The ratio b against attacks, which joins a stage's ratio a by a soft minimum.

        llr = -log((1 - share) * exp(-a) + share * exp(-b))

    This is the ratio against a mix of impostors and attacks, in which the attacks have that share.
    """

    experts: tuple[_Place, ...]
    form: Form
    attack_share: Share


class Look(Section, frozen=True):
    """An early look, once every expert has sent the frames of a level."""

    level: _Place
    accept_above: Finite
    reject_below: Finite


class FirstStep(Section, frozen=True):
    """Between its stage's threshold and `reject_below`, the other matchers are asked for."""

    stage: Stage
    reject_below: Finite


@dataclass(frozen=True, slots=True)
class Scored:
    """A model's result for each window, and which stage gave it."""

    logits: Floats  # windows by k, NaN where no stage fits
    stage: Ints  # or -1


class Model(Section, frozen=True, dict=True):
    """The fitted numbers of a policy. Here, two experts of which only the pair was trained:

    >>> from fusiond.policy.combiners import Product
    >>> pair = Stage((0, 1), Product((1.0, 1.0), (0.0,)), thresholds=(2.5,))
    >>> model = Model("likelihood_ratio", scales={}, levels=((1, 1),), stages=(pair,))
    >>> evidence = np.array([[[2.0], [2.0]], [[1.0], [np.nan]]])
    >>> present = np.array([[True, True], [True, False]])
    >>> model.score(evidence, present).logits.tolist()
    [[3.0], [nan]]
    """

    combiner: str
    scales: dict[str, Scale]
    # Levels by experts, rising to the most frames that are pooled. 0: not one of the model's.
    levels: Annotated[tuple[tuple[_Frames, ...], ...], Meta(min_length=1, max_length=32)]
    stages: tuple[Stage, ...] = ()
    liveness: Liveness | None = None
    looks: tuple[Look, ...] = ()
    profiles: dict[str, Profile] = field(default_factory=dict)
    far: Share | None = None
    confidence: Share = 0.95
    factors: Factors | None = None
    guards: tuple[Stage, ...] = ()
    first: FirstStep | None = None

    def check(self, experts: int, k: int) -> None:
        """Raise InputError unless it fits a policy of so many experts, with evidence of width k."""
        require(all(len(level) == experts for level in self.levels), "levels of the wrong size")
        require((np.diff(self.frames, axis=0) >= 0).all(), "levels must rise")
        stages = [*self.stages, *self.guards, *([self.first.stage] if self.first else [])]
        parts: list[Stage | Liveness] = [*stages]
        if self.liveness:
            parts.append(self.liveness)
        for part in parts:
            known = all(e < experts and self.uses[e] for e in part.experts)
            require(part.experts and known, "a stage names an unknown expert")
            part.form.check(len(part.experts), k)
        for stage in stages:
            sizes = {len(stage.thresholds), len(stage.stay_thresholds)}
            require(sizes <= {0, len(self.levels)}, "a stage needs a threshold for each level")
        at = [look.level for look in self.looks]
        require(_ascends([*at, len(self.levels)]), "looks out of order")
        require(not (at and self.first), "a model of two steps has no looks")

    @cached_property
    def of_guards(self) -> "Model":
        """The same, with its guards for its stages."""
        return replace(self, stages=self.guards, guards=())

    def with_unused(self, experts: int) -> "Model":
        """For a policy that has so many more experts after the model's own."""
        return replace(self, levels=tuple(level + (0,) * experts for level in self.levels))

    @cached_property
    def frames(self) -> Ints:
        """The levels, as an array of levels by experts."""
        return np.array(self.levels)

    @cached_property
    def uses(self) -> Bools:
        """Which of the policy's experts it takes in."""
        uses: Bools = self.frames[-1] > 0
        return uses

    @cached_property
    def not_monotonic_in(self) -> list[int]:
        """In verification, the experts whose better score may lower the result of some stage."""
        falling = {
            expert
            for stage in self.stages
            for place, expert in enumerate(stage.experts)
            if not stage.form.rises_with(place)
        }
        return sorted(falling)

    @cached_property
    def _stage_of(self) -> dict[int, int]:
        """From a set of experts, as a bit for each, to the number of its stage."""
        always = self.liveness.experts if self.liveness else ()
        sets = ({*stage.experts, *always} for stage in self.stages)
        return {sum(1 << e for e in experts): number for number, experts in enumerate(sets)}

    def score(self, evidence: Floats, present: Bools) -> Scored:
        """Evidence is experts by windows by k, and `present` experts by windows."""
        bits = self.uses.astype(np.uint64) << np.arange(len(present), dtype=np.uint64)
        sets = bits @ present
        logits = np.full(evidence.shape[1:], np.nan)
        stage = np.full(len(sets), -1)
        for found in np.unique(sets).tolist():
            number = self._stage_of.get(found)
            if number is not None:
                windows = (sets == found).nonzero()[0]
                logits[windows] = self.logits(self.stages[number], evidence[:, windows])
                stage[windows] = number
        return Scored(logits, stage)

    def logits(self, stage: Stage, evidence: Floats) -> Floats:
        """Windows by k, from one stage and liveness."""
        logits = stage.form(evidence[list(stage.experts)].transpose(1, 0, 2))
        live = self.liveness
        if live:
            against = live.form(evidence[list(live.experts)].transpose(1, 0, 2))
            share = live.attack_share
            logits = -np.logaddexp(np.log(1 - share) - logits, np.log(share) - against)
        return logits

    @cached_property
    def _strictest(self) -> Floats:
        """The highest threshold from one level to another, or NaN if any between them has none.

        Its axes are: to accept or to stay, the stage, and the two levels. A last stage of NaN is
        for the windows whose stage is -1.
        """
        size = len(self.levels)
        table = np.full((2, len(self.stages) + 1, size, size), np.nan)
        for number, stage in enumerate(self.stages):
            if stage.thresholds:
                stay = stage.stay_thresholds or stage.thresholds
                both = np.array([stage.thresholds, stay], float)
                for low in range(size):
                    highest = np.maximum.accumulate(both[:, low:], axis=1)
                    table[:, number, low, low:] = highest
                    table[:, number, low:, low] = highest
        return table

    def thresholds(self, stage: Ints, count: Ints, present: Bools) -> Floats:
        """To accept and to stay accepted: the strictest of the levels around a window's counts.

        `count` and `present` are experts by windows. The result is 2 by windows.
        """
        top = len(self.levels) - 1
        if top == 0:
            return self._strictest[:, stage, 0, 0]
        low = np.full(len(stage), top)
        high = np.zeros(len(stage), np.intp)
        for expert in self.uses.nonzero()[0]:
            frames = self.frames[:, expert]
            here = present[expert]
            np.minimum(low, frames.searchsorted(count[expert], "right") - 1, out=low, where=here)
            np.maximum(high, frames.searchsorted(count[expert]), out=high, where=here)
        return np.where(low >= 0, self._strictest[:, stage, low, high], np.nan)
