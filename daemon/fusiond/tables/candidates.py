"""The form of a search: a row for each candidate.

Rows with one attempt, expert and frame are one list, and a row with a gallery and no candidate is
an empty one. Any other row stands alone: a liveness score, a badge's claim or an `end`.
"""

from typing import Any

import numpy as np

from fusiond.columns.arrays import Bools, Column, Ints, ranks_within
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.tables import cells
from fusiond.tables.long import long_columns
from fusiond.tables.opinions import (
    DETAILS,
    Opinions,
    Wanted,
    only_sign_of_attempt,
    says_something,
)
from fusiond.tables.sheet import Sheet
from fusiond_client.wire import MAX_CANDIDATES

_ONE_LIST = "rows with one attempt, expert and frame are one list"


def candidate_opinions(sheet: Sheet, expert: str, wanted: Wanted) -> Opinions | None:
    """`expert` is the NAME of NAME=FILE, or empty. None if the sheet is of another form."""
    if "candidate" not in sheet.cells or "score" not in sheet.cells:
        return None
    for name in ("attempt", "gallery"):
        if name not in sheet.cells:
            raise InputError(
                f"{sheet.title} has candidates, so it needs a column {name}: or --ignore candidate"
            )
    if not expert and "expert" not in sheet.cells:
        expert = wanted.sole_expert
    _, columns = long_columns(sheet, expert, wanted)
    candidate = cells.texts(sheet, "candidate")
    named = candidate.codes >= 0
    gallery = cells.numbers(sheet, "gallery")
    # A spreadsheet fills a column all the way down, a liveness expert's rows included.
    in_list = named | (~np.isnan(gallery) & np.isnan(columns["score"]))
    columns["gallery"] = np.where(in_list, gallery, np.nan)

    head = _first_rows(sheet, columns["expert"], in_list)
    _check_lists_agree(sheet, columns, head)
    said = in_list | says_something(columns)
    if "claim" in sheet.cells:
        said |= cells.texts(sheet, "claim").codes >= 0
    if "end" in columns:
        said |= columns["end"]
        columns["end"] = np.bincount(head[columns["end"]], minlength=len(head)) > 0
    said |= only_sign_of_attempt(sheet, said) & (columns["expert"].codes >= 0)
    source = (said & (head == np.arange(len(head)))).nonzero()[0]

    row = named.nonzero()[0]
    own = source.searchsorted(head[row])
    place = ranks_within(own, len(source))
    if (place >= MAX_CANDIDATES).any():
        too_many = int(row[(place >= MAX_CANDIDATES).argmax()])
        raise sheet.error(too_many, f"a list has over {MAX_CANDIDATES} candidates: {_ONE_LIST}")
    shape = (len(source), int(place.max(initial=0)) + 1)
    codes = np.full(shape, -1, np.int32)
    codes[own, place] = candidate.codes[row]
    scores = np.full(shape, np.nan)
    scores[own, place] = columns["score"][row]

    columns["score"] = np.where(in_list, np.nan, columns["score"])
    kept = {name: column[source] for name, column in columns.items()}
    lists = {"candidate": Coded(candidate.names, codes), "candidate_score": scores}
    return Opinions(kept | lists, source)


def _first_rows(sheet: Sheet, expert: Coded, in_list: Bools) -> Ints:
    """For each row, the first of its list, or itself. With no frame column, the time stands in."""
    row = in_list.nonzero()[0]
    parts = [expert, cells.texts(sheet, "attempt")]
    frame = "frame" if "frame" in sheet.cells else "time"
    if frame in sheet.cells:
        parts.append(cells.texts(sheet, frame))
    key = np.zeros(len(row), np.int64)
    for part in parts:
        key = key * (len(part.names) + 1) + part.codes[row] + 1
    _, first, own = np.unique(key, return_index=True, return_inverse=True)
    head = np.arange(len(in_list))
    head[row] = row[first][own]
    return head


def _check_lists_agree(sheet: Sheet, columns: dict[str, Any], head: Ints) -> None:
    """What describes a whole list is read from its first row. The others may leave it empty."""

    def check(name: str, values: Column, given: Bools) -> None:
        differs = given & (values != values[head])
        if differs.any():
            problem = f"{name} differs from that of the list's first row: {_ONE_LIST}"
            raise sheet.error(int(differs.argmax()), problem)

    for name in ("gallery", *DETAILS):
        if name in columns:
            check(name, columns[name], ~np.isnan(columns[name]))
    for name in ("time", "claim", "label", "subject", "version"):
        if name in sheet.cells:
            codes = cells.texts(sheet, name).codes
            check(name, codes, codes >= 0)
