"""Merges stored entries, so that rebuilding the open windows costs by the row, not by the commit.

To recover is to apply again the entries of the last `Engine.memory_seconds`. Their decisions were
stored with them, so nothing is issued again. A trickle of frames makes thousands of tiny entries,
each with a fixed cost. Since the cutting of rows into batches never changes a decision, a run of
them can be applied as one batch, in which each row keeps its time.

The merged entries leave the engine as the originals would. Their decisions are not to be used.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fusiond.columns.batch import Batch, Coded
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry
from fusiond.timeline.placed import Placed

_SMALL_ROWS = 1_000
_MERGED_ROWS = 100_000


def condensed(entries: Iterable[Entry], policies: Callable[[str], Policy]) -> Iterator[Entry]:
    """Each route's entries stay in order. Routes share nothing, so each has a run of its own."""
    runs: defaultdict[str, list[Entry]] = defaultdict(list)
    rows: Counter[str] = Counter()
    last_policy: dict[str, str] = {}
    for entry in entries:
        route = entry.route
        plain = entry.policy == last_policy.get(route) and _can_merge(entry, policies(entry.policy))
        if route in runs and (not plain or rows[route] >= _MERGED_ROWS):
            yield from _shortened(runs.pop(route))
            del rows[route]
        if plain:
            runs[route].append(entry)
            rows[route] += len(entry.batch)
        else:
            yield entry
        last_policy[route] = entry.policy
    for run in runs.values():
        yield from _shortened(run)


def _can_merge(entry: Entry, policy: Policy) -> bool:
    # Each hop of a sliding window builds on the last, so those are gone through in turn.
    if policy.window.kind != "attempt" or entry.retires:
        return False
    # Merged, a first step would be ended before the run's rows of it were in, and might be final.
    if any(span < 0 for span in entry.interrupted):
        return False
    return entry.until == entry.now and not entry.voids and len(entry.batch) < _SMALL_ROWS


def _shortened(run: list[Entry]) -> list[Entry]:
    """The last stays whole, since the next entry may take back the accept of any of its windows."""
    return [_merged(run[:-1]), run[-1]] if len(run) > 1 else run


def _merged(run: list[Entry]) -> Entry:
    filled = [entry for entry in run if len(entry.batch)]
    interrupted = {window: way for entry in run for window, way in entry.interrupted.items()}
    if not filled:
        return replace(run[-1], interrupted=interrupted)
    batch = Batch.join([entry.batch for entry in filled])
    placed = Placed.of(filled)
    # Both list the attempts in the order of their first appearance.
    marked = Coded.of(placed.attempt.names)
    latest = np.zeros(len(marked.names), np.intp)
    latest[marked.codes] = np.arange(len(marked.codes))
    merged = replace(
        run[-1],
        batch=replace(batch, time=placed.time),
        marks={name: column[latest] for name, column in placed.marks.items()},
        fates=placed.fates,
        interrupted=interrupted,
    )
    # An attempt's earlier windows were over before its latest opened.
    return merged.only(placed.mark_of_each("serial") == merged.windows)
