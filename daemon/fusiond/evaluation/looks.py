"""Windows as the engine has them at each early look, for rows that were changed after it ran."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fusiond.columns.arrays import Bools, Ints, ranks_within, starts_of
from fusiond.columns.decisions import ACCEPT
from fusiond.fusion.judge import judge
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy

_MOST_LOOKS = 40


def accepted_at_any_moment(policy: Policy, rows: Rows) -> Bools:
    """Which windows are accepted, at a look or at their end."""
    accepted: Bools = judge(policy, rows).outcome == ACCEPT
    for look, so_far in at_each_look(policy, rows):
        accepted |= judge(policy, so_far, look).outcome == ACCEPT
    return accepted


def at_each_look(policy: Policy, rows: Rows) -> Iterator[tuple[int, Rows]]:
    """Each look's number, and the rows with no scores after the one that brings it about.

    A window that never reaches the look has none left.
    """
    looks = _by_margin(rows) if policy.looks_by_margin else _of_a_model(policy, rows)
    for look, last in looks:
        so_far = np.arange(len(rows.window)) <= last[rows.window]
        yield look, replace(rows, score=np.where(so_far, rows.score, np.nan))


def _of_a_model(policy: Policy, rows: Rows) -> Iterator[tuple[int, Ints]]:
    """Each window's last row at each look, or -1. Only the matchers are waited for."""
    window = rows.window
    windows = len(rows.sizes)
    scored = rows.scored.nonzero()[0]
    cells = window[scored] * len(policy.names) + rows.expert[scored]
    number = ranks_within(cells, windows * len(policy.names)) + 1
    for look, counts in enumerate(policy.looks * policy.has_role["matcher"]):
        awaited = scored[number == counts[rows.expert[scored]]]
        last = np.full(windows, -1)
        np.maximum.at(last, window[awaited], awaited)
        last[np.bincount(window[awaited], minlength=windows) < np.count_nonzero(counts)] = -1
        yield look, last


def _by_margin(rows: Rows) -> Iterator[tuple[int, Ints]]:
    """The same with no model: after each row at first, and then more rarely."""
    counts = np.geomspace(1, rows.sizes.max(initial=1), _MOST_LOOKS).round().astype(np.intp)
    for count in np.unique(counts):
        yield 0, np.where(count < rows.sizes, starts_of(rows.sizes) + count - 1, -1)
