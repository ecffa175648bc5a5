"""Takes labels from the wire, and keeps count of them, without holding up the loop.

Finding an attempt's decisions may take a pass over the history. So a thread does the reading, on a
connection of its own, and the loop is left only the write.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from fusiond.backend.ledger import Event
from fusiond.backends import archive_of
from fusiond.config import Site
from fusiond.history.archive import Archive
from fusiond.history.grading import Tally, tallies
from fusiond.history.labels import Labels, Statement, label_events, labels_for
from fusiond.keys import Key, covers
from fusiond.limits import WAITING_LABEL_REQUESTS
from fusiond.policy.routes import Routes
from fusiond.server.protocol.messages import Peer, Refusal
from fusiond_client.wire import Code

_SCRAPE_SECONDS = 1.0  # a scrape that would wait longer gets the last counts
_FIRST_SCRAPE_SECONDS = 5.0  # when there are none yet, after a start or a reload


class Found(NamedTuple):
    decisions: int
    events: list[Event]  # for the loop to record


class _Counts(NamedTuple):
    place: int  # in the ledger
    routes: Routes | None
    tallies: dict[str, Tally]


class Labeller:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._thread = ThreadPoolExecutor(1, "labels")
        self._opened: tuple[Archive, Labels] | None = None  # the thread's own
        self._waiting: deque[tuple[Peer, partial[Found]]] = deque()
        self._finding: Future[Found] | None = None  # for the first that is waiting
        self._counting: Future[None] | None = None
        self._counts = _Counts(0, None, {})

    def close(self) -> None:
        self._thread.submit(self._close_archive)
        self._thread.shutdown()

    def _close_archive(self) -> None:
        if self._opened:
            self._opened[0].close()

    def _open(self) -> tuple[Archive, Labels]:
        if self._opened is None:
            archive = archive_of(self._site)
            try:
                self._opened = archive, Labels(archive)
            except BaseException:
                archive.close()
                raise
        return self._opened

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def begin(
        self, peer: Peer, statements: list[Statement], key: Key | None, by: str, now: float
    ) -> None:
        """`key` is None on a local socket."""
        if key and not key.label:
            raise Refusal(Code.FORBIDDEN, "this key may not label")
        if sum(other[0] == peer[0] for other, _ in self._waiting) >= WAITING_LABEL_REQUESTS:
            raise Refusal(Code.BUSY, "too many labels are waiting: send more in each request")
        prefixes = key.label if key else ("",)
        self._waiting.append((peer, partial(self._find, statements, prefixes, by, now)))

    def finished(self) -> Iterator[tuple[Peer, "Future[Found]"]]:
        """Record each before asking for the next, which is looked up in the light of it."""
        if self._finding and self._finding.done():
            finding, self._finding = self._finding, None
            yield self._waiting.popleft()[0], finding
        if self._waiting and self._finding is None:
            self._finding = self._thread.submit(self._waiting[0][1])

    def _find(
        self, statements: list[Statement], prefixes: tuple[str, ...], by: str, now: float
    ) -> Found:
        archive, labels = self._open()
        found = labels_for(archive, statements, labels, partial(covers, prefixes))
        return Found(len(found), label_events(found, labels, by, now))

    def tallies(self, routes: Routes) -> dict[str, Tally]:
        """By policy name. For a scrape's thread."""
        is_first = self._counts.routes is not routes
        if self._counting is None or self._counting.done():
            self._counting = self._thread.submit(self._count, routes)
        wait([self._counting], _FIRST_SCRAPE_SECONDS if is_first else _SCRAPE_SECONDS)
        # After a reload, the last counts would be set beside another model's promise.
        counts = self._counts
        return counts.tallies if counts.routes is routes else {}

    def _count(self, routes: Routes) -> None:
        archive, labels = self._open()
        place = labels.refresh()
        if place != self._counts.place or routes is not self._counts.routes:
            self._counts = _Counts(place, routes, tallies(archive, labels, routes))
