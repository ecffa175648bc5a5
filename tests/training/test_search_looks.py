"""A trained search decides early, under the one rate that it promises."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from fusiond.columns.arrays import ranks_within
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import ACCEPT, Reason
from fusiond.config import with_defaults
from fusiond.engine.offline import decide
from fusiond.evaluation.evaluate import evaluate
from fusiond.fusion import favour
from fusiond.policy.schema import Expert, Fusion, Policy
from fusiond.training.search import certify, looks
from fusiond.training.tasks import search
from galleries import Door, accepted, claiming, in_time, some_rows
from galleries import trained_unguarded as trained

FAR = 0.05
STRANGERS = 400
STEADY = Door.of(0, 40, frames=15, noise=0.3, frame_noise=0.2)


def noisy():
    """Each frame is a new throw of the dice."""
    return Door.of(0, 60, frames=20, noise=0.1, frame_noise=2.5)


def with_one_clip(table, at):
    """The voice sends one list, so long into each visit."""
    batch = table.batch
    is_voice = batch.expert.codes == 1
    is_first = ranks_within(2 * batch.attempt.codes + is_voice, 2 * len(batch.attempt.names)) == 0
    time = np.where(is_voice, batch.time + at, batch.time)
    kept = (~is_voice | is_first).nonzero()[0]
    moved = dataclasses.replace(table, batch=dataclasses.replace(batch, time=time))
    return some_rows(moved, kept[time[kept].argsort(kind="stable")])


def waits(policy, table):
    decisions = decide(policy, table.batch)
    return np.where(decisions.outcome == ACCEPT, decisions.time - decisions.start, np.inf)


@pytest.fixture(scope="module")
def steady():
    return trained(in_time(STEADY.members(3)), FAR)


@pytest.fixture(scope="module")
def with_a_voice():
    return trained(with_one_clip(in_time(STEADY.members(3)), at=1.0), FAR)


def test_members_are_let_in_at_their_third_frame(steady):
    members = in_time(STEADY.members(2))
    assert np.quantile(waits(steady, members), 0.9) == pytest.approx(0.2)
    assert Reason.EARLY_ACCEPT in decide(steady, members.batch).reason


def test_early_false_turns_the_looks_off(steady):
    patient = replace(steady, window=replace(steady.window, early=False))
    assert waits(with_defaults(patient), in_time(STEADY.members(1))).min() == pytest.approx(3)


def test_a_queue_at_one_door_trains_as_separate_visits_do():
    members = in_time(STEADY.members(3))
    batch = members.batch
    # Everybody comes once, and then again, 1.8 s apart.
    turn = batch.attempt.codes % 3 * 40 + batch.attempt.codes // 3
    time = batch.time % 20 + 1.8 * turn
    door = Coded(["door"], np.zeros(len(batch), np.int32))
    queue = dataclasses.replace(members, batch=dataclasses.replace(batch, attempt=door, time=time))
    found = trained(some_rows(queue, time.argsort(kind="stable")), FAR).search_model
    expected = trained(members, FAR).search_model
    assert found.limits[0].claim == pytest.approx(expected.limits[0].claim)
    assert len(found.looks) == len(expected.looks)


def test_the_chance_leaders_of_noisy_frames_are_not_taken_for_newcomers(monkeypatch):
    door = Door.of(0, 40, frames=20, noise=0.1, frame_noise=1.2)
    policy = with_defaults(trained(in_time(door.members(4)), FAR))
    strangers = in_time(door.strangers(50)).batch
    assert len(decide(policy, strangers)) < 1.2 * 50
    assert np.isfinite(waits(policy, in_time(door.members(1)))).sum() > 0.8 * 40
    monkeypatch.setattr(favour, "_ODDS_OF_A_SIGHTING", 1 / 40)
    assert len(decide(policy, strangers)) > 4 * 50


def test_eval_gives_every_system_whole_windows_beside_a_vendors_looks():
    experts = dict.fromkeys(["face", "voice"], Expert(input="similarity", threshold=0.75))
    policy = with_defaults(Policy(experts, fusion=Fusion(task="search")))
    face, _, fused = evaluate(in_time(STEADY.members(1)), policy).figures["systems"]
    assert face["frames"]["all"] == 15
    assert fused["frames"]["all"] < 15


def test_visits_with_no_times_give_no_looks():
    assert not len(trained(STEADY.members(3), FAR).looks)


@pytest.mark.parametrize("spoken", [0.35, 1.05, 2.5])
def test_the_door_opens_as_the_voice_is_heard(with_a_voice, spoken):
    members = with_one_clip(in_time(STEADY.members(2)), at=spoken)
    assert np.quantile(waits(with_a_voice, members), 0.8) == pytest.approx(spoken)


def test_a_voice_that_may_be_missing_is_not_waited_for():
    door = Door.of(0, 40, frames=15, noise=0.05, frame_noise=0.05)
    policy = trained(with_one_clip(in_time(door.members(3)), at=1.0), 0.2, min_experts=1)
    members = with_one_clip(in_time(door.members(2)), at=2.5)
    assert np.median(waits(policy, members)) < 1.5
    assert accepted(policy, with_one_clip(in_time(door.strangers(STRANGERS)), at=1.0)) <= 0.2


def test_a_gated_frame_delays_the_looks_and_does_not_cancel_them(steady):
    members = in_time(STEADY.members(2))
    is_first = (members.batch.time % 20 == 0)[:, None]
    members.batch.candidate_score[:] += np.where(is_first, 100, 0)
    assert np.median(waits(steady, members)) == pytest.approx(0.3)


def test_all_the_looks_together_keep_the_rate(monkeypatch):
    # With no margins, the thresholds alone have to allow for the looks.
    monkeypatch.setattr(looks, "_luck", lambda _: 0.0)
    door = noisy()
    members = door.members(4)
    policy = trained(in_time(members), FAR)
    strangers = in_time(door.strangers(STRANGERS))
    assert accepted(policy, strangers) <= FAR
    assert accepted(policy, claiming(strangers, ["p1"] * STRANGERS)) <= FAR

    patient = trained(members, FAR).search_model
    hasty = replace(policy, search_model=replace(patient, looks=policy.search_model.looks))
    assert accepted(hasty, strangers) > 1.5 * FAR


def test_certifying_counts_the_looks_too(monkeypatch):
    all_limits = search.all_limits

    def as_if_it_waited(policy, examples):
        patient = replace(policy.search_model, looks=())
        return all_limits(replace(policy, search_model=patient), examples)

    monkeypatch.setattr(looks, "_luck", lambda _: 0.0)
    monkeypatch.setattr(search, "all_limits", as_if_it_waited)
    door = noisy()
    members = in_time(door.members(4))
    strangers = in_time(door.strangers(STRANGERS))
    assert accepted(trained(members, FAR), strangers) <= FAR
    monkeypatch.setattr(certify, "at_each_look", lambda *_: ())
    assert accepted(trained(members, FAR), strangers) > 1.5 * FAR


def test_looks_at_noisy_frames_cost_few_members():
    door = noisy()
    members = door.members(4)
    later = in_time(door.members(4))
    patient = accepted(trained(members, FAR), later)
    assert accepted(trained(in_time(members), FAR), later) > patient - 0.05


@pytest.mark.slow
def test_eval_counts_the_strangers_whom_a_look_lets_in(monkeypatch):
    monkeypatch.setattr(looks, "_luck", lambda _: 0.0)
    door = noisy()
    members = door.members(4)
    early = trained(in_time(members), FAR).search_model.looks
    patient = trained(members, FAR)
    hasty = replace(patient, search_model=replace(patient.search_model, looks=early))
    later = in_time(door.members(3))
    found = [evaluate(later, policy).figures["systems"][-1] for policy in (patient, hasty)]
    assert found[0]["fpir"] <= FAR < found[1]["fpir"]
    assert found[1]["fnir"] <= found[0]["fnir"] + 0.05
