"""What the engine says, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, Objects, objects

OUTCOMES = ("undecided", "reject", "accept")
UNDECIDED, REJECT, ACCEPT = range(3)
DEFAULT_ROUTE = "default"  # the name of the policy in a file's top-level sections


class Reason(IntEnum):
    """Why a window fell as it did. The numbers are stored, and their hundreds are the outcome."""

    TOO_FEW_EXPERTS = 0
    REQUIRED_MISSING = 1
    NO_SUPPORT = 2
    OVERFLOW = 3
    LATE = 4
    WINDOW_EMPTY = 5
    KEY_REMOVED = 6
    POLICY_CHANGED = 7
    FORGOTTEN = 8
    NOT_TRAINED = 9
    SAME_VISIT = 10
    TWO_VISITS = 11
    FRAMES_MISSING = 12  # only in what an earlier release stored
    STEP_UP = 13
    ABANDONED = 14

    BELOW_THRESHOLD = 100
    CLAIM_CONFLICT = 101
    LIVENESS_FAILED = 102
    WRONG_IDENTITY = 103
    LOCKED_OUT = 104
    EARLY_REJECT = 105
    UNKNOWN_PERSON = 106
    AMBIGUOUS = 107
    LOCKED = 108

    ABOVE_THRESHOLD = 200
    STAYED_ACCEPTED = 201
    EARLY_ACCEPT = 202
    CONFIRMED = 203


REASON_NAMES = np.full(256, None, object)
REASON_NAMES[list(Reason)] = [reason.name.lower() for reason in Reason]
OUTCOME_OF = np.arange(len(REASON_NAMES), dtype=np.uint8) // 100


@dataclass(slots=True)
class Verdicts:
    """One row for each window judged. NaN stands for a number that there is not."""

    reason: Ints
    claim: Objects
    winner: Ints  # index into the classes, or -1
    score: Floats
    llr: Floats
    threshold: Floats
    stay_threshold: Floats
    holds: Bools  # rejected, but good enough to stay accepted
    observations: Ints
    count: Ints  # windows by experts, as are the next two
    gated: Ints
    pooled: Floats
    earliest_age: Floats  # how long before the window's first row arrived any was captured
    # In a search, the winner's name or None. `winner` is then -1.
    person: Objects | None = field(default=None, kw_only=True)

    @property
    def outcome(self) -> Ints:
        return OUTCOME_OF.take(self.reason)

    def __len__(self) -> int:
        return len(self.reason)

    def columns(self) -> dict[str, Any]:
        """The fields that hold a row for each window."""
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        filled = [part for part in parts if len(part)] or [parts[0]]
        if len(filled) == 1:
            return filled[0]
        names = filled[0].columns()
        joined: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in filled]) for n in names}
        return replace(filled[0], **joined)


@dataclass(frozen=True, slots=True)
class Legend:
    """What a reader of decisions needs to know of the policy that made them."""

    policy: str
    experts: tuple[str, ...]
    classes: tuple[str, ...]
    max_age_seconds: float
    winner_is_person: bool = False
    route: str = DEFAULT_ROUTE  # the policy's name at the site
    # Whether they were made under a release whose windows were slices of arrival time.
    by_earlier_release: bool = False
    has_visits: bool = False
    second_step: tuple[str, ...] = ()  # the experts that a step-up asks for


@dataclass(slots=True)
class Decisions(Verdicts):
    """Verdicts, with which rows were judged and when."""

    legend: Legend
    id: Ints
    attempt: Objects
    time: Floats
    window: Ints  # the number of the row that opened the window, among all rows the engine saw
    visit: Ints  # the number of the first window of that person's stay
    start: Floats  # the attempt's first `rows` rows from this time on were judged
    rows: Ints
    look: Ints  # which early look decided, or -1
    # For a sliding window's accept: when scores began its run of accepts. It is not stored.
    accepted_since: Floats | None = field(default=None, kw_only=True)

    @property
    def winner_names(self) -> Objects:
        """None where there is no winner."""
        if self.person is not None:
            return self.person
        return objects([*self.legend.classes, None])[self.winner]

    @property
    def expires(self) -> Floats:
        return self.time + self.legend.max_age_seconds
