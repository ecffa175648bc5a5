"""The visits in a history, each under an id of its own, so that they can be labelled.

Where the attempt is a door's name, all visits share it. But the store knows each row's window, and
a window's number never changes. So a visit's id is its attempt and the number of its first window.

Somebody who lingers and is not accepted gets one window after another. Those are one visit, and
only the first is learned from. The others are near copies, and counting them would make the
false-accept rate seem better tested than it is.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.columns.batch import Coded
from fusiond.engine.windows import NEVER
from fusiond.fusion.rows import IGNORED, has_fate
from fusiond.history.archive import Archive
from fusiond.history.export import Selection, observed_entries, stored_table
from fusiond.history.lists import has_opinion, leaders
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.timeline.entries import Entry

_VISIT_ID = re.compile(r"/visit-\d+$")


def is_visit_id(text: str) -> bool:
    return bool(_VISIT_ID.search(text))


def _visit_id(attempt: str, window: int) -> str:
    """It starts as the attempt does, and so falls under the same policy."""
    return f"{attempt}/visit-{window}"


@dataclass
class Visit:
    """A visit's first window."""

    id: str
    door: str
    time: float  # Unix
    began: float  # on the arrival clock, as is the next
    last_heard: float
    pause_seconds: float  # a silence this long ends it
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

    def goes_on_in(self, later: "Visit") -> bool:
        unbroken = later.began - self.last_heard < self.pause_seconds
        return unbroken and later.guess == self.guess and later.claim in (None, self.claim)


def stored_visits(archive: Archive, selection: Selection) -> list[Visit]:
    """In the order of their times."""
    visits = []
    for partition in range(archive.partitions):
        latest: dict[str, Visit] = {}
        for window in _windows(archive, partition, selection):
            earlier = latest.get(window.door)
            if earlier and earlier.goes_on_in(window):
                earlier.last_heard = window.last_heard
            elif window.frames:
                latest[window.door] = window
                visits.append(window)
    return sorted(visits, key=lambda visit: visit.time)


def _windows(archive: Archive, partition: int, selection: Selection) -> Iterator[Visit]:
    """Each as if it were a visit, in the order of their opening."""
    found: dict[int, Visit] = {}
    for entry in observed_entries(archive, partition, selection):
        policy = archive.policy(entry.policy)
        batch = entry.batch
        for attempt, number in zip(
            batch.attempt.names, entry.marks["serial"].tolist(), strict=True
        ):
            if number not in found:
                found[number] = Visit(
                    id=_visit_id(attempt, number),
                    door=attempt,
                    time=entry.now + entry.wall_offset,
                    began=entry.now,
                    last_heard=entry.now,
                    pause_seconds=policy.window.seconds,
                )
            found[number].last_heard = entry.now
        _count_rows(found, entry, policy)
    return iter(found.values())


def _count_rows(found: dict[int, Visit], entry: Entry, policy: Policy) -> None:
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
    """The rows of those visits, with each visit's id as its attempt."""

    def of_wanted_visits(entry: Entry) -> Entry:
        attempts = entry.batch.attempt
        ids = list(map(_visit_id, attempts.names, entry.marks["serial"].tolist()))
        kept = np.array([id_ in wanted for id_ in ids])[attempts.codes]
        kept &= _were_judged(entry, archive.policy(entry.policy))
        return replace(entry, batch=replace(entry.batch, attempt=Coded(ids, attempts.codes))).only(
            kept
        )

    return stored_table(archive, selection, of_wanted_visits)
