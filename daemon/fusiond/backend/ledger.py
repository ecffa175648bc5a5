"""The ledger: a store's record of what people did to it, labels included.

Events are only ever added, and retention leaves them alone. Only `forget` changes old ones, and it
then adds an event of its own, which tells whoever follows the ledger to read it afresh.
"""

import os
import pwd
from collections.abc import Callable, Iterator
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from fusiond.timeline.codec import checked, seal

Truth = Literal["genuine", "impostor", "attack"]
Action = Literal["lock", "unlock", "forget", "label", "confirm", "add key", "remove key", "reload"]


class StoredLabel(Struct, frozen=True, omit_defaults=True, gc=False):
    """The truth about a decision, with enough of the decision to grade it once that is pruned."""

    decision: int
    truth: Truth
    time: float  # of the decision, in Unix seconds
    attempt: str
    visit: int
    window: int
    start: float  # of the rows that it judged, on the arrival clock
    outcome: str
    policy: str  # its hash
    policy_name: str
    subject: str | None = None  # who was really there
    claim: str | None = None
    admitted: str | None = None  # the winner of an accept, where winners are people


class Event(Struct, frozen=True, omit_defaults=True):
    time: float  # Unix
    action: Action
    by: str  # such as "user ann" or "key lab@1f2e3d4c"
    person: str | None = None
    detail: str | None = None  # never a person's name or an attempt id, since `forget` leaves it
    # An unlock gives the time of the lock in place of the name, which may have been forgotten.
    lifts: float | None = None
    labels: tuple[StoredLabel, ...] = ()


EventChange = Callable[[Event], Event]


class Ledger(Protocol):
    def events(self, after: int = 0) -> Iterator[tuple[int, Event]]:
        """Oldest first, each with its place. Later ones have higher places."""

    def record(self, event: Event) -> None:
        """It is durable once this returns."""

    def amend_events(self, change: EventChange, then: Event | None = None) -> None:
        """Offer every event to `change`, erase the old form of each that differs, and add one."""


def unlocking(name: str, locked_since: float | None, by: str, time: float) -> Event:
    person = name if locked_since is None else None
    return Event(time, "unlock", by, person, lifts=locked_since)


def this_user() -> str:
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        name = str(os.geteuid())
    behind = os.environ.get("SUDO_USER")
    return f"user {behind} as {name}" if behind else f"user {name}"


def encode_event(event: Event) -> bytes:
    return seal(event)


def decode_event(blob: bytes) -> Event:
    return msgspec.msgpack.decode(checked(blob), type=Event)
