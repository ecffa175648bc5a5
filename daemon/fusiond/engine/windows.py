"""The table of open windows, which both window kinds share.

A window lives in a slot: an index into a set of arrays. Slot 0 stands for "no window". A kind
says which window each row belongs to, and which rows to judge and when; `judge` does the rest.
All times here are whole microseconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Column, Ints, grow, objects
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions, Legend, Reason, Verdicts
from fusiond.engine.arena import Arena
from fusiond.engine.feed import Arrival, Feed
from fusiond.engine.names import Names
from fusiond.fusion.judge import judge
from fusiond.fusion.rows import Columns, Rows
from fusiond.fusion.spellings import with_one_spelling
from fusiond.policy.schema import Policy

NEVER = 1 << 62
_NUMBERS_JUDGED_AT_ONCE = 1 << 16  # few enough to stay in the processor's cache
_GROWTH_SLOTS = 1 << 15  # at a time, to keep the pause short
_JUDGED_COLUMNS = [column.name for column in fields(Rows)]
_JUDGED_WITHOUT_TIMES = [name for name in _JUDGED_COLUMNS if name != "time"]

Marks = dict[str, Column]
"""For each attempt in a batch, the state of its window that recent rows alone do not give.

Recovery feeds only the last `Windows.memory` of rows again. The first of those may belong to a
window that opened earlier still, and would open a new one at the wrong moment; every later window
of that attempt would then be cut wrongly too. So each stored batch carries when its windows
opened, their numbers and when they are due, and recovery takes these over what it would work out.
"""


@dataclass(frozen=True, slots=True)
class Placing:
    """What became of a batch's rows. It is stored with them, so that they go there again."""

    marks: Marks
    # If an attempt's rows went to several windows: the batch's attempts, with that one named once
    # for each. The marks then have an item for each of these names.
    attempt: Coded | None = None
    fates: Ints | None = None  # of each row: see fusion/rows.py
    # The windows that a row ended without joining them, and whether each was cut short.
    # Where that ended the first of two steps, the key is the complement of the window's number.
    interrupted: dict[int, bool] = field(default_factory=dict)


def joined_marks(parts: Sequence[Marks]) -> Marks:
    """End to end. A mark that a part lacks is blank there."""
    like = {name: column for part in parts for name, column in part.items()}

    def of(part: Marks, name: str) -> Column:
        blank = None if like[name].dtype.hasobject else 0
        return part[name] if name in part else np.full(len(part["serial"]), blank, like[name].dtype)

    return {name: np.concatenate([of(part, name) for part in parts]) for name in like}


class Present(NamedTuple):
    """For each of some attempts, which of its decisions are about whoever is there now."""

    first_window: Ints  # those of this window, and of later ones
    in_doubt: Bools  # they may have gone, so no accept counts

    @classmethod
    def unknown(cls, attempts: int) -> "Present":
        return cls(np.zeros(attempts, np.int64), np.zeros(attempts, bool))

    def withdraws(self, windows: Ints) -> Bools:
        """Whether an accept of each of these windows may no longer open its door."""
        return self.in_doubt | (windows < self.first_window)


class Closing(Enum):
    BY_TIME = auto()
    BY_ENDS = auto()
    EARLY = auto()  # by a look or an overflow, while the sensors go on sending


@dataclass(frozen=True, slots=True)
class Judged:
    """Decisions, and their order among those of one instant."""

    decisions: Decisions
    rank: Ints  # the number of the row that closed each

    @classmethod
    def by_deadline(cls, decisions: Decisions) -> "Judged":
        """These come before any that a row closed, in the order in which they opened."""
        return cls(decisions, decisions.window - NEVER)


class Windows(ABC):
    """The slots, and all that is done to them alike whatever the kind of window."""

    marked: tuple[str, ...] = ("opened", "serial", "due")

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.length = round(policy.window.seconds * 1e6)
        self.arena = Arena()
        self.arena.add_slots(1)
        self.claims = Names()
        self.keys = Names()
        self.slot_of: dict[str, int] = {}
        self.next_due = NEVER
        self.late_rows = 0
        self.rows_are_late = False  # whatever those of the present step decide
        self._free: list[int] = []
        self._blank: dict[str, Any] = {}
        self.attempt = self._column("attempt", None, object)
        self.opened = self._column("opened", 0)
        self.serial = self._column("serial", 0)  # the number of the row that opened it
        self.visit = self._column("visit", 0)  # the number of its visit's first window
        self.first_window = self._column("first_window", 0)  # see `Present`
        self.in_doubt = self._column("in_doubt", False, bool)
        self.owner = self._column("owner", -1, np.int32)  # the key of that row
        self.due = self._column("due", NEVER)  # when to judge it next
        self.ends = self._column("ends", -NEVER)  # from then on, its attempt opens a new window

    @property
    @abstractmethod
    def memory(self) -> int:
        """How far back rows must be fed again to rebuild the windows now open."""

    @abstractmethod
    def _later_openings(self, time: Ints, sizes: Ints, opened: Ints) -> list[int]:
        """Among rows grouped by attempt, those that open a window after their attempt's first."""

    @abstractmethod
    def _schedule(self, slots: Ints) -> None:
        """Set `due` and `ends` for windows just opened."""

    @abstractmethod
    def receive(self, arrival: Arrival, columns: Columns) -> list[Judged]:
        """Keep the rows that are in time, and judge the windows that they close."""

    @abstractmethod
    def _judge_due(self, slots: Ints, until: int, late_before: int) -> Judged:
        """Judge windows whose time has come, and set when they are next due."""

    @abstractmethod
    def close(self, slots: Ints) -> None:
        """Judge these windows no more."""

    @abstractmethod
    def sweep(self, now: int) -> None:
        """Free the slots of closed windows that no row can reach any more."""

    @property
    def count(self) -> int:
        """Windows in the table, those cooling down included."""
        return len(self.due) - 1 - len(self._free)

    def adopt(self, policy: Policy) -> None:
        """One that `can_continue` the present one."""
        self.policy = policy

    def take(
        self, feed: Feed, columns: Columns, placing: Placing | None, late_before: int
    ) -> tuple[list[Judged], Placing]:
        """Put a batch's rows in their windows. Returns what they close, and where they went."""
        marks = placing.marks if placing else None
        slots = self.slots_of(feed.attempt.names)
        starts = feed.starts
        sizes = feed.sizes
        slots[self.ends[slots] <= feed.time[starts]] = 0
        if not feed.at_one_instant and not marks:
            # Rows with times of their own can span several windows of one attempt.
            opened = np.where(slots > 0, self.opened[slots], feed.time[starts])
            if later := self._later_openings(feed.time, sizes, opened):
                places = starts.searchsorted(later)
                starts = np.insert(starts, places, later)
                slots = np.insert(slots, places, 0)
                sizes = np.diff(starts, append=len(feed.order))
        new = (slots == 0).nonzero()[0]
        if len(new):
            opened = marks["opened"][new] if marks else feed.time[starts[new]]
            slots[new] = self.open(feed, columns, starts[new], opened)
        if marks:
            self.restore(slots, marks)
        marks = self.marks(slots)
        arrival = Arrival(slots, sizes, feed.order, feed.time, feed.first_row)
        return self.receive(arrival, columns), Placing(marks)

    def slots_of(self, attempts: list[str]) -> Ints:
        """The latest slot of each, or 0."""
        return np.fromiter(map(self.slot_of.get, attempts, repeat(0)), np.intp, len(attempts))

    def open(self, feed: Feed, columns: Columns, places: Ints, opened: Ints) -> Ints:
        """Open a window for the row at each of these places in the feed."""
        rows = feed.order[places]
        attempts = list(map(feed.attempt.names.__getitem__, feed.attempt.codes[rows].tolist()))
        slots = self._take_slots(len(rows))
        self.attempt[slots] = objects(attempts)
        self.slot_of.update(zip(attempts, slots.tolist(), strict=True))
        self.opened[slots] = opened
        self.serial[slots] = feed.first_row + rows
        self.visit[slots] = self.first_window[slots] = self.serial[slots]
        if "key" in columns:
            self.owner[slots] = columns["key"][rows]
        self._schedule(slots)
        self.next_due = min(self.next_due, int(self.due[slots].min()))
        return slots

    def restore(self, slots: Ints, marks: Marks) -> None:
        for name, column in marks.items():
            getattr(self, name)[slots] = column
        self.visit[slots] = self.first_window[slots] = self.serial[slots]
        self.next_due = min(self.next_due, int(self.due[slots].min()))

    def marks(self, slots: Ints) -> Marks:
        return {name: getattr(self, name)[slots] for name in self.marked}

    def settle(self, until: int, late_before: int) -> list[Judged]:
        """Judge all that is due by `until`."""
        judged = []
        # A window that steps up falls due a second time.
        while self.next_due <= until:
            slots = (self.due <= until).nonzero()[0]
            if len(slots):
                judged.append(self._judge_due(slots, until, late_before))
            self.next_due = int(self.due.min())
        return judged

    def void(self, slots: Ints, reason: Reason, now: int) -> Judged:
        decisions = self.decide(slots, 0, self.arena.size[slots], now, self.opened[slots])
        decisions.reason[:] = reason
        self.close(slots)
        return Judged.by_deadline(decisions)

    def decide(
        self,
        slots: Ints,
        skip: Ints | int,
        sizes: Ints,
        time: Ints | int,
        start: Ints,
        look: int | None = None,
    ) -> Decisions:
        """Judge `sizes[i]` rows of `slots[i]`, from its row `skip[i]` on."""
        policy = self.policy
        count = len(slots)
        verdicts = self._verdicts(slots, skip, sizes, look)
        return Decisions(
            **verdicts.columns(),
            legend=Legend(
                policy.hash,
                policy.names,
                policy.fusion.classes,
                policy.window.max_age_seconds,
                policy.task.winner_is_person,
                has_visits=bool(policy.window.visits),
                second_step=policy.second_step,
            ),
            id=np.zeros(count, np.int64),
            attempt=self.attempt[slots],
            time=np.full(count, time / 1e6),
            window=self.serial[slots],
            visit=self.visit[slots],
            start=start / 1e6,
            rows=sizes,
            look=np.full(count, -1 if look is None else look, np.int16),
        )

    def _verdicts(self, slots: Ints, skip: Ints | int, sizes: Ints, look: int | None) -> Verdicts:
        policy = self.policy
        rows_at_once = max(_NUMBERS_JUDGED_AT_ONCE // policy.task.width, 1)
        experts = len(policy.names)
        if len(slots) <= 1 or int(sizes.sum()) + experts * len(slots) <= rows_at_once:
            return judge(policy, self._rows(slots, skip, sizes, look), look)
        skips = np.broadcast_to(skip, len(slots))
        piece = (sizes + experts).cumsum() // rows_at_once
        cuts = [0, *((piece[1:] != piece[:-1]).nonzero()[0] + 1).tolist(), len(slots)]
        pieces = (self._rows(slots[a:b], skips[a:b], sizes[a:b], look) for a, b in pairwise(cuts))
        return Verdicts.join([judge(policy, rows, look) for rows in pieces])

    def release(self, slots: Ints) -> None:
        """Free slots whose rows are cleared."""
        for name, slot in zip(self.attempt[slots].tolist(), slots.tolist(), strict=True):
            # The attempt may have opened its next window already.
            if self.slot_of.get(name) == slot:
                del self.slot_of[name]
        for name, blank in self._blank.items():
            getattr(self, name)[slots] = blank
        self._free += slots.tolist()

    def _rows(self, slots: Ints, skip: Ints | int, sizes: Ints, look: int | None) -> Rows:
        columns: dict[str, Any] = {"expert": np.zeros(0, np.uint8), "score": np.zeros(0)}
        needs_times = look is not None or "liveness" in self.policy.roles
        needs_times |= self.arena.any_gives(slots, "age")
        names = _JUDGED_COLUMNS if needs_times else _JUDGED_WITHOUT_TIMES
        columns |= self._read(slots, skip, sizes, names)
        rows = Rows(sizes, claims=self.claims.names, **columns)
        return with_one_spelling(self.policy, rows) if self.claims.has_forms else rows

    def _read(self, slots: Ints, skip: Ints | int, sizes: Ints, names: Iterable[str]) -> Columns:
        """Rows as `receive` was given them, however the kind keeps them."""
        return self.arena.read(slots, skip, sizes, names)

    def loose_rows(self, columns: Columns, index: Ints) -> Rows:
        """Rows of a batch that are in no window, each to be looked at alone."""
        names = columns.keys() & _JUDGED_COLUMNS
        taken: dict[str, Any] = {name: columns[name].take(index, axis=0) for name in names}
        return Rows(np.ones(len(index), np.intp), claims=self.claims.names, **taken)

    def _column(self, name: str, blank: Any, dtype: Any = np.int64, width: int = 0) -> Column:
        """Declare an attribute that has an item for each slot."""
        self._blank[name] = blank
        return np.full((1, width) if width else 1, blank, dtype)

    def _take_slots(self, count: int) -> Ints:
        short = count - len(self._free)
        if short > 0:
            held = len(self.due)
            total = held + max(short, min(held // 2, _GROWTH_SLOTS), 64)
            for name, blank in self._blank.items():
                grow(getattr(self, name), total, blank)
            self.arena.add_slots(total)
            self._free[:0] = range(total - 1, held - 1, -1)
        slots = np.array(self._free[: -count - 1 : -1], np.intp)
        del self._free[-count:]
        return slots
