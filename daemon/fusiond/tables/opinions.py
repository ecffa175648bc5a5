"""What the forms of table share: the experts' opinions, before attempts and labels are added."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.batch import QUALIFIERS
from fusiond.errors import InputError
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables import cells
from fusiond.tables.sheet import Sheet
from fusiond_client.labels import genuine_place, label_of

# Columns that describe an attempt or its rows, and so are never experts.
RESERVED = ("attempt", "time", "label", "claim", "subject", "attack_type", "version")
# The numbers that may go with an opinion.
DETAILS = (*QUALIFIERS, "age")


@dataclass(frozen=True)
class Wanted:
    """Which columns to take."""

    experts: Collection[str] | None = None  # None: every one that holds scores
    facts: Collection[str] = ()  # kept as text, if they are there

    @property
    def sole_expert(self) -> str:
        """Scores with no name given are the one expert's, if the policy has only one."""
        if self.experts is not None and len(self.experts) == 1:
            return next(iter(self.experts))
        return "score"


@dataclass(frozen=True)
class Opinions:
    columns: dict[str, Any]  # those of a `Batch`, with a row for each observation
    source: Ints | None = None  # the sheet's row behind each, ascending; None if they are the same
    classes: tuple[str, ...] = VERIFICATION
    guessed: frozenset[str] = frozenset()  # experts that nobody named as such


def posteriors(sheet: Sheet, stems: Collection[str]) -> tuple[tuple[str, ...], dict[str, Floats]]:
    """The classes, and for each stem with columns `STEM:CLASS` an array of rows by classes.

    Columns are found by name. A pair such as bonafide and spoof means verification.
    """
    named: dict[str, dict[str, str]] = {}
    for column, spelt in sheet.spelling.items():
        stem, _, name = spelt.partition(":")
        if name.strip() and stem.lower().strip() in stems:
            named.setdefault(stem.lower().strip(), {})[name.strip()] = column

    def stacked(columns: list[str]) -> Floats:
        return np.stack([cells.numbers(sheet, column) for column in columns], axis=1)

    found = {}
    for stem, own in named.items():
        columns = list(own.values())
        genuine = genuine_place(list(own))
        if genuine is not None:
            found[stem] = stacked([columns[1 - genuine], columns[genuine]])
        elif len(own) == 1 and label_of(next(iter(own))) is not None:
            raise InputError(
                f"{sheet.title}: column {columns[0]} needs the other class beside it, or else "
                f"give the score for genuine in a column {stem}"
            )
    if len(found) == len(named):
        return VERIFICATION, found

    classes = {name.lower(): name for own in named.values() for name in own}
    for stem, own in named.items():
        column_of = {name.lower(): column for name, column in own.items()}
        for name in classes:
            if name not in column_of:
                raise InputError(f"{sheet.title}: the column {stem}:{name} is missing")
        found[stem] = stacked([column_of[name] for name in classes])
    return tuple(classes.values()), found


def says_something(columns: dict[str, Any]) -> Bools:
    said: Bools = ~np.isnan(columns["score"])
    if "posterior" in columns:
        said |= ~np.isnan(columns["posterior"]).all(-1)
    return said


def only_sign_of_attempt(sheet: Sheet, said: Bools) -> Bools:
    """Rows to keep though they say nothing, so that their attempt is undecided and not absent."""
    if said.all():
        return ~said
    if "attempt" not in sheet.cells:
        filled = [cells.texts(sheet, name).codes >= 0 for name in RESERVED if name in sheet.cells]
        return np.asarray(np.any([said, *filled], axis=0))
    codes = cells.texts(sheet, "attempt").codes
    return (codes >= 0) & ~np.isin(codes, codes[said])
