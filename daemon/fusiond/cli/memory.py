"""Keeps glibc from handing each freed array back to the kernel, only to fault it in again."""

import ctypes

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LEAST_SPARE_MEGABYTES = 64


def reuse_freed_memory(megabytes: int) -> None:
    """Arrays up to this size come from the heap, which keeps a few of them spare."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, max(4 * megabytes, _LEAST_SPARE_MEGABYTES) << 20)
        mallopt(_M_MMAP_THRESHOLD, megabytes << 20)
