"""The daemon's clock as seen from here, whatever this machine's own says."""

import math
import time
from collections.abc import Callable
from functools import partial

# Counting through sleep, so that a frame from before a laptop's nap is as old as the nap.
local_now: Callable[[], float] = (
    partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    if hasattr(time, "clock_gettime")
    else time.monotonic
)


class DaemonClock:
    """The daemon's time is `local_now()` plus something from `least` to `most`.

    Frames are stamped with the least and accepts expire by the most, so doubt fails closed.
    """

    def __init__(self) -> None:
        self.least, self.most = -math.inf, math.inf

    def learn(self, asked: float, told: float, heard: float) -> None:
        least, most = told - heard, told - asked
        if least > self.most or most < self.least:  # one of the clocks has stepped or drifted
            self.least, self.most = least, most
        else:
            self.least, self.most = max(self.least, least), min(self.most, most)
