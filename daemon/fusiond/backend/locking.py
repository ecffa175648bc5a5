"""What `fusiond lock` and `unlock` ask of a store, and the list of who is shut out."""

from typing import Literal, Protocol

import msgspec

from fusiond.timeline.lockout import Lockouts, door_in
from fusiond.timeline.locks import Locks


class ShutOut(msgspec.Struct, frozen=True):
    """A person or a door that cannot be accepted now. Times are in Unix seconds."""

    name: str  # a person's is in its folded form
    kind: Literal["person", "door"]
    reason: Literal["locked", "locked_out"]
    since: float  # the lock, or the last failure
    until: float | None  # None for a lock


class Locking(Protocol):
    """A store's locks, whether or not a daemon is running on it."""

    def lock(self, name: str) -> bool:
        """Returns False if it was locked already."""

    def unlock(self, name: str) -> bool:
        """Returns whether there was a lock, or a count of failures, to clear."""

    def is_locked(self, name: str) -> bool: ...

    def shut_out(self) -> list[ShutOut]: ...

    def close(self) -> None: ...


def list_shut_out(
    locks: Locks, lockouts: Lockouts, now: float, wall_offset: float
) -> list[ShutOut]:
    """Locks first. `now` is on the clock of the failures."""
    found = [ShutOut(key, "person", "locked", time, None) for key, time in locks.since.items()]
    for key, last_failure, wait_ends in lockouts.waiting(now):
        since = last_failure + wall_offset
        until = wait_ends + wall_offset
        door = door_in(key)
        if door is None:
            found.append(ShutOut(key, "person", "locked_out", since, until))
        else:
            found.append(ShutOut(door, "door", "locked_out", since, until))
    return sorted(found, key=lambda shut: (shut.reason, shut.kind, shut.name))
