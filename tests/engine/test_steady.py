"""A first window that is only pooled leaves its door as one that is followed row by row."""

from random import Random

import pytest

from building import batch_of, records
from engine.people import TICK
from fusiond.engine.offline import decide
from fusiond.engine.steady import SteadyWindows
from fusiond.policy.schema import Expert, Policy, Window
from seeding import seeds

GOOD = {"score": 0.9}
POOR = {"score": 0.2}
END = {"end": True}


def door(experts=("face",), **window):
    return Policy(dict.fromkeys(experts, Expert()), Window(visits=True, **window))


def row(time, said, expert="face"):
    return {"attempt": "door", "expert": expert, "time": 100 + time, "age": 0.0} | said


def reasons_both_ways(policy, rows):
    pooled = records(decide(policy, batch_of(rows)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SteadyWindows, "may_be_steady", False)
        followed = records(decide(policy, batch_of(rows)))
    assert pooled == followed, rows
    return [decision["reason"] for decision in pooled]


def test_more_of_the_same_just_after_a_lone_end_brings_no_second_accept():
    rows = [row(0, GOOD), row(0.2, END), row(0.3, GOOD)]
    assert reasons_both_ways(door(seconds=3.0), rows) == ["above_threshold"]


def test_an_expert_that_ended_early_is_not_taken_to_have_ended_last():
    rows = [row(0, GOOD | END), row(1, GOOD | END, "voice"), row(1.1, GOOD)]
    reasons = reasons_both_ways(door(("face", "voice"), seconds=3.0), rows)
    assert reasons == ["above_threshold", "too_few_experts"]


def test_one_lucky_frame_does_not_let_a_stranger_skip_the_cooldown():
    stranger = [row(n / 10, POOR) for n in range(9)]
    rows = [*stranger, row(0.9, GOOD | END), row(2, POOR), row(2.1, POOR)]
    assert reasons_both_ways(door(seconds=3.0, cooldown_seconds=2.0), rows) == ["below_threshold"]


@pytest.mark.parametrize("seed", seeds(range(4), quick=1))
def test_sensors_that_end_and_go_on_at_random_are_decided_alike_either_way(seed):
    """Each stream is all good or all poor: see `presence_after`."""
    random = Random(seed)
    reasons = set()
    for _ in range(60):
        experts = ("face", "voice")[: random.randint(1, 2)]
        seconds = random.choice([1.0, 3.0])
        policy = door(experts, seconds=seconds, cooldown_seconds=random.choice([0.0, 1.0]))
        frame = random.choice([GOOD, GOOD, POOR]) | random.choice([{}, {"claim": "ann"}])
        rows = []
        time = 0.0
        for _ in range(random.randint(2, 12)):
            time += random.choice([0, 1, 6, 6, 12, 24, 80]) * TICK
            said = random.choice([frame, frame, frame | END, END])
            rows.append(row(time, said, random.choice(experts)))
        reasons.update(reasons_both_ways(policy, rows))
    assert reasons >= {"above_threshold", "below_threshold", "too_few_experts"}
