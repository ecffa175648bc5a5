"""What each window really was, from the labels of its rows. Training starts here too."""

import numpy as np

from fusiond.columns.arrays import Bools, Ints, starts_of
from fusiond.columns.batch import Coded
from fusiond.engine.offline import final_decisions, rows_at, rows_behind
from fusiond.errors import InputError
from fusiond.evaluation.tasks import evaluator_for
from fusiond.evaluation.truth import Labelled, one_spelling_each, people_columns, unanimous
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table


def row_labels(table: Table, policy: Policy) -> Ints:
    """For each row a class, or in verification one of `LABELS`, or UNKNOWN."""
    return evaluator_for(policy.task.name).row_labels(table, policy)


def labelled(table: Table, policy: Policy) -> Labelled:
    """A sliding window that spans two labels has neither. In an attempt window that is an error."""
    batch = table.batch
    labels = row_labels(table, policy)
    decisions = final_decisions(policy, batch)
    index = rows_behind(batch, decisions)
    sizes = decisions.rows

    def refuse_mixed(what: str, codes: Ints, mixed: Bools) -> None:
        # At a door that searches all day, one visitor follows another within a window.
        one_door = policy.task.needs_lists and batch.time is not None
        if policy.window.kind != "attempt" or one_door or not mixed.any():
            return
        window = int(mixed.argmax())
        own = np.arange(len(batch))[index][starts_of(sizes)[window] :][: sizes[window]]
        own = own[codes[own] >= 0]
        other = own[(codes[own] != codes[own[0]]).argmax()]
        raise InputError(
            f"{table.where(other)}: conflicting {what} for attempt {decisions.attempt[window]!r}: "
            "if its rows are separate trials, give each its own id, or --ignore attempt"
        )

    label, mixed = unanimous(labels[index], sizes)
    refuse_mixed("labels", labels, mixed)
    if (label < 0).all():
        raise InputError("no window has a label")
    by_row = {name: column for name, column in table.facts.items() if name != "label"}
    by_row |= one_spelling_each(people_columns(table))
    facts = {}
    for name, column in by_row.items():
        codes, mixed = unanimous(column.codes[index], sizes)
        if name == "subject":
            refuse_mixed("subjects", column.codes, mixed)
        facts[name] = Coded(column.names, codes)
    label = evaluator_for(policy.task.name).window_labels(label, facts)
    rows = rows_at(policy, batch, index, sizes)
    return Labelled(decisions, rows, label, batch.attempt.codes[decisions.window], facts, index)
