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

from fusiond.columns.arrays import Bools
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import OUTCOMES, Decisions
from fusiond.engine.windows import NEVER
from fusiond.fusion.rows import IGNORED, has_fate
from fusiond.history.archive import Archive
from fusiond.history.export import Selection, observed_entries, stored_table
from fusiond.history.labels import visit_id
from fusiond.history.lists import has_opinion, leaders
from fusiond.history.traces import endings
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.timeline.entries import Entry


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
        for page in archive.pages():
            if selection.policy in (None, page.legend.route):
                self._add(page[(page.time >= selection.since) & ~endings(page)])

    def _add(self, page: Decisions) -> None:
        columns = (page.id, page.attempt, page.time, page.claim, page.outcome, page.observations)
        rows = zip(*(own.tolist() for own in (*columns, page.visit, page.window)), strict=True)
        for decision, door, time, claim, outcome, observations, number, window in rows:
            id_ = visit_id(door, number)
            visit = self.visits.setdefault(id_, Visit(id_, door, time))
            visit.claim = visit.claim or claim
            visit.decided(decision, OUTCOMES[outcome])
            if observations:
                self.observed.add(id_)
            if page.legend.has_visits:
                self.followed[visit_id(door, window)] = visit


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
    for entry in observed_entries(archive, partition, selection):
        policy = archive.policy(entry.policy)
        batch = entry.batch
        for attempt, number in zip(
            batch.attempt.names, entry.marks["serial"].tolist(), strict=True
        ):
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
        _count_rows(found, entry, policy)
    return iter(found.values())


def _count_rows(found: dict[int, _Window], entry: Entry, policy: Policy) -> None:
    judged = _were_judged(entry, policy)
    batch = entry.batch[judged]
    rows = zip(
        entry.windows[judged].tolist(),
        batch.expert.tolist(),
        has_opinion(batch).tolist(),
        leaders(policy, batch).tolist(),
        [None] * len(batch) if batch.claim is None else batch.claim.tolist(),
        strict=True,
    )
    for number, expert, is_frame, leader, claim in rows:
        window = found[number]
        window.frames += is_frame
        window.claim = window.claim or claim
        if leader is not None:
            window.leads[expert][leader] += 1


def _were_judged(entry: Entry, policy: Policy) -> Bools:
    """A late row may well be of the next person."""
    if policy.window.kind == "sliding":
        return np.ones(len(entry.batch), bool)
    due = entry.marks["due"][entry.batch.attempt.codes]
    judged: Bools = (due != NEVER) & (due > round(entry.now * 1e6))
    return judged & ~has_fate(entry.fate_of_each, IGNORED)


def visits_table(archive: Archive, selection: Selection, wanted: Set[str]) -> Table:
    """The rows of those visits' first windows, with each visit's id as its attempt."""
    return windows_table(archive, selection, lambda id_, _: id_ if id_ in wanted else None)


def windows_table(
    archive: Archive, selection: Selection, rename: Callable[[str, float], str | None]
) -> Table:
    """Judged rows. From a window's id and the arrival time, `rename` gives an attempt or None."""

    def renamed(entry: Entry) -> Entry:
        attempts = entry.batch.attempt
        ids = list(map(visit_id, attempts.names, entry.marks["serial"].tolist()))
        names = [rename(id_, entry.now) for id_ in ids]
        kept = np.array([name is not None for name in names])[attempts.codes]
        kept &= _were_judged(entry, archive.policy(entry.policy))
        attempt = Coded([name or id_ for name, id_ in zip(names, ids, strict=True)], attempts.codes)
        return replace(entry, batch=replace(entry.batch, attempt=attempt)).only(kept)

    return stored_table(archive, selection, renamed)
