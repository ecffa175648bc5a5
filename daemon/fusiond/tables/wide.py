"""The wide form: each expert has a column, so a row may hold an observation from each."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fusiond.columns.arrays import Floats
from fusiond.columns.batch import Coded
from fusiond.errors import InputError, suggestion
from fusiond.limits import MAX_EXPERTS
from fusiond.tables import cells, suspects
from fusiond.tables.opinions import (
    DETAILS,
    RESERVED,
    Opinions,
    Wanted,
    only_sign_of_attempt,
    posteriors,
    says_something,
)
from fusiond.tables.sheet import Sheet


def wide_opinions(sheet: Sheet, expert: str, wanted: Wanted) -> Opinions:
    """Any sheet is of this form, if it is of no other."""
    rows = len(sheet.cells)
    if not rows:
        raise InputError(f"{sheet.title} has a header and no rows")
    scores = _scores_by_expert(sheet, wanted)
    experts = list(scores)
    columns: dict[str, Any] = {"score": np.stack(list(scores.values()), axis=1).ravel()}
    for detail in DETAILS:
        names = [f"{name}.{detail}" for name in experts]
        if any(name in sheet.spelling for name in names):
            columns[detail] = np.stack(_numbers(sheet, names), axis=1).ravel()
    if any(name.rpartition(".")[2] == "version" for name in sheet.spelling):
        columns["version"] = _versions(sheet, experts)
    classes, found = posteriors(sheet, experts)
    if found:
        posterior = np.full((rows, len(experts), len(classes)), np.nan)
        for name, own in found.items():
            posterior[:, experts.index(name)] = own
        columns["posterior"] = posterior.reshape(-1, len(classes))
    columns["expert"] = Coded(experts, np.tile(np.arange(len(experts), dtype=np.int32), rows))

    source = np.arange(rows).repeat(len(experts))
    said = says_something(columns)
    if not said.all():
        by_row = said.reshape(rows, -1)
        by_row[:, 0] |= only_sign_of_attempt(sheet, by_row.sum(1) > 0)
        source = source[said]
        columns = {name: column[said] for name, column in columns.items()}
    guessed = frozenset(experts if wanted.experts is None else ())
    return Opinions(columns, source, classes, guessed)


def _versions(sheet: Sheet, experts: list[str]) -> Coded:
    """Row after row. A plain `version` serves the experts that have no column of their own."""
    rows = len(sheet.cells)
    parts = []
    for expert in experts:
        given = [name for name in (f"{expert}.version", "version") if name in sheet.spelling]
        parts.append(cells.texts(sheet, given[0]) if given else Coded([], np.full(rows, -1)))
    by_expert = Coded.join(parts)
    return Coded(by_expert.names, by_expert.codes.reshape(len(experts), rows).T.ravel())


def _numbers(sheet: Sheet, names: list[str]) -> list[Floats]:
    """All NaN for a column that is not there."""

    def column(name: str) -> Floats:
        if name in sheet.spelling:
            return cells.numbers(sheet, name)
        return np.full(len(sheet.cells), np.nan)

    with ThreadPoolExecutor() as threads:
        return list(threads.map(column, names))


def _scores_by_expert(sheet: Sheet, wanted: Wanted) -> dict[str, Floats]:
    names = _expert_names(sheet, wanted)
    if len(names) > MAX_EXPERTS:
        raise InputError(f"{sheet.title} has more than {MAX_EXPERTS} experts")
    scores = {}
    for name, column in zip(names, _numbers(sheet, names), strict=True):
        cause = suspects.why_not_scores(name, column) if wanted.experts is None else None
        if cause:
            sheet.leave_out(name, cause)
        else:
            scores[name] = column
    if not scores:
        named = "" if wanted.experts is None else f" for {', '.join(wanted.experts)}"
        raise InputError("; ".join([f"{sheet.title} has no column of scores{named}", *sheet.notes]))
    return scores


def _expert_names(sheet: Sheet, wanted: Wanted) -> list[str]:
    """The experts that were asked for, or else the stem of each column of numbers."""
    asked = {name.lower() for name in wanted.experts or ()}
    passed_over = {*RESERVED, *wanted.facts} - (asked - set(RESERVED))
    experts: set[str] = set()
    texts = []
    for column in sheet.cells.columns:
        name = column.partition(":")[0].strip()
        stem, dot, detail = name.partition(".")
        if column != column.lower() or column in passed_over or name in passed_over:
            continue
        if name in experts or detail in (*DETAILS, "version"):
            continue
        if name in asked:
            experts.add(name)
        elif cells.is_empty(sheet, column):
            sheet.leave_out(column, "it is empty")
        elif not cells.is_numeric(sheet, column):
            if wanted.experts is not None:
                continue
            if cells.is_flags(sheet, column):
                sheet.leave_out(column, "write votes as 1 and 0")
                continue
            suspects.refuse_spoilt_scores(sheet, column)
            texts.append(sheet.spelling[column])
        elif dot and (stem in sheet.spelling or stem in asked):
            raise InputError(f"{sheet.title}: column {column}: {suggestion(detail, DETAILS)}")
        elif wanted.experts is not None:
            passed_over.add(name)
            sheet.leave_out(column, "it is not an expert here")
        else:
            experts.add(name)
    if texts:
        sheet.notes.append(f"{sheet.title}: left out, as text: column {', '.join(texts[:50])}")
    return sorted(experts)
