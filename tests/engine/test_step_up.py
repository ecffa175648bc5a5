"""A window of two steps, and what lockout makes of it."""

import pytest
from msgspec.structs import replace

from building import batch_of
from engine.people import two_step_policy
from fusiond.columns.batch import NOTHING
from fusiond.columns.records import records
from fusiond.engine.engine import Engine
from fusiond.errors import InputError
from fusiond.timeline.lockout import Lockouts
from fusiond.timeline.locks import Locks

UNSURE = 0.5


class Site:
    def __init__(self):
        self.engine = Engine(two_step_policy())
        self.lockouts = Lockouts()
        self.locks = Locks()
        self.now = 100.0

    def send(self, attempt="a", claim="ann", after=1.0, end=True, age=None, **scores):
        """Returns the reasons of the decisions that follow."""
        self.now += after
        own = {"attempt": attempt, "claim": claim, "end": end} | ({"age": age} if age else {})
        rows = [own | {"expert": expert, "score": score} for expert, score in scores.items()]
        made = self.engine.step(batch_of(rows) if rows else NOTHING, self.now, punctual=True)
        if made.decisions is not None:
            self.locks.overrule(made.decisions)
            self.lockouts.apply(self.engine.policy.lockout, made.decisions)
        self.last = [] if made.decisions is None else records(made.decisions)
        return [decision.reason for decision in self.last]

    @property
    def failures(self):
        return sum(count.in_a_row for count in self.lockouts.failures.values())


@pytest.mark.parametrize(
    ("face", "reason"), [(0.9, "early_accept"), (UNSURE, "step_up"), (0.05, "early_reject")]
)
def test_the_first_step_accepts_rejects_or_says_what_it_needs(face, reason):
    site = Site()
    assert site.send(face=face) == [reason]
    assert list(site.last[0].needs) == (["voice", "iris"] if reason == "step_up" else [])


@pytest.mark.parametrize(("face", "reason"), [(0.6, "above_threshold"), (0.2, "below_threshold")])
@pytest.mark.parametrize("after", [0, 110])
def test_the_second_step_is_judged_with_the_first(face, reason, after):
    site = Site()
    site.send(face=face, age=0.1)
    assert site.send(after=after, age=0.1, voice=0.6, iris=0.6) == [reason]
    assert site.failures == (reason == "below_threshold")


@pytest.mark.parametrize("face", [0.9, UNSURE])
def test_a_claim_that_means_nobody_is_told_so_at_the_first_step(face):
    assert Site().send(claim="None", face=face) == ["unknown_person"]


def test_sensors_that_never_say_end_have_a_deadline_for_each_step():
    site = Site()
    assert site.send(end=False, face=0.6) == []
    assert site.send(after=3) == ["step_up"]
    assert site.send(after=60, end=False, voice=0.6, iris=0.6) == []
    assert site.send(after=3) == ["above_threshold"]


def test_a_step_up_that_is_abandoned_counts_once_and_leaves_nothing():
    site = Site()
    site.send(face=0.7)
    assert site.send(after=120) == ["abandoned"]
    assert site.send(voice=1.0, iris=1.0) + site.send(after=3) == ["too_few_experts"]
    assert site.failures == 1


def test_the_claim_cannot_be_swapped():
    site = Site()
    site.send(face=0.7)
    assert site.send(claim="bo", voice=1.0, iris=1.0) == ["claim_conflict"]


def test_the_second_step_cannot_be_tried_again():
    site = Site()
    site.send(face=0.7)
    assert site.send(voice=0.1, iris=0.1) == ["below_threshold"]
    assert site.send(after=2, voice=1.0, iris=1.0) + site.send(after=3) == ["too_few_experts"]


def test_frames_of_the_first_step_that_keep_coming_are_ignored():
    site = Site()
    for _ in range(12):
        site.send(after=0.25, end=False, face=0.55)
    assert [r for _ in range(40) for r in site.send(after=0.25, end=False, face=1.0)] == ["step_up"]
    assert site.send(after=0.1, voice=0.4, iris=0.4) == ["below_threshold"]


def test_trying_the_first_step_again_is_a_new_try_with_nothing_kept():
    site = Site()
    site.send(face=0.2)
    site.send(voice=1.0)
    assert site.send(face=0.7) == ["too_few_experts", "step_up"]
    assert site.send(iris=1.0) + site.send(after=3) == ["too_few_experts"]
    assert site.failures == 2


def test_step_ups_left_open_lock_the_claim_out_but_the_last_may_be_finished():
    site = Site()
    reasons = [site.send(attempt=f"a{n}", after=0, face=0.7)[0] for n in range(7)]
    assert reasons == ["step_up"] * 5 + ["locked_out"] * 2
    assert site.send(attempt="a6", voice=1.0, iris=1.0) == ["locked_out"]
    assert site.send(attempt="a4", voice=1.0, iris=1.0) == ["above_threshold"]
    assert site.failures == 0


def test_a_locked_person_is_not_asked_to_go_on():
    site = Site()
    site.locks = site.locks.adding("ann", 0.0)
    assert site.send(face=UNSURE) == ["locked"]


def test_two_steps_need_visits():
    policy = two_step_policy()
    with pytest.raises(InputError, match="two steps needs attempt windows with visits"):
        replace(policy, window=replace(policy.window, visits=False))
