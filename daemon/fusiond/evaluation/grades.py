"""Error rates from outcomes alone. Each kind of label gives its own, whatever others there are."""

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import ACCEPT
from fusiond.evaluation.labels import labelled, row_labels
from fusiond.evaluation.people import People
from fusiond.evaluation.results import ERROR_NAMES, Errors, Figures, TextTable
from fusiond.evaluation.truth import GENUINE
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.terminal import percent


def grades(errors: dict[str, Errors]) -> Figures:
    """`errors` are by the names of their rates. A rate with nothing at stake is None."""
    figures: Figures = {}
    for name, (at_stake, wrong, people) in errors.items():
        own = wrong[at_stake]
        figures[name] = float(own.mean()) if len(own) else None
        figures[f"{name}_interval"] = people[at_stake].interval(own) if len(own) else None
        figures[f"{name}_counts"] = [int(own.sum()), len(own)]
    return figures


def grades_of_genuine_only(table: Table, policy: Policy) -> Figures | None:
    """None unless the policy verifies, and every label is genuine."""
    if policy.task.winner_is_person or not policy.has_role["matcher"].any():
        return None
    table = table.fitted_to(policy)
    labels = row_labels(table, policy)
    if np.unique(labels[labels >= 0]).tolist() != [GENUINE]:
        return None
    windows = labelled(table, replace(policy, window=replace(policy.window, changes_only=False)))
    refused: Bools = windows.decisions.outcome != ACCEPT
    errors = Errors(windows.label == GENUINE, refused, People.of(windows))
    promise = policy.trained.far if policy.trained else None
    return {"policy": policy.hash, "far_asked": promise} | grades({"frr": errors})


def grades_table(graded: Figures) -> TextTable:
    rows = []
    for rate, title in ERROR_NAMES.items():
        if graded.get(rate) is not None:
            wrong, count = graded[f"{rate}_counts"]
            interval = " to ".join(map(percent, graded[f"{rate}_interval"]))
            rows.append([title, f"{wrong:,} of {count:,}", percent(graded[rate]), interval])
    name, hash_ = graded.get("policy_name"), graded["policy"]
    title = f"Policy {name} ({hash_})" if name else f"Policy {hash_}"
    if graded["far_asked"]:
        title += f", which promised {percent(graded['far_asked'])} false accepts at most"
    return TextTable(title, ["error", "decisions", "rate", "95% interval"], rows)
