"""An index of the stored visits, which follows the store.

It holds only what the filters need. Whatever is shown is read from the store each time.
"""

import math
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache

from msgspec import Struct

from fusiond.backend.ledger import StoredLabel
from fusiond.history.archive import Archive
from fusiond.history.facts import Facts, facts
from fusiond.history.labels import Labels, subject_of
from fusiond.history.pieces import page_pieces
from fusiond_client.doors import door_of
from fusiond_client.names import name_key

_MOST_VISITS = 250_000  # the newest
_key = lru_cache(1 << 16)(name_key)


class Visit(Struct, gc=False):
    """The decisions that share the engine's number. It stands on its accept, or else its last."""

    key: tuple[str, int]
    door: str
    time: float  # of its first decision
    decisions: list[int]
    standing: int = 0  # that decision's id; the next four are of it too
    place: int = 0
    policy_name: str = ""
    outcome: str = ""
    taken_for: str | None = None
    label: StoredLabel | None = None

    @property
    def id(self) -> int:
        """Its first decision's, so that no address on the page holds a name."""
        return self.decisions[0]

    @property
    def subject(self) -> str | None:
        """Who the label says it was."""
        return None if self.label is None else subject_of(self.label)


@dataclass(frozen=True)
class Filter:
    """What is left empty lets every visit through."""

    door: str = ""
    person: str = ""
    outcome: str = ""
    day: date | None = None
    unlabelled: bool = False


class Visits:
    def __init__(self, archive: Archive, prefixes: dict[str, str]) -> None:
        """`prefixes` are those of the policies, by name."""
        self._archive = archive
        self._prefixes = prefixes
        self.labels = Labels(archive)
        self.ledger_place = self.labels.refresh()
        self._start_over()

    def _start_over(self) -> None:
        self.all: deque[Visit] = deque()  # oldest first
        self.doors: Counter[str] = Counter()
        self.has_caught_up = False  # with the history that was there at the start
        self._by_key: dict[tuple[str, int], Visit] = {}
        self._by_decision: dict[int, Visit] = {}
        self._place = 0

    def with_decision(self, id_: int) -> Visit | None:
        return self._by_decision.get(id_)

    def catch_up(self, seconds: float = math.inf) -> None:
        """Read what is new, for about so long at most."""
        self._follow_ledger()
        deadline = time.monotonic() + seconds
        for pages in page_pieces(self._archive, self._place):
            for place, decision in zip(pages.places.tolist(), pages.each(facts), strict=True):
                if not decision.is_ending:
                    self._add(place, decision)
                self._place = place
            if time.monotonic() > deadline:
                break
        else:
            self.has_caught_up = True
        self._drop_old()

    def _follow_ledger(self) -> None:
        read = self.ledger_place
        self.ledger_place = self.labels.refresh()
        if self.ledger_place == read:
            return
        for _, event in self._archive.events(read):
            if event.action == "forget":
                self._start_over()
            for label in event.labels:
                if visit := self._by_decision.get(label.decision):
                    visit.label = label

    def _add(self, place: int, decision: Facts) -> None:
        # A sliding window may pass from one person to another, so each hop is listed alone.
        key = (decision.attempt, decision.visit if decision.has_visits else -decision.id)
        visit = self._by_key.get(key)
        if visit is None:
            prefix = self._prefixes.get(decision.policy_name, "")
            door = sys.intern(door_of(decision.attempt, prefix))
            visit = self._by_key[key] = Visit(key, door, decision.time, [])
            self.all.append(visit)
            self.doors[door] += 1
        visit.decisions.append(decision.id)
        self._by_decision[decision.id] = visit
        visit.label = self.labels.by_decision.get(decision.id, visit.label)
        if visit.outcome != "accept":
            visit.standing = decision.id
            visit.place = place
            visit.policy_name = decision.policy_name
            visit.outcome = decision.outcome
            visit.taken_for = decision.claim or decision.known_winner or visit.taken_for

    def _drop_old(self) -> None:
        """Those that retention has pruned, and those past the limit."""
        oldest, _ = next(self._archive.page_bodies(), (math.inf, None))
        while self.all and (self.all[0].place < oldest or len(self.all) > _MOST_VISITS):
            visit = self.all.popleft()
            del self._by_key[visit.key]
            for id_ in visit.decisions:
                del self._by_decision[id_]
            self.doors[visit.door] -= 1
            if not self.doors[visit.door]:
                del self.doors[visit.door]

    def matching(self, wanted: Filter, before: int | None = None) -> Iterator[Visit]:
        """Newest first, from just before the visit with that id."""
        found: Iterator[Visit] = reversed(self.all)
        if before is not None:
            next((visit for visit in found if visit.id == before), None)
        if wanted.door:
            found = (visit for visit in found if visit.door == wanted.door)
        if wanted.outcome:
            found = (visit for visit in found if visit.outcome == wanted.outcome)
        if wanted.unlabelled:
            found = (visit for visit in found if visit.label is None)
        if wanted.day:
            start = datetime.combine(wanted.day, datetime.min.time())
            first = start.timestamp()
            last = (start + timedelta(days=1)).timestamp()
            found = (visit for visit in found if first <= visit.time < last)
        if wanted.person:
            person = _key(wanted.person)
            found = (visit for visit in found if _concerns(visit, person))
        return found


def _concerns(visit: Visit, person: str) -> bool:
    """Whether it was them, or was taken for them."""
    if visit.taken_for and _key(visit.taken_for) == person:
        return True
    subject = visit.subject
    return subject is not None and _key(subject) == person
