import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

from commands import rows_from
from fusiond.estimators import RuleFusion, TrainedFusion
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
