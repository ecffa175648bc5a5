"""What a verification model promises, and what that assumes, in words."""

import numpy as np

from fusiond.columns.decisions import ACCEPT
from fusiond.evaluation.truth import ATTACK, IMPOSTOR, Labelled
from fusiond.policy.model import Model
from fusiond.policy.rules import exceeds
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.terminal import number, percent
from fusiond.training.ceiling import FEW_PEOPLE, FEWEST_PEOPLE, headcount
from fusiond.training.certify import decisions_on
from fusiond.training.training_set import TrainingSet

_SWEEP = 20_001  # scores tried, to find a threshold in a matcher's own units


def notes_on(policy: Policy, data: TrainingSet) -> list[str]:
    model = policy.model
    assert model
    notes = [
        f"The false-accept rate is at most {percent(model.far)} per window, at "
        f"{percent(model.confidence)} confidence, for impostors like those in the table.",
        *_on_people(data),
        *_in_own_units(policy, model),
    ]
    if model.looks:
        counts = ", ".join(str(max(model.levels[look.level])) for look in model.looks)
        notes.append(f"Early looks come after {counts} frames.")
    for name, scale in model.scales.items():
        if scale.gains:
            notes.append(
                f"At quality {number(scale.qualities[0])}, a score from {name} counts for "
                f"{percent(scale.gains[0] / scale.gains[-1])} of one at "
                f"{number(scale.qualities[-1])}. Send quality with every score."
            )
    if model.not_monotonic_in:
        names = ", ".join(policy.names[expert] for expert in model.not_monotonic_in)
        notes.append(
            f"Under {model.combiner}, a better score from {names} can lower the result, so very "
            "poor ones are gated. --combiner likelihood_ratio rules that out."
        )
    return notes


def notes_on_attacks(policy: Policy, table: Table, windows: Labelled) -> list[str]:
    """The rate is for impostors and attacks together, among which a few attacks can hide."""
    is_attack = windows.label == ATTACK
    if not is_attack.any():
        return []
    accepted = decisions_on(policy, table.batch, windows, is_attack).outcome == ACCEPT
    return [
        f"It accepts {accepted.sum():,} of the table's {len(accepted):,} attacks, or "
        f"{percent(accepted.mean())}. No rate is promised for attacks alone."
    ]


def _on_people(data: TrainingSet) -> list[str]:
    is_impostor = data.label == IMPOSTOR
    impostors = data.people[is_impostor]

    def is_named(column: str) -> bool:
        people = data.windows.facts.get(column)
        return people is not None and bool((people.codes[is_impostor] >= 0).mean() > 0.5)

    notes = []
    imitators = headcount(impostors.real)
    if not is_named("subject"):
        notes.append(
            "With no subject for the impostor attempts, this assumes that each was made by a "
            "different person. If a few people made them all, the true rate can be several times "
            "higher: add a subject column that says who it really was."
        )
    elif imitators <= FEW_PEOPLE:
        notes.append(
            f"Only {imitators} people made the impostor attempts, so the margin is wide. With more "
            "of them, fewer genuine people would be refused."
        )
    imitated = headcount(impostors.claimed)
    if is_named("claim") and imitated < FEWEST_PEOPLE:
        notes.append("So few people were claimed that the rate holds only for claims to them.")
    elif is_named("claim") and imitated <= FEW_PEOPLE:
        notes.append(f"Only {imitated} people were imitated, which widens the margin.")
    return notes


def _in_own_units(policy: Policy, model: Model) -> list[str]:
    """A model of one expert is no more than a threshold on its scores."""
    if len(model.scales) > 1 or model.not_monotonic_in:
        return []
    ((name, scale),) = model.scales.items()
    stage = model.stages[0]
    threshold = stage.thresholds[-1]
    if scale.gains or threshold is None:
        return []
    scores = np.linspace(scale.scores[0], scale.scores[-1], _SWEEP)
    passing = scores[exceeds(stage.form(scale(scores)[:, None, None])[:, 0], threshold)]
    if not len(passing):
        return []
    if policy.experts[name].input == "distance":
        return [f"In its own units, {name} is accepted below {number(passing.max())}."]
    return [f"In its own units, {name} is accepted above {number(passing.min())}."]
