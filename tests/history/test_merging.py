"""Stored entries give the same decisions merged as one by one, whatever has befallen them."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from msgspec.structs import replace as changed

from engine.people import random_door_policy, random_visitors
from engine.test_batching import commits_of
from fusiond.columns.decisions import Reason
from fusiond.engine.windows import NEVER
from fusiond.history.merging import decided_again
from fusiond.policy.routes import Route, Routes
from fusiond.timeline import codec
from fusiond.timeline.entries import Timeline
from fusiond.timeline.sequencer import Sequencer
from seeding import seeds

STREAMS = 3


def random_history(random):
    """Of a daemon with two routes, which stalls, reloads, voids windows and has its clock set."""
    policy = random_door_policy(random)
    reloaded = changed(policy, window=changed(policy.window, max_age_seconds=1.0))
    policies = {own.hash: own for own in (policy, reloaded)}.__getitem__

    def routes(own):
        return Routes([Route(name, "", own) for name in ("default", "other")])

    commits = [
        (time, {route: batch} if len(batch) else {})
        for route in ("default", "other")[: random.randint(1, 2)]
        for batch, time in commits_of(random, random_visitors(random, policy))
    ]
    commits.sort(key=lambda commit: commit[0])
    commits.append((commits[-1][0] + 100, {}))
    live = Sequencer(routes(policy), policies)
    wall_offset = 1.8e9
    stored = []
    for time, batches in commits:
        is_stalled = random.random() < 0.3
        while not is_stalled and live.next_deadline < time:
            stored += live.advance(live.next_deadline, wall_offset, {}).entries
        trouble = random.randrange(150)
        if trouble == 0:
            wall_offset += random.uniform(-900, 900)
        elif trouble == 1:
            live.adopt(routes(random.choice([policy, reloaded])))
        elif trouble < 8 and stored and stored[-1].marks:
            reason = Reason.KEY_REMOVED if trouble == 2 else Reason.SAME_VISIT
            live.void(stored[-1].route, reason, stored[-1].windows[:1].tolist())
        delay = random.choice([0.0] * 40 + [0.5, 2.9, 9.0])
        judged = random.choice([2, 10_000]) if is_stalled else 10_000
        stored += live.advance(time, wall_offset, batches, delay=delay, rows_judged=judged).entries
    return stored, policies


def partly_erased(random, entries):
    """As retention and `forget` leave them: some windows are gone, and some are marked closed."""
    entries = entries[random.randrange(len(entries) // 4 + 1) :]
    windows = sorted({n for entry in entries if entry.marks for n in entry.windows.tolist()})
    gone, closed = (random.sample(windows, len(windows) // 5) for _ in range(2))
    for entry in entries:
        if entry.marks:
            due = np.where(np.isin(entry.marks["serial"], closed), NEVER, entry.marks["due"])
            entry = replace(entry, marks=entry.marks | {"due": due})
            entry = entry.only(~np.isin(entry.windows, gone))
        yield entry


def whole_rows(made):
    """Every column to the last bit, route by route."""
    rows = [
        (group.legend.route, group.legend.policy, repr(row))
        for group in made
        for row in zip(*(column.tolist() for column in group.columns().values()), strict=True)
    ]
    return sorted(rows, key=lambda row: row[0])


@pytest.mark.parametrize("seed", seeds(range(12), quick=1))
def test_merged_entries_give_what_they_give_one_by_one(seed):
    random = Random(seed)
    counts = Counter()
    for _ in range(STREAMS):
        entries, policies = random_history(random)
        if random.random() < 0.5:
            entries = partly_erased(random, entries)
        stored = list(map(codec.encode_entry, entries))
        timeline = Timeline(policies)
        expected = [d for one in stored for d in timeline.apply(codec.decode_entry(one)).decisions]

        timeline = Timeline(policies)
        cuts = sorted([0, *random.choices(range(len(stored)), k=2), len(stored)])
        pieces = [list(map(codec.decode_entry, stored[a:b])) for a, b in pairwise(cuts)]
        with patch.object(timeline, "apply", wraps=timeline.apply) as apply:
            found = [d for piece in pieces for d in decided_again(timeline, piece, policies)]
        assert whole_rows(found) == whole_rows(expected)
        counts.update(entries=len(stored), steps=apply.call_count)
    assert counts["steps"] < counts["entries"] / 2
