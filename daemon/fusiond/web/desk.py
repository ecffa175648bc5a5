"""All that the page reads from the store and does to it. Only one thread may use a `Desk`."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fusiond.backend.ledger import StoredLabel
from fusiond.backends import Store, archive_of
from fusiond.columns.decisions import Decisions
from fusiond.columns.records import records
from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.history.archive import decision_with
from fusiond.history.explain import explain
from fusiond.history.labels import FEW_IDS, Statement, put_labels
from fusiond.history.pieces import placed_pages
from fusiond.history.sentence import sentence
from fusiond.policy.schema import Policy
from fusiond.training.needs import Needs, labels_needed
from fusiond.web.cards import Card, members_among
from fusiond.web.plots import Frame, Plot, plots
from fusiond.web.visits import Filter, Visit, Visits
from fusiond_client.names import name_key

VISITS_ON_A_PAGE = 25
_SLICE_SECONDS = 0.2  # of reading, between requests
_RECENT = 2_000  # visits, from which names are offered
_MOST_OFFERED = 50  # doors, and people
_MOST_WINDOWS = 20  # of one visit, in its plots
_MOST_POLICIES = 5  # whose needs are shown


class GoneError(InputError):
    def __init__(self) -> None:
        super().__init__("That visit is not stored. It may have been pruned or forgotten")


@dataclass(frozen=True)
class Listing:
    cards: list[Card]
    has_older: bool
    stored: int
    unlabelled: int
    doors: list[str]
    people: list[str]
    needs: dict[str, Needs]  # by policy
    is_loading: bool


@dataclass(frozen=True)
class Detail:
    card: Card
    plots: list[Plot]  # none once the observations are pruned
    windows: int  # how many of its decisions they cover


class Desk:
    def __init__(self, settings: Settings, snapshots: Path | None) -> None:
        self.site = settings.site()
        stated = settings.stated.get("policies", {})
        self._prefixes = {name: policy.get("prefix", "") for name, policy in stated.items()}
        self._snapshots = snapshots
        self._opened: tuple[Store, Visits] | None = None
        self._needs: tuple[tuple[int, int], dict[str, Needs]] | None = None

    def _open(self) -> tuple[Store, Visits]:
        """Not before it is needed, since the page may be started before the daemon ever was."""
        if self._opened is None:
            store = archive_of(self.site)
            self._opened = store, Visits(store, self._prefixes)
        return self._opened

    @property
    def _store(self) -> Store:
        return self._open()[0]

    @property
    def _visits(self) -> Visits:
        return self._open()[1]

    def close(self) -> None:
        if self._opened:
            self._store.close()

    def catch_up(self) -> bool:
        """Returns whether the history has been read to its end."""
        self._visits.catch_up(_SLICE_SECONDS)
        return self._visits.has_caught_up

    def listing(self, wanted: Filter, before: int | None) -> Listing:
        visits = self._visits
        if not self.catch_up():
            return Listing([], False, len(visits.all), 0, [], [], {}, is_loading=True)
        found = list(islice(visits.matching(wanted, before), VISITS_ON_A_PAGE + 1))
        members = self._members()
        cards = []
        for visit in found[:VISITS_ON_A_PAGE]:
            with suppress(GoneError):
                cards.append(self._card(visit, members))
        names = (name for visit in self._recent() for name in (visit.subject, visit.taken_for))
        people = {name_key(name): name for name in dict.fromkeys(filter(None, names))}
        return Listing(
            cards=cards,
            has_older=len(found) > VISITS_ON_A_PAGE,
            stored=len(visits.all),
            unlabelled=sum(visit.label is None for visit in visits.all),
            doors=sorted(door for door, _ in visits.doors.most_common(_MOST_OFFERED)),
            people=sorted(islice(people.values(), _MOST_OFFERED), key=name_key),
            needs=self._labels_needed(),
            is_loading=False,
        )

    def detail(self, id_: int) -> Detail:
        visit = self._visit(id_)
        card = self._card(visit, self._members())
        shown = [own for own in visit.decisions if own <= visit.standing][-_MOST_WINDOWS:]
        frames = [frame for own in shown for frame in self._frames(own, card.policy)]
        drawn = plots(card.policy, frames, card.guess) if frames else []
        return Detail(card, drawn, len(shown))

    def picture(self, id_: int) -> bytes:
        path = self._picture_path(self._visit(id_))
        if path is None:
            raise GoneError
        return path.read_bytes()

    def label(self, id_: int, truth: str, subject: str | None) -> None:
        """Of every decision of the visit."""
        visit = self._visit(id_)
        claim = self._standing(visit).claim[0]
        if truth == "genuine" and claim and subject and name_key(subject) != name_key(claim):
            truth = "impostor"
        statements = [Statement(own, truth, subject) for own in visit.decisions]
        # More at once would be looked for in the whole history.
        for first in range(0, len(statements), FEW_IDS):
            put_labels(self._store, statements[first : first + FEW_IDS], self._visits.labels)

    def lock(self, name: str) -> None:
        self._store.lock(name)

    def unlock(self, name: str) -> None:
        self._store.unlock(name)

    def _visit(self, id_: int) -> Visit:
        while not self.catch_up():
            pass
        visit = self._visits.with_decision(id_)
        if visit is None:
            raise GoneError
        return visit

    def _recent(self) -> list[Visit]:
        return list(islice(reversed(self._visits.all), _RECENT))

    def _members(self) -> dict[str, list[str]]:
        return members_among(self._recent())

    def _standing(self, visit: Visit) -> Decisions:
        _, page = next(placed_pages(self._store, visit.place - 1), (0, None))
        if page is None or visit.standing not in page.id:
            raise GoneError
        return page[page.id == visit.standing]

    def _card(self, visit: Visit, members: dict[str, list[str]]) -> Card:
        decision = self._standing(visit)
        policy = self._store.policy(decision.legend.policy)
        record = records(decision)[0]
        return Card(
            visit=visit,
            decision=record,
            policy=policy,
            sentence=sentence(record, policy),
            has_picture=self._picture_path(visit) is not None,
            members=members.get(visit.policy_name, []),
        )

    def _picture_path(self, visit: Visit) -> Path | None:
        if self._snapshots is None:
            return None
        paths = (self._snapshots / f"{id_}.jpg" for id_ in visit.decisions)
        return next((path for path in paths if path.is_file()), None)

    def _frames(self, id_: int, policy: Policy) -> list[Frame]:
        """By when they were captured. There are none if it is pruned, or of another policy."""
        decision = decision_with(self._store, id_)
        if decision is None or decision.legend.policy != policy.hash:
            return []
        start = float(decision.start[0])
        rows = explain(self._store, id_, self._visits.labels)["observations"] or []
        return [Frame(start + row["time"] - row.get("age", 0.0), row) for row in rows]

    def _labels_needed(self) -> dict[str, Needs]:
        """Worked out again only when a label is given, or an hour has passed."""
        version = (self._visits.ledger_place, int(time.time() // 3_600))
        if self._needs is None or self._needs[0] != version or not self._needs[1]:
            self._needs = version, self._count_labels()
        return self._needs[1]

    def _count_labels(self) -> dict[str, Needs]:
        # Training needs the observations, which are pruned long before a label is.
        since = time.time() - 86_400 * self.site.retention.observation_days
        usable: defaultdict[str, list[StoredLabel]] = defaultdict(list)
        latest = {}
        for visit in self._visits.all:
            latest[visit.policy_name] = visit
            if visit.label and visit.time >= since:
                usable[visit.policy_name].append(visit.label)
        needs = {}
        for name, visit in islice(latest.items(), _MOST_POLICIES):
            with suppress(GoneError):
                policy = self._store.policy(self._standing(visit).legend.policy)
                needs[name] = labels_needed(policy, usable[name])
        return needs
