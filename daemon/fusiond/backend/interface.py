"""The interface between the server and whatever runs the engine and stores its work.

Every decision has a *position*: a number that rises in the order in which readers get them, and
that a reader's cursor holds. Positions may have gaps.
"""

import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from fusiond.backend.ages import UNKNOWN
from fusiond.backend.ledger import Event
from fusiond.backend.locking import ShutOut
from fusiond.backend.senders import SenderId
from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import Decisions
from fusiond.config import Config
from fusiond.engine.windows import Present
from fusiond.limits import ROUND_ROWS_JUDGED
from fusiond.policy.routes import Routes
from fusiond.timeline.locks import Locks


class RoutedRows(NamedTuple):
    """One route's rows, all valid under its policy."""

    route: str
    batch: Batch
    # For each row, its key and sender, and a number that rises through that sender's rows.
    provenance: Callable[[], tuple[Coded, Ints]] | None = None


@dataclass(frozen=True, slots=True)
class Submission:
    """What one turn of the loop took in."""

    parts: Sequence[RoutedRows] = ()  # none is empty, and no route has two
    positions: Mapping[SenderId, int] = field(default_factory=dict)  # each sender's last seq
    wall: float = 0.0  # when the rows were found to be fresh
    # The same moment on the arrival clock. The rows are dated then, so that waiting for their
    # commit cannot take them past a deadline.
    arrived_by: float = math.inf
    rows_judged: int = ROUND_ROWS_JUDGED  # about; what else is due waits for the next commit


class Issued(NamedTuple):
    """Decisions, and where each stands in the order in which readers get them."""

    decisions: Decisions
    positions: Ints
    offset: float = UNKNOWN  # see ages.py
    wall_offset: float = UNKNOWN  # Unix time minus arrival time, when they were made

    def ages_at(self, steady_now: float, locks: Locks) -> Floats:
        """An accept of somebody who is now locked has expired, however new it is."""
        ages: Floats = steady_now - (self.decisions.time - self.offset)
        if locks.since:
            ages[locks.withdrawn(self.decisions)] = np.inf
        return np.maximum(ages, 0.0)

    def window_seconds(self) -> Floats:
        """From the start of each window to its decision. Infinite if that is not known."""
        seconds: Floats = abs(self.decisions.time - self.wall_offset - self.decisions.start)
        return seconds


@dataclass(frozen=True, slots=True)
class Committed:
    """What a commit brought."""

    issued: list[Issued] = field(default_factory=list)  # newly durable, in order
    made_here: list[Decisions] = field(default_factory=list)  # by this daemon's own engine
    late_rows: int = 0
    forgot: bool = False  # a claim is about to be erased, so no copy of a decision may be kept
    untidy: bool = False  # it left work behind, so call `tidy` once the replies are out


@dataclass(frozen=True, slots=True)
class Gauges:
    open_windows: int
    open_bytes: int
    overdue_seconds: float  # how far judging is behind the clock
    senders: int
    store_bytes: int
    nodes: int = 0  # in a cluster
    partitions: tuple[int, ...] = ()  # those that this node owns
    open_windows_by_route: Mapping[str, int] = field(default_factory=dict)  # idle ones may lack
    failure: str | None = None  # why a cluster's node is not healthy


class DecisionLog(Protocol):
    """Durable decisions, in the order of their positions."""

    @property
    def store_id(self) -> str:
        """Tells this store's cursors from any other's."""

    @property
    def last_position(self) -> int:
        """As of the last `commit`."""

    @property
    def pruned_position(self) -> int:
        """Decisions up to here are gone."""

    def has_reached(self, position: int) -> bool: ...

    def issued_after(self, position: int) -> Iterator[Issued]:
        """In the groups in which they were stored. The first may begin at or before `position`."""

    def ages(self, issued: Issued) -> Floats:
        """The most seconds that can have passed since each was made.

        Infinite in doubt, and for an accept of somebody who is locked now.
        """

    def position_before(self, wall: float) -> int:
        """One that no decision from this Unix time on lies at or below."""


class Backend(DecisionLog, Protocol):
    """Any method may raise StoreError, and then nothing of its work may be acknowledged."""

    @property
    def routes(self) -> Routes:
        """Those to check rows by. In a cluster any `commit` may bring another node's new ones."""

    @property
    def healthy(self) -> bool:
        """Whether the store can be written, as far as is known."""

    @property
    def pace_seconds(self) -> float:
        """How far apart to keep commits, where each costs far more than its rows."""

    @property
    def bell(self) -> int | None:
        """A file descriptor that is readable when `commit` has decisions from elsewhere."""

    def behind_seconds(self) -> float:
        """How late the decisions of any attempt may be running."""

    def hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        """False if another node has given this decision to another ticket of the same key."""

    def position(self, key: str, sender: str, seq: int) -> int:
        """The last seq that is dealt with, or 0, for a sender that has just sent this one."""

    def congestion(self, key: str, new_senders: int = 0) -> str | None:
        """Which limit keeps this key from adding observations, or so many senders, just now."""

    def seconds_until_due(self) -> float:
        """How long `commit` can wait if nothing arrives."""

    def commit(self, submission: Submission) -> Committed:
        """Make the submission durable, and judge what is due."""

    def retain_keys(self, keys: set[str]) -> None:
        """From the next commit on, no open window holds a row from any other key."""

    def forget(self, claim: str) -> tuple[int, Committed]:
        """Close the claim's open windows, counting them, and clear its lockout."""

    def present(self, route: str, attempts: list[str]) -> Present:
        """Who is at each of them now, as the engine has it."""

    def has_judged(self, attempt: str, acknowledged_by: float) -> bool:
        """Whether `present` reflects its rows that were acknowledged by that steady time.

        If not, a later `commit` will bring that about.
        """

    def end_visit(self, attempt: str, seconds_ago: float) -> None:
        """Whoever has stood there for that long may be accepted again: their accept is no use."""

    def adopt(self, config: Config) -> None:
        """Take its routes, retention and limits, or raise and change nothing.

        The next commit closes the windows that cannot carry over.
        """

    def lock(self, name: str, by: str) -> tuple[bool, Committed]:
        """See `Locking`, for these three. `by` is for the ledger."""

    def unlock(self, name: str, by: str) -> tuple[bool, Committed]: ...

    def shut_out(self) -> list[ShutOut]: ...

    def is_locked(self, name: str) -> bool: ...

    def confirm(self, claim: str, submission: Submission, event: Event) -> Committed:
        """Clear the claim's lockout, commit the row that starts its session, if any, and record."""

    def record(self, event: Event) -> None:
        """Add it to the ledger."""

    def tidy(self) -> bool:
        """Do a little pruning, or try to recover. Returns whether to call again at once."""

    def gauges(self) -> Gauges: ...

    def close(self) -> None: ...


def new_store_id() -> str:
    return secrets.token_hex(6)
