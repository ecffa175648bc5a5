"""The arrival clock, which windows, lockouts, retention and the age of a decision run on.

A new store sets it to Unix time. From then on the wall clock never moves it: it counts the seconds
that the machine is up, through sleep and through restarts of the daemon. Only the wall clock could
say how long a machine was switched off, and it may be wrong by years, so that time is not counted.
Instead the clock skips just far enough that nothing from before can still open a door.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_OFFSET_TOLERANCE = 0.001


def _boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


@dataclass
class Clock:
    """The machine's two clocks, which a test may replace, and the arrival clock built on them."""

    wall: Callable[[], float] = time.time
    since_boot: Callable[[], float] = field(default=partial(time.clock_gettime, _SINCE_BOOT))
    boot_id: str = field(default_factory=_boot_id)
    boot_offset: float = 0.0  # arrival time minus time since boot
    _wall_offset: float = 0.0

    def now(self) -> float:
        return round((self.since_boot() + self.boot_offset) * 1e6) / 1e6

    def set(self, now: float) -> None:
        self.boot_offset = now - self.since_boot()

    def wall_offset(self) -> float:
        """Unix time minus arrival time. It moves only when the two really part."""
        offset = self.wall() - self.now()
        if abs(offset - self._wall_offset) > _OFFSET_TOLERANCE:
            self._wall_offset = round(offset, 6)
        return self._wall_offset

    def is_same_boot(self, boot_id: str) -> bool:
        """On a system that does not name its boots, every restart may have been a reboot."""
        return bool(boot_id) and boot_id == self.boot_id
