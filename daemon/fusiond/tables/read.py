"""Reads a table from its files. docs/tables.md describes them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fusiond.columns.arrays import Bools
from fusiond.columns.batch import Batch, Coded
from fusiond.errors import InputError
from fusiond.tables import cells
from fusiond.tables.candidates import candidate_opinions
from fusiond.tables.content import STANDARD_INPUT
from fusiond.tables.formats import HEADER_WORDS, TRIAL, standardised
from fusiond.tables.joining import joined
from fusiond.tables.label_file import with_labels
from fusiond.tables.lists import listed
from fusiond.tables.long import long_opinions
from fusiond.tables.opinions import RESERVED, Opinions, Wanted
from fusiond.tables.request import TableFiles
from fusiond.tables.sheet import Sheet, read_sheet
from fusiond.tables.table import Table
from fusiond.tables.trials import with_attempts
from fusiond.tables.wide import wide_opinions

# Each takes a sheet, the NAME of NAME=FILE, and what is wanted. The first to answer has it.
FORMS: tuple[Callable[[Sheet, str, Wanted], Opinions | None], ...] = (
    candidate_opinions,
    long_opinions,
    wide_opinions,
)

_HEADER_WORDS = {*RESERVED, "expert", "score", "candidate", *HEADER_WORDS}


def read_files(
    files: TableFiles, experts: Collection[str] | None = None, facts: Collection[str] = ()
) -> Table:
    """With no `experts`, the table says who they are. `facts` are columns to keep as text."""
    given = [("", str(source)) for source in files.sources] + list(files.lists)
    named = [_name_and_path(source) for _, source in given]
    if [files.labels, *(path for _, path in named)].count(STANDARD_INPUT) > 1:
        raise InputError("standard input can be read only once: give - for one file")
    sheets = [
        _scores(path, label, files) for (label, _), (_, path) in zip(given, named, strict=True)
    ]
    names = [name for name, _ in named]
    key = read_key(files)
    sheets = with_attempts(sheets, names, key)

    wanted = Wanted(experts, (*facts, TRIAL) if key else facts)
    parts = []
    for sheet, name in zip(sheets, names, strict=True):
        if len(sheets) > 1 and "attempt" not in sheet.cells:
            raise InputError(f"{sheet.title} has no attempt column to join it on")
        parts.append(_table(sheet, name, wanted))
    table = joined(parts, [sheet.title for sheet in sheets])
    table = table.noting(*(note for sheet in sheets for note in sheet.notes))
    return with_key(table, key, facts).in_arrival_order()


def with_key(table: Table, key: Sheet | None, facts: Collection[str]) -> Table:
    """`key` is the file of --labels, as `read_key` gives it."""
    if key is None:
        return table
    table = with_labels(table, key, {*facts, "claim"})
    kept = {name: column for name, column in table.facts.items() if name != TRIAL}
    return replace(table, facts=kept).noting(*key.notes)


def _name_and_path(source: str) -> tuple[str, Path]:
    name, _, path = source.partition("=")
    if not path or Path(source).exists():
        return "", Path(source)
    return name, Path(path)


def _sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    by_number = bool(columns) and all(theirs.isdigit() for theirs in columns.values())
    theirs = {name for name in columns.values() if not name.isdigit()}
    return read_sheet(path, _HEADER_WORDS | theirs, headerless=by_number)


def _scores(path: Path, label: str, files: TableFiles) -> Sheet:
    sheet = _sheet(path, files.columns)
    if label:
        sheet = listed(sheet, label, files)
    else:
        sheet = standardised(sheet, files.columns, files.label_words)
    return _without_ignored(sheet, files.ignored)


def read_key(files: TableFiles) -> Sheet | None:
    if files.labels is None:
        return None
    sheet = _sheet(files.labels, files.label_columns)
    sheet = standardised(sheet, files.label_columns, files.label_words, is_key=True)
    return _without_ignored(sheet, {name.lower() for name in files.ignored} - {"attempt", "label"})


def _without_ignored(sheet: Sheet, ignored: Collection[str]) -> Sheet:
    """Ignoring `face` takes `face.quality` and `face:ann` with it."""
    if not ignored:
        return sheet
    names = {name.lower() for name in ignored}
    dropped = set()
    for column in sheet.spelling:
        stem = column.partition(":")[0].partition(".")[0]
        if column in names or stem in names:
            dropped.add(column)
    return sheet.without(dropped)


def _table(sheet: Sheet, name: str, wanted: Wanted) -> Table:
    opinions = next(filter(None, (form(sheet, name, wanted) for form in FORMS)))
    columns = dict(opinions.columns)
    source = opinions.source
    if not len(columns["score"]):
        raise InputError(f"{sheet.title} has no observations")
    uses = None if source is None else np.bincount(source, minlength=len(sheet.cells))

    def spread(column: Any) -> Any:
        """From the sheet's rows to the observations."""
        if uses is None:
            return column
        if not isinstance(column, Coded):
            return column.repeat(uses)
        used = column if uses.all() else column[uses > 0]
        return Coded(used.names, used.codes.repeat(uses[uses > 0]))

    # The table outlives the sheet's cells, which are large.
    places = replace(sheet, cells=pl.DataFrame())

    def where(row: int) -> str:
        return places.where(row if source is None else int(source[row]))

    def refuse_empty(column: str, absent: Bools) -> None:
        if absent.any():
            raise InputError(f"{where(int(absent.argmax()))}: {column} is empty")

    columns["attempt"] = spread(_attempts(sheet))
    refuse_empty("attempt", columns["attempt"].codes < 0)
    refuse_empty("expert", columns["expert"].codes < 0)
    if "claim" in sheet.cells:
        columns["claim"] = spread(cells.texts(sheet, "claim"))
    if "time" in sheet.cells:
        columns["time"] = spread(cells.times(sheet, "time"))
        refuse_empty("time", np.isnan(columns["time"]))
    facts = {fact: spread(cells.texts(sheet, fact)) for fact in wanted.facts if fact in sheet.cells}
    guessed = opinions.guessed | ({"label"} & sheet.recognised.keys())
    return Table(Batch(**columns), opinions.classes, facts, where, guessed=guessed)


def _attempts(sheet: Sheet) -> Coded:
    if "attempt" in sheet.cells:
        return cells.texts(sheet, "attempt")
    rows = len(sheet.cells)
    return Coded(list(map(str, range(1, rows + 1))), np.arange(rows, dtype=np.int32))
