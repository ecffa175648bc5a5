"""The interface between the protocol handler and whatever runs the engine and stores its work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fusiond.engine.batch import NOTHING, Batch
from fusiond.engine.decisions import Decisions
from fusiond.store.sqlite import SenderId


@dataclass(frozen=True, slots=True)
class Submission:
    """What one turn of the loop took in."""

    batch: Batch = NOTHING  # valid rows only
    positions: Mapping[SenderId, int] = field(default_factory=dict)  # each sender's last seq


@dataclass(frozen=True, slots=True)
class Committed:
    pages: list[Decisions] = field(default_factory=list)  # newly durable, in the order of their ids
    late_rows: int = 0


@dataclass(frozen=True, slots=True)
class Gauges:
    open_windows: int
    open_bytes: int
    overdue_seconds: float  # how far judging is behind the clock
    senders: int
    store_bytes: int


class DecisionLog(Protocol):
    """Durable decisions, in the order of their ids."""

    @property
    def store_id(self) -> str:
        """Tells this store's cursors from any other's."""

    @property
    def last_id(self) -> int: ...

    @property
    def pruned_id(self) -> int:
        """Decisions up to this id are gone."""

    def pages(self, after: int) -> Iterator[Decisions]:
        """From the page that holds the first id above `after`."""

    def id_before(self, wall: float) -> int:
        """An id that no decision from this Unix time on lies at or below."""


class Ledger(DecisionLog, Protocol):
    """Any method may raise StoreError, and then nothing of its work may be acknowledged."""

    @property
    def healthy(self) -> bool:
        """Whether the store can be written, as far as is known."""

    def position(self, key: str, sender: str) -> int:
        """The last seq that is dealt with, or 0."""

    def room_for_senders(self, key: str) -> int: ...

    def congestion(self, key: str) -> str | None:
        """Which limit keeps this key from adding observations just now, if any does."""

    def seconds_until_due(self) -> float:
        """How long `commit` can wait if nothing arrives."""

    def commit(self, submission: Submission) -> Committed:
        """Make the submission durable, and judge what is due."""

    def retain_keys(self, keys: set[str]) -> None:
        """From the next commit on, no open window holds a row from any other key."""

    def forget(self, claim: str) -> tuple[int, Committed]:
        """Close the claim's open windows, counting them, and clear its lockout."""

    def tidy(self) -> bool:
        """Do a little pruning, or try to recover. Returns whether to call again at once."""

    def gauges(self) -> Gauges: ...

    def close(self) -> None: ...
