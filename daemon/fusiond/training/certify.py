"""The last step: the finished policy goes through the real engine until the ceiling holds.

Each stage and level has a safe threshold if experts go missing at random. They seldom do. A camera
fails in the dark, where the voice is shouted too, so the voice-only stage meets harder impostors
than it was set for. Early looks, gates and pools can combine in such ways as well. Rather than
reason about each, the engine decides the whole table, and all accept bounds are raised together
until the errors that it really makes are few enough.

That must be so for the policy that is served, and for the folds' policies on the people that each
has not seen. A flexible combiner makes few errors on its own training data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import Decisions, Reason
from fusiond.engine.offline import decide
from fusiond.evaluation.truth import Labelled
from fusiond.policy.model import FirstStep, Look, Model
from fusiond.policy.rules import TIE
from fusiond.policy.schema import Policy
from fusiond.training.early import NEVER
from fusiond.training.fitted import Fitted, assembled
from fusiond.training.folds import FINAL, FOLDS
from fusiond.training.thresholds import Head

_LEAST_STEP = 0.01
_BY_THRESHOLD = [Reason.ABOVE_THRESHOLD, Reason.BELOW_THRESHOLD, Reason.EARLY_ACCEPT]


@dataclass(frozen=True)
class Bounds:
    """All that decides where a model accepts, as log odds."""

    thresholds: Floats  # stages by levels; NaN cannot accept
    looks: tuple[Look, ...] = ()
    head: Head | None = None

    def raised(self, step: float) -> "Bounds":
        looks = []
        for look in self.looks:
            accept_above = look.accept_above + step
            # A look that settled every window goes on doing so.
            settles = look.reject_below == look.accept_above
            reject_below = accept_above if settles else look.reject_below
            looks.append(Look(look.level, accept_above, reject_below))
        head = self.head and changed(self.head, thresholds=self.head.thresholds + step)
        return Bounds(self.thresholds + step, tuple(looks), head)

    def without_early_rejects(self) -> "Bounds":
        looks = tuple(replace(look, reject_below=-NEVER) for look in self.looks)
        return Bounds(self.thresholds, looks, self.head and changed(self.head, reject_below=-NEVER))


@dataclass(frozen=True)
class Criterion:
    """What a task must say for its model to be certified."""

    # The policy with these bounds.
    bounded: Callable[[Policy, Bounds], Policy]
    # From decisions and their labels: the log odds by which each is past its threshold, or -inf
    # if accepting it would be no error.
    margins: Callable[[Decisions, Ints], Floats]
    # From a margin for every window: the lowest safe threshold on them.
    ceiling: Callable[[Floats], float]


def certified(bounds: Bounds, fits: Sequence[Fitted], batch: Batch, criterion: Criterion) -> Bounds:
    """The bounds, raised as far as the engine's decisions on the training batch demand."""
    data = fits[0].data
    policies = {fold: assembled(fits, fold) for fold in (FINAL, *range(FOLDS))}

    def margins(fold: int, tried: Bounds, some: Bools) -> Floats:
        # Early rejects earn no credit, since a live window may miss its looks.
        tried = tried.without_early_rejects()
        policy = with_first_step(criterion.bounded(policies[fold], tried), tried.head, fold)
        decisions = decisions_on(policy, batch, data.windows, some)
        judged = np.isin(decisions.reason, _BY_THRESHOLD)
        return np.where(judged, criterion.margins(decisions, data.label[some]), -np.inf)

    def excess(tried: Bounds) -> float:
        seen = np.full(len(data.label), -np.inf)
        seen[data.known] = margins(FINAL, tried, data.known)
        unseen = np.full(len(data.label), -np.inf)
        for fold in range(FOLDS):
            some = data.known & data.folds.judged_by(fold)
            if some.any():
                unseen[some] = margins(fold, tried, some)
        return float(np.max([criterion.ceiling(seen), criterion.ceiling(unseen)]))

    # A window that a raised look no longer takes may pass a later one, so one round is not always
    # enough. The least step doubles, which keeps the rounds few.
    least_step = 0.0
    while True:
        step = excess(bounds)
        if step <= TIE:
            return bounds
        if np.isnan(step):
            return Bounds(np.full_like(bounds.thresholds, np.nan))
        bounds = bounds.raised(max(step, least_step))
        least_step = max(2 * least_step, _LEAST_STEP)


def decisions_on(policy: Policy, batch: Batch, windows: Labelled, some: Bools) -> Decisions:
    """The engine's decision on `some` of a batch's windows, in their order, under a new policy.

    The policy must cut the same windows, though it may decide them sooner.
    """
    if policy.second_step and batch.time is not None:
        return _with_both_steps_at_once(policy, batch, windows, some)
    wanted = np.zeros(len(batch.attempt.names), bool)
    wanted[windows.attempt[some]] = True
    decisions = decide(policy, batch[wanted[batch.attempt.codes]])
    # Sorted by the row that opened each, and then by time, both list the same windows.
    among = wanted[windows.attempt]
    old_order = windows.decisions.window[among].argsort(kind="stable")
    place = np.empty_like(old_order)
    place[old_order] = decisions.window.argsort(kind="stable")
    return decisions[place[some[among]]]


def _with_both_steps_at_once(
    policy: Policy, batch: Batch, windows: Labelled, some: Bools
) -> Decisions:
    """Run in time, a first step would end a window, and leave the rest of its rows to another."""
    sizes = windows.rows.sizes
    rows = batch[np.arange(len(batch))[windows.index][some.repeat(sizes)]]
    numbers = np.arange(some.sum(), dtype=np.int32)
    attempt = Coded(list(map(str, numbers.tolist())), numbers.repeat(sizes[some]))
    decisions = decide(policy, changed(rows, attempt=attempt, time=None, age=None, end=None))
    return decisions[decisions.window.argsort()]


def stored(thresholds: Floats) -> tuple[float | None, ...]:
    return tuple(None if np.isnan(value) else value for value in thresholds.tolist())


def with_first_step(policy: Policy, head: Head | None, fold: int = FINAL) -> Policy:
    if head is None:
        return policy
    assert policy.model
    stage = replace(head.fitted.model(fold).stages[0], thresholds=stored(head.thresholds))
    return replace(policy, model=replace(policy.model, first=FirstStep(stage, head.reject_below)))


def with_thresholds(model: Model, accept: Floats, stay: Floats | None = None) -> Model:
    """Each is stages by levels, with NaN where there is none."""
    stages = []
    for number, stage in enumerate(model.stages):
        staying = () if stay is None else stored(stay[number])
        stages.append(replace(stage, thresholds=stored(accept[number]), stay_thresholds=staying))
    return replace(model, stages=tuple(stages))
