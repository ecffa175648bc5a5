"""Takes a forgotten person's name off other people's candidate lists, and off their decisions.

The place on the list stays, with its score. Everybody else on that list was judged by their lead
over it, so without it they would look better than they did, in replay and in training.

The name becomes a *stand-in*, such as `forgotten-81734`, which is never accepted. Each window has a
stand-in of its own, so that nobody can gather the person's scores together again.
"""

import secrets
from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np

from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions
from fusiond.history.archive import Archive
from fusiond.history.traces import PartitionTraces, Person
from fusiond.timeline.entries import Entry
from fusiond_client.labels import FORGOTTEN


class Unlisting:
    """Amends the places that `traces` found, and counts the lists."""

    def __init__(self, person: Person) -> None:
        self._person = person
        self._key = secrets.token_bytes(16)
        self.lists = 0

    def run(self, archive: Archive, partitions: list[PartitionTraces]) -> None:
        for number, partition in enumerate(partitions):
            archive.amend_entries(number, partition.listing_places, partial(self._entry, partition))
            archive.amend_pages(partition.winning_places, partial(self._page, partition))

    def _stand_in(self, window: int, turn: int = 0) -> str:
        digest = blake2b(f"{window} {turn}".encode(), key=self._key, digest_size=5).digest()
        return f"{FORGOTTEN}-{int.from_bytes(digest)}"

    def _entry(self, partition: PartitionTraces, entry: Entry) -> Entry | None:
        listed = entry.batch.candidate
        if listed is None or not self._person.is_listed_in(entry.batch):
            return None
        if not partition.is_old_row(entry.first_row):
            return None
        theirs = self._person.places_in(listed)
        rows, ranks = theirs.nonzero()
        # A list may hold two forms of their name, but never one name twice.
        turn = theirs.cumsum(1)[rows, ranks] - 1
        places, of_row = np.unique(np.c_[entry.windows[rows], turn], axis=0, return_inverse=True)
        codes = listed.codes.astype(np.int32)
        codes[rows, ranks] = len(listed.names) + of_row.ravel()
        names = listed.names + [self._stand_in(*place) for place in places.tolist()]
        self.lists += len(rows)
        # Taking all its rows leaves a column with only the names that they use.
        return replace(entry, batch=replace(entry.batch, candidate=Coded(names, codes)[:]))

    def _page(self, partition: PartitionTraces, page: Decisions) -> Decisions | None:
        if page.person is None:
            return None
        winners = page.person.copy()
        for row in self._person.among(winners).nonzero()[0].tolist():
            if partition.is_old_time(partition.time_of(page, row)):
                winners[row] = self._stand_in(int(page.window[row]))
        return replace(page, person=winners)
