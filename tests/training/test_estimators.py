import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from commands import rows_from
from fusiond.errors import InputError
from fusiond.estimators import RuleFusion, TrainedFusion
from fusiond.policy.model_file import ModelFile, write_model
from galleries import Door, trained
from populations import trials

EXPERTS = ["face", "voice", "finger"]


def test_an_estimator_decides_as_its_saved_model_does(tmp_path):
    train, test = pd.DataFrame(trials(0)), pd.DataFrame(trials(1, 15))
    test.loc[::7, "voice"] = np.nan
    fusion = TrainedFusion(far=0.02, min_experts=2)
    fusion.fit(train[EXPERTS], train.label == "genuine", claim=train.claim, subject=train.subject)
    pickle.loads(pickle.dumps(fusion)).save(tmp_path / "m.json")
    test.to_csv(tmp_path / "t.csv", index=False)
    decisions = rows_from("replay", tmp_path / "t.csv", "--model", tmp_path / "m.json")
    accepted = [d["outcome"] == "accept" for d in decisions]
    assert fusion.predict(test[EXPERTS]).tolist() == accepted
    assert (fusion.decision_function(test[EXPERTS]) > 0).tolist() == accepted
    assert fusion.llr(test[EXPERTS]).tolist() == [float(d["llr"]) for d in decisions]
    with pytest.raises(ValueError, match="in that order"):
        fusion.predict(test[EXPERTS[::-1]])


def test_labels_whose_order_would_swap_the_classes_are_read_by_name():
    data = pd.DataFrame(trials(0))
    fusion = TrainedFusion(far=0.02).fit(data[EXPERTS], data.label)
    assert (fusion.predict(data[EXPERTS])[data.label == "impostor"] == "genuine").mean() <= 0.02
    genuine = fusion.predict_proba(data[EXPERTS])[:, list(fusion.classes_).index("genuine")]
    assert genuine[data.label == "genuine"].mean() > 0.8


def test_they_work_in_model_selection_on_scores_and_posteriors():
    data = pd.DataFrame(trials(0)).sample(frac=1, random_state=0)
    search = GridSearchCV(
        TrainedFusion(far=0.05), {"combiner": ["linear", "error_weights"]}, scoring="roc_auc", cv=2
    )
    assert search.fit(data[EXPERTS].to_numpy(), data.label == "genuine").best_score_ > 0.98
    random, y = np.random.default_rng(0), np.arange(300) % 3
    odds = np.exp(random.normal(size=(300, 4, 3)) + 1.5 * np.eye(3)[y][:, None])
    for fusion in (RuleFusion("product"), TrainedFusion()):
        assert cross_val_score(fusion, odds / odds.sum(2, keepdims=True), y, cv=2).min() > 0.9


def test_a_fixed_rule_is_its_equation():
    scores = np.array([[0.9, 0.3], [0.2, 0.4], [0.9, np.nan]])
    fusion = RuleFusion(weights=[3, 1]).fit(scores, [1, 0, 1])
    assert fusion.predict_proba(scores)[:2, 1] == pytest.approx([0.75, 0.25])
    assert fusion.predict(scores).tolist() == [1, 0, 0]


def two_classes(genuine, other):
    is_genuine = np.arange(1200) % 3 == 0
    X = np.random.default_rng(0).normal(size=(1200, 2)) + 2 * is_genuine[:, None]
    return X, np.where(is_genuine, genuine, other)


@pytest.mark.parametrize(
    ("genuine", "other", "named"),
    [
        ("bonafide", "spoof", None),
        ("Live", "fake", None),
        ("target", "non-target", None),
        ("owner", "stranger", None),
        (1, -1, None),
        (0, 1, 0),
        ("ann", "bo", "ann"),
    ],
)
def test_the_ceiling_bounds_the_class_that_is_not_genuine(genuine, other, named):
    X, y = two_classes(genuine, other)
    fusion = TrainedFusion("linear", far=0.02, genuine=named, stolen_far=None).fit(X, y)
    said = fusion.predict(X)
    assert (said[y == other] == genuine).mean() <= 0.02
    assert (said[y == genuine] == genuine).mean() > 0.5
    assert (fusion.classes_[(fusion.decision_function(X) > 0).astype(int)] == said).all()
    rule = RuleFusion(genuine=named).fit(X, y)
    assert rule.predict([[0.99, 0.99], [0.01, 0.01]]).tolist() == [genuine, other]


@pytest.mark.parametrize("names", [("ann", "bo"), (1, 2), ("impostor", "spoof")])
@pytest.mark.parametrize("estimator", [RuleFusion, TrainedFusion])
def test_classes_that_leave_it_in_doubt_are_refused(estimator, names):
    with pytest.raises(ValueError, match="name it with genuine="):
        estimator().fit(*two_classes(*names))


@pytest.mark.parametrize(
    ("fusion", "named"),
    [
        (TrainedFusion(far=0), "far must be"),
        (TrainedFusion(far=5), "far must be"),
        (TrainedFusion(far="1%"), "far must be"),
        (TrainedFusion(far=float("nan")), "far must be"),
        (TrainedFusion(confidence=95), "confidence must be"),
        (TrainedFusion(min_experts=0), "min_experts must be"),
        (TrainedFusion(min_experts=1.5), "min_experts must be"),
        (TrainedFusion(combiner="linaer"), "did you mean 'linear'"),
        (TrainedFusion(liveness="alive"), "no expert 'alive'"),
        (TrainedFusion(genuine="ann"), "genuine is 'ann'"),
        (RuleFusion(rule="summ"), "did you mean 'sum'"),
        (RuleFusion(threshold=2), "threshold"),
        (RuleFusion(weights=[1, 2, 3]), "weights needs 2"),
        (RuleFusion(weights=[1, -1]), "weight must be"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_nothing_fitted(fusion, named):
    X, y = two_classes(True, False)
    with pytest.raises(ValueError, match=named):
        fusion.fit(X, y)
    with pytest.raises(NotFittedError):
        fusion.predict(X)


def test_a_loaded_model_keeps_the_columns_and_the_decisions(tmp_path):
    X, y = two_classes("genuine", "impostor")
    frame = pd.DataFrame(X * [1, 10], columns=["voice", "face"])
    fusion = TrainedFusion("linear", far=np.float32(0.02), min_experts=np.int64(2)).fit(frame, y)
    fusion.save(tmp_path / "m.json")
    loaded = TrainedFusion.load(tmp_path / "m.json")
    assert list(loaded.feature_names_in_) == list(fusion.feature_names_in_) == ["voice", "face"]
    assert (loaded.predict(frame.to_numpy()) == (fusion.predict(frame) == "genuine")).all()
    in_words = TrainedFusion.load(tmp_path / "m.json", classes=fusion.classes_)
    assert (in_words.predict_proba(frame) == fusion.predict_proba(frame)).all()
    assert not hasattr(fusion.fit(X, y), "feature_names_in_")


def test_a_loaded_identification_model_keeps_its_classes(tmp_path):
    y = np.array(["cy", "ann", "bo"] * 50)
    odds = np.exp(np.random.default_rng(0).normal(size=(150, 2, 3)))
    odds[np.arange(150), :, np.unique(y, return_inverse=True)[1]] *= 9
    X = odds / odds.sum(2, keepdims=True)
    TrainedFusion("linear").fit(X, y).save(tmp_path / "m.json")
    assert TrainedFusion.load(tmp_path / "m.json").score(X, y) > 0.9


def test_loading_a_search_model_is_refused_by_name(tmp_path):
    policy = trained(Door.of(0, 30, noise=0.2).members(4))
    write_model(ModelFile(policy, timed=False), tmp_path / "m.json")
    with pytest.raises(InputError, match="candidate lists"):
        TrainedFusion.load(tmp_path / "m.json")


def test_a_loaded_model_that_had_no_use_for_a_guard_gets_one_when_refitted(tmp_path):
    X, y = two_classes("genuine", "impostor")
    TrainedFusion("linear", far=0.02).fit(X[:, :1], y).save(tmp_path / "m.json")
    refitted = TrainedFusion.load(tmp_path / "m.json").fit(X, y)
    assert refitted.policy_.model.guards
