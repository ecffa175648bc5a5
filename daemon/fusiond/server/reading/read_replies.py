"""The decisions of one reply, with how long each has left.

No wall clock has a say in that. A reader gets `seconds_left` and counts down on a steady clock of
its own.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend
from fusiond.columns.arrays import Ints
from fusiond.columns.decisions import ACCEPT
from fusiond.columns.records import Record
from fusiond.policy.routes import Route
from fusiond.server.reading.decision_cache import Page
from fusiond_client.doors import door_of

_STEP_SECONDS = 0.5  # a smaller difference may be only a cluster's doubt about an age


class ReadReply:
    def __init__(self, log: Backend, clock: Clock, doors: set[str] | None) -> None:
        """With `doors`, a decision at any other has no time left."""
        self._doors = doors
        self._log = log
        self._clock = clock
        # Every age is taken after this moment, so counting down from it errs on the safe side.
        self.began = clock.since_boot()
        self._records: list[Record] = []
        self._positions: list[int] = []
        self._seconds_left: list[float] = []
        self._ages: list[float] = []
        self._prefixes: dict[str, str] = {}  # by the policy's name

    def __len__(self) -> int:
        return len(self._records)

    def add(self, page: Page, rows: Sequence[int]) -> None:
        places = np.asarray(rows)
        ages = self._log.ages(page.issued)[places]
        left = np.maximum(page.decisions.legend.max_age_seconds - ages, 0.0)
        records = [page.records[row] for row in rows]
        route = self._log.routes.named(page.decisions.legend.route)
        left[self._not_to_act_on(records, route)] = 0.0
        left[self._withdrawn(page, places)] = 0.0
        # After the wall clock steps back, `expires` as issued would lie in the future again.
        wall = self._clock.wall()
        revived = page.decisions.expires[places] > wall + left + _STEP_SECONDS
        for place in revived.nonzero()[0].tolist():
            expires = wall + float(left[place])
            if not left[place]:
                expires -= min(float(ages[place]), page.decisions.legend.max_age_seconds)
            records[place] = msgspec.structs.replace(records[place], expires=expires)
        if route is not None and route.prefix:
            self._prefixes[route.name] = route.prefix
        self._records += records
        self._positions += page.issued.positions[places].tolist()
        self._seconds_left += left.tolist()
        if page.published is None:
            self._ages += ages.tolist()
        else:
            self._ages += [self._clock.since_boot() - page.published] * len(rows)

    def _withdrawn(self, page: Page, places: Ints) -> Ints:
        """The accepts of people who are no longer the one at the door."""
        decisions = page.decisions
        accepts = (decisions.outcome[places] == ACCEPT).nonzero()[0]
        rows = places[accepts]
        present = self._log.present(decisions.legend.route, decisions.attempt[rows].tolist())
        withdrawn: Ints = accepts[present.withdraws(decisions.window[rows])]
        return withdrawn

    def _not_to_act_on(self, records: list[Record], route: Route | None) -> list[int]:
        if route is None:
            # Without its policy's prefix, an inner door could be taken for the outer one.
            return [place for place, record in enumerate(records) if "/" in record.attempt]
        if self._doors is None:
            return []
        doors = (door_of(record.attempt, route.prefix, self._doors) for record in records)
        return [place for place, door in enumerate(doors) if door not in self._doors]

    def fields(self) -> dict[str, object]:
        if not self._records:
            return {"decisions": []}
        return {
            "decisions": self._records,
            "positions": self._positions,
            "seconds_left": self._seconds_left,
            "ages": self._ages,
            "prefixes": self._prefixes,
        }
