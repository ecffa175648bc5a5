"""Error rates of the decisions that were really issued. They need only the labels."""

from collections import defaultdict

import numpy as np

from fusiond.backend.ledger import StoredLabel
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.evaluation.grades import grades
from fusiond.evaluation.people import People
from fusiond.evaluation.results import Errors, Figures
from fusiond.history.archive import Archive
from fusiond.history.export import EVERYTHING, Selection
from fusiond.history.labels import Labels, kind_of, visit_id
from fusiond_client.names import name_key


def issued_grades(archive: Archive, selection: Selection) -> list[Figures]:
    """For each policy that made a labelled decision, oldest first."""
    groups: defaultdict[tuple[str, str], list[StoredLabel]] = defaultdict(list)
    for label in sorted(Labels(archive).by_decision.values(), key=lambda label: label.time):
        if label.time >= selection.since and selection.policy in (None, label.policy_name):
            groups[label.policy_name, label.policy].append(label)
    if not groups:
        which = "no decision" if selection == EVERYTHING else "none of those decisions"
        raise InputError(f"{which} has a label: give some with `fusiond label`")
    found = []
    for (name, hash_), labels in groups.items():
        trained = archive.policy(hash_).trained
        about = {"policy_name": name, "policy": hash_, "far_asked": trained and trained.far}
        found.append(about | grades(_errors(labels)))
    return found


def _errors(labels: list[StoredLabel]) -> dict[str, Errors]:
    truth = np.array([label.truth for label in labels])
    accepted = np.array([label.outcome == "accept" for label in labels])
    mistaken = np.array([kind_of(label) == "misidentified" for label in labels])
    people = _people(labels)
    errors = {
        "far": Errors(truth == "impostor", accepted, people),
        "frr": Errors(truth == "genuine", ~accepted, people),
        "attacks_accepted": Errors(truth == "attack", accepted, people),
    }
    if any(label.admitted for label in labels):
        errors["misidentified"] = Errors(truth == "genuine", mistaken, people)
    return errors


def _people(labels: list[StoredLabel]) -> People:
    """Where nobody is named, the visit stands for a person."""
    visits = [visit_id(label.attempt, label.visit) for label in labels]
    pairs = list(zip(labels, visits, strict=True))
    claimed = [name_key(label.claim or label.subject or visit) for label, visit in pairs]
    real = [name_key(label.subject or label.claim or visit) for label, visit in pairs]
    claimed_codes, real_codes = np.split(Coded.of(claimed + real).codes, 2)
    return People(claimed_codes, real_codes, Coded.of(visits).codes)
