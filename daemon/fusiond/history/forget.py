"""Erases a person from the store. `traces` says what is theirs.

Records are amended one at a time, so that a running daemon is never held up, and the process may
be killed between any two. The order of the steps makes that safe:

1. Attempt windows are marked closed, newest entry first. Otherwise a restart could rebuild a
   half-erased window, and decide it a second time on the rows that are left.
2. Rows, and then decisions, that are theirs only by their company are erased.
3. Rows, then decisions, and then marks that name them are erased.
4. Their name is taken off everybody else's lists: see `unlisting`.

Whatever leads to a record thus outlives it, and a second run finds all that the first one left.

A reader may have been handed their accept and may come back for more at any time. So in a sliding
window, the last decision of each of their stays is not removed but blanked, and becomes an
*ending*: undecided, with the reason `forgotten`.
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from fusiond.backend.ledger import Event, this_user
from fusiond.columns.decisions import Decisions, Reason
from fusiond.engine.windows import NEVER
from fusiond.history.archive import Archive
from fusiond.history.audit import Unnaming
from fusiond.history.belongings import rows_by_company, rows_by_name, their_decisions, traces_in
from fusiond.history.traces import PartitionTraces, Person, Trace, find_traces
from fusiond.history.unlisting import Unlisting
from fusiond.timeline.entries import Entry


@dataclass
class Erased:
    observations: int = 0
    decisions: int = 0  # those that became endings included
    lists: int = 0  # of other people, on which a stand-in has taken their place
    labels: int = 0
    endings: int = 0
    endings_with_name: int = 0  # in their attempt id


def forget(archive: Archive, name: str) -> Erased:
    archive.close_windows(name)
    person = Person(name)
    partitions = find_traces(archive, person)
    unnaming = Unnaming(name)
    # Before the decisions, which alone say that some labels are theirs.
    archive.amend_events(partial(unnaming.of, their_decisions=their_decisions(partitions)))
    erased = _Erasure(archive, person, partitions).run()
    detail = f"{erased.observations:,} observations and {erased.decisions:,} decisions"
    # Again, for any label that was given meanwhile.
    archive.amend_events(unnaming.of, Event(time.time(), "forget", this_user(), detail=detail))
    erased.labels = len(unnaming.erased)
    archive.wipe_copies(name)
    return erased


class _Erasure:
    """Carries out the steps above."""

    def __init__(self, archive: Archive, person: Person, partitions: list[PartitionTraces]) -> None:
        self._archive = archive
        self._person = person
        self._partitions = partitions
        self._erased = Erased()

    def run(self) -> Erased:
        for number, partition in enumerate(self._partitions):
            attempts = [trace for trace in partition.windows.values() if _is_erased_attempt(trace)]
            close = partial(_with_windows_closed, partition)
            self._archive.amend_entries(number, reversed(_entry_places(attempts)), close)
        self._erase_rows(naming=False)
        self._erase_decisions(naming=False)
        self._erase_rows(naming=True)
        self._erase_decisions(naming=True)
        for number, partition in enumerate(self._partitions):
            self._archive.amend_entries(number, partition.marked_places, self._without_marks)
        unlisting = Unlisting(self._person)
        unlisting.run(self._archive, self._partitions)
        self._erased.lists = unlisting.lists
        return self._erased

    def _without_marks(self, entry: Entry) -> Entry | None:
        marks = self._person.marks_without(entry)
        return None if marks is None else replace(entry, marks=marks)

    def _erase_rows(self, naming: bool) -> None:
        for number, partition in enumerate(self._partitions):
            places = _entry_places(list(partition.windows.values()))
            change = partial(self._without_rows, partition, naming)
            self._archive.amend_entries(number, places, change)

    def _without_rows(self, partition: PartitionTraces, naming: bool, entry: Entry) -> Entry | None:
        if naming:
            gone = rows_by_name(self._person, partition, entry)
        else:
            gone = rows_by_company(self._archive, self._person, partition, entry)
        if not gone.any():
            return None
        self._erased.observations += int(gone.sum())
        return entry.only(~gone)

    def _erase_decisions(self, naming: bool) -> None:
        places: set[int] = set()
        removed: set[int] = set()
        blanked: dict[int, Trace] = {}
        traces = (trace for partition in self._partitions for trace in partition.windows.values())
        for trace in traces:
            for decision, following in zip_longest(trace.decisions, trace.decisions[1:]):
                if decision.names_person != naming or not trace.owns(decision):
                    continue
                places.add(decision.place)
                ends_stay = following is None or not (following.is_ending or trace.owns(following))
                if trace.slides and ends_stay:
                    blanked[decision.id] = trace
                else:
                    removed.add(decision.id)
        # Newest first, so that an ending is in place before the accepts that it ends are gone.
        change = partial(self._without_decisions, removed, blanked)
        self._archive.amend_pages(sorted(places, reverse=True), change)

    def _without_decisions(
        self, removed: set[int], blanked: dict[int, Trace], page: Decisions
    ) -> Decisions:
        kept = page[np.array([id_ not in removed for id_ in page.id.tolist()])]
        self._erased.decisions += len(page) - len(kept)
        for row, id_ in enumerate(kept.id.tolist()):
            if id_ in blanked:
                self._make_ending(kept, row, blanked[id_])
        return kept

    def _make_ending(self, page: Decisions, row: int, trace: Trace) -> None:
        page.reason[row] = Reason.FORGOTTEN
        page.claim[row] = None
        page.winner[row] = -1
        if page.person is not None:
            page.person[row] = None
        page.holds[row] = False
        for numbers in (page.score, page.llr, page.threshold, page.stay_threshold, page.pooled):
            numbers[row] = np.nan
        for counts in (page.observations, page.count, page.gated, page.rows):
            counts[row] = 0
        self._erased.decisions += 1
        self._erased.endings += 1
        if not trace.named_after:
            return
        if trace.window.changes_only:
            # Nothing else ends such a session, and its reader knows it by this id alone.
            self._erased.endings_with_name += 1
        else:
            attempt = page.attempt[row]
            page.attempt[row] = self._person.out_of(attempt)


def _is_erased_attempt(trace: Trace) -> bool:
    return not trace.slides and not trace.decided_for_another


def _entry_places(traces: list[Trace]) -> list[int]:
    return sorted({place for trace in traces for place in trace.entry_places})


def _with_windows_closed(partition: PartitionTraces, entry: Entry) -> Entry | None:
    """Only a window whose deadline is still ahead can be rebuilt as open.

    One in which somebody else's rows will remain is closed too, or replay would judge those.
    """
    judged_until = 0 if partition.cut is None else partition.cut.until * 1e6
    closing = []
    for code, trace in traces_in(partition, entry).items():
        due = entry.marks["due"][code]
        if _is_erased_attempt(trace) and due != NEVER and (trace.shared or due > judged_until):
            closing.append(code)
    if not closing:
        return None
    deadlines = entry.marks["due"].copy()
    deadlines[closing] = NEVER
    return replace(entry, marks=entry.marks | {"due": deadlines})
