"""One recipe, fitted on each fold."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.evaluation.truth import ATTACK, IMPOSTOR
from fusiond.policy.model import Liveness, Model, Stage
from fusiond.policy.schema import Policy
from fusiond.training.combiners import COMBINERS, likelihood_ratio
from fusiond.training.folds import FINAL
from fusiond.training.logistic import thinned
from fusiond.training.training_set import ExpertSet, Recipe, TrainingSet


class Fitted:
    """One recipe for one set of matchers. Each fold is fitted when it is first needed."""

    def __init__(self, data: TrainingSet, recipe: Recipe, experts: ExpertSet) -> None:
        self.data = data
        self.recipe = recipe
        self.experts = experts
        self._models: dict[int, Model] = {}

    def model(self, fold: int) -> Model:
        """That fold's fit, as a model of one stage with no thresholds."""
        if fold not in self._models:
            concerned = self.data.concerning(liveness=False)
            form = COMBINERS[self.recipe.combiner].fit(*self._sample(fold, self.experts, concerned))
            self._models[fold] = replace(
                self.data.model, stages=(Stage(self.experts, form),), liveness=self._liveness(fold)
            )
        return self._models[fold]

    def final(self, windows: Ints, level: int = -1) -> Floats:
        """Logits, windows by k, from the fit that is served."""
        return self._logits(FINAL, level, windows)

    def held_out(self, windows: Ints, level: int = -1) -> Floats:
        """Logits, windows by k, each from the fold that never saw the person claimed."""
        logits = np.empty((len(windows), self.data.policy.task.width))
        folds = self.data.folds.claimed[windows]
        for fold in np.unique(folds).tolist():
            logits[folds == fold] = self._logits(fold, level, windows[folds == fold])
        return logits

    def _logits(self, fold: int, level: int, windows: Ints) -> Floats:
        model = self.model(fold)
        evidence = self.data.evidence(self.recipe, fold, level)[:, windows]
        return model.logits(model.stages[0], evidence)

    def _sample(self, fold: int, experts: ExpertSet, concerned: Bools) -> tuple[Floats, Ints]:
        """What a combiner is fitted on: evidence, windows by experts by k, and targets."""
        data = self.data
        windows = (concerned & data.fitted_on(fold) & data.having(experts)).nonzero()[0]
        windows = windows[thinned(data.target[windows])]
        evidence = data.evidence(self.recipe, fold)[list(experts)][:, windows]
        return evidence.transpose(1, 0, 2), data.target[windows]

    def _liveness(self, fold: int) -> Liveness | None:
        data = self.data
        if not data.liveness:
            return None
        form = likelihood_ratio(*self._sample(fold, data.liveness, data.concerning(liveness=True)))
        counts = np.bincount(data.label[data.known])
        share = counts[ATTACK] / (counts[ATTACK] + counts[IMPOSTOR])
        return Liveness(data.liveness, form, float(np.clip(share, 0.01, 0.99)))


def assembled(fits: Sequence[Fitted], fold: int = FINAL) -> Policy:
    """One fold's fits of a recipe as a policy, with a stage for each and no thresholds."""
    first = fits[0]
    policy = first.data.policy_for(first.recipe, fold)
    assert policy.model
    stages = tuple(fitted.model(fold).stages[0] for fitted in fits)
    model = replace(policy.model, stages=stages, liveness=first.model(fold).liveness)
    return replace(policy, model=model)
