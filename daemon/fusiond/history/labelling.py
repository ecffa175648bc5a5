"""Labels as tables: the files that people fill in, and a history to learn from."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fusiond.backend.ledger import StoredLabel
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.history.archive import Archive
from fusiond.history.export import (
    NothingStoredError,
    Selection,
    observed_entries,
    stored_table,
)
from fusiond.history.labels import (
    NOT_A_SAMPLE,
    TRUTHS,
    Labels,
    Statement,
    decision_id,
    is_visit_id,
    subject_of,
    visit_id,
)
from fusiond.history.visits import Visit, visits_table, windows_table
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables import cells
from fusiond.tables.read import read_key, with_key
from fusiond.tables.request import TableFiles
from fusiond.tables.sheet import Sheet, read_sheet
from fusiond.tables.table import Table
from fusiond.tables.write import text_column
from fusiond.text import clock_time
from fusiond_client.labels import label_of

_STATED = ("decision", "attempt", "label", "subject")


def sheet_to_fill_in(visits: list[Visit], labels: Labels) -> pl.DataFrame:
    """The guess is kept out of `subject`. Unchecked, it would hide the errors that matter most."""
    of_visit = labels.by_visit()
    known = [of_visit.get(own.id) or labels.by_decision.get(own.decision or 0) for own in visits]
    columns: dict[str, list[str | None]] = {
        "attempt": [visit.id for visit in visits],
        "when": [clock_time(visit.time) for visit in visits],
        "door": [visit.door for visit in visits],
        "badge": [visit.claim for visit in visits],
        "guess": [visit.guess for visit in visits],
        "agreement": [visit.agreement for visit in visits],
        "decision": [None if own.decision is None else str(own.decision) for own in visits],
        "outcome": [visit.outcome for visit in visits],
        "label": [label.truth if label else None for label in known],
        "subject": [subject_of(label) if label else None for label in known],
    }
    return pl.DataFrame({name: text_column(column) for name, column in columns.items()})


def statements_in(path: Path) -> tuple[list[Statement], list[str]]:
    """Those of a file for `fusiond label`, and the place of each. Blank rows say nothing."""
    sheet = read_sheet(path, set(_STATED))
    if "label" not in sheet.cells or sheet.spelling.keys().isdisjoint({"decision", "attempt"}):
        raise InputError(f"{sheet.title} needs the columns label, and decision or attempt")
    blank = [None] * len(sheet.cells)
    columns = (cells.texts(sheet, n).tolist() if n in sheet.cells else blank for n in _STATED)
    statements = []
    places = []
    for row, (decision, attempt, word, subject) in enumerate(zip(*columns, strict=True)):
        if word is None and subject is None:
            continue
        if word is None:
            raise sheet.error(row, "it has a subject, but no label")
        # The list of visits has both, and means the whole visit.
        by_attempt = attempt is not None and (decision is None or is_visit_id(attempt))
        id_ = attempt if by_attempt else decision_id(decision or "")
        if id_ is None:
            raise sheet.error(row, "it has no attempt, and no whole number as its decision")
        meaning = label_of(word)
        statements.append(
            Statement(id_, word if meaning is None else meaning.name.lower(), subject)
        )
        places.append(sheet.where(row))
    if not statements:
        raise InputError(f"{sheet.title} labels nothing: fill in its label column")
    return statements, places


def labelled_history(
    archive: Archive, selection: Selection, files: TableFiles, facts: Collection[str]
) -> Table:
    key = read_key(files)
    if key is None and (labels := Labels(archive)).by_decision:
        return _with_stored_labels(archive, selection, labels)
    if key is None or not _is_of_visits(key, archive, selection):
        return with_key(stored_table(archive, selection), key, facts)
    listed = cells.texts(key, "attempt")
    labelled = np.zeros(len(key.cells), bool)
    for column in key.spelling.keys() & {"subject", "label"}:
        labelled |= cells.texts(key, column).codes >= 0
    wanted = set(listed[labelled].names)
    if not wanted:
        raise InputError(f"{key.title} says of no visit who it was: fill in its subject column")
    key = key.with_columns({"attempt": pl.when(pl.Series(labelled)).then("attempt")})
    table = visits_table(archive, selection, wanted)
    if "label" in key.cells and "subject" in key.cells:
        words = set(cells.texts(key, "label").names)
        if not words or (table.classes != VERIFICATION and words <= set(TRUTHS)):
            key = key.without({"label"})
    table = with_key(table, key, facts)
    blank = len(listed.names) - len(wanted)
    if blank:
        table = table.noting(f"{key.title}: {blank:,} visits have no subject, and are left out")
    return table


def _with_stored_labels(archive: Archive, selection: Selection, labels: Labels) -> Table:
    chosen = _to_learn_from(archive, labels)
    said: dict[str, StoredLabel] = {}

    def attempt_of(window: str, now: float) -> str | None:
        candidates = chosen.get(window)
        if not candidates:
            return None
        label = candidates[max(bisect_right(candidates, now, key=_start) - 1, 0)]
        name = window
        settings = archive.policy(label.policy).window
        if settings.kind == "sliding":
            # It may pass from one person to another, so a label covers only its own hop.
            if not label.start <= now < label.start + settings.seconds:
                return None
            name = f"{window}/{label.truth}/{label.subject or ''}"
        said[name] = label
        return name

    try:
        table = windows_table(archive, selection, attempt_of)
    except NothingStoredError:
        which = " since then" if selection.since else ""
        raise NothingStoredError(
            f"no labelled decision{which} still has its observations: `eval --issued` needs none"
        ) from None
    attempts = table.batch.attempt
    own = [said.get(name) for name in attempts.names]

    def column(values: list[str | None]) -> Coded:
        coded = Coded.of(values)
        return Coded(coded.names, coded.codes[attempts.codes])

    facts = {"label": column([label.truth if label else None for label in own])}
    subjects = column([subject_of(label) if label else None for label in own])
    if subjects.names:
        facts["subject"] = subjects
    if table.classes != VERIFICATION:
        # In a closed set the subject is the class, and nobody else can be learned from.
        members = np.array([bool(label and label.truth == "genuine") for label in own])
        table = replace(table, facts={"subject": subjects})[members[attempts.codes]]
    else:
        table = replace(table, facts=facts)
    return table.noting(f"{len(said):,} labelled visits still have observations. {NOT_A_SAMPLE}")


def _start(label: StoredLabel) -> float:
    return label.start


def _to_learn_from(archive: Archive, labels: Labels) -> dict[str, list[StoredLabel]]:
    """By window, in the order of time: a visit's first that has its latest label, or every hop."""
    latest = labels.by_visit()
    chosen: defaultdict[str, list[StoredLabel]] = defaultdict(list)
    for label in sorted(labels.by_decision.values(), key=_start):
        visit = visit_id(label.attempt, label.visit)
        if archive.policy(label.policy).window.kind != "sliding":
            last = latest.get(visit)
            if last is None or (last.truth, last.subject) != (label.truth, label.subject):
                continue
            del latest[visit]
        chosen[visit_id(label.attempt, label.window)].append(label)
    return chosen


def _is_of_visits(key: Sheet, archive: Archive, selection: Selection) -> bool:
    if "attempt" not in key.cells:
        return False
    ids = set(cells.texts(key, "attempt").names)
    if not all(map(is_visit_id, ids)):
        return False
    if "door" in key.cells:
        return True
    # Either the other columns were deleted, or the site names its own attempts in this way too.
    for partition in range(archive.partitions):
        for entry in observed_entries(archive, partition, selection):
            if not ids.isdisjoint(entry.batch.attempt.names):
                return False
    return True
