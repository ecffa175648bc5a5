"""What the clients of one process know of each other, and what a fork does to them.

A forked child inherits its parent's objects, but none of their threads and no usable socket. So an
inherited client raises, and the child makes its own.
"""

import atexit
import math
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable

from fusiond_client.errors import FusiondError
from fusiond_client.wire import MAX_REMEMBERED_ATTEMPTS

_lock = threading.Lock()
_refused: OrderedDict[str, float] = OrderedDict()  # when the last such frame was captured
_stale: OrderedDict[str, float] = OrderedDict()  # the same, of those refused for their time


def note_refused(attempt: str, captured: float, stale: bool) -> None:
    _remember(_stale if stale else _refused, attempt, captured)


def last_stale(attempt: str) -> float:
    return _stale.get(attempt, -math.inf)


def last_refused(attempt: str) -> float:
    """A refused frame leaves no trace in the daemon, yet it may be all there is of a newcomer."""
    return _refused.get(attempt, -math.inf)


def _remember(times: OrderedDict[str, float], attempt: str, time: float) -> None:
    with _lock:
        times[attempt] = max(time, times.pop(attempt, time))
        if len(times) > MAX_REMEMBERED_ATTEMPTS:
            times.popitem(last=False)


def check_not_forked(process: int, what: str) -> None:
    if process != os.getpid():
        raise FusiondError(f"this {what} was made before a fork: make a new one in the child")


def at_exit(call: Callable[[], None]) -> Callable[[], None]:
    """Call this when the process ends. Returns a function that cancels that."""
    # A worker of multiprocessing leaves by `os._exit`, and runs only that library's own hooks.
    if "multiprocessing" in sys.modules:
        import multiprocessing.util

        if multiprocessing.parent_process() is not None:
            return multiprocessing.util.Finalize(None, call, exitpriority=0).cancel
    atexit.register(call)
    return lambda: atexit.unregister(call)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # a thread of the parent's may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
