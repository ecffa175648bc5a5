"""How many more labelled visits `train` needs, at the least. It may still ask for more."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusiond.backend.ledger import StoredLabel
from fusiond.policy.schema import Policy
from fusiond.training.ceiling import FEW_PEOPLE, attempts_needed
from fusiond.training.checks import FEWEST_ATTEMPTS
from fusiond.training.options import DEFAULT_FAR, Options
from fusiond.training.search.ceiling import FEWEST_PEOPLE, FEWEST_VISITS
from fusiond_client.names import name_key

_SHOWN_FAR = 0.05  # a rate that a small site can reach


@dataclass(frozen=True)
class Need:
    one: str
    many: str
    have: int
    least: int

    @property
    def lacking(self) -> int:
        return max(self.least - self.have, 0)


@dataclass(frozen=True)
class Needs:
    counts: list[Need]
    remark: str = ""


def labels_needed(policy: Policy, labels: Sequence[StoredLabel]) -> Needs:
    """`labels` has one for each visit."""
    if policy.task.needs_lists:
        return _for_a_search([label for label in labels if label.truth != "attack"])
    if policy.task.needs_posteriors:
        subjects = {label.subject or label.claim for label in labels if label.truth == "genuine"}
        classes = policy.fusion.classes
        seen = len(subjects & set(classes))
        return Needs([Need("person", "people", seen, len(classes))])
    confidence = Options().confidence
    least_impostors = attempts_needed(_SHOWN_FAR, confidence)
    impostors = sum(label.truth == "impostor" for label in labels)
    genuine = sum(label.truth == "genuine" for label in labels)
    return Needs(
        [
            Need("genuine visit", "genuine visits", genuine, FEWEST_ATTEMPTS),
            Need("impostor's visit", "impostors' visits", impostors, least_impostors),
        ],
        f"That is for --far {_SHOWN_FAR:g}. The default of {DEFAULT_FAR:g} needs "
        f"{attempts_needed(DEFAULT_FAR, confidence):,} impostors' visits.",
    )


def _for_a_search(labels: list[StoredLabel]) -> Needs:
    names = [label.subject or (label.truth == "genuine" and label.claim) for label in labels]
    # As in training, a stranger with no name counts as somebody who came once.
    people = len({name_key(name) for name in set(names) if name}) + sum(not n for n in names)
    remark = ""
    if people < FEW_PEOPLE:
        remark = (
            f"With under {FEW_PEOPLE} people, guests included, fixed thresholds usually do better."
        )
    counts = [
        Need("labelled visit", "labelled visits", len(labels), FEWEST_VISITS),
        Need("person", "people", people, FEWEST_PEOPLE),
    ]
    return Needs(counts, remark)
