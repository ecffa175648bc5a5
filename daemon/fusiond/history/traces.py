"""Finds what in a store belongs to one person. It only reads.

A row *names* the person if it claims to be them. A decision names them if it carries their claim
or, in identification, if they are its winner. Much else is theirs only by its company: a liveness
expert's rows carry no claim, and nor does a decision on shadow experts alone.

An attempt window that names them is theirs, unless it was decided for somebody else, as when they
came during the cooldown of the person before.

A sliding window may serve one person after another, so it is divided by hop. A hop is theirs if it
judged a row of theirs or if its decision names them. A claimless row is theirs if every hop that
judged it is. Each of the other hops therefore keeps exactly the rows that it judged.

A row that claims somebody else is never theirs.

In a search, every window has a winner, even a stranger's. So its decision names the person only if
the evidence for them passed the threshold. Where lists were only recorded, an attempt window is
theirs if they lead most of its lists. Any other mention of them is left to `unlisting`.

Times here are whole microseconds on the arrival clock.
"""

import math
import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Objects, objects
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT, Decisions, Reason
from fusiond.engine.presence_marks import without_person
from fusiond.engine.windows import NEVER, Marks
from fusiond.fusion.spellings import are_forms_of
from fusiond.history.archive import Archive
from fusiond.history.lists import leaders
from fusiond.history.pieces import placed_pages
from fusiond.policy.schema import Policy, Window
from fusiond.timeline.entries import Entry

_ROUNDING = 5  # a Unix time in a float is this many microseconds out, at most


class Person:
    """Recognises one person in rows, decisions and attempt ids, under any form of their name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._spellings = {name}  # those seen so far
        forms = (unicodedata.normalize(form, name.strip()) for form in ("NFC", "NFD"))
        any_form = "|".join(map(re.escape, [name, *forms]))
        # Person 1 is in "door/1" but not in "door-1", and ann is not in "annex".
        neighbour = "[^/]" if name.isdecimal() else r"[^\W_]"
        self.in_attempt = re.compile(f"(?<!{neighbour})(?:{any_form})(?!{neighbour})", re.I)

    def out_of(self, attempt: str) -> str:
        return self.in_attempt.sub("forgotten", attempt)

    def among(self, names: Objects) -> Bools:
        found = are_forms_of(self._name, names.tolist())
        self._spellings.update(names[found].tolist())
        return found

    def places_in(self, column: Coded) -> Bools:
        return self.among(objects([*column.names, None]))[column.codes]

    def rows_naming(self, batch: Batch) -> Bools:
        return np.zeros(len(batch), bool) if batch.claim is None else self.places_in(batch.claim)

    def is_listed_in(self, batch: Batch) -> bool:
        return batch.candidate is not None and bool(self.places_in(batch.candidate).any())

    def marks_without(self, entry: Entry) -> Marks | None:
        """None unless a door remembers them there, which may be in the next person's marks."""
        return without_person(entry.marks, self._name, self._spellings)

    def decisions_naming(self, page: Decisions, policy: Policy) -> Bools:
        named = self.among(page.claim)
        if policy.task.winner_is_person:
            named |= self.among(page.winner_names) & has_known_winner(page)
        return named


def has_known_winner(page: Decisions) -> Bools:
    """Whether the winner is taken to have been there, and is not just the nearest to a stranger."""
    if page.person is None:
        return page.winner >= 0
    passed = np.where(np.isnan(page.llr), page.score, page.llr) > page.threshold
    passed &= page.reason != Reason.AMBIGUOUS
    known: Bools = page.person.astype(bool) & (passed | (page.outcome == ACCEPT))
    return known


def claimless(batch: Batch) -> Bools:
    if batch.claim is None:
        return np.ones(len(batch), bool)
    return batch.claim.codes < 0


def endings(page: Decisions) -> Bools:
    """The blank decisions that an earlier `forget` left in the place of somebody's."""
    blank: Bools = (page.reason == Reason.FORGOTTEN) & (page.rows == 0)
    return blank


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


class _Hops:
    """A set of one sliding window's hops. Hop n is n hops after `origin`."""

    def __init__(self, window: Window, origin: int) -> None:
        self._length = _microseconds(window.seconds)
        self._hop = _microseconds(window.hop_seconds or window.seconds)
        self._origin = origin
        self._firsts: list[int] = []
        self._lasts: list[int] = []

    def judging(self, row_time: int) -> tuple[int, int]:
        """The first and the last hop that judge a row."""
        elapsed = row_time - self._origin
        return elapsed // self._hop + 1, (elapsed + self._length) // self._hop

    def of_decision(self, time: int) -> int:
        """A window that is closed between two hops counts as judged at the second."""
        return math.ceil((time - self._origin - _ROUNDING) / self._hop)

    def fill(self, runs: list[tuple[int, int]]) -> None:
        for first, last in sorted(runs):
            if self._lasts and first <= self._lasts[-1] + 1:
                self._lasts[-1] = max(self._lasts[-1], last)
            else:
                self._firsts.append(first)
                self._lasts.append(last)

    def covers(self, first: int, last: int) -> bool:
        run = bisect_right(self._firsts, first) - 1
        return run >= 0 and last <= self._lasts[run]


class StoredDecision(NamedTuple):
    id: int
    place: int
    time: int
    names_person: bool
    is_ending: bool


@dataclass
class Trace:
    """What is stored of one window that may be the person's, in whole or in part."""

    window: Window
    named_after: bool  # its attempt id holds their name, as "door-1/alice" does
    shared: bool = False  # with somebody else
    decided_for_another: bool = False  # an attempt window only
    searched: bool = False  # its lists were judged, and not only recorded
    lists: int = 0
    lists_led: int = 0  # by the person
    opened: int | None = None
    last_row: float = -math.inf
    own_row_times: list[int] = field(default_factory=list)
    entry_places: list[int] = field(default_factory=list)
    decisions: list[StoredDecision] = field(default_factory=list)
    _hops: _Hops | None = None  # None if the window is not divided

    @property
    def slides(self) -> bool:
        return self.window.kind == "sliding"

    def holds_person(self) -> bool:
        if self.own_row_times or any(decision.names_person for decision in self.decisions):
            return True
        # With no decision yet, the window is still open and may turn out to be anybody's.
        if self.shared or not self.decisions:
            return False
        only_recorded = not self.searched and not self.slides
        return self.named_after or (only_recorded and 2 * self.lists_led > self.lists)

    def came_late(self, entry: Entry) -> bool:
        """To an attempt window that was decided already."""
        if self.slides or not self.decisions:
            return False
        return _microseconds(entry.now) > self.decisions[0].time + _ROUNDING

    def divide(self, cut: int, closed_by_forget: bool) -> None:
        """Work out which hops are theirs, up to the time `cut`."""
        ran_empty = self.last_row + _microseconds(self.window.seconds) < cut
        if not self.slides or (not self.shared and (closed_by_forget or ran_empty)):
            return
        origin = self.decisions[0].time if self.opened is None else self.opened
        hops = self._hops = _Hops(self.window, origin)
        runs = [hops.judging(time) for time in self.own_row_times]
        next_times = [*(decision.time for decision in self.decisions[1:]), cut]
        for decision, next_time in zip(self.decisions, next_times, strict=False):
            if decision.names_person:
                first = hops.of_decision(decision.time)
                # Under `changes_only`, a decision stands for every hop up to the next one.
                runs.append((first, max(first, hops.of_decision(next_time) - 1)))
        hops.fill(runs)

    def owns_claimless_rows(self, entry: Entry) -> bool:
        if self._hops is None:
            return not self.decided_for_another
        return self._hops.covers(*self._hops.judging(_microseconds(entry.now)))

    def owns(self, decision: StoredDecision) -> bool:
        if decision.is_ending:
            return False
        if self._hops is None:
            return not self.decided_for_another
        hop = self._hops.of_decision(decision.time)
        return self._hops.covers(hop, hop)


@dataclass
class PartitionTraces:
    """The person's windows in one partition, by number.

    The cut is the latest entry in which `forget` had the engine close windows. What came after it
    is new data that the engine is still using, and is left alone.
    """

    partitions: int  # of the whole store
    windows: dict[int, Trace] = field(default_factory=dict)
    cut: Entry | None = None
    candidates: set[int] = field(default_factory=set)
    closed_by_forget: set[int] = field(default_factory=set)
    marked_places: list[int] = field(default_factory=list)  # of entries whose marks name them
    listing_places: list[int] = field(default_factory=list)  # of entries whose lists do
    winning_places: list[int] = field(default_factory=list)  # of pages with a search they won
    # The wall clock's offset at each entry where it changed, and that entry's first id.
    _offsets: list[float] = field(default_factory=list)
    _first_ids: list[int] = field(default_factory=list)

    def note(self, entry: Entry) -> None:
        if not self._offsets or entry.wall_offset != self._offsets[-1]:
            self._offsets.append(entry.wall_offset)
            self._first_ids.append(entry.first_id)
        for reason, windows in entry.voids:
            if reason == Reason.FORGOTTEN:
                self.cut = entry
                self.closed_by_forget.update(windows)

    def time_of(self, page: Decisions, row: int) -> int:
        """A decision's, on the arrival clock."""
        own_id = int(page.id[row]) // self.partitions
        change = max(bisect_right(self._first_ids, own_id) - 1, 0)
        offset = self._offsets[change] if self._offsets else 0.0
        return _microseconds(float(page.time[row]) - offset)

    def is_old_row(self, row: int) -> bool:
        return self.cut is None or row < self.cut.first_row

    def is_old_time(self, time: int) -> bool:
        return self.cut is None or time <= _microseconds(self.cut.now) + _ROUNDING

    def keep_theirs(self) -> None:
        self.windows = {n: trace for n, trace in self.windows.items() if trace.holds_person()}
        for number, trace in self.windows.items():
            if self.cut is not None:
                cut = _microseconds(self.cut.now)
            else:
                # Retention has pruned it already, and with it every older entry.
                cut = max((decision.time for decision in trace.decisions), default=0)
            trace.divide(cut, number in self.closed_by_forget)


def find_traces(
    archive: Archive, person: Person, *, up_to_cut: bool = True
) -> list[PartitionTraces]:
    """One for each partition. Only `forget` need leave alone what came after its cut."""
    return _Search(archive, person).run(up_to_cut)


class _Search:
    """Goes through the store twice: for the windows that name the person, then for their parts."""

    def __init__(self, archive: Archive, person: Person) -> None:
        self._archive = archive
        self._person = person
        self._partitions = [PartitionTraces(archive.partitions) for _ in range(archive.partitions)]
        self._named_after: set[str] = set()

    def run(self, up_to_cut: bool) -> list[PartitionTraces]:
        for number, partition in enumerate(self._partitions):
            for place, entry in self._archive.placed_entries(number):
                self._search_entry(partition, place, entry)
            if not up_to_cut:
                partition.cut = None
        for place, page in placed_pages(self._archive):
            self._search_page(place, page)
        if not any(partition.candidates for partition in self._partitions):
            return self._partitions

        for number, partition in enumerate(self._partitions):
            for place, entry in self._archive.placed_entries(number):
                if len(entry.batch):
                    self._gather_entry(partition, place, entry)
        for place, page in placed_pages(self._archive):
            self._gather_page(place, page)
        for partition in self._partitions:
            partition.keep_theirs()
        return self._partitions

    def _partition_of(self, page: Decisions) -> PartitionTraces:
        return self._partitions[int(page.id[0]) % len(self._partitions)]

    def _search_entry(self, partition: PartitionTraces, place: int, entry: Entry) -> None:
        partition.note(entry)
        if self._person.marks_without(entry) is not None:
            partition.marked_places.append(place)
        if self._person.is_listed_in(entry.batch):
            partition.listing_places.append(place)
            led = self._person.among(leaders(self._archive.policy(entry.policy), entry.batch))
            partition.candidates.update(entry.windows[led].tolist())
        named = self._person.rows_naming(entry.batch)
        if named.any():
            partition.candidates.update(entry.windows[named].tolist())
            self._note_attempts(entry.batch.attempt[named].names)

    def _search_page(self, place: int, page: Decisions) -> None:
        if page.person is not None and self._person.among(page.person).any():
            self._partition_of(page).winning_places.append(place)
        named = self._person.decisions_naming(page, self._archive.policy(page.legend.policy))
        self._partition_of(page).candidates.update(page.window[named].tolist())
        self._note_attempts(page.attempt[named].tolist())

    def _note_attempts(self, attempts: list[str]) -> None:
        self._named_after.update(filter(self._person.in_attempt.search, attempts))

    def _traces(
        self, partition: PartitionTraces, windows: list[int], attempts: list[str], policy: Policy
    ) -> dict[int, Trace]:
        """For those of these windows that may be theirs, by their index."""
        found: dict[int, Trace] = {}
        if partition.candidates.isdisjoint(windows) and self._named_after.isdisjoint(attempts):
            return found
        for index, (window, attempt) in enumerate(zip(windows, attempts, strict=True)):
            named_after = attempt in self._named_after
            if (named_after or window in partition.candidates) and partition.is_old_row(window):
                if window not in partition.windows:
                    partition.windows[window] = Trace(policy.window, named_after)
                found[index] = partition.windows[window]
        return found

    def _gather_entry(self, partition: PartitionTraces, place: int, entry: Entry) -> None:
        batch = entry.batch
        policy = self._archive.policy(entry.policy)
        windows = entry.marks["serial"].tolist()
        traces = self._traces(partition, windows, batch.attempt.names, policy)
        if not traces:
            return
        now = _microseconds(entry.now)
        named = self._person.rows_naming(batch)
        with_person = set(batch.attempt.codes[named].tolist())
        with_others = set(batch.attempt.codes[~named & ~claimless(batch)].tolist())
        leader = leaders(policy, batch)
        attempts = batch.attempt.codes
        lists = np.bincount(attempts[leader.astype(bool)], minlength=len(windows))
        lists_led = np.bincount(attempts[self._person.among(leader)], minlength=len(windows))
        for attempt, trace in traces.items():
            if entry.marks["due"][attempt] != NEVER:
                trace.lists += int(lists[attempt])
                trace.lists_led += int(lists_led[attempt])
            trace.opened = int(entry.marks["opened"][attempt])
            trace.last_row = now
            trace.shared |= attempt in with_others
            if trace.slides and not partition.is_old_row(entry.first_row):
                continue
            trace.entry_places.append(place)
            if attempt in with_person:
                trace.own_row_times.append(now)

    def _gather_page(self, place: int, page: Decisions) -> None:
        partition = self._partition_of(page)
        policy = self._archive.policy(page.legend.policy)
        traces = self._traces(partition, page.window.tolist(), page.attempt.tolist(), policy)
        if not traces:
            return
        named = self._person.decisions_naming(page, policy)
        names_anybody = page.claim.astype(bool)
        if policy.task.winner_is_person:
            names_anybody |= has_known_winner(page)
        accepted = page.outcome == ACCEPT
        is_ending = endings(page)
        for row, trace in traces.items():
            # Where matchers give no claim, an accept is the only sign that somebody was there.
            anonymous_visitor = accepted[row] and not trace.named_after
            if not named[row] and (names_anybody[row] or anonymous_visitor):
                trace.shared = True
            if not named[row] and names_anybody[row] and not trace.slides:
                trace.decided_for_another = True
            if page.person is not None and page.person[row] is not None:
                trace.searched = True
                trace.shared |= trace.slides and not named[row]
            id_ = int(page.id[row])
            time = partition.time_of(page, row)
            if partition.is_old_time(time):
                decision = StoredDecision(id_, place, time, bool(named[row]), bool(is_ending[row]))
                trace.decisions.append(decision)
