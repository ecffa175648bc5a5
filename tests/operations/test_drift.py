"""The drift test keeps quiet on any mix of healthy attempts, and sees a matcher that has moved."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from scipy.stats import chi2

from commands import ROOT
from fusiond.columns.batch import Batch, Coded
from fusiond.config import Settings
from fusiond.policy.model_file import read_model
from fusiond.policy.profile import Profile
from fusiond.server.monitoring.experts import ExpertFigures
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.train import train
from galleries import Door, trained

ALERT = 6
IDS = count()


def attempts(scores, expert="face", frames=1):
    ids = Coded.of([str(next(IDS)) for _ in scores])[np.arange(len(scores)).repeat(frames)]
    return Batch(ids, Coded.of([expert] * len(ids.codes)), np.repeat(scores, frames))


def drawn(seed, share, size=500):
    random = np.random.default_rng(seed)
    return random.normal(np.where(random.random(size) < share, 10, 15))


def readings(policy, *batches, pause=0.0):
    figures = ExpertFigures(policy, 0.0)
    for number, batch in enumerate(batches):
        figures.add(batch, number * pause)
        figures.tick(number * pause + 1e-3)
    return figures.drift.readings()


@pytest.fixture(scope="module")
def policy():
    scores = np.r_[drawn(0, 0, 1_000), drawn(1, 1, 3_000)]
    labels = Coded.of(["genuine"] * 1_000 + ["impostor"] * 3_000)
    table = Table(attempts(scores), facts={"label": labels})
    return train(table, Settings(), Options(far=0.01, combiner="linear", pool="mean")).file.policy


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
def test_a_shift_shows_at_any_share_of_impostors_and_health_does_not(policy, share):
    healthy = attempts(drawn(2, share))
    # It takes a false-accept rate of 0.1% to 0.5%, twice over.
    shifted = attempts(drawn(3, share) + 1.03)
    assert readings(policy, healthy)["face"].evidence < 2
    assert readings(policy, healthy, shifted)["face"].evidence > ALERT
    assert readings(policy, shifted, attempts(drawn(4, share)))["face"].evidence < 2


def test_a_small_training_sample_is_allowed_for():
    random = np.random.default_rng(0)
    truth = np.array([[0.02, 0.08, 0.2, 0.3, 0.4], [0.5, 0.3, 0.15, 0.04, 0.01]])
    told = []
    untold = []
    for _ in range(100):
        shares = tuple(map(tuple, random.multinomial(60, truth) / 60))
        counts = random.multinomial(500, [[1, 0], [0.7, 0.3], [0, 1]] @ truth).astype(float)
        for found, trials in ((told, 60.0), (untold, 1e9)):
            profile = Profile((1.0, 2.0, 3.0, 4.0), shares, (trials, trials))
            found.extend(profile.misfit(counts).deviance > chi2.isf(0.05, profile.freedom))
    assert np.mean(told) < 0.08 < 0.5 < np.mean(untold)


def test_frames_and_a_long_session_count_as_the_one_person_they_are(policy):
    assert readings(policy, attempts(drawn(5, 0.1, 100), frames=30))["face"].evidence < 2
    session = [attempts([12.5])] * 200
    assert readings(policy, *session, pause=1.0) == {}
    assert readings(policy, *session, pause=600.0)["face"].evidence > ALERT


def test_people_at_one_door_each_count(policy):
    door = attempts([12.5])
    visits = [replace(door, claim=Coded.of([f"p{number}"])) for number in range(60)]
    assert readings(policy, *visits)["face"].evidence > ALERT


def test_a_search_drifts_with_its_scores_and_not_with_its_visitors_or_gallery():
    door = Door.of(1, 100)
    policy = trained(door.members(3))

    def evidence(table):
        return readings(policy, table.batch)["face"].evidence

    grown = door.with_gallery(150)
    assert max(map(evidence, [door.members(5), door.strangers(500), grown.members(3)])) < ALERT
    assert evidence(door.but(lift=0.05).members(5)) > ALERT


def test_a_released_model_still_shows_a_gross_change():
    models = map(read_model, sorted((ROOT / "tests/golden/v1/stores").glob("*/model.json")))
    policy = next(m.policy for m in models if m.policy.model and m.policy.model.scales)
    name, profile = next(iter(policy.model.profiles.items()))
    assert not profile.trials
    places = [*profile.edges, profile.edges[-1] + 1e-3]
    usual = np.repeat(places, (250 * np.sum(profile.shares, axis=0)).round().astype(int))
    usual = np.random.default_rng(0).permutation(usual)

    def evidence(scores):
        batch = replace(attempts(scores, name), density=np.ones(len(scores)))
        return readings(policy, batch)[name].evidence

    assert evidence(usual) < 1 < ALERT < evidence(np.full(500, profile.edges[4]))
