"""When evidence was captured. A slow link must not let an old frame vouch for a new one."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, starts_of
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy

# It allows for sensors' clocks, and for a frame taken as the badge was read.
_SAME_MOMENT_SECONDS = 0.1
_NO_END = np.iinfo(np.int64).max


def _captured(time: Ints, age: Floats) -> Floats:
    """In seconds. A row that states no age was captured as it arrived."""
    return time / 1e6 - np.where(np.isnan(age), 0.0, age)


def of_one_moment(policy: Policy, rows: Rows) -> Bools | None:
    """Which rows were captured within `window.seconds` of each other. None stands for all.

    Rows are put in windows as they arrive, and each may be `max_age_seconds` old by then. An
    attempt keeps the rows that it would have had with no delay: those from its first capture on.
    A sliding window is about the present, and so keeps its newest.
    """
    if rows.age is None or rows.time is None or not len(rows.age):
        return None
    captured = _captured(rows.time, rows.age)
    if captured.max() - captured.min() <= policy.window.seconds:
        return None
    if policy.window.kind == "sliding":
        captured = -captured
    window = np.arange(len(rows.sizes)).repeat(rows.sizes)
    evidence = _is_evidence(policy, rows)
    first = np.full(len(rows.sizes), np.inf)
    np.minimum.at(first, window[evidence], captured[evidence])
    within: Bools = ~evidence | (captured - first[window] <= policy.window.seconds)
    return within


def before_the_badge(policy: Policy, rows: Rows) -> Bools | None:
    """Which rows were captured before a badge that opened their window. None stands for none.

    A badge opens the next window while the last person's frames may still be on their way.
    """
    has_badges = "claim" in policy.roles and policy.window.visits
    if rows.age is None or rows.time is None or not has_badges:
        return None
    badge = policy.has_role["claim"]
    window = np.arange(len(rows.sizes)).repeat(rows.sizes)
    captured = _captured(rows.time, rows.age)
    opening = badge[rows.expert] & (rows.time == rows.time[starts_of(rows.sizes)[window]])
    shown = np.full(len(rows.sizes), np.inf)
    np.minimum.at(shown, window[opening], captured[opening])
    before: Bools = np.isfinite(shown)[window] & (captured < shown[window] - _SAME_MOMENT_SECONDS)
    return before


def holds_stale_rows(policy: Policy, rows: Rows, window: Ints) -> Bools:
    """For each window, whether it has evidence that was past `max_age_seconds` on arrival.

    The wire refuses such a row if it states its time. These are the ones that did not, and that
    may have queued through an outage.
    """
    stale = np.zeros(len(rows.sizes), bool)
    if rows.age is not None:
        old = rows.age > policy.window.max_age_seconds
        if old.any():
            stale[window[old & _is_evidence(policy, rows)]] = True
    return stale


def scored_after_end(policy: Policy, rows: Rows, window: Ints) -> Bools:
    """For each window, whether an expert went on after its own `end`.

    It had finished with one person, so those scores are of the next. Rows of one instant are one
    person's, since a message may put `end` on all of its rows.
    """
    resumed = np.zeros(len(rows.sizes), bool)
    if rows.end is None or rows.time is None or not policy.window.visits:
        return resumed
    ends = rows.end.nonzero()[0]
    if not len(ends):
        return resumed
    cells = window * len(policy.names) + rows.expert
    first_end = np.full(len(rows.sizes) * len(policy.names), _NO_END)
    np.minimum.at(first_end, cells[ends], rows.time[ends])
    after = (rows.time > first_end[cells]).nonzero()[0]
    if not len(after):
        return resumed
    counted = ~np.isnan(rows.score[after]) & ~policy.has_role["shadow"][rows.expert[after]]
    resumed[window[after[counted]]] = True
    return resumed


def _is_evidence(policy: Policy, rows: Rows) -> Bools:
    said = rows.scored | policy.has_role["claim"].take(rows.expert)
    return said & ~policy.has_role["shadow"].take(rows.expert)
