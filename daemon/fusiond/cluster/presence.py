"""Who is at each door, for nodes that do not run its engine.

A partition's owner announces each change in the log of decisions, no later than the decisions of
the same step. It says how far it has read its inbox too. So a node can tell whether the rows that
it has acknowledged have been judged, and asks for an announcement if it cannot.
"""

from collections import OrderedDict, defaultdict, deque
from hashlib import blake2b

import numpy as np

from fusiond.cluster.records import Announcement
from fusiond.engine.windows import Present
from fusiond.limits import MAX_RECENT_DECISIONS

_REMEMBERED_WRITES = 256  # for each partition
_NOBODY_KNOWN = (0, False, 0.0)


def _digest(attempt: str) -> bytes:
    """An attempt id may hold a name, which `forget` would have to find."""
    return blake2b(attempt.encode(), digest_size=8).digest()


class SharedPresence:
    """The bus's thread changes it, and the loop's may read it."""

    def __init__(self) -> None:
        # By attempt: its `Present`, and when that was heard. Oldest first.
        self._present: OrderedDict[bytes, tuple[int, bool, float]] = OrderedDict()
        # By partition, in the numbers of its inbox.
        self._judged: defaultdict[int, int] = defaultdict(int)
        self._asked: defaultdict[int, int] = defaultdict(int)
        self._written: defaultdict[int, deque[tuple[float, int]]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_WRITES)
        )

    def of(self, attempts: list[str]) -> Present:
        known = [self._present.get(_digest(attempt), _NOBODY_KNOWN) for attempt in attempts]
        return Present(
            np.array([first for first, _, _ in known], np.int64),
            np.array([in_doubt for _, in_doubt, _ in known], bool),
        )

    def changes(self, attempts: list[str], present: Present) -> list[tuple[bytes, int, bool]]:
        each = zip(
            map(_digest, attempts),
            present.first_window.tolist(),
            present.in_doubt.tolist(),
            strict=True,
        )
        return [now for now in each if self._present.get(now[0], _NOBODY_KNOWN)[:2] != now[1:]]

    def hear(self, announcement: Announcement, now: float) -> None:
        for attempt, first_window, in_doubt in announcement.changes:
            self._present[attempt] = first_window, in_doubt, now
            self._present.move_to_end(attempt)
        partition = announcement.partition
        self._judged[partition] = max(self._judged[partition], announcement.consumed)

    def trim(self, before: float) -> None:
        present = self._present
        while len(present) > MAX_RECENT_DECISIONS or (
            present and next(iter(present.values()))[2] < before
        ):
            present.popitem(last=False)

    def wrote(self, partition: int, seq: int, now: float) -> None:
        self._written[partition].append((now, seq))
        # An inbox that has lost its tail gives numbers out again.
        self._judged[partition] = min(self._judged[partition], seq - 1)
        self._asked[partition] = min(self._asked[partition], seq - 1)

    def awaited(self, partition: int, time: float) -> int | None:
        """The last message that this node had written by then, unless it is known to be judged."""
        writes = list(self._written[partition])
        seq = next((seq for when, seq in reversed(writes) if when <= time), 0)
        if not seq and len(writes) == _REMEMBERED_WRITES:
            seq = writes[0][1]
        return seq if seq > self._judged[partition] else None

    def should_ask(self, partition: int, seq: int) -> bool:
        """Once, until something newer is awaited."""
        is_new = seq > self._asked[partition]
        self._asked[partition] = max(seq, self._asked[partition])
        return is_new
