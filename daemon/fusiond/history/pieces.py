"""Gathers stored records into pieces: large enough for numpy to pay, small enough to hold."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from fusiond.columns.arrays import Ints
from fusiond.columns.decisions import Decisions
from fusiond.history.archive import Archive
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry

_Record = TypeVar("_Record")
_Item = TypeVar("_Item")

# A record costs kilobytes however few rows it has, so their number is bounded as well.
_RECORDS_AT_ONCE = 2_000
_ROWS_AT_ONCE = 1 << 17
_PAGE_BYTES_AT_ONCE = 2 << 20


def _in_pieces(
    records: Iterable[_Record], size_of: Callable[[_Record], int], most: int
) -> Iterator[list[_Record]]:
    """A piece ends with the record that takes it to `most`."""
    piece: list[_Record] = []
    size = 0
    for record in records:
        piece.append(record)
        size += size_of(record)
        if size >= most or len(piece) == _RECORDS_AT_ONCE:
            yield piece
            piece = []
            size = 0
    if piece:
        yield piece


def entry_pieces(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    return _in_pieces(entries, lambda entry: len(entry.batch), _ROWS_AT_ONCE)


@dataclass(frozen=True)
class Pages:
    """Consecutive pages. Those that are alike, as in their policy, are joined into one group."""

    groups: list[Decisions]
    order: Ints  # the groups' decisions, counted end to end, in the order of issue
    places: Ints  # of each decision's page, in the order of issue

    def each(self, items_of: Callable[[Decisions], Iterable[_Item]]) -> list[_Item]:
        """`items_of` gives an item for each decision of a group. They come in order of issue."""
        items = list(chain.from_iterable(map(items_of, self.groups)))
        return [items[index] for index in self.order.tolist()]


def page_pieces(archive: Archive, after: int = 0) -> Iterator[Pages]:
    """Of the pages whose places are higher than `after`."""
    stored = archive.page_bodies(after)
    for piece in _in_pieces(stored, lambda page: len(page[1]), _PAGE_BYTES_AT_ONCE):
        places, bodies = zip(*piece, strict=True)
        groups, page_of = codec.decode_pages(bodies, archive.policy)
        order = page_of.argsort(kind="stable")
        yield Pages(groups, order, np.array(places)[page_of[order]])


def placed_pages(archive: Archive, after: int = 0) -> Iterator[tuple[int, Decisions]]:
    """One at a time, each with its place."""
    for place, body in archive.page_bodies(after):
        yield place, codec.decode_decisions(body, archive.policy)


def page_groups(archive: Archive) -> Iterator[Decisions]:
    """All the stored decisions, only roughly in the order of issue."""
    return (group for pages in page_pieces(archive) for group in pages.groups)
