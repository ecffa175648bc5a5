"""Slips in the labels of a table, which each row alone would hide."""

import re
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.evaluation.truth import GENUINE, people_columns, plain_id, verification_labels
from fusiond.tables.table import Table

MOST_NAMED = 10  # in notes of one kind
_CROWD = 10  # scores of each label. Chance would all but never leave so many in perfect order
_NEAR = 0.5  # standard deviations
_NUMBER = re.compile(r"\d+")
_UNSURE = re.compile(r"(?i)unknown|n/a|unsure|not sure|don.?t know|no idea|tbd|.*\?")
_ALIKE = 0.65  # difflib's ratio, for names a letter or two apart


def without_marks_for_names(table: Table) -> Table:
    """A subject such as `?` says that nobody knows, and would otherwise be a person."""
    subject = table.facts.get("subject")
    if subject is None:
        return table
    is_mark = np.array([*(not re.search(r"[^\W_]", name) for name in subject.names), False])
    marked = is_mark[subject.codes] & _unlabelled(table)
    if not marked.any():
        return table
    rows = _first_of_each_attempt(table, marked)
    notes = [
        f"{table.where_stated('subject', row)}: subject {subject.names[subject.codes[row]][:64]!r} "
        "is no name, so it counts as empty. A stranger needs a name of their own"
        for row in rows[:MOST_NAMED]
    ]
    cleared = Coded(subject.names, np.where(marked, -1, subject.codes))[:]
    table = replace(table, facts=table.facts | {"subject": cleared})
    return table.noting(*notes, *and_more(len(rows)))


def with_misspelt_subjects_noted(table: Table) -> Table:
    """In verification, one who is never claimed, and claims only a name much like their own.

    A word such as `n/a` may be a slip too, whoever it claims.
    """
    people = people_columns(table)
    if len(people) < 2:
        return table
    claim, subject = people.values()
    claimed = set(map(plain_id, claim.names))
    is_outsider = np.array([*(plain_id(name) not in claimed for name in subject.names), False])
    rows = (is_outsider[subject.codes] & (claim.codes >= 0) & _unlabelled(table)).nonzero()[0]
    _, first, own = np.unique(subject.codes[rows], return_index=True, return_inverse=True)
    claims_others = np.bincount(own, claim.codes[rows] != claim.codes[rows[first]][own]) > 0
    notes = []
    for row, claims_one in sorted(zip(rows[first].tolist(), ~claims_others, strict=True)):
        name = subject.names[subject.codes[row]]
        meant = claim.names[claim.codes[row]]
        if claims_one and looks_misspelt(name, meant):
            advice = f"did you mean {meant[:64]!r}?"
        elif _UNSURE.fullmatch(name.strip()):
            advice = "if nobody knows who it was, leave it empty"
        else:
            continue
        notes.append(
            f"{table.where_stated('subject', row)}: subject {name[:64]!r} is taken for an "
            f"impostor: {advice}"
        )
    return table.noting(*notes[:MOST_NAMED], *and_more(len(notes)))


def looks_misspelt(name: str, meant: str) -> bool:
    """Ids that differ in their numbers are alike by design.

    >>> looks_misspelt("anne", "Ann"), looks_misspelt("user12", "user13")
    (True, False)
    """
    one = plain_id(name[:64])
    other = plain_id(meant[:64])
    if _NUMBER.findall(one) != _NUMBER.findall(other):
        return False
    return SequenceMatcher(None, _NUMBER.sub("", one), _NUMBER.sub("", other)).ratio() > _ALIKE


def and_more(found: int) -> list[str]:
    return [f"and {found - MOST_NAMED:,} more like those"] if found > MOST_NAMED else []


def with_predictions_checked(table: Table) -> Table:
    """Labels that are only a matcher's verdicts would show it to make no errors."""
    if "label" not in table.facts:
        return table
    batch = table.batch
    labels = verification_labels(table)
    usable = (labels >= 0) & ~np.isnan(batch.score)
    for code, expert in enumerate(batch.expert.names):
        own = usable & (batch.expert.codes == code)
        genuine = batch.score[own & (labels == GENUINE)]
        others = batch.score[own & (labels != GENUINE)]
        if not _are_cut_apart(others, genuine) and not _are_cut_apart(genuine, others):
            continue
        problem = f"the labels look like {expert} cut at a threshold, and not like the truth"
        if "label" in table.guessed:
            raise InputError(
                f"{problem}: give the true ones with --labels, or, if these are true, name the "
                "columns with --columns"
            )
        table = table.noting(f"{problem}. If so, no figure holds: give the true ones with --labels")
    return table


def _are_cut_apart(lower: Floats, higher: Floats) -> bool:
    """A matcher that truly makes no errors thins out between the labels. These crowd the cut."""
    if min(len(lower), len(higher)) < _CROWD or lower.max() > higher.min():
        return False
    just_below = lower > higher.min() - _NEAR * lower.std()
    just_above = higher < lower.max() + _NEAR * higher.std()
    return bool(min(just_below.sum(), just_above.sum()) >= _CROWD)


def _unlabelled(table: Table) -> Bools:
    label = table.facts.get("label")
    return np.ones(len(table.batch), bool) if label is None else label.codes < 0


def _first_of_each_attempt(table: Table, chosen: Bools) -> list[int]:
    rows = chosen.nonzero()[0]
    _, first = np.unique(table.batch.attempt.codes[rows], return_index=True)
    return sorted(rows[first].tolist())
