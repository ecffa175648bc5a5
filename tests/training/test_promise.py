"""The false-accept promise of whole models, measured by the engine on simulated crowds.

The safeguards overlap, so each test sets up the conditions in which only one of them can help.
"""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy.special import softmax

from crowds import Crowd, accepted, table_of
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT
from fusiond.config import Settings
from fusiond.engine.offline import decide
from fusiond.errors import InputError
from fusiond.evaluation.people import People
from fusiond.policy.combiners import Product
from fusiond.policy.model import Look, Model, Stage
from fusiond.policy.schema import Expert
from fusiond.tables.table import Table
from fusiond.training.ceiling import ceiling
from fusiond.training.folds import FOLDS, Folds
from fusiond.training.options import Options
from fusiond.training.train import train

FAR = 0.02


def trained(table, **options):
    options = {"far": FAR, "combiner": "linear", "pool": "mean"} | options
    return train(table, Settings(), Options(**options))


def policy_for(table, **options):
    return trained(table, **options).file.policy


def strangers(crowd):
    return replace(crowd, people=None, genuine=0, impostors=10_000).table(seed=1_000)


def shows_the_rate(errors):
    """Whether so few errors, among independent attempts, leave the margin that is promised."""
    each = np.arange(len(errors))
    return ceiling(errors.astype(float), People(each, each, each), FAR, 0.95) == 0


def without_first_expert(table):
    return table[table.batch.expert.codes != 0]


def test_sensors_that_fail_in_hard_conditions_do_not_raise_the_rate():
    crowd = Crowd(frames=4, lead=1.2, hard=0.2)
    policies = [policy_for(crowd.table(seed), min_experts=1, early=True) for seed in range(3)]
    assert all(policy.model.looks for policy in policies)
    assert np.mean([accepted(policy, strangers(crowd)).mean() for policy in policies]) <= FAR


@pytest.mark.slow
def test_the_served_model_itself_shows_the_rate_on_its_table():
    crowd = Crowd(genuine=60, lead=2.0, hard=0.2)
    for seed in range(10):
        table = crowd.table(seed)
        assert shows_the_rate(accepted(policy_for(table, min_experts=1), table)[crowd.genuine :])


@pytest.mark.slow
def test_so_does_a_stage_that_the_table_never_needed():
    crowd = Crowd(genuine=60, lead=2.0)
    for seed in range(10):
        table = crowd.table(seed)
        alone = accepted(policy_for(table, min_experts=1), without_first_expert(table))
        assert shows_the_rate(alone[crowd.genuine :])


def overfitted(scores, labels, far):
    """A network on many experts, which learns its table by heart. Only e0 may be missing."""
    experts = {f"e{n}": Expert(required=n > 0) for n in range(scores.shape[2])}
    settings = Settings(file=msgspec.structs.replace(Settings().file, experts=experts))
    options = Options(far=far, combiner="nonlinear", min_experts=1)
    return train(table_of(scores, labels), settings, options).file.policy


@pytest.mark.slow
def test_an_overfitted_stage_is_judged_on_people_that_it_has_not_seen():
    crowd = Crowd(genuine=300, impostors=300, experts=13, lead=0.5)
    alone = without_first_expert(strangers(crowd))
    rates = []
    for seed in range(3):
        scores = crowd.scores(np.random.default_rng(seed))
        # With e0 there are no errors, so the engine's run has nothing to correct.
        scores[: crowd.genuine, :, 0] += 10
        rates.append(accepted(overfitted(scores, crowd.labels, far=0.05), alone).mean())
    assert np.mean(rates) <= 0.05


@pytest.mark.slow
def test_so_is_the_whole_policy():
    crowd = Crowd(genuine=500, impostors=500, experts=25, lead=0.45, hard=0.2)

    def hard_by_a_little(crowd, seed):
        scores = crowd.scores(np.random.default_rng(seed))
        is_hard = np.isnan(scores[:, 0, 0])
        is_hard[: crowd.genuine] = False
        scores[is_hard] -= 0.7
        return scores

    new = replace(crowd, genuine=0, impostors=4_000)
    unseen = table_of(hard_by_a_little(new, 1_000), new.labels)
    policies = [overfitted(hard_by_a_little(crowd, n), crowd.labels, far=0.15) for n in range(3)]
    assert np.mean([accepted(policy, unseen).mean() for policy in policies]) <= 0.15


def look_once(monkeypatch, letting_in):
    """Makes training look after the first frame, with a bound that so many impostors pass."""

    def looks(fitted, promise):
        impostors = (fitted.data.target == 0).nonzero()[0]
        bound = np.quantile(fitted.final(impostors, level=0), 1 - letting_in)
        return (Look(0, accept_above=float(bound), reject_below=-1e9),)

    monkeypatch.setattr("fusiond.training.tasks.verification.early_looks", looks)


def test_early_looks_share_the_rate_with_a_window_that_ends_sooner(monkeypatch):
    look_once(monkeypatch, letting_in=FAR / 2)
    crowd = Crowd(frames=12, lead=1.5)
    scores = crowd.scores(np.random.default_rng(0))
    # At full length the same impostors pass as at the look, so the table shows no excess.
    scores[:, 3:] = scores[:, :1]
    policy = policy_for(table_of(scores, crowd.labels), early=True)
    cut_short = table_of(scores[:, :3], crowd.labels)
    assert shows_the_rate(accepted(policy, cut_short)[crowd.genuine :])


@pytest.mark.timeout(30)
def test_a_look_that_lets_in_too_many_is_raised(monkeypatch):
    look_once(monkeypatch, letting_in=3 * FAR)
    crowd = Crowd(frames=3, lead=1.5)
    assert accepted(policy_for(crowd.table(0), early=True), strangers(crowd)).mean() <= FAR


def test_a_window_between_two_levels_takes_the_stricter_threshold():
    stage = Stage((0,), Product((1.0,), (0.0,)), thresholds=(1.0, 3.0, 2.0))
    model = Model("likelihood_ratio", {}, levels=((1,), (4,), (8,)), stages=(stage,))
    count = np.array([[1, 2, 6, 8]])
    accept, _ = model.thresholds(np.zeros(4, int), count, count > 0)
    assert accept.tolist() == [1, 3, 3, 2]


def test_no_fold_is_fitted_on_the_people_whom_it_judges():
    claimed, real = np.divmod(np.arange(400), 20)
    folds = Folds.dealt(claimed, real, (claimed == real).astype(int), rarest=1)
    for fold in range(FOLDS):
        seen = {*claimed[folds.fitted_on(fold)], *real[folds.fitted_on(fold)]}
        judged = set(claimed[folds.judged_by(fold)])
        assert len(judged) == 5
        assert not seen & judged


def identities(seed, count):
    """Two experts and ten classes. In the hard fifth one is silent, and the other is guessing."""
    random = np.random.default_rng(seed)
    truth = np.arange(count) % 10
    is_hard = random.random(count) < 0.2
    logits = random.normal(size=(count, 2, 10)) + 3 * np.eye(10)[truth][:, None]
    logits[is_hard, 1] = random.normal(0, 2, (is_hard.sum(), 10))
    attempt = np.arange(count).repeat(2)
    batch = Batch(
        Coded([f"a{n}" for n in range(count)], attempt),
        Coded(["e0", "e1"], np.tile([0, 1], count)),
        np.full(2 * count, np.nan),
        softmax(logits, axis=2).reshape(-1, 10),
    )
    classes = tuple(f"p{n}" for n in range(10))
    table = Table(batch, classes, {"label": Coded(list(classes), truth[attempt])})
    return table[~is_hard[attempt] | (batch.expert.codes == 1)], truth


@pytest.mark.slow
@pytest.mark.parametrize("combiner", ["likelihood_ratio", "nonlinear"])
def test_identification_keeps_its_rate_when_sensors_fail_in_hard_conditions(combiner):
    new, truth = identities(1_000, 5_000)
    rates = []
    for seed in range(2):
        policy = policy_for(identities(seed, 600)[0], combiner=combiner, min_experts=1, far=0.03)
        decisions = decide(policy, new.batch)
        rates.append(((decisions.outcome == ACCEPT) & (decisions.winner != truth)).mean())
    assert np.mean(rates) <= 0.03


def test_identification_speaks_of_strangers_and_not_of_impostors():
    said = " ".join(trained(identities(0, 400)[0], min_experts=1, far=0.05).notes)
    assert "cannot turn away strangers" in said
    assert "impostor" not in said


def with_attacks(seed, attacks, lead):
    crowd = Crowd(lead=1.5)
    random = np.random.default_rng(seed)
    scores = np.concatenate([crowd.scores(random), random.normal(lead, 1, (attacks, 1, 2))])
    return table_of(scores, crowd.labels + ["attack"] * attacks)


def test_easy_attacks_do_not_dilute_the_impostors():
    policy = policy_for(with_attacks(0, attacks=9_000, lead=-3))
    assert accepted(policy, strangers(Crowd())).mean() <= FAR


def test_hard_attacks_count_toward_the_rate():
    policy = policy_for(with_attacks(0, attacks=1_000, lead=0.8))
    assert accepted(policy, with_attacks(1, attacks=1_000, lead=0.8))[400:].mean() <= FAR


def test_the_output_says_how_many_attacks_hide_among_the_impostors():
    table = with_attacks(0, attacks=40, lead=0.8)
    result = trained(table)
    let_in = accepted(result.file.policy, table)[-40:]
    assert let_in.mean() > FAR
    assert f"It accepts {let_in.sum()} of the table's 40 attacks" in " ".join(result.notes)


@pytest.mark.parametrize(("frames", "early"), [(1, False), (4, True)])
def test_evidence_that_favours_the_impostor_never_accepts(frames, early):
    crowd = Crowd(frames=frames, lead=6)
    policy = policy_for(crowd.table(0), early=early)
    assert accepted(policy, strangers(crowd)).mean() < FAR / 20
    assert accepted(policy, crowd.table(1))[: crowd.genuine].mean() > 0.99


def test_a_model_that_cannot_accept_is_refused():
    with pytest.raises(InputError, match=r"would accept only .* raise --far"):
        trained(Crowd(lead=0.3).table(0), far=0.001)


def test_two_imitators_are_refused_and_the_output_says_what_is_assumed():
    with pytest.raises(InputError, match="subject column has only 2"):
        trained(Crowd(people=2).table(0))
    assert "Only 6 people" in " ".join(trained(Crowd(people=6).table(0)).notes)
    assert "add a subject column" in " ".join(trained(Crowd().table(0)).notes)
    assert "subject" not in " ".join(trained(Crowd(people=50).table(0)).notes)


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("attacks_are_matched", [True, False])
def test_a_spoof_detector_need_not_have_scored_the_impostors(frames, attacks_are_matched):
    crowd = Crowd(frames=frames, lead=3)

    def attempts(seed):
        """e0 matches and e1 tells liveness. Impostors are alive, and attacks match well."""
        random = np.random.default_rng(seed)
        scores = crowd.scores(random)
        scores[crowd.genuine :, :, 1] += 4
        return np.concatenate([scores, random.normal([3, -3], 1, (400, frames, 2))])

    labels = np.array(crowd.labels + ["attack"] * 400)
    recorded = attempts(0)
    recorded[labels == "impostor", :, 1] = np.nan
    if not attacks_are_matched:
        recorded[labels == "attack", :, 0] = np.nan
    result = trained(table_of(recorded, labels), liveness=("e1",))
    assert "e1 has no score in 3,000 impostor windows" in " ".join(result.notes)
    let_in = accepted(result.file.policy, table_of(attempts(1), labels))
    assert let_in[labels == "impostor"].mean() <= FAR
    assert let_in[labels == "attack"].mean() <= FAR
    assert let_in[labels == "genuine"].mean() > 0.6


def test_rubbish_from_a_matcher_with_a_negative_weight_opens_nothing():
    crowd = Crowd(lead=0)
    random = np.random.default_rng(0)
    scores = crowd.scores(random) / 3 + random.normal(size=(3_400, 1, 1))
    scores[: crowd.genuine] += [1.5, 0.3]
    policy = policy_for(table_of(scores, crowd.labels), stolen_far=None)
    assert policy.model.not_monotonic_in == [1]
    new = table_of(np.array([[[1.5, 0.0]], [[0.0, -999.0]]]), ["genuine", "impostor"])
    assert accepted(policy, new).tolist() == [True, False]
