"""The file of `--labels`: what each attempt really was. Speaker toolkits call it a trial key."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.tables import cells
from fusiond.tables.formats import TRIAL
from fusiond.tables.sheet import Sheet
from fusiond.tables.table import Table


def with_labels(table: Table, key: Sheet, facts: Collection[str]) -> Table:
    """The key's columns of those names replace the table's."""
    id_column = TRIAL if TRIAL in key.cells else "attempt"
    if id_column not in key.cells or key.spelling.keys().isdisjoint({"label", "subject"}):
        raise InputError(
            f"{key.title} needs the columns attempt and label: name them with --label-columns"
        )
    listed = cells.texts(key, id_column)
    # Trials that share a name were numbered as attempts, and the key knows only the name.
    ours = table.facts.get(TRIAL, table.batch.attempt)
    if (ours.codes < 0).any():
        ours = table.batch.attempt
    place = {name: number for number, name in enumerate(listed.names)}
    found = np.array([place.get(name, -1) for name in ours.names])
    if (found < 0).all():
        raise _no_match(key, listed, ours)
    unscored = len(place) - int((found >= 0).sum())
    if unscored:
        key.notes.append(
            f"{key.title}: {unscored:,} of its attempts have no score, and are left out"
        )

    attached = {}
    for fact in facts:
        if fact in key.cells and fact != id_column:
            column = _by_attempt(key, fact, listed)
            attached[fact] = Coded(column.names, column.codes[found][ours.codes])
    places = replace(key, cells=pl.DataFrame())  # the table outlives the key's cells
    key_codes = listed.codes
    where_scored = table.where

    def where(row: int) -> str:
        code = found[ours.codes[row]]
        return where_scored(row) if code < 0 else places.where(int((key_codes == code).argmax()))

    return replace(
        table,
        facts=table.facts | attached,
        guessed=table.guessed - attached.keys(),
        where_keyed=dict.fromkeys(attached, where),
    )


def _no_match(key: Sheet, listed: Coded, ours: Coded) -> InputError:
    if not listed.names:
        return InputError(f"{key.title} names no attempts")
    theirs = listed.names[0]
    example = "attempt=NAME"
    if not key.has_header:
        example = f"reference=1,probe=2,label={key.recognised.get('label', 3)}"
    return InputError(
        f"{key.title} has ids such as {theirs[:64]!r}, which match none of the table's, such as "
        f"{ours.names[0][:64]!r}: if other columns hold them, say which, as in "
        f"--label-columns {example}"
    )


def _by_attempt(key: Sheet, fact: str, listed: Coded) -> Coded:
    """A value for each of the key's attempts, and a last, empty one for those that it lacks."""
    column = cells.texts(key, fact)
    given = ((listed.codes >= 0) & (column.codes >= 0)).nonzero()[0]
    codes = np.full(len(listed.names) + 1, -1, np.int32)
    # Of several writes to one place the last holds, so backwards the first row's does.
    codes[listed.codes[given[::-1]]] = column.codes[given[::-1]]
    differs = codes[listed.codes[given]] != column.codes[given]
    if differs.any():
        raise key.error(given[differs.argmax()], f"conflicting {fact}s for one attempt")
    return Coded(column.names, codes)
