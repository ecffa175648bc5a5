"""The long form: each row is one observation, of the expert that it or the user names."""

import unicodedata
from typing import Any

import numpy as np

from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.tables import cells
from fusiond.tables.formats import TRIAL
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

# `key` is in a daemon's exports. Offline it plays no part.
_USED = {*RESERVED, *DETAILS, "expert", "score", "end", "key", "frame"}


def long_opinions(sheet: Sheet, expert: str, wanted: Wanted) -> Opinions | None:
    """`expert` is the NAME of NAME=FILE, or empty. None if the sheet is of another form."""
    has_experts = "expert" in sheet.cells
    if not expert and TRIAL in sheet.cells and "score" in sheet.cells and not has_experts:
        expert = wanted.sole_expert
    if not expert and not has_experts:
        return None

    classes, columns = long_columns(sheet, expert, wanted)
    said = says_something(columns)
    if "end" in columns:
        said |= columns["end"]
    if said.all():
        return Opinions(columns, None, classes)
    said |= only_sign_of_attempt(sheet, said) & (columns["expert"].codes >= 0)
    kept = {name: column[said] for name, column in columns.items()}
    return Opinions(kept, said.nonzero()[0], classes)


def long_columns(
    sheet: Sheet, expert: str, wanted: Wanted
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The classes, and columns of a `Batch` with an item for each row of the sheet."""
    if expert and ("expert" in sheet.cells or "score" not in sheet.cells):
        raise InputError(f"{sheet.title}: {expert}=FILE needs a score column, and no expert column")
    rows = len(sheet.cells)
    numbers = [name for name in ("score", *DETAILS) if name in sheet.cells]
    if "age" in numbers and _is_years(sheet):
        numbers.remove("age")
        if "age" not in wanted.facts:
            sheet.leave_out("age", "it seems to hold years, not a capture's age in seconds")
    columns: dict[str, Any] = {name: cells.numbers(sheet, name) for name in numbers}
    classes, found = posteriors(sheet, ["posterior"])
    columns |= found
    if "score" not in columns:
        if not found:
            raise InputError(f"{sheet.title} has an expert column, but no score column")
        columns["score"] = np.full(rows, np.nan)
    if expert:
        columns["expert"] = Coded([expert], np.zeros(rows, np.int32))
    else:
        columns["expert"] = _experts(sheet, wanted)
    if "version" in sheet.cells:
        columns["version"] = cells.texts(sheet, "version")
    if "end" in sheet.cells:
        columns["end"] = cells.flags(sheet, "end")
    _note_unused(sheet, wanted)
    return classes, columns


def _is_years(sheet: Sheet) -> bool:
    """A daemon's ages come with times, or are fractions. A person's would make every row late."""
    return "time" not in sheet.cells and not cells.is_fractions(sheet, "age")


def _experts(sheet: Sheet, wanted: Wanted) -> Coded:
    """Face and FACE are one expert, unless the policy has both."""
    experts = cells.texts(sheet, "expert")
    spelling = {name.casefold(): name for name in wanted.experts or ()}
    names = []
    for name in experts.names:
        normal = unicodedata.normalize("NFKC", name)
        first = spelling.setdefault(normal.casefold(), normal)
        names.append(name if name in (wanted.experts or ()) else first)
    return experts if names == experts.names else experts.renamed(names)


def _note_unused(sheet: Sheet, wanted: Wanted) -> None:
    """Only fractions are worth a word: the field's files have many columns of ids."""
    for column in sheet.cells.columns:
        used = column in _USED or column in wanted.facts or column.startswith("posterior:")
        if not used and column.islower() and cells.is_fractions(sheet, column):
            sheet.leave_out(column, "in this form of table, only score holds scores")
