from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtr
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_curve

from commands import json_from, run, write_rows
from fusiond.evaluation import plots
from fusiond.evaluation.measures import Costs, Curve, act_dcf, cllr, threshold_at
from fusiond.evaluation.people import People
from fusiond.evaluation.systems import System
from fusiond.policy.pools import POOLS
from fusiond.policy.rules import RULES


@pytest.mark.parametrize("seed", range(20))
def test_the_curve_agrees_with_scikit_learns_when_scores_tie(seed):
    random = np.random.default_rng(seed)
    genuine, impostor = (random.normal(m, 2, random.integers(1, 80)).round() for m in (2, 0))
    truth = np.r_[np.ones(len(genuine)), np.zeros(len(impostor))]
    far, hit, _ = roc_curve(truth, np.r_[genuine, impostor], drop_intermediate=False)
    curve = Curve.of(genuine, impostor)
    assert curve.eer == pytest.approx(np.interp(0, far - (1 - hit), far))
    for limit in (0.02, 0.1, 0.3):
        assert curve.frr_at(limit) == pytest.approx(1 - hit[far <= limit].max())


def test_ties_fall_together_and_undecided_windows_are_never_accepted():
    tied = Curve.of(np.ones(4), np.ones(4))
    assert (tied.eer, tied.frr_at(0.5)) == (0.5, 1.0)
    assert Curve.of(np.array([1, 1, 1, -np.inf]), np.zeros(4)).frr_at(1.0) == 0.25
    assert cllr(np.zeros(3), np.zeros(5)) == pytest.approx(1)


def test_errors_of_one_person_give_a_wider_interval_than_the_same_spread_out():
    attempt = np.arange(1000)
    people = People(attempt // 20, attempt // 20, attempt)
    together, spread = people.interval(attempt < 20), people.interval(attempt % 50 == 0)
    assert together[0] < spread[0] < 0.02 < spread[1] < together[1] / 2


def test_rates_are_counted_by_hand(tmp_path):
    scores = {
        "genuine": [0.9, 0.8, 0.5, ""],
        "impostor": [0.1, 0.2, 0.3, 0.4, 0.7],
        "attack": [0.9, 0.2],
    }
    rows = [
        {"label": label, "site": "<b>$x" if n else "a", "face": s}
        for label in scores
        for n, s in enumerate(scores[label])
    ]
    table = write_rows(tmp_path / "t.csv", rows)
    figures = json_from("eval", table, "--by", "Site", "--report", tmp_path / "r.html")
    policy = figures["systems"][-1]
    assert (policy["far"], policy["frr"], policy["attack_accept_rate"]) == (0.2, 0.5, 0.5)
    assert policy["undecided"] == pytest.approx(1 / 11)
    assert (figures["groups"]["a"][-1]["frr"], figures["groups"]["<b>$x"][-1]["far"]) == (0, 0.25)
    page = (tmp_path / "r.html").read_text()
    assert ("&lt;b&gt;$x" in page, "<b>" in page, "://" in page) == (True, False, False)
    assert "20% (" in run("eval", table).stdout


def test_identification_has_accuracy_and_a_confusion_matrix(tmp_path):
    cases = [("ann", 0.9), ("Ann", 0.2), ("bo", 0.1), ("bo", 0.5)]
    rows = [
        {"label": who, "a:ann": p, "a:bo": 1 - p, "b:ann": p, "b:bo": 1 - p} for who, p in cases
    ]
    figures = json_from(
        "eval", write_rows(tmp_path / "t.csv", rows), "--report", tmp_path / "r.html"
    )
    assert figures["systems"][-1]["accuracy"] == 0.5
    assert figures["confusion"] == {"classes": ["ann", "bo"], "counts": [[1, 1, 0], [0, 1, 1]]}


@pytest.mark.parametrize("seed", range(10))
def test_costs_and_thresholds_agree_with_plain_arithmetic(seed):
    random = np.random.default_rng(seed)
    genuine, impostor = (random.normal(m, 3, random.integers(5, 200)).round() for m in (4, -2))
    share, miss, false_accept = random.choice([0.01, 0.5, 0.9]), 10, 2
    costs = Costs(share, miss, false_accept)

    def cost(threshold):
        misses = share * miss * np.mean(genuine <= threshold)
        accepts = (1 - share) * false_accept * np.mean(impostor > threshold)
        return (misses + accepts) / min(share * miss, (1 - share) * false_accept)

    curve = Curve.of(genuine, impostor)
    assert curve.min_dcf(costs) == pytest.approx(min(map(cost, range(-30, 30))))
    bayes = np.log((1 - share) * false_accept / (share * miss))
    assert act_dcf(genuine, impostor, costs) == pytest.approx(cost(bayes))
    lowest = min(t for t in range(-30, 30) if np.mean(impostor > t) <= 0.2)
    assert threshold_at(impostor, 0.2) == lowest

    scores = np.r_[genuine, impostor]
    truth = np.arange(len(scores)) < len(genuine)
    weight = np.where(truth, 0.5 / len(genuine), 0.5 / len(impostor))
    best = IsotonicRegression().fit(scores, truth, weight).predict(scores)
    assert curve.min_cllr == pytest.approx(-weight @ np.log2(np.where(truth, best, 1 - best)))
    assert curve.min_cllr <= cllr(genuine, impostor)


def test_attacks_are_counted_apart_and_by_type(tmp_path):
    scores = {
        ("genuine", ""): [0.9, 0.8, 0.7, 0.45],
        ("impostor", ""): [0.1, 0.2, 0.3, 0.4],
        ("attack", "print"): [0.95, 0.1, 0.1, 0.1],
        ("attack", "mask"): [0.95, 0.95],
    }
    rows = [
        {"label": label, "attack_type": kind, "face": score}
        for (label, kind), some in scores.items()
        for score in some
    ]
    table = write_rows(tmp_path / "t.csv", rows)
    face = json_from("eval", table)["systems"][0]
    assert (face["eer"], face["attack_eer"], face["pooled_eer"]) == pytest.approx((0, 0.5, 0.3))
    assert {name: found["apcer"] for name, found in face["attack_types"].items()} == {
        "mask": 1,
        "print": 0.25,
    }
    assert (face["apcer"], face["bpcer"], face["attack_accept_rate"]) == (1, 0.25, 0.5)
    assert "APCER by type" in run("eval", table).stdout


def distances(tmp_path):
    own = np.arange(1500) % 5 == 0
    random = np.random.default_rng(0)
    face = random.normal(np.where(own, 640, 700), 20)
    rows = [
        {"label": int(label), "face": score, "lux": lux}
        for label, score, lux in zip(own, face, random.random(1500), strict=True)
    ]
    return write_rows(tmp_path / "t.csv", rows), face[~own]


def test_an_expert_keeps_its_row_and_its_units_beside_any_model(tmp_path):
    table, impostors = distances(tmp_path)
    given = (table, "--ignore", "lux", "--far", 0.02)
    (alone,) = json_from("eval", *given)["systems"]
    assert np.mean(impostors < alone["threshold_at_far"]["0.02"]) == 0.02
    rows = []
    for combiner in ("linear", "likelihood_ratio"):
        run("train", *given, "--combiner", combiner, "-o", tmp_path / "m.json")
        figures = json_from("eval", *given, "--model", tmp_path / "m.json")
        rows.append(figures["systems"][0])
        let_in = np.mean(impostors < figures["model_threshold"]["threshold"])
        assert let_in == figures["systems"][-1]["far"]
    assert rows[0] == rows[1]
    assert rows[0]["eer"] == alone["eer"]


def test_a_vendors_threshold_is_measured_in_its_own_units(tmp_path):
    table, impostors = distances(tmp_path)
    (tmp_path / "c.toml").write_text('[experts.face]\ninput = "distance"\nthreshold = 660.0')
    face, policy = json_from("eval", table, "-c", tmp_path / "c.toml")["systems"]
    assert face["threshold"] == 660
    assert face["far"] == policy["far"] == np.mean(impostors < 660)


def test_many_numbers_are_grouped_in_quarters(tmp_path):
    table, _ = distances(tmp_path)
    groups = json_from("eval", table, "--by", "lux")["groups"]
    assert [round(float(name.split()[-1]) * 4) for name in groups] == [1, 2, 3, 4]
    assert list(json_from("eval", table, "--by", "label")["groups"]) == ["0", "1"]


def test_a_person_is_one_group_however_they_are_spelt(tmp_path):
    claims = ["Jos\u00e9", "Jose\u0301", "JOS\u00c9", "bo"]
    rows = [
        {"claim": claim, "label": label, "face": face}
        for claim in claims
        for label, face in (("genuine", 0.9), ("impostor", 0.2))
    ]
    counts = json_from("eval", write_rows(tmp_path / "t.csv", rows), "--by", "claim")[
        "group_counts"
    ]
    assert {name: own["windows"] for name, own in counts.items()} == {claims[0]: 6, "bo": 2}


def test_the_plots_mark_the_threshold_the_operating_point_and_the_rate():
    measure = np.linspace(-1, 1, 100)
    genuine = np.arange(100) % 10 < np.arange(100) / 10
    system = System("model", "model", measure, ~np.isfinite(measure), None, measure > 0.2)
    det, scores = Figure().subplots(2)
    plots.det([system], genuine, ~genuine, 0.01, det)
    _, asked, point = det.lines
    assert ndtr(asked.get_xdata()[0]) == pytest.approx(0.01)
    rates = [(measure > 0.2)[~genuine].mean(), (measure <= 0.2)[genuine].mean()]
    assert ndtr(point.get_xydata()[0]) == pytest.approx(rates)
    plots.distribution(replace(system, threshold=0.2, direction=-1), {"a": genuine}, "", scores)
    assert scores.lines[0].get_xdata()[0] == -0.2


def test_a_new_rule_and_pool_are_measured_with_no_other_edit(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, "another", RULES["max"])
    monkeypatch.setitem(POOLS, "another", POOLS["max"])
    rows = [
        {"attempt": label, "label": label, "a": score, "b": score}
        for label, scores in ((1, (0.1, 0.7)), (0, (0.1, 0.3)))
        for score in scores
    ]
    (tmp_path / "c.toml").write_text('[fusion]\npool = "another"')
    figures = json_from("eval", write_rows(tmp_path / "t.csv", rows), "-c", tmp_path / "c.toml")
    assert {s["name"]: s["frr"] for s in figures["systems"]}["another"] == 0
