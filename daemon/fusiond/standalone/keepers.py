"""The sensors that may be keeping frames back, and so the windows that must not accept yet.

A sensor that was given a permit (server/permits.py) has to give it back, behind the frames that it
kept. If it is killed or cut off first, nobody knows what those frames said. Its window may then
reject, but not accept.

They are also kept in a file, since the daemon itself may be the one that is killed. It needs no
sync: what is written outlives the process, and after a reboot every open window is late anyway.
"""

import math
import os
import struct
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path

from fusiond.backend.interface import KeptFrames
from fusiond.backend.senders import SenderId

_FILE_NAME = "keepers-1"  # the number is the format's version
_SLOT = struct.Struct("<8sqdd")  # the sender's digest, and its KeptFrames. All zeros if it is free
_FREE = bytes(_SLOT.size)


@lru_cache(1 << 14)
def _digest(sender: SenderId) -> bytes:
    return blake2b(repr(sender).encode(), digest_size=8).digest()


@dataclass(slots=True)
class _Keeper:
    slot: int
    frames: KeptFrames


class Keepers:
    """Times are on the arrival clock. Call `incomplete` before each commit, and `settle` after."""

    def __init__(self, state_dir: Path) -> None:
        path = state_dir / _FILE_NAME
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        stored = path.read_bytes()
        self._slots = len(stored) // _SLOT.size
        self._free: list[int] = []
        self._keepers: dict[bytes, _Keeper] = {}
        self._too_late: list[_Keeper] = []  # they answered, but too late for their windows
        self._next_due = math.inf  # or earlier
        for slot in range(self._slots):
            digest, *fields = _SLOT.unpack_from(stored, slot * _SLOT.size)
            if not any(digest):
                self._free.append(slot)
                continue
            if digest in self._keepers:
                self._too_late.append(self._keepers[digest])
            self._keepers[digest] = _Keeper(slot, KeptFrames(*fields))
        # Those whose frames are missed even now. The last run's can no longer be recalled.
        self._awaited = set(self._keepers)

    def close(self) -> None:
        os.close(self._file)

    def add(self, sender: SenderId, frames: KeptFrames) -> bool:
        """False if it cannot be noted, and then the sender must not be given its permit."""
        digest = _digest(sender)
        keeper = self._keepers.get(digest)
        if keeper is not None:
            # It has to give back what it has before it can be given anything else.
            return keeper.frames == frames and digest not in self._awaited
        if not self._free:
            self._free.append(self._slots)
            self._slots += 1
        if not self._write(self._free[-1], _SLOT.pack(digest, *frames)):
            return False
        self._keepers[digest] = _Keeper(self._free.pop(), frames)
        self._next_due = min(self._next_due, frames.due)
        return True

    def recall(self, sender: SenderId) -> None:
        """Its window may be about to close before it is due."""
        digest = _digest(sender)
        if digest in self._keepers:
            self._awaited.add(digest)

    def give_up(self, sender: SenderId) -> None:
        """Some of its frames were refused for their age, so its window will never have them."""
        digest = _digest(sender)
        if digest in self._keepers:
            self._awaited.discard(digest)
            self._too_late.append(self._keepers.pop(digest))

    def missed(self, now: float, senders: Collection[SenderId]) -> dict[SenderId, KeptFrames]:
        """Of these, the ones that are overdue or were recalled."""
        self._await_the_overdue(now)
        if not self._awaited:
            return {}
        missed = (sender for sender in senders if _digest(sender) in self._awaited)
        return {sender: self._keepers[_digest(sender)].frames for sender in missed}

    def incomplete(self, now: float, returning: Collection[SenderId]) -> list[int]:
        """The windows that lack frames at this commit, in which those senders give permits back."""
        self._await_the_overdue(now)
        windows = [keeper.frames.window for keeper in self._too_late]
        if self._awaited:
            answering = set(map(_digest, returning))
            for digest in self._awaited:
                frames = self._keepers[digest].frames
                if now >= frames.due or digest not in answering:
                    windows.append(frames.window)
        return windows

    def settle(self, now: float, judged_until: float, returning: Collection[SenderId]) -> None:
        for digest in map(_digest, returning if self._keepers else ()):
            keeper = self._keepers.pop(digest, None)
            if keeper is None:
                continue
            self._awaited.discard(digest)
            if now < keeper.frames.due:
                self._release(keeper)
            else:
                # Judging may be running behind, and all that fell due so far lacks its frames.
                keeper.frames = keeper.frames._replace(matters_until=now)
                self._too_late.append(keeper)
        if self._awaited or self._too_late:
            self._drop_the_lapsed(judged_until)

    def _await_the_overdue(self, now: float) -> None:
        if now < self._next_due:
            return
        self._next_due = math.inf
        for digest, keeper in self._keepers.items():
            if keeper.frames.due <= now:
                self._awaited.add(digest)
            else:
                self._next_due = min(self._next_due, keeper.frames.due)

    def _drop_the_lapsed(self, judged_until: float) -> None:
        for digest in list(self._awaited):
            if self._keepers[digest].frames.matters_until <= judged_until:
                self._awaited.remove(digest)
                self._release(self._keepers.pop(digest))
        too_late = self._too_late
        self._too_late = []
        for keeper in too_late:
            if keeper.frames.matters_until <= judged_until:
                self._release(keeper)
            else:
                self._too_late.append(keeper)

    def _release(self, keeper: _Keeper) -> None:
        # Should this fail, the next run at worst refuses one window more.
        self._write(keeper.slot, _FREE)
        self._free.append(keeper.slot)

    def _write(self, slot: int, record: bytes) -> bool:
        try:
            return os.pwrite(self._file, record, slot * _SLOT.size) == _SLOT.size
        except OSError:
            return False
