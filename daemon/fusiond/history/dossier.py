"""Everything that is held on one person, and nothing on others: what `forget` would erase."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from fusiond.columns.arrays import Floats
from fusiond.columns.batch import Batch
from fusiond.columns.records import records
from fusiond.history.archive import Archive
from fusiond.history.audit import audit_lines, is_named
from fusiond.history.belongings import rows_by_company, rows_by_name, their_decisions
from fusiond.history.explain import is_given
from fusiond.history.pieces import page_groups
from fusiond.history.traces import PartitionTraces, Person, find_traces
from fusiond.timeline.entries import Entry

_Row = dict[str, Any]
_OF_OTHERS_TOO = ("candidate", "candidate_score", "posterior")


def dossier(archive: Archive, name: str) -> dict[str, list[Any]]:
    """Plain data."""
    person = Person(name)
    partitions = find_traces(archive, person, up_to_cut=False)
    ids = their_decisions(partitions)
    found: dict[str, list[Any]] = {"observations": [], "on_lists_of_others": []}
    for number, partition in enumerate(partitions):
        places = {place for trace in partition.windows.values() for place in trace.entry_places}
        places.update(partition.listing_places)
        for place, entry in archive.placed_entries(number) if places else ():
            if place in places:
                _add_rows(found, archive, person, partition, entry)
    return found | {
        "decisions": _decisions(archive, name, ids),
        "labels": list(_labels(archive, name, ids)),
        "audit": [line for line in audit_lines(archive) if is_named(name, line.person)],
    }


def _add_rows(
    found: dict[str, list[Any]],
    archive: Archive,
    person: Person,
    partition: PartitionTraces,
    entry: Entry,
) -> None:
    batch = entry.batch
    time = round(entry.now + entry.wall_offset, 6)
    theirs = rows_by_name(person, partition, entry)
    theirs |= rows_by_company(archive, person, partition, entry)
    listed = _scores_on_lists(person, batch)
    for row in (~theirs & ~np.isnan(listed)).nonzero()[0].tolist():
        expert = batch.expert.names[batch.expert.codes[row]]
        found["on_lists_of_others"].append(
            {"time": time, "expert": expert, "score": float(listed[row])}
        )
    if not theirs.any():
        return
    own = batch[theirs]
    columns: dict[str, Any] = {
        n: column for n, column in own.columns().items() if n not in _OF_OTHERS_TOO
    }
    columns["score_on_list"] = listed[theirs]
    if own.posterior is not None:
        classes = np.array(archive.policy(entry.policy).fusion.classes, object)
        for place in person.among(classes).nonzero()[0]:
            columns["posterior"] = own.posterior[:, place]
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        given = {n: v for n, v in zip(columns, values, strict=True) if is_given(v)}
        found["observations"].append(given | {"time": time})


def _scores_on_lists(person: Person, batch: Batch) -> Floats:
    """Theirs on each row's list, or NaN."""
    scores = np.full(len(batch), math.nan)
    if batch.candidate is not None and batch.candidate_score is not None:
        rows, ranks = person.places_in(batch.candidate).nonzero()
        scores[rows] = batch.candidate_score[rows, ranks]
    return scores


def _decisions(archive: Archive, name: str, ids: set[int]) -> list[_Row]:
    found = []
    for group in page_groups(archive) if ids else ():
        people = ("claim", "winner") if group.legend.winner_is_person else ("claim",)
        for record in records(group[np.isin(group.id, list(ids))]):
            found.append(_without_others(msgspec.to_builtins(record), name, people))
    return sorted(found, key=lambda row: (row["time"], row["id"]))


def _labels(archive: Archive, name: str, ids: set[int]) -> Iterator[_Row]:
    """Oldest first. Those that were replaced are still held, and so are given too."""
    people = ("subject", "claim", "admitted")
    for _, event in archive.events():
        for label in event.labels:
            row = {field: getattr(label, field) for field in ("decision", "time", "truth", *people)}
            if label.decision in ids or any(is_named(name, row[field]) for field in people):
                yield _without_others(row, name, people) | {"labelled": event.time}


def _without_others(row: _Row, name: str, people: tuple[str, ...]) -> _Row:
    return row | {field: None for field in people if not is_named(name, row[field])}
