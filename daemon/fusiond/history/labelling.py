"""A history with the file of --labels, which names either its attempts or its visits."""

from collections.abc import Collection

import numpy as np
import polars as pl

from fusiond.errors import InputError
from fusiond.history.archive import Archive
from fusiond.history.export import Selection, observed_entries, one_policy, stored_table
from fusiond.history.visits import Visit, is_visit_id, visits_table
from fusiond.tables import cells
from fusiond.tables.read import read_key, with_key
from fusiond.tables.request import TableFiles
from fusiond.tables.sheet import Sheet
from fusiond.tables.table import Table
from fusiond.tables.write import text_column
from fusiond.text import clock_time


def sheet_to_fill_in(visits: list[Visit]) -> pl.DataFrame:
    """The guess is kept out of `subject`. Unchecked, it would hide the errors that matter most."""
    columns: dict[str, list[str | None]] = {
        "attempt": [visit.id for visit in visits],
        "when": [clock_time(visit.time) for visit in visits],
        "door": [visit.door for visit in visits],
        "badge": [visit.claim for visit in visits],
        "guess": [visit.guess for visit in visits],
        "agreement": [visit.agreement for visit in visits],
        "subject": [None] * len(visits),
    }
    return pl.DataFrame({name: text_column(column) for name, column in columns.items()})


def labelled_history(
    archive: Archive, policy_name: str | None, files: TableFiles, facts: Collection[str]
) -> Table:
    selection = one_policy(archive, policy_name)
    key = read_key(files)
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
    table = with_key(visits_table(archive, selection, wanted), key, facts)
    blank = len(listed.names) - len(wanted)
    if blank:
        table = table.noting(f"{key.title}: {blank:,} visits have no subject, and are left out")
    return table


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
