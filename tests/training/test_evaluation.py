import numpy as np
import pytest
from sklearn.metrics import roc_curve

from commands import json_from, run, write_rows
from fusiond.evaluation.measures import Curve, cllr
from fusiond.evaluation.people import People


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
