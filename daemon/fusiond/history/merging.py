"""Applies many small stored entries in one step of the engine, with the same decisions.

A step has a fixed cost, and a door writes an entry for nearly every frame. But marks say which
window each stored row went to, so windows can be judged side by side, even those of one door. The
merged batch names an attempt once for each *stretch*: the rows of one window, for as long as its
marks show no change of state. Each row keeps the time of its entry.

What is particular to an entry is put back afterwards: its ids, the offset of the wall clock, and
whether it came too late for a deadline. Any entry that does more than take rows into visits is
applied alone. So are those of sliding windows, where each hop builds on the marks of the last.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from fusiond.columns.arrays import Ints, microseconds, ranks_within
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import Decisions, Reason
from fusiond.engine.windows import Marks
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry, Timeline
from fusiond.timeline.placed import Placed

_Policies = Callable[[str], Policy]
_NEXT_INSTANT_SECONDS = 5e-7  # the engine counts whole microseconds


def decided_again(
    timeline: Timeline, entries: list[Entry], policies: _Policies
) -> Iterator[Decisions]:
    """What applying each in turn would give, but route after route."""
    for run in _runs(entries, policies):
        if len(run) == 1:
            yield from timeline.apply(run[0]).decisions
            continue
        for decisions in timeline.apply(_merged(run)).decisions:
            _share_out(decisions, run, policies(run[0].policy))
            yield decisions


def _runs(entries: list[Entry], policies: _Policies) -> Iterator[list[Entry]]:
    """Entries to merge. Routes share nothing, so only each one's own must stay in order."""
    runs: defaultdict[str, list[list[Entry]]] = defaultdict(list)
    last_plain: dict[str, Entry] = {}
    for entry, following in zip_longest(entries, entries[1:]):
        last = last_plain.pop(entry.route, None)
        # A route's first entry may bring a new policy, for all that is known here.
        same_policy = bool(runs[entry.route]) and runs[entry.route][-1][-1].policy == entry.policy
        is_plain = same_policy and _is_plain(entry, following, policies(entry.policy))
        if is_plain and last and entry.now > last.now + _NEXT_INSTANT_SECONDS:
            runs[entry.route][-1].append(entry)
        else:
            runs[entry.route].append([entry])
        if is_plain:
            last_plain[entry.route] = entry
    return (run for of_route in runs.values() for run in of_route)


def _is_plain(entry: Entry, following: Entry | None, policy: Policy) -> bool:
    """Whether it only takes rows into visits, on time, and judges all that is due."""
    if not policy.window.visits or entry.retires or entry.until != entry.now:
        return False
    # Letting a visit accept again closes nothing, and later marks hold all that came of it.
    if any(reason != Reason.SAME_VISIT for reason, _ in entry.voids):
        return False
    # A window is interrupted at the time of a row, which `forget` may have erased.
    is_whole = following is not None and following.first_row == entry.first_row + len(entry.batch)
    return entry.delay < policy.window.max_age_seconds and (is_whole or not entry.interrupted)


def _merged(run: list[Entry]) -> Entry:
    """It stays on the arrival clock, and no deadline is late for it."""
    last = run[-1]
    merged = replace(last, first_row=run[0].first_row, wall_offset=0.0, delay=-last.now, voids=[])
    filled = [entry for entry in run if len(entry.batch)]
    if not filled:
        return merged
    placed = Placed.of(filled)
    stretch, latest = _stretches(placed.marks)
    names = [placed.attempt.names[name] for name in latest.tolist()]
    attempt = Coded(names, stretch[placed.attempt.codes])
    batch = Batch.join([entry.batch for entry in filled])
    return replace(
        merged,
        batch=replace(batch, attempt=attempt, time=placed.time),
        marks={name: column[latest] for name, column in placed.marks.items()},
        fates=placed.fates,
        interrupted={span: way for entry in filled for span, way in entry.interrupted.items()},
    )


def _stretches(marks: Marks) -> tuple[Ints, Ints]:
    """The stretch of each item of the marks, and the last item of each stretch, in their order."""
    order = marks["serial"].argsort(kind="stable")
    states = [marks[name] for name in ("serial", "due", "step") if name in marks]
    if "presence" in marks:
        states.append(marks["presence"].astype(bool))
    changes = np.diff(np.column_stack(states)[order], axis=0).any(axis=1)
    ends = np.append(changes, True).nonzero()[0]
    last_of_own = np.empty_like(order)
    last_of_own[order] = order[ends].repeat(np.diff(ends, prepend=-1))
    latest, stretch = np.unique(last_of_own, return_inverse=True)
    return stretch, latest


def _share_out(decisions: Decisions, run: list[Entry], policy: Policy) -> None:
    """Each was made by the first entry that reached its time."""
    time = microseconds(decisions.time)
    now = microseconds(np.array([entry.now for entry in run]))
    maker = now.searchsorted(time)
    applied = now + microseconds(np.array([entry.delay for entry in run]))
    is_late = time < applied[maker] - round(policy.window.max_age_seconds * 1e6)
    decisions.reason[is_late & (decisions.reason != Reason.STEP_UP)] = Reason.LATE
    first_id = np.array([entry.first_id for entry in run])
    decisions.id = first_id[maker] + ranks_within(maker, len(run))
    decisions.time += np.array([entry.wall_offset for entry in run])[maker]
