"""The interface to stored history, which a state folder and a cluster both implement."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from fusiond.backend.ledger import Ledger
from fusiond.columns.decisions import Decisions
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry

# Each returns the new form of a record, or None to leave it as it is.
EntryChange = Callable[[Entry], Entry | None]
PageChange = Callable[[Decisions], Decisions | None]


class Archive(Ledger, Protocol):
    """What a daemon or a cluster has stored.

    A partition is one engine's timeline of entries. A decision's partition is its id modulo their
    number. A page is some decisions that were stored together. A place says where an entry or a
    page is kept, and later ones have higher places.

    A running daemon adds more all the time, so each iterator ends at what was stored when its
    first item was asked for.
    """

    @property
    def partitions(self) -> int: ...

    def policy(self, hash_: str) -> Policy: ...

    def entries(self, partition: int, since: float = 0.0) -> Iterator[Entry]:
        """From this time on the arrival clock."""

    def pages_near(self, id_: int) -> Iterator[Decisions]:
        """Those that may hold the decision with this id."""

    def placed_entries(self, partition: int) -> Iterator[tuple[int, Entry]]: ...

    def page_bodies(self, after: int = 0) -> Iterator[tuple[int, bytes]]:
        """The places higher than `after`, each with its page as it is stored."""

    def close_windows(self, person: str) -> None:
        """Have the engine let go of a person, and wait until that is stored."""

    def amend_entries(self, partition: int, places: Iterable[int], change: EntryChange) -> None:
        """One at a time in the order given, each stored before the next is begun."""

    def amend_pages(self, places: Iterable[int], change: PageChange) -> None:
        """As `amend_entries`. A page that is left with no decisions is removed."""

    def wipe_copies(self, person: str) -> None:
        """Remove what amending left behind, and the person's name from the store's own records."""

    def close(self) -> None: ...


def decision_with(archive: Archive, id_: int) -> Decisions | None:
    """That one alone, if it is stored."""
    if not 0 < id_ < 1 << 63:
        return None
    return next((page[page.id == id_] for page in archive.pages_near(id_) if id_ in page.id), None)
