"""The ceiling on strangers, in each way that a door can differ from its training.

Each trap is tried with its guard, and then without, to show that the guard is what holds.
"""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT, Reason
from fusiond.config import with_defaults
from fusiond.engine.offline import decide
from fusiond.errors import InputError
from fusiond.evaluation.visitors import Visitors
from fusiond.fusion.search.evidence import Entries
from fusiond.policy.combiners import UNBOUNDED
from fusiond.policy.search_model import ListScale, Rung
from fusiond.tables.table import Table
from fusiond.training.search import ceiling, gains, limits
from fusiond.training.tasks import search
from galleries import Door, accepted, claiming
from galleries import trained_unguarded as trained

FAR = 0.05
STRANGERS = 2_000


def with_scales(policy, change):
    model = policy.search_model
    scales = {name: replace(scale, **change(scale)) for name, scale in model.scales.items()}
    return replace(policy, search_model=replace(model, scales=scales))


def with_limits(policy, change):
    model = policy.search_model
    return replace(policy, search_model=replace(model, limits=tuple(map(change, model.limits))))


def door_and_policy(members=120, visits=5, **settings):
    door = Door.of(0, members, **settings)
    return door, trained(door.members(visits), FAR)


@pytest.fixture(scope="module")
def steady():
    return door_and_policy()


@pytest.fixture(scope="module")
def changeable():
    """Conditions move all of a visit's scores together, so the model judges by the lead."""
    return door_and_policy(conditions=0.3)


def assert_guarded(policy, unguarded, strangers):
    assert accepted(policy, strangers) <= FAR
    assert accepted(unguarded, strangers) > 1.2 * FAR


def test_members_alone_teach_it_to_refuse_strangers_and_false_claims(steady):
    door, policy = steady
    strangers = door.strangers(STRANGERS)
    assert FAR / 5 < accepted(policy, strangers) <= FAR
    assert FAR / 5 < accepted(policy, claiming(strangers, ["p1", "p2"] * 1000)) <= FAR
    assert accepted(policy, door.members(2)) > 0.9


def test_impostors_who_stay_on_their_own_lists_would_flatter_it(changeable, monkeypatch):
    door, policy = changeable

    def limits_with_visitors_as_rivals(policy, examples):
        class OthersOnly(Entries):
            @classmethod
            def join(cls, parts):
                entries = Entries.join(parts)
                return entries[entries.person != examples.visitors.subject[entries.window]]

        monkeypatch.setattr(gains, "Entries", OthersOnly)
        return limits.all_limits(policy, dataclasses.replace(examples, strangers=examples.members))

    monkeypatch.setattr(search, "all_limits", limits_with_visitors_as_rivals)
    monkeypatch.setattr(search, "certified", lambda policy, _: policy)
    assert_guarded(policy, trained(door.members(5), FAR), door.strangers(STRANGERS))


def test_a_list_is_judged_no_deeper_than_a_struck_one_went():
    door, policy = door_and_policy(conditions=0.3, listed=3, noise=0.3)
    deeper = with_scales(policy, lambda scale: {"depth": scale.depth + 1})
    strangers = door.strangers(STRANGERS)
    assert policy.search_model.scales["face"].depth == 2
    assert accepted(policy, strangers) <= FAR
    assert accepted(deeper, strangers) > 1.5 * accepted(policy, strangers)


def test_the_weak_rivals_of_a_small_gallery_earn_nothing(changeable):
    door, policy = changeable
    never_smaller = with_scales(policy, lambda _: {"gallery": 1.0})
    assert_guarded(policy, never_smaller, door.with_gallery(12).strangers(STRANGERS))


@pytest.mark.parametrize("size", [1, 3, 40, 62, 90])
def test_every_smaller_gallery_keeps_the_rate(changeable, size):
    door, policy = changeable
    strangers = door.with_gallery(size).strangers(STRANGERS)
    assert accepted(policy, strangers) <= FAR
    assert accepted(policy, claiming(strangers, ["p0"] * STRANGERS)) <= FAR


def test_a_larger_gallery_gets_a_higher_threshold_and_then_none(steady):
    door, policy = steady
    largest = policy.largest_gallery
    # Stronger rivals would pass for good conditions, whose guard would hide this one.
    policy = with_scales(policy, lambda _: {"high": UNBOUNDED})
    flat = with_limits(
        policy, lambda own: replace(own, search=(Rung(largest, own.search[0].threshold),))
    )
    assert_guarded(policy, flat, door.with_gallery(600).strangers(STRANGERS))
    decisions = decide(policy, door.with_gallery(largest + 1).strangers(20).batch)
    assert set(decisions.reason) == {Reason.NOT_TRAINED}


def test_good_conditions_that_raise_every_score_admit_no_more():
    door, policy = door_and_policy(conditions=0.05)
    trusting = with_scales(policy, lambda _: {"high": UNBOUNDED})
    assert_guarded(policy, trusting, door.but(lift=0.3).strangers(STRANGERS))


@pytest.mark.parametrize("listed", [2, 4, 100])
def test_lists_of_any_length_keep_the_rate_and_still_find_members(steady, listed):
    door, policy = steady
    assert accepted(policy, door.but(listed=listed).strangers(STRANGERS)) <= FAR
    assert accepted(policy, door.but(listed=listed).members(2)) > 0.7


@pytest.fixture(scope="module")
def even():
    """One matcher whose conditions never changed, so that the model goes by scores alone."""
    random = np.random.default_rng(0)
    return random, trained(normal_lists(random, 1200, lead=5.5), FAR)


def normal_lists(random, visits, lead=0.0, rise=0.0, gallery=60, listed=10, stale=0):
    """The last `stale` people's templates are another network's, and score far less."""
    who = np.arange(visits) % gallery
    scores = random.normal(rise, 1, (visits, gallery))
    scores[np.arange(visits), who] += lead
    scores[:, gallery - stale :] -= 30
    best = (-scores).argsort(axis=1)[:, :listed]
    names = [f"p{number}" for number in range(gallery)]
    batch = Batch(
        attempt=Coded([f"visit-{number}" for number in range(visits)], np.arange(visits)),
        expert=Coded(["face"], np.zeros(visits, np.int32)),
        score=np.full(visits, np.nan),
        gallery=np.full(visits, float(gallery)),
        candidate=Coded(names, best.astype(np.int32)),
        candidate_score=np.take_along_axis(scores, best, axis=1),
    )
    return Table(batch, facts={"subject": Coded(names, who)})


@pytest.mark.parametrize("rise", [0.2, 0.5, 1, 4])
@pytest.mark.parametrize(("gallery", "listed"), [(60, 10), (60, 2), (20, 10), (5, 10), (2, 10)])
def test_no_rise_in_every_score_breaks_the_rate(even, rise, gallery, listed):
    random, policy = even
    strangers = normal_lists(random, STRANGERS, rise=rise, gallery=gallery, listed=listed)
    assert accepted(policy, strangers) <= FAR
    assert accepted(policy, claiming(strangers, ["p0"] * STRANGERS)) <= FAR


def multiplied(table, factor):
    batch = dataclasses.replace(table.batch, candidate_score=factor * table.batch.candidate_score)
    return dataclasses.replace(table, batch=batch)


@pytest.fixture(scope="module")
def positive():
    """Strangers score well above 0, as with most similarities."""
    return trained(normal_lists(np.random.default_rng(0), 1200, lead=5.5, rise=2), FAR)


@pytest.mark.parametrize("factor", [1.25, 1.5, 2])
def test_scores_that_rise_in_proportion_keep_strangers_near_the_rate(positive, factor):
    random = np.random.default_rng(1)
    strangers = multiplied(normal_lists(random, STRANGERS, rise=2), factor)
    unshortened = with_scales(positive, lambda _: {"stretch": None})
    assert accepted(positive, strangers) < 1.5 * FAR < accepted(unshortened, strangers)
    assert accepted(positive, multiplied(normal_lists(random, 300, 5.5, rise=2), factor)) > 0.8


def test_an_equal_rise_is_seldom_taken_for_a_stretch(even):
    _, policy = even
    members = normal_lists(np.random.default_rng(1), 400, lead=5.5, rise=3)
    by_height = with_scales(policy, lambda scale: {"stretch": replace(scale.stretch, width=None)})
    assert accepted(policy, members) > 0.7
    assert accepted(by_height, members) < 0.2


def test_distances_that_shrink_in_proportion_keep_the_rate():
    random = np.random.default_rng(0)
    policy = trained(multiplied(normal_lists(random, 1200, lead=5.5, rise=-12), -1), FAR)
    assert policy.experts["face"].input == "distance"
    for factor in (1, 0.9, 0.8, 0.5):
        strangers = multiplied(normal_lists(random, STRANGERS, rise=-12), -factor)
        assert accepted(policy, strangers) <= FAR


def test_a_model_for_steady_conditions_does_not_survive_a_rise():
    random = np.random.default_rng(0)
    policy = trained(normal_lists(random, 1200, lead=5.5), FAR, steady=True)
    assert accepted(policy, normal_lists(random, STRANGERS)) <= FAR
    assert accepted(policy, normal_lists(random, STRANGERS, rise=0.35)) > 1.2 * FAR


def test_a_matcher_whose_leads_say_nothing_trains_only_for_steady_conditions():
    random = np.random.default_rng(0)
    table = normal_lists(random, 600, lead=6, gallery=30)
    # On each list, all but the best two fall away by any amount.
    table.batch.candidate_score[:, 2:] -= random.exponential(30, (600, 1))
    with pytest.raises(InputError, match="--steady"):
        trained(table, FAR)
    assert accepted(trained(table, FAR, steady=True), table) > 0.5


def test_the_weak_rivals_of_a_tiny_gallery_are_credited_with_what_they_lack(even):
    random, policy = even
    uncredited = with_scales(policy, lambda _: {"spread": 0.0})
    assert_guarded(policy, uncredited, normal_lists(random, STRANGERS, rise=3, gallery=3))
    assert accepted(policy, normal_lists(random, 300, lead=5.5, gallery=3)) > 0.8


def test_a_list_of_one_cannot_show_a_rise_and_accepts_nobody(even):
    random, policy = even
    decisions = decide(policy, normal_lists(random, 50, lead=5.5, listed=1).batch)
    assert set(decisions.reason) == {Reason.TOO_FEW_EXPERTS}
    assert decisions.gated.all()
    as_released = with_scales(policy, lambda _: {"rise_proof": False})
    assert accepted(as_released, normal_lists(random, 200, rise=1, listed=1)) > 4 * FAR


@pytest.mark.parametrize("stale", [52, 55, 58, 59])
def test_stale_templates_are_no_rivals(even, stale):
    random, policy = even
    believing = with_scales(policy, lambda _: {"lowest": -UNBOUNDED})
    assert_guarded(policy, believing, normal_lists(random, STRANGERS, rise=3, stale=stale))


def test_one_stale_template_shuts_nobody_else_out(even):
    random, policy = even
    assert accepted(policy, normal_lists(random, 400, lead=5.5, gallery=8, stale=1)) > 0.75


def test_a_window_of_few_frames_is_held_to_its_own_threshold():
    door, policy = door_and_policy(visits=3, frames=4, noise=0.2, frame_noise=0.9)
    trusting = with_scales(policy, lambda _: {"few_frames": 1, "many_frames": 1})
    assert_guarded(policy, trusting, door.but(frames=1).strangers(STRANGERS))


def test_a_matcher_that_changes_its_scale_admits_nobody(steady):
    door, policy = steady
    strangers = door.but(listed=2).strangers(200).batch
    percentages = dataclasses.replace(strangers, candidate_score=100 * strangers.candidate_score)
    assert set(decide(policy, percentages).reason) == {Reason.TOO_FEW_EXPERTS}


@pytest.mark.slow
def test_few_people_who_come_often_count_as_few(monkeypatch):
    def trainings_over_the_rate():
        doors = (Door.of(seed, 30, noise=0.2) for seed in range(20))
        # The allowance for better conditions would hide this one.
        models = ((d, trained(d.members(20), FAR, steady=True)) for d in doors)
        return sum(accepted(policy, d.strangers(1000)) > FAR for d, policy in models)

    assert trainings_over_the_rate() <= 2
    monkeypatch.setattr(ceiling.Ceiling, "_clustering", lambda *_: 1.0)
    assert trainings_over_the_rate() >= 5


def test_the_engine_raises_thresholds_that_its_own_errors_show_to_be_low(monkeypatch):
    def too_low(policy, examples):
        return tuple(
            replace(own, claim=0.0, search=(Rung(120, 0.0),))
            for own in limits.all_limits(policy, examples)
        )

    monkeypatch.setattr(search, "all_limits", too_low)
    door, policy = door_and_policy()
    strangers = door.strangers(STRANGERS)
    assert 0 < accepted(policy, strangers) <= FAR
    assert accepted(policy, claiming(strangers, ["p1", "p2"] * 1000)) <= FAR


@pytest.mark.slow
def test_strangers_who_follow_members_at_one_door_get_in_no_more_often():
    """An accept decides when the next window opens, and which frames it loses."""
    frames = 32  # it takes eight poor ones to show that the member has gone
    door, policy = door_and_policy(visits=3, frames=3, noise=0.4, frame_noise=0.4)
    door = door.but(frames=frames)
    policy = replace(policy, window=replace(policy.window, seconds=1.5, cooldown_seconds=0.25))
    members = door.members(8).batch
    turns = len(members.attempt.names)
    both = Batch.join([members, door.strangers(turns).batch])
    # Each stands there for 4 seconds, and the next steps up at once.
    visit = both.attempt.codes
    began = 8.0 * (visit % turns) + np.where(visit >= turns, 4.0, 0.0)
    time = began + 4.0 / frames * (np.arange(len(both)) % frames)
    doors = Coded([f"door-{n}" for n in range(turns // 10)], visit % turns // 10)
    stream = dataclasses.replace(both, attempt=doors, time=time)[time.argsort(kind="stable")]

    decisions = decide(with_defaults(policy), stream)
    all_theirs = (decisions.start % 8 >= 4) & (decisions.start % 8 <= 6.5)
    assert all_theirs.sum() > turns / 2
    assert (decisions.outcome[decisions.start % 8 < 1] == ACCEPT).mean() > 0.5
    assert (decisions.outcome[all_theirs] == ACCEPT).mean() <= FAR


def test_a_small_gallery_does_not_hide_good_conditions(monkeypatch):
    door, policy = door_and_policy(members=60, visits=10)
    small = door.with_gallery(25)
    strangers = small.but(lift=0.4).strangers(STRANGERS)
    assert accepted(policy, strangers) <= FAR
    assert accepted(policy, small.members(10)) > 0.9
    monkeypatch.setattr(ListScale, "_strong_references", lambda *_: -np.inf)
    assert accepted(policy, strangers) > 3 * FAR


def test_trials_with_no_gain_do_not_make_the_tail_look_light():
    people = 400
    each = np.arange(people)
    visitors = Visitors(each, each, each >= 0, each < 0, visit=each, person=each)
    # A tenth have a gain, with a mean of 1. So 5% are past log 2.
    gain = np.maximum(-np.log((each + 0.5) / people / 0.1), 0)
    trials = ceiling.Trials(np.ones(people, int), gain, each, np.full(people, -1), np.ones(people))
    assert ceiling.Ceiling(trials, visitors, 0.95)._by_people(FAR) > np.log(2) + 0.25
