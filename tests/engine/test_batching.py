"""How rows are cut into messages and commits changes no decision, and nor does a restart."""

from itertools import groupby
from random import Random

import pytest

from building import batch_of, policy_of, records
from engine.people import SEARCH, TICK, random_door_policy, random_queue, random_visitors
from engine.scenarios import random_cuts
from fusiond.columns.batch import NOTHING
from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.config.file import with_defaults
from fusiond.engine.engine import END_OF_TIME, Engine
from fusiond.engine.offline import decide
from fusiond.policy.routes import Route, Routes
from fusiond.policy.schema import Expert, Policy, Window
from fusiond.timeline import codec
from fusiond.timeline.entries import Timeline
from fusiond.timeline.sequencer import Sequencer
from seeding import seeds

SEEDS = range(4)
STREAMS = 12


def arriving(rows, time):
    """As one commit at that time gives them to the engine."""
    waited = [row | {"age": row.get("age", 0) + time - row["time"]} for row in rows]
    return batch_of([{name: row[name] for name in row if name != "time"} for row in waited])


def as_they_came(rows):
    for time, together in groupby(rows, lambda row: row["time"]):
        yield batch_of([{n: row[n] for n in row if n != "time"} for row in together]), time


def stepped(policy, batches):
    engine = Engine(policy)
    steps = [*batches, (NOTHING, END_OF_TIME)]
    return [d for step in steps for d in records(engine.step(*step, punctual=True).decisions)]


def alike(decisions):
    return [pytest.approx(decision, abs=1e-9) for decision in decisions]


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=1))
def test_a_table_is_decided_alike_whole_in_pieces_and_instant_by_instant(seed):
    random = Random(seed)
    outcomes = set()
    for _ in range(STREAMS):
        policy = random_door_policy(random)
        rows = random_visitors(random, policy)
        whole = records(decide(policy, batch_of(rows)))
        pieces = random_cuts(random, rows, within_instants=True)
        assert stepped(policy, [(batch_of(own), own[-1]["time"]) for own in pieces]) == alike(whole)
        assert stepped(policy, as_they_came(rows)) == alike(whole)
        outcomes |= {decision["outcome"] for decision in whole}
    assert outcomes == {"accept", "reject", "undecided"}


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=1))
@pytest.mark.parametrize("toml", [SEARCH, "[window]\nearly = false\n[experts.face]\n"])
def test_verdicts_in_a_queue_go_to_the_same_people_whole_and_instant_by_instant(toml, seed):
    random = Random(seed)
    policy = with_defaults(policy_of(toml + '[experts.live]\nrole = "liveness"'))
    for _ in range(STREAMS):
        rows = random_queue(random, policy)
        assert stepped(policy, as_they_came(rows)) == alike(records(decide(policy, batch_of(rows))))


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=2))
def test_rows_that_wait_for_their_commit_are_decided_alike(seed):
    """Only a deadline goes by arrival, so no row here is made to wait past one."""
    random = Random(seed)

    def verdicts(decisions):
        return sorted(({**d, "time": 0} for d in decisions), key=lambda d: d["attempt"])

    for _ in range(STREAMS):
        policy = random_door_policy(random)
        rows = [row | {"age": 0.0} for row in random_visitors(random, policy, slow=False)]
        engine = Engine(policy)
        found = []
        waiting = []
        for row in rows:
            latest = min(engine.next_due, waiting[0]["time"] + 4) - TICK if waiting else END_OF_TIME
            if row["time"] > latest or (waiting and random.random() < 0.05):
                time = waiting[-1]["time"]
                found += records(
                    engine.step(arriving(waiting, time), time, punctual=True).decisions
                )
                waiting = []
            waiting.append(row)
        for step in (arriving(waiting, rows[-1]["time"]), rows[-1]["time"]), (NOTHING, END_OF_TIME):
            found += records(engine.step(*step, punctual=True).decisions)
        assert verdicts(found) == alike(verdicts(records(decide(policy, batch_of(rows)))))


def test_a_lone_end_that_waited_past_its_window_brings_no_second_accept():
    policy = Policy({"face": Expert()}, Window(seconds=1.0, visits=True))
    own = {"attempt": "door", "expert": "face", "age": 0.0}
    rows = [
        own | {"score": 0.9, "time": 100.0},
        own | {"end": True, "time": 101.5},
        own | {"score": 0.9, "time": 101.5},
    ]
    for batches in as_they_came(rows), [(arriving(rows, 101.5), 101.5)]:
        assert [decision["outcome"] for decision in stepped(policy, batches)] == ["accept"]


def test_poor_frames_at_the_end_of_a_window_count_alike_whether_or_not_they_waited():
    policy = Policy({"face": Expert()}, Window(seconds=1.0, visits=True))
    scores = [0.9] * 7 + [0.3] * 12
    own = {"attempt": "door", "expert": "face", "age": 0.0}
    rows = [own | {"score": score, "time": 100 + n * 9 / 64} for n, score in enumerate(scores)]
    last = rows[-1]["time"]
    prompt, waited = (
        [(d["reason"], d["observations"]) for d in stepped(policy, batches)]
        for batches in (as_they_came(rows), [(arriving(rows, last), last)])
    )
    assert len(prompt) == 2
    assert waited == prompt


def commits_of(random, rows):
    commits = []
    for piece in random_cuts(random, rows):
        is_prompt = piece[-1]["time"] - piece[0]["time"] > 2 or random.random() < 0.3
        time = piece[-1]["time"]
        commits += as_they_came(piece) if is_prompt else [(arriving(piece, time), time)]
    return commits


def run(sequencer, commits):
    """Returns the decisions, and the entries as they are stored."""
    decisions, stored = [], []
    for batch, time in commits:
        # As a daemon does, it wakes for each deadline.
        while (due := sequencer.next_deadline) < time:
            commit = sequencer.advance(due, 0.0, {})
            decisions += [d for group in commit.groups for d in records(group)]
            stored += map(codec.encode_entry, commit.entries)
        commit = sequencer.advance(time, 0.0, {DEFAULT_ROUTE: batch} if len(batch) else {})
        decisions += [d for group in commit.groups for d in records(group)]
        stored += map(codec.encode_entry, commit.entries)
    return decisions, stored


# Seed 8 restarts while a step-up waits whose first step spans several entries.
@pytest.mark.parametrize("seed", seeds([8, *SEEDS], quick=1))
def test_stored_entries_give_their_decisions_again_and_carry_on_after_a_restart(seed):
    random = Random(seed)
    for _ in range(STREAMS):
        policy = random_door_policy(random)
        routes = Routes([Route(DEFAULT_ROUTE, "", policy)])
        policies = {policy.hash: policy}.__getitem__
        commits = commits_of(random, random_visitors(random, policy))
        commits.append((NOTHING, commits[-1][1] + 100))
        cut = random.randrange(1, len(commits))

        live = Sequencer(routes, policies)
        before, stored = run(live, commits[:cut])
        restarted = Sequencer(routes, policies)
        entries = map(codec.decode_entry, stored)
        restarted.rebuild(entry for entry in entries if entry.now >= live.needed_since)
        restarted.next_row = live.next_row
        restarted.next_id = live.next_id
        after, more_stored = run(live, commits[cut:])
        assert run(restarted, commits[cut:])[0] == alike(after)

        timeline = Timeline(policies)
        applied = [timeline.apply(codec.decode_entry(entry)) for entry in stored + more_stored]
        again = [d for one in applied for group in one.decisions for d in records(group)]
        # In the same order too, since a cluster's new owner issues the last step's again.
        assert again == before + after


def test_a_row_that_ends_one_window_and_closes_the_next_gives_them_again_in_that_order():
    policy = Policy({"face": Expert()}, Window(seconds=1.0, visits=True))
    policies = {policy.hash: policy}.__getitem__
    own = {"attempt": "door", "expert": "face", "score": 0.9}
    rows = [own | {"claim": "bo", "time": 100}, own | {"claim": "ann", "time": 100.5, "end": True}]
    live = Sequencer(Routes([Route(DEFAULT_ROUTE, "", policy)]), policies)
    decisions, stored = run(live, as_they_came(rows))
    assert [decision["claim"] for decision in decisions] == ["bo", "ann"]

    timeline = Timeline(policies)
    applied = [timeline.apply(codec.decode_entry(entry)) for entry in stored]
    assert [d for one in applied for group in one.decisions for d in records(group)] == decisions


def test_an_accept_that_was_taken_back_stays_so_through_a_restart():
    policy = Policy({"face": Expert()}, Window(seconds=3.0, visits=True))
    policies = {policy.hash: policy}.__getitem__
    routes = Routes([Route(DEFAULT_ROUTE, "", policy)])

    def verdict(claim, time):
        own = {"attempt": "door", "expert": "face", "score": 0.9, "end": True}
        return own | {"claim": claim, "time": time}

    live = Sequencer(routes, policies)
    entries = live.advance(99.0, 0.0, {}).entries
    entries += live.advance(99.5, 0.0, {}).entries
    # Bo steps up within the commit that accepts Ann, so her accept opens no door.
    both = arriving([verdict("ann", 100.0), verdict("bo", 100.5)], 100.5)
    commit = live.advance(100.5, 0.0, {DEFAULT_ROUTE: both})
    live.end_refused_visits(*commit.groups)
    entries += commit.entries + live.advance(100.5, 0.0, {}).entries

    restarted = Sequencer(routes, policies)
    restarted.rebuild(entries)
    restarted.next_row = live.next_row
    for sequencer in live, restarted:
        decisions, _ = run(sequencer, as_they_came([verdict("ann", 101.5)]))
        assert [decision["outcome"] for decision in decisions] == ["accept"]
