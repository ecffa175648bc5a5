"""How long an observation with no `time` may have waited before the daemon took it.

ZeroMQ queues what a sender sends while the daemon is down or stuck, and hands it over afterwards
as if it were new. A visitor could leave, and the door open for the next. An observation with `time`
is refused as stale. Only a local socket takes one without, and there the daemon has to judge by
what it knows of itself:

- **An outage** is time in which the loop did not run: the daemon was stopped, paused or stalled.
  Afterwards every untimed row may be as old as the outage was long, until senders have had a
  moment to connect again and the socket has been seen empty.
- **A message that was put off**, and is sent again under its seq, is as old as the first refusal.

Such rows are stored with that age, and no window that holds one is accepted. A delay within
`max_age_seconds` changes nothing.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fusiond.backend.senders import SenderId
from fusiond.limits import MAX_LOCAL_PEERS, RECONNECT_SECONDS

_STALL_SECONDS = 0.5  # the loop comes round more often than this, even when it is idle
_READ_ALL_SECONDS = 0.05  # for ZeroMQ's own thread to catch up with every open connection
_NOTE_SECONDS = 1.0
_FILE_NAME = "last-alive"
_NOTE_VERSION = "1"
_NOTE_BYTES = 80


class Delay(NamedTuple):
    """Untimed rows may be this old, up to and including this seq."""

    seconds: float
    last_seq: int


class Delays:
    """Call `measure` before rows are taken or admitted, and `settle` after the commit."""

    def __init__(self, state_dir: Path, boot_id: str, since_boot: Callable[[], float]) -> None:
        self.outage_seconds = 0.0
        self._boot_id = boot_id
        self._since_boot = since_boot
        self._file = os.open(state_dir / _FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        self._now = self._last_alive()
        self._noted = self._outage_ended = -float("inf")
        self._put_off: dict[str, tuple[float, int]] = {}  # by sender: since when, and its last seq

    def close(self) -> None:
        os.close(self._file)

    def measure(self) -> None:
        earlier = self._now
        self._now = self._since_boot()
        if self._now - earlier > _STALL_SECONDS:
            self.outage_seconds += self._now - earlier
            self._outage_ended = self._now

    def seconds_until_all_read(self) -> float:
        """Just after an outage, what one sensor queued may be here before another's."""
        return self._outage_ended + _READ_ALL_SECONDS - self._since_boot()

    def of_senders(self) -> dict[str, Delay]:
        """The local senders that have messages to send again."""
        return {
            sender: Delay(self._now - since, seq) for sender, (since, seq) in self._put_off.items()
        }

    def settle(self, drained: bool, harmless_seconds: float) -> None:
        """`drained` says that nothing was left on the local socket."""
        reconnected = self._now - self._outage_ended >= RECONNECT_SECONDS
        harmless = self.outage_seconds <= harmless_seconds
        if reconnected and (drained or harmless):
            self.outage_seconds = 0.0
        # Until an outage is over, the next run has to count it too.
        if self._now - self._noted >= _NOTE_SECONDS:
            self._note_alive(self._now - self.outage_seconds)

    def follow(self, taken: Mapping[SenderId, int], to_resend: Mapping[SenderId, int]) -> None:
        """Keep up with the last seq that each sender has had taken, and has had put off."""
        for (key, sender), seq in to_resend.items():
            if not key:
                since, earlier_seq = self._put_off.get(sender, (self._now, 0))
                self._put_off[sender] = since, max(seq, earlier_seq)
        if not self._put_off:
            return
        for (key, sender), seq in taken.items():
            if not key and sender in self._put_off and seq >= self._put_off[sender][1]:
                del self._put_off[sender]
        while len(self._put_off) > MAX_LOCAL_PEERS:
            del self._put_off[next(iter(self._put_off))]

    def _note_alive(self, when: float) -> None:
        """It needs no sync: a local sender's queue does not outlive the machine."""
        self._noted = self._now
        note = f"{_NOTE_VERSION} {when:.3f} {self._boot_id}".ljust(_NOTE_BYTES)
        with suppress(OSError):  # an older note only makes the next outage seem longer
            os.pwrite(self._file, note.encode(), 0)

    def _last_alive(self) -> float:
        """In seconds since boot. Nothing can have been queued before the boot."""
        note = os.pread(self._file, _NOTE_BYTES, 0)
        if not note:
            return self._since_boot()  # a first start ends no outage
        with suppress(ValueError):
            version, when, boot_id = note.decode().split()
            if version == _NOTE_VERSION and boot_id == self._boot_id:
                return min(float(when), self._since_boot())
        return 0.0
