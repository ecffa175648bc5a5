"""Array types, and the few tricks for arrays that hold many groups end to end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Objects = NDArray[np.object_]
Column = NDArray[Any]


def starts_of(sizes: Ints) -> Ints:
    """Where each group begins."""
    starts: Ints = sizes.cumsum() - sizes
    return starts


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """`arange(start, start + size)` for each pair, joined."""
    index: Ints = (starts - starts_of(sizes)).repeat(sizes)
    index += np.arange(len(index))
    return index


def grouping_order(codes: Ints, groups: int) -> Ints:
    """The stable order that brings equal codes together."""
    # numpy radix-sorts 16-bit keys, several times faster than it merge-sorts wider ones.
    return (codes.astype(np.uint16, copy=False) if groups <= 1 << 16 else codes).argsort(
        kind="stable"
    )


def ranks_within(codes: Ints, groups: int) -> Ints:
    """For each item, how many earlier items have the same code."""
    sizes = np.bincount(codes, minlength=groups)
    ranks = np.empty(len(codes), np.intp)
    ranks[grouping_order(codes, groups)] = ranges(np.zeros_like(sizes), sizes)
    return ranks


def objects(items: list[Any]) -> Objects:
    return np.fromiter(items, object, len(items))
