"""Mistakes in a labelled table that would flatter a model, and that show only across its rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, grouping_order
from fusiond.errors import InputError
from fusiond.evaluation import slips
from fusiond.evaluation.measures import CLEAR_LEAN, strongest_lean
from fusiond.evaluation.mix_ups import with_mix_ups_noted
from fusiond.evaluation.truth import (
    ATTACK,
    GENUINE,
    IMPOSTOR,
    LABELS,
    people_columns,
    verification_labels,
)
from fusiond.evaluation.visitors import with_candidates_spelt_alike, with_names_as_subjects
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables.duplicates import without_duplicates
from fusiond.tables.suspects import STEADY, is_evenly_spread, moves_steadily
from fusiond.tables.table import Table

_FEWEST = 20  # rows or attempts; in a smaller table, any of these patterns may be chance
_FEWEST_FOR_CORRELATION = 100
_UNRELATED = 0.15  # frames of one visit share their conditions, and correlate far more than this
_SAMPLE = 1_000
_OWN_IDS = "if they are separate trials, give each its own attempt id, or --ignore attempt"


def audited(table: Table, keep_duplicates: bool = False) -> Table:
    """Without its duplicated rows and copies of the label, and with notes that say so."""
    if not keep_duplicates:
        table = without_duplicates(table)
    if table.batch.gallery is not None:
        table = with_names_as_subjects(with_candidates_spelt_alike(table))
        return with_mix_ups_noted(slips.without_marks_for_names(table))
    if table.classes != VERIFICATION:
        return table
    table = slips.with_misspelt_subjects_noted(slips.without_marks_for_names(table))
    return slips.with_predictions_checked(_without_leaks(_with_frames_checked(table)))


def has_backward_expert(table: Table) -> bool:
    """Whether any gives genuine rows clearly lower scores, as a distance does."""
    if table.classes != VERIFICATION:
        return False
    batch = table.batch
    labels = verification_labels(table)
    for code in range(len(batch.expert.names)):
        own = _scored_by(table, code)
        scores = batch.score[own]
        own_labels = labels[own]
        sides = [scores[own_labels == side] for side in (GENUINE, IMPOSTOR, ATTACK)]
        if strongest_lean(*sides) < -CLEAR_LEAN:
            return True
    return False


def _scored_by(table: Table, expert: int) -> Bools:
    scored: Bools = (table.batch.expert.codes == expert) & ~np.isnan(table.batch.score)
    return scored


def _without_leaks(table: Table) -> Table:
    """Leaves out columns that give the label away, unless somebody named them as experts."""
    names = table.batch.expert.names
    suspects = [code for code, name in enumerate(names) if name in table.guessed]
    tidy = [code for code in suspects if _is_tidy(_first_scores(table, code))]
    even = [code for code in suspects if is_evenly_spread(_first_scores(table, code))]
    suspects = sorted({*tidy, *even})
    if not suspects:
        return table
    labels = verification_labels(table)
    causes = {}
    for code in suspects:
        own = _scored_by(table, code) & (labels >= 0)
        scores = table.batch.score[own]
        # Where every column is this tidy, it is a made-up table, and only whole numbers are labels.
        is_made_up = len(tidy) == len(names) or len(even) == len(names)
        if is_made_up and (scores != scores.round()).any():
            continue
        cause = _leak(scores, labels[own])
        if cause:
            causes[code] = f"column {names[code]} is left out: {cause}"
    if len(causes) == len(names):
        raise InputError("; ".join(["the table has no column of scores", *causes.values()]))
    if not causes:
        return table

    # An attempt with no other score keeps an empty row, so that it counts as undecided.
    batch = table.batch
    copied = np.isin(batch.expert.codes, list(causes))
    has_others = np.bincount(batch.attempt.codes[~copied], minlength=len(batch.attempt.names)) > 0
    survivor = next(name for code, name in enumerate(names) if code not in causes)
    experts = batch.expert.renamed(
        [survivor if n in causes else name for n, name in enumerate(names)]
    )
    batch = replace(batch, expert=experts, score=np.where(copied, np.nan, batch.score))
    kept = ~copied | ~has_others[batch.attempt.codes]
    return replace(table, batch=batch)[kept].noting(*causes.values())


def _first_scores(table: Table, expert: int) -> Floats:
    """A quick look at these clears any ordinary column."""
    first = slice(_SAMPLE * len(table.batch.expert.names))
    scores = table.batch.score[first][table.batch.expert.codes[first] == expert]
    given: Floats = scores[~np.isnan(scores)]
    return given


def _is_tidy(scores: Floats) -> bool:
    return len(np.unique(scores)) <= len(LABELS) or _is_sorted(scores)


def _is_sorted(scores: Floats) -> bool:
    return bool((scores[1:] >= scores[:-1]).all() or (scores[1:] <= scores[:-1]).all())


def _leak(scores: Floats, labels: Ints) -> str | None:
    if len(scores) < _FEWEST:
        return None
    sides = [scores[labels == label] for label in np.unique(labels)]
    if not np.ptp(scores):
        return "it only marks the rows of one label" if len(sides) == 1 else None
    if not any(map(np.ptp, sides)):
        return "it copies the label"
    # A clock may jump between the recording of one label and the next.
    if _is_sorted(scores) and all(map(moves_steadily, sides)):
        return STEADY
    # The file may have been shuffled since. A matcher this good would thin out between the labels.
    if len(sides) > 1 and _follow_one_another(sides) and is_evenly_spread(scores):
        return "it runs evenly through one label and on through the next, like a counter or a clock"
    return None


def _follow_one_another(sides: list[Floats]) -> bool:
    in_order = sorted(sides, key=lambda side: side.mean())
    return all(lower.max() <= higher.min() for lower, higher in pairwise(in_order))


def _with_frames_checked(table: Table) -> Table:
    """Rows with one attempt id are averaged, which hides most errors if they are separate trials.

    A table with times is cut into windows by them, as it was live, so its ids may repeat.
    """
    batch = table.batch
    attempts = len(batch.attempt.names)
    if batch.time is not None or len(batch) < _FEWEST:
        return table
    people = people_columns(table)
    if "claim" in people:
        _check_one_claim_each(table, people["claim"].codes)
    rows = _scored_by(table, int(np.bincount(batch.expert.codes).argmax())).nonzero()[0]
    attempt = batch.attempt.codes[rows]
    frames = np.bincount(attempt, minlength=attempts)
    if len(rows) - np.count_nonzero(frames) < _FEWEST:
        return table

    stretches = 1 + np.count_nonzero(attempt[1:] != attempt[:-1])
    are_apart = stretches > np.count_nonzero(frames) + (frames > 1).sum() / 2
    names_a_pair = len(people) == 2 and _one_attempt_for_each_pair(table, rows)
    ordered = rows[grouping_order(attempt, attempts)]
    follows = np.diff(batch.attempt.codes[ordered]) == 0
    first = ordered[:-1][follows]
    second = ordered[1:][follows]
    look_separate = names_a_pair or _are_unrelated(table, first, second)
    if are_apart and look_separate:
        name = batch.attempt.names[batch.attempt.codes[second[0]]]
        raise InputError(
            f"{table.where(int(second[0]))}: attempt {name[:64]!r} repeats, like "
            f"{(frames > 1).sum() - 1:,} others, in rows that lie apart and would be averaged: "
            f"{_OWN_IDS}. If they are frames of one visit, sort the table by attempt"
        )
    if are_apart or look_separate:
        return table.noting(f"rows with one attempt id are averaged as frames: {_OWN_IDS}")
    return table


def _check_one_claim_each(table: Table, claims: Ints) -> None:
    """Sensors disagree now and then, but not in one attempt of four."""
    attempt = table.batch.attempt
    latest = np.full(len(attempt.names), -1, claims.dtype)
    np.maximum.at(latest, attempt.codes, claims)
    differs = (claims >= 0) & (claims != latest[attempt.codes])
    conflicts = len(np.unique(attempt.codes[differs]))
    if conflicts > 1 and 4 * conflicts > len(attempt.names):
        row = int(differs.argmax())
        raise InputError(
            f"{table.where(row)}: attempt {attempt.names[attempt.codes[row]][:64]!r} has rows with "
            f"different claims, as many others do: spell each claim one way, or, {_OWN_IDS}"
        )


def _one_attempt_for_each_pair(table: Table, rows: Ints) -> bool:
    claim, subject = people_columns(table).values()
    pairs = claim.codes[rows].astype(np.int64) * (len(subject.names) + 1) + subject.codes[rows]
    of_attempt = np.empty(len(table.batch.attempt.names), np.int64)
    of_attempt[table.batch.attempt.codes[rows]] = pairs
    of_attempt = of_attempt[np.bincount(table.batch.attempt.codes[rows], None, len(of_attempt)) > 0]
    return len(np.unique(of_attempt)) == len(of_attempt)


def _are_unrelated(table: Table, first: Ints, second: Ints) -> bool:
    """Whether a score says nothing of the next in its attempt, beyond their label."""
    labels = verification_labels(table)[first]
    usual = labels == np.bincount(labels + 1).argmax() - 1
    one = table.batch.score[first[usual]]
    other = table.batch.score[second[usual]]
    if len(one) < _FEWEST_FOR_CORRELATION or not np.ptp(one) or not np.ptp(other):
        return False
    return bool(np.corrcoef(one, other)[0, 1] < _UNRELATED)
