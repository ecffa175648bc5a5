"""In verification: a threshold for each level of one set of matchers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR
from fusiond.policy.model import Look
from fusiond.policy.rules import exceeds
from fusiond.training.ceiling import ceiling
from fusiond.training.fitted import Fitted
from fusiond.training.training_set import TrainingSet

# The rate is a ceiling, and not a share of impostors to admit. However much of it is left,
# evidence that favours the impostor never accepts.
EVEN_EVIDENCE = 0.0


@dataclass(frozen=True)
class Promise:
    """A false-accept rate, and the confidence that it holds."""

    far: float
    confidence: float

    def ceiling(
        self, data: TrainingSet, windows: Ints, scores: Floats, taken: Bools | None = None
    ) -> float:
        """Over the impostors alone, since easy attacks would dilute them, and over both."""
        label = data.label[windows]

        def over(side: Bools, new_people: bool) -> float:
            return ceiling(
                scores[side],
                data.people[windows[side]],
                self.far,
                self.confidence,
                None if taken is None else taken[side],
                new_people=new_people,
            )

        bound = over(label == IMPOSTOR, new_people=True)
        if (label == ATTACK).any():
            # Who held up the photograph says little of how good it was.
            bound = float(np.maximum(bound, over(label != GENUINE, new_people=False)))
        return bound


@dataclass(frozen=True)
class Head:
    """The first of two steps, as training has it."""

    fitted: Fitted
    thresholds: Floats  # by level
    reject_below: float


def thresholds_of(
    fitted: Fitted, promise: Promise, looks: tuple[Look, ...] = (), head: Head | None = None
) -> Floats:
    """NaN for a level that too few windows reach."""
    data = fitted.data
    found = np.full(len(data.model.levels), EVEN_EVIDENCE)
    for level in range(len(found)):
        windows = (data.having(fitted.experts, level) & (data.label != GENUINE)).nonzero()[0]
        # Held-out ratios are honest, but come from other fits. So the final fit has to pass too.
        for fit in (Fitted.held_out, Fitted.final):
            logits = partial(fit, fitted)
            # Early rejects earn no credit, since a live window may miss its looks.
            taken = np.zeros(len(windows), bool)
            for look in looks:
                if look.level <= level:
                    taken |= exceeds(logits(windows, look.level)[:, 0], look.accept_above)
            if head:
                alone = fit(head.fitted, windows, level)[:, 0]
                has_first = data.having(head.fitted.experts, level)[windows]
                taken |= has_first & exceeds(alone, head.thresholds[level])
            bound = promise.ceiling(data, windows, logits(windows, level)[:, 0], taken)
            found[level] = np.maximum(found[level], bound)
    return found
