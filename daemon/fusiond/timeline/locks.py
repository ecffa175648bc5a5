"""Locks: the people whom an operator has shut out by name.

Like lockout, a lock overrules decisions after the engine has made them. It is kept apart from the
counts of failures, so that nothing that clears or prunes those can lift it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import ACCEPT, UNDECIDED, Decisions, Reason
from fusiond.errors import InputError
from fusiond.limits import MAX_LOCKS
from fusiond.timeline.lockout import people
from fusiond_client.names import name_key
from fusiond_client.wire import MAX_ID_BYTES


def lock_key(name: str) -> str:
    """The key under which an operator's name is locked, if it can be anybody's name."""
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise InputError("the name is not valid UTF-8") from None
    if size > MAX_ID_BYTES:
        raise InputError(f"a name has at most {MAX_ID_BYTES} bytes")
    key = name_key(name)
    if not key:
        raise InputError("the name is blank")
    return key


@dataclass(frozen=True, slots=True)
class Locks:
    """Never changed in place, so that another thread may read it."""

    since: Mapping[str, float] = field(default_factory=dict)  # Unix time, by `name_key`

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.since

    def adding(self, name: str, wall: float) -> "Locks":
        key = lock_key(name)
        if key in self.since:
            return self
        if len(self.since) >= MAX_LOCKS:
            raise InputError(f"at most {MAX_LOCKS:,} names can be locked: unlock some first")
        return Locks({**self.since, key: wall})

    def without(self, name: str) -> "Locks":
        key = lock_key(name)
        if key not in self.since:
            return self
        return Locks({other: time for other, time in self.since.items() if other != key})

    def overrule(self, decisions: Decisions) -> None:
        """In place. A claim's rejects change too, or they would tell a guesser how a try went."""
        if not self.since:
            return
        telling = (decisions.outcome != UNDECIDED) | (decisions.reason == Reason.STEP_UP)
        claimed = decisions.claim.astype(bool) & telling
        overruled = self._locked(decisions, claimed | (decisions.outcome == ACCEPT))
        decisions.reason[overruled] = Reason.LOCKED

    def withdrawn(self, decisions: Decisions) -> Bools:
        """The accepts of people who have been locked since."""
        return self._locked(decisions, decisions.outcome == ACCEPT)

    def _locked(self, decisions: Decisions, among: Bools) -> Bools:
        names = people(decisions)[among].tolist()
        locked = {name for name in set(names) if name and name in self}
        found = np.zeros(len(decisions), bool)
        if locked:
            found[among] = [name in locked for name in names]
        return found
