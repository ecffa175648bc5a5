"""The process's own file descriptors and memory, as Linux tells of them."""

import ctypes
import os
import resource
from contextlib import suppress

_M_ARENA_MAX = -8


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_file_limit() -> None:
    """A login shell allows 1,024 open files until a program asks for the rest."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):  # a sandbox may forbid it
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def open_files() -> int:
    try:
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208 (a Path for each would be slow)
    except OSError:
        # There was no descriptor left to count them with.
        return file_limit()


def use_one_heap() -> None:
    """glibc gives each thread a heap, and `Memory.give_back` cannot shrink ZeroMQ's."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_ARENA_MAX, 1)


class Memory:
    """Reads the resident size through a file that stays open, so that it works in a flood."""

    def __init__(self) -> None:
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def resident_bytes(self) -> int:
        pages = os.pread(self._statm, 100, 0).split()[1]
        return int(pages) * resource.getpagesize()

    @staticmethod
    def give_back() -> None:
        """glibc keeps freed memory for later use, unless it is told otherwise."""
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim:
            trim(0)

    def close(self) -> None:
        os.close(self._statm)
