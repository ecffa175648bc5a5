"""When evidence was captured. A slow link must not let an old frame vouch for a new one."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, starts_of
from fusiond.fusion.favour import leaders
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy

# In microseconds. It allows for sensors' clocks, and for a frame taken as a badge was read.
SAME_MOMENT = 100_000
UNBROKEN = 250_000  # nobody can take another's place within this
# How far outside the matcher's frames a liveness row may lie: one of a stream, and a lone verdict.
BESIDE_A_FRAME = 50_000
BESIDE_A_TAKE = 500_000
_FAR_OFF = 1 << 62


def of_one_moment(policy: Policy, rows: Rows) -> Bools | None:
    """Which rows were captured within `window.seconds` of each other. None stands for all.

    Rows are put in windows as they arrive, and each may be `max_age_seconds` old by then. An
    attempt keeps the rows that it would have had with no delay: those from its first capture on.
    A sliding window is about the present, and so keeps its newest. Each of two steps is a moment.
    """
    if rows.age is None or rows.time is None or not len(rows.age):
        return None
    captured = rows.captured / 1e6
    if captured.max() - captured.min() <= policy.window.seconds:
        return None
    if policy.window.kind == "sliding":
        captured = -captured
    evidence = _is_evidence(policy, rows)
    step = 2 * rows.window + policy.later[rows.expert]
    first = np.full(2 * len(rows.sizes), np.inf)
    np.minimum.at(first, step[evidence], captured[evidence])
    within: Bools = ~evidence | (captured - first[step] <= policy.window.seconds)
    return within


def vouching_in_time(policy: Policy, rows: Rows, believed: Bools, good: Bools) -> Bools:
    """False for liveness that was captured outside the span of the frames that it vouches for.

    Otherwise a live person could stand there first, and then hold up a photograph. So the frames
    are the good ones of whoever was shown last, if there are any. A stream vouches for the matcher
    that has most, since another's lone clip could widen the span. A lone verdict may be on any
    matcher's take. Of two steps, it vouches for the first.
    """
    windows = len(rows.sizes)
    window = rows.window
    experts = len(policy.names)
    frames = believed & (policy.has_role["matcher"] & ~policy.later)[rows.expert]
    leader = leaders(rows)
    last_good = np.full(windows, -1)
    np.maximum.at(last_good, window[frames & good], (frames & good).nonzero()[0])
    frames &= (last_good[window] < 0) | (good & (leader == leader[last_good[window]]))

    is_liveness = policy.has_role["liveness"][rows.expert]
    count = np.bincount(rows.cell[frames | (believed & is_liveness)], minlength=experts * windows)
    most = count.reshape(experts, windows)[policy.has_role["matcher"]].max(0, initial=0)
    own_count = count[rows.cell]
    captured = rows.captured

    def beside(chosen: Bools, before: Ints | int, after: int) -> Bools:
        """With no frames there is nothing to be outside of."""
        first = np.where(most > 0, _FAR_OFF, -_FAR_OFF)
        last = -first
        np.minimum.at(first, window[chosen], captured[chosen])
        np.maximum.at(last, window[chosen], captured[chosen])
        near: Bools = (captured >= first[window] - before) & (captured <= last[window] + after)
        return near

    # Until it says `end`, what looks like a lone verdict may be the first of a stream.
    before = np.where(rows.ended(experts).take(rows.cell), BESIDE_A_TAKE, BESIDE_A_FRAME)
    within = beside(frames & (own_count == most[window]), BESIDE_A_FRAME, BESIDE_A_FRAME)
    within |= (own_count == 1) & beside(frames, before, BESIDE_A_TAKE)
    in_time: Bools = within | ~is_liveness
    return in_time


def since_the_swipe(policy: Policy, rows: Rows) -> Bools:
    """A swipe that came late joins a window, whose earlier frames may be of a passer-by."""
    window = rows.window
    captured = rows.captured
    swipes = policy.has_role["claim"][rows.expert] & (rows.claim is not None and rows.claim >= 0)
    swiped = np.full(len(rows.sizes), _FAR_OFF)
    np.minimum.at(swiped, window[swipes], captured[swipes])
    since: Bools = (swiped == _FAR_OFF)[window] | (captured >= swiped[window] - UNBROKEN)
    return since


def earliest_ages(rows: Rows) -> Floats:
    """For each window, how long before its first row arrived any of its rows was captured."""
    ages = np.zeros(len(rows.sizes), np.float32)
    if rows.age is not None and rows.time is not None:
        opened = rows.time[starts_of(rows.sizes)[rows.window]]
        np.maximum.at(ages, rows.window, ((opened - rows.captured) / 1e6).astype(np.float32))
    return ages


def holds_stale_rows(policy: Policy, rows: Rows) -> Bools:
    """For each window, whether it has evidence that was past `max_age_seconds` on arrival.

    The wire refuses such a row if it states its time. These are the ones that did not, and that
    may have queued through an outage.
    """
    stale = np.zeros(len(rows.sizes), bool)
    if rows.age is not None:
        old = rows.age > policy.window.max_age_seconds
        if np.count_nonzero(old):
            stale[rows.window[old & _is_evidence(policy, rows)]] = True
    return stale


def _is_evidence(policy: Policy, rows: Rows) -> Bools:
    said = rows.scored | policy.has_role["claim"].take(rows.expert)
    return said & ~policy.has_role["shadow"].take(rows.expert)
