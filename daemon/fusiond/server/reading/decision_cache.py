"""Decisions as readers get them, and a cache of the newest."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from fusiond.backend.interface import DecisionLog, Issued
from fusiond.columns.records import Record, records
from fusiond.limits import MAX_CACHED_CELLS


class Span(NamedTuple):
    """The positions past `after`, up to and including `last`."""

    after: int
    last: int


class Page:
    """Some decisions in a row, with what reading them needs worked out at most once."""

    def __init__(self, issued: Issued, published: float | None = None) -> None:
        self.issued = issued
        self.published = published  # when, on the steady clock, unless it was read from the store
        decisions = self.decisions = issued.decisions
        self.positions: list[int] = issued.positions.tolist()
        self.cells = len(decisions) * (len(decisions.legend.experts) + 4) + 50

    @cached_property
    def records(self) -> list[Record]:
        return records(self.decisions)

    @cached_property
    def attempts(self) -> list[str]:
        attempts: list[str] = self.decisions.attempt.tolist()
        return attempts

    @cached_property
    def as_doors(self) -> list[str]:
        """What prefixes are compared with, so that `lab/` finds `lab` too."""
        return [attempt + "/" for attempt in self.attempts]

    @cached_property
    def _sorted(self) -> tuple[list[str], list[int]]:
        """`as_doors` in alphabetical order, and the row of each."""
        rows = sorted(range(len(self.as_doors)), key=self.as_doors.__getitem__)
        return sorted(self.as_doors), rows

    def starting_with(self, prefixes: Sequence[str]) -> Sequence[int]:
        """Their rows, in order."""
        if "" in prefixes:
            return range(len(self.positions))
        attempts, rows = self._sorted
        found = []
        for prefix in prefixes:
            at = bisect_left(attempts, prefix)
            while at < len(attempts) and attempts[at].startswith(prefix):
                found.append(rows[at])
                at += 1
        return sorted(set(found))


class PageCache:
    """The newest pages, with no gaps. Older ones come from the store."""

    def __init__(self, log: DecisionLog) -> None:
        self._log = log
        self.clear()

    def clear(self) -> None:
        self._pages: list[Page] = []
        self._last_positions: list[int] = []
        self._cells = 0
        self._complete_after = self._log.last_position

    @property
    def last_position(self) -> int:
        return self._last_positions[-1] if self._last_positions else self._complete_after

    def add(self, page: Page) -> None:
        self._pages.append(page)
        self._last_positions.append(page.positions[-1])
        self._cells += page.cells
        while self._cells > MAX_CACHED_CELLS:
            self._cells -= self._pages.pop(0).cells
            self._complete_after = self._last_positions.pop(0)

    def after(self, position: int) -> Iterator[Page]:
        if position < self._complete_after:
            for issued in self._log.issued_after(position):
                if issued.positions[0] > self._complete_after:
                    break
                yield Page(issued)
        for index in range(bisect_right(self._last_positions, position), len(self._pages)):
            yield self._pages[index]

    def within(self, spans: Sequence[Span], position: int) -> Iterator[Page]:
        """The pages after a position that these sorted spans touch."""
        for span in spans:
            if position >= span.last:
                continue
            for page in self.after(max(position, span.after)):
                yield page
                position = page.positions[-1]
                if position >= span.last:
                    break

    def locate(self, position: int) -> tuple[Page, int] | None:
        """A decision's page and row, unless it has been pruned or erased."""
        page = next(self.after(position - 1), None)
        if page is None:
            return None
        row = bisect_left(page.positions, position)
        if page.positions[row : row + 1] != [position]:
            return None
        return page, row
