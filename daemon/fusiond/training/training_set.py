"""Labelled windows, split by person, and the evidence that the engine pools from them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.errors import InputError
from fusiond.evaluation.people import People
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR, Labelled
from fusiond.fusion.pooling import gate_and_calibrate, pool
from fusiond.limits import MAX_EXPERT_SETS
from fusiond.policy.model import Model, Scale
from fusiond.policy.schema import Policy
from fusiond.training.combiners import COMBINERS
from fusiond.training.folds import FINAL, FOLDS, Folds
from fusiond.training.scales import ScaleFit, calibrated, with_quality_gains

ExpertSet = tuple[int, ...]  # places in the policy


@dataclass(frozen=True)
class Recipe:
    """One way to fuse, by the names of its parts."""

    combiner: str
    pool: str


class TrainingSet:
    """The windows that every recipe is fitted on. Scales and pooled evidence are made only once.

    `policy` has its gates and levels, and no fitted numbers yet. `target` is the class that a
    combiner should give each window. The other arrays have an item for each window too, or are
    experts by windows.
    """

    def __init__(
        self, policy: Policy, windows: Labelled, people: People, target: Ints, folds: Folds
    ) -> None:
        assert policy.model
        self.policy = policy
        self.model: Model = policy.model
        self.windows = windows
        self.people = people
        self.target = target
        self.folds = folds
        self.label = windows.label
        self.known = windows.label >= 0
        in_model = policy.has_role["liveness"] & policy.modelled
        self.liveness: ExpertSet = tuple(in_model.nonzero()[0].tolist())

        pooled = pool(policy, windows.rows)
        self._count = pooled.kept.count
        self._present = pooled.present
        self._believed, _ = gate_and_calibrate(policy, windows.rows)
        self._scales: dict[tuple[ScaleFit, int], dict[str, Scale]] = {}
        self._evidence: dict[tuple[ScaleFit, str, int, int], Floats] = {}

    def fitted_on(self, fold: int) -> Bools:
        return self.known & self.folds.fitted_on(fold)

    def having(self, experts: ExpertSet, level: int = 0) -> Bools:
        """The labelled windows in which these experts, and liveness, reach that level."""
        own = [*experts, *self.liveness]
        enough = self._present[own] & (self._count[own] >= self.model.frames[level, own, None])
        reached: Bools = self.known & enough.all(0)
        return reached

    def concerning(self, *, liveness: bool) -> Bools:
        """With a liveness expert, attacks are its concern, and impostors the matchers'."""
        if not self.liveness:
            return self.known
        concerned: Bools = self.label != (IMPOSTOR if liveness else ATTACK)
        return concerned

    def expert_sets(self, are_enough: Callable[[Ints], bool]) -> list[ExpertSet]:
        """The sets of matchers that get a stage: those seen most first, then the largest.

        The policy must allow the set, and in every fold its windows' labels must be enough to fit.
        """
        policy = self.policy
        matchers = policy.has_role["matcher"].nonzero()[0]
        masks, times = np.unique(self._present[matchers][:, self.known], axis=1, return_counts=True)
        seen = (tuple(matchers[mask].tolist()) for mask in masks.T[(-times).argsort(kind="stable")])

        required = tuple(matchers[policy.required[matchers]].tolist())
        optional = [expert for expert in matchers.tolist() if expert not in required]
        sizes = reversed(range(max(policy.min_experts - len(required), 0), len(optional) + 1))
        choices = chain.from_iterable(combinations(optional, size) for size in sizes)
        possible = (tuple(sorted(required + some)) for some in islice(choices, MAX_EXPERT_SETS))

        def gets_a_stage(experts: ExpertSet) -> bool:
            if len(experts) < policy.min_experts or not set(required) <= set(experts):
                return False
            having = self.having(experts)
            return all(are_enough(self.label[having & self.fitted_on(f)]) for f in range(FOLDS))

        in_turn = dict.fromkeys(chain(seen, possible))
        sets = list(islice(filter(gets_a_stage, in_turn), MAX_EXPERT_SETS))
        if not sets:
            raise InputError(
                "too few windows have all the experts that are needed: lower --min-experts"
            )
        return sets

    def policy_for(self, recipe: Recipe, fold: int) -> Policy:
        """With that fold's scales, and no stages yet."""
        fit = COMBINERS[recipe.combiner].scale
        if (fit, fold) not in self._scales:
            names = self.model.scales
            self._scales[fit, fold] = {name: self._scale(name, fit, fold) for name in names}
        model = replace(self.model, combiner=recipe.combiner, scales=self._scales[fit, fold])
        fusion = replace(self.policy.fusion, pool=recipe.pool)
        return replace(self.policy, model=model, fusion=fusion)

    def evidence(self, recipe: Recipe, fold: int, level: int = -1) -> Floats:
        """Experts by windows by k, as the engine pools it under that fold's scales."""
        level %= len(self.model.levels)
        if not self.model.scales:
            fold = FINAL  # nothing else differs between folds
        key = (COMBINERS[recipe.combiner].scale, recipe.pool, fold, level)
        if key not in self._evidence:
            pooled = pool(self.policy_for(recipe, fold), self.windows.rows, level)
            self._evidence[key] = pooled.evidence
        return self._evidence[key]

    def _scale(self, name: str, fit: ScaleFit, fold: int) -> Scale:
        expert = self.policy.names.index(name)
        rows = self.windows.rows
        gates = self.model.scales[name]
        is_liveness = expert in self.liveness
        used = self.fitted_on(fold) & self.concerning(liveness=is_liveness)
        own = (self._believed & (rows.expert == expert) & used[rows.window]).nonzero()[0]
        genuine = self.label[rows.window[own]] == GENUINE
        if genuine.all() or not genuine.any():
            return gates
        if is_liveness:
            fit = calibrated  # liveness never enters the combiner, which might want another scale

        # Scales are fitted on scores that rise with genuineness, so a distance is turned round.
        sign = -1 if self.policy.experts[name].input == "distance" else 1
        attempts = self.people[used & (self.label == GENUINE)].attempts
        scores, ratios = fit(sign * rows.score[own], genuine, attempts)
        scale = replace(
            gates,
            scores=tuple((sign * scores)[::sign].tolist()),
            ratios=tuple(ratios[::sign].tolist()),
        )
        if rows.quality is None:
            return scale
        return with_quality_gains(scale, rows.score[own], rows.quality[own], genuine, attempts)
