"""Closed-set identification: which of these classes is it?"""

from collections.abc import Sequence

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, Objects, objects
from fusiond.columns.decisions import Reason
from fusiond.errors import InputError
from fusiond.policy.model import Model
from fusiond.policy.strict import require
from fusiond.policy.tasks.base import Finding, Task, leader
from fusiond_client.labels import Label, genuine_place, label_of, means_nobody


class Identification(Task):
    """An opinion is a posterior over the classes. Whichever class wins is the one accepted,
    unless it means nobody or somebody else was claimed."""

    name = "identification"
    needs_posteriors = True
    winner_is_person = True

    def __init__(self, classes: tuple[str, ...], also_nobody: tuple[str, ...] = ()) -> None:
        self.classes = classes
        self.nobody = {name for name in classes if means_nobody(name)} | set(also_nobody)
        genuine = genuine_place(classes)
        if genuine is not None:
            self.nobody.add(classes[1 - genuine])
        # A winner of -1 picks the last item of each.
        self._names = objects([*classes, None])
        self._is_nobody = np.array([name in self.nobody for name in self._names])

    @property
    def width(self) -> int:
        return len(self.classes)

    def class_order(self, names: Sequence[str]) -> list[int]:
        # Class names are people's, so the messages count them and do not list them.
        place_of = {name: place for place, name in enumerate(names)}
        missing = sum(name not in place_of for name in self.classes)
        if missing or len(names) != len(self.classes):
            raise InputError(
                f"classes must name each of the policy's {len(self.classes)} classes once, but "
                f"it has {len(names)} names and lacks {missing}"
            )
        return [place_of[name] for name in self.classes]

    def check_model(self, model: Model, modelled: set[str]) -> None:
        verifies = model.liveness or model.scales or model.looks or model.factors or model.first
        require(not verifies, "not an identification model")

    def opinions(self, posterior: Floats) -> tuple[Floats, Floats]:
        return posterior[:, 0], posterior

    def finding(self, scores: Floats, logits: Floats | None) -> Finding:
        score = scores.max(1).clip(0, 1)
        return Finding(leader(scores), score, np.full(len(score), np.nan), measure=score)

    def overrule(self, reason: Ints, finding: Finding, named: Objects) -> Bools:
        winner = finding.winner
        won = winner >= 0
        is_named = named == self._names[winner]
        reason[~won] = Reason.BELOW_THRESHOLD
        reason[won & named.astype(bool) & ~is_named] = Reason.WRONG_IDENTITY
        reason[self._is_nobody[winner]] = Reason.UNKNOWN_PERSON
        # Without a claim, the winner could be somebody new.
        may_stay: Bools = won & is_named
        return may_stay


def refuse_verdict_words(classes: Sequence[str]) -> None:
    """Classes such as yes and no are verdicts, not people, and any of them could win."""
    labels = {label_of(name) for name in classes if not name.lstrip("+-")[:1].isdigit()}
    mixed = Label.GENUINE in labels and bool(labels & {Label.IMPOSTOR, Label.ATTACK})
    require(
        genuine_place(classes) is None and not mixed,
        "fusion.classes names verdicts, not people. For verification remove it, and have each "
        "sensor send the score for genuine, or a posterior with its classes by name",
    )
