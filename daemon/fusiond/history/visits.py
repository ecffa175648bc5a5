"""The visits in a history, each under an id of its own, so that they can be labelled.

Where the attempt is a door's name, all visits share it. But each decision has the number of its
visit's first window, which never changes. So a visit's id is its attempt and that number.

Somebody who lingers and is not accepted gets one window after another, and only one is learned
from. The others are near copies, and counting them would make the false-accept rate seem better
tested than it is. Where the engine did not follow visits, such windows are known by their likeness.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace

import numpy as np

from fusiond.columns.arrays import Bools, microseconds
from fusiond.columns.batch import Batch
from fusiond.engine.windows import NEVER
from fusiond.fusion.rows import IGNORED, has_fate
from fusiond.history.archive import Archive
from fusiond.history.export import Selection, observed_entries, stored_table
from fusiond.history.facts import Facts, stored_facts
from fusiond.history.labels import visit_id
from fusiond.history.lists import has_opinion, leaders
from fusiond.history.pieces import entry_pieces
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.timeline.entries import Entry
from fusiond.timeline.placed import Placed


@dataclass
class Visit:
    """It stands on its accept or, if it had none, on its last decision."""

    id: str
    door: str
    time: float  # Unix: of its first observation or, if that is pruned, its first decision
    claim: str | None = None
    decision: int | None = None
    outcome: str | None = None
    guess: str | None = None
    agreement: str | None = None

    def decided(self, decision: int | None, outcome: str | None) -> None:
        if decision is not None and self.outcome != "accept":
            self.decision = decision
            self.outcome = outcome


@dataclass
class _Window:
    """What the stored observations of one window show."""

    id: str  # as if it began a visit
    door: str
    time: float  # Unix
    began: float  # on the arrival clock, as is the next
    last_heard: float
    pause_seconds: float  # a silence this long ends a visit
    frames: int = 0
    claim: str | None = None
    leads: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def guess(self) -> str | None:
        """Who led the most lists. Each expert has one vote, however many frames it sent."""
        votes: defaultdict[str, float] = defaultdict(float)
        for of_expert in self.leads.values():
            for name, count in of_expert.items():
                votes[name] += count / of_expert.total()
        return max(votes, key=votes.__getitem__, default=None)

    @property
    def agreement(self) -> str | None:
        """On how many of the lists the guess came first."""
        guess = self.guess
        if guess is None:
            return None
        led = sum(of_expert[guess] for of_expert in self.leads.values())
        return f"{led} of {sum(of_expert.total() for of_expert in self.leads.values())}"

    def goes_on_in(self, later: "_Window") -> bool:
        unbroken = later.began - self.last_heard < self.pause_seconds
        return unbroken and later.guess == self.guess and later.claim in (None, self.claim)


class _Decided:
    """The visits that stored decisions tell of."""

    def __init__(self, archive: Archive, selection: Selection) -> None:
        self.visits: dict[str, Visit] = {}
        self.followed: dict[str, Visit] = {}  # by window, where the engine said whose it was
        self.observed: set[str] = set()
        for decision in stored_facts(archive):
            is_chosen = selection.policy in (None, decision.policy_name)
            if is_chosen and decision.time >= selection.since and not decision.is_ending:
                self._add(decision)

    def _add(self, decision: Facts) -> None:
        id_ = visit_id(decision.attempt, decision.visit)
        visit = self.visits.setdefault(id_, Visit(id_, decision.attempt, decision.time))
        visit.claim = visit.claim or decision.claim
        visit.decided(decision.id, decision.outcome)
        if decision.observations:
            self.observed.add(id_)
        if decision.has_visits:
            self.followed[visit_id(decision.attempt, decision.window)] = visit


def stored_visits(archive: Archive, selection: Selection) -> list[Visit]:
    """In the order of their times, those whose observations are pruned included."""
    decided = _Decided(archive, selection)
    found = {id_: decided.visits[id_] for id_ in decided.observed}
    described: set[str] = set()
    for partition in range(archive.partitions):
        latest: dict[str, tuple[_Window, Visit]] = {}
        for window in _windows(archive, partition, selection):
            visit = decided.followed.get(window.id) or decided.visits.get(window.id)
            visit = visit or Visit(window.id, window.door, window.time)
            earlier, earlier_visit = latest.get(window.door, (None, visit))
            if window.id not in decided.followed and earlier and earlier.goes_on_in(window):
                earlier.last_heard = window.last_heard
                earlier_visit.decided(visit.decision, visit.outcome)
                found.pop(visit.id, None)
            elif window.frames:
                latest[window.door] = window, visit
                if visit.id not in described:
                    described.add(visit.id)
                    found[visit.id] = _described(visit, window)
    return sorted(found.values(), key=lambda visit: (visit.time, visit.decision or 0))


def _described(visit: Visit, first: _Window) -> Visit:
    visit.time = first.time
    visit.claim = visit.claim or first.claim
    visit.guess = first.guess
    visit.agreement = first.agreement
    return visit


def _windows(archive: Archive, partition: int, selection: Selection) -> Iterator[_Window]:
    """In the order of their opening."""
    found: dict[int, _Window] = {}
    for piece in entry_pieces(observed_entries(archive, partition, selection)):
        by_policy: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in piece:
            _note_windows(found, entry, archive.policy(entry.policy))
            by_policy[entry.policy].append(entry)
        for entries in by_policy.values():
            _count_rows(found, archive, entries)
    return iter(found.values())


def _note_windows(found: dict[int, _Window], entry: Entry, policy: Policy) -> None:
    numbers = entry.marks["serial"].tolist()
    for attempt, number in zip(entry.batch.attempt.names, numbers, strict=True):
        if number not in found:
            found[number] = _Window(
                id=visit_id(attempt, number),
                door=attempt,
                time=entry.now + entry.wall_offset,
                began=entry.now,
                last_heard=entry.now,
                pause_seconds=policy.window.seconds,
            )
        found[number].last_heard = entry.now


def _count_rows(found: dict[int, _Window], archive: Archive, entries: list[Entry]) -> None:
    """Of entries under one policy."""
    placed = Placed.of(entries)
    judged = _were_judged(archive, entries, placed)
    batch = Batch.join([entry.batch for entry in entries])[judged]
    rows = zip(
        placed.mark_of_each("serial")[judged].tolist(),
        batch.expert.tolist(),
        has_opinion(batch).tolist(),
        leaders(archive.policy(entries[0].policy), batch).tolist(),
        [None] * len(batch) if batch.claim is None else batch.claim.tolist(),
        strict=True,
    )
    for number, expert, is_frame, leader, claim in rows:
        window = found[number]
        window.frames += is_frame
        window.claim = window.claim or claim
        if leader is not None:
            window.leads[expert][leader] += 1


def _were_judged(archive: Archive, entries: list[Entry], placed: Placed) -> Bools:
    """A late row may well be of the next person. No row is late for a sliding window."""
    due = placed.mark_of_each("due")
    judged: Bools = (due != NEVER) & (due > microseconds(placed.time))
    if placed.fates is not None:
        judged &= ~has_fate(placed.fates, IGNORED)
    slides = [archive.policy(entry.policy).window.kind == "sliding" for entry in entries]
    judged |= np.repeat(slides, [len(entry.batch) for entry in entries])
    return judged


def visits_table(archive: Archive, selection: Selection, wanted: Set[str]) -> Table:
    """The rows of those visits' first windows, with each visit's id as its attempt."""
    return windows_table(archive, selection, lambda id_, _: id_ if id_ in wanted else None)


def windows_table(
    archive: Archive, selection: Selection, rename: Callable[[str, float], str | None]
) -> Table:
    """Judged rows. From a window's id and the arrival time, `rename` gives an attempt or None."""

    def renamed(entries: list[Entry], table: Table) -> Table:
        placed = Placed.of(entries)
        ids = map(visit_id, placed.attempt.names, placed.marks["serial"].tolist())
        times = placed.time[placed.first_rows()].tolist()
        attempt = placed.attempt.renamed(list(map(rename, ids, times)))
        kept = (attempt.codes >= 0) & _were_judged(archive, entries, placed)
        return replace(table, batch=replace(table.batch, attempt=attempt)[kept])

    return stored_table(archive, selection, renamed)
