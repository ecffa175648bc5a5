"""The engine agrees with the naive reference, however the stream is cut.

The rules of visits are plain Python already. test_people.py and test_batching.py hold those.
"""

from random import Random

import numpy as np
import pytest

from building import batch_of, records
from engine import naive
from engine.scenarios import (
    random_cuts,
    random_policy,
    random_rows,
    random_search_policy,
    random_search_rows,
)
from fusiond.columns.batch import NOTHING
from fusiond.engine.engine import END_OF_TIME, Engine
from fusiond.engine.offline import decide, rows_at, rows_behind
from fusiond.fusion.judge import judge
from fusiond.fusion.validity import faults
from seeding import seeds


def assert_like_reference(found, policy, rows):
    def ordered(decisions):
        return sorted(decisions, key=lambda d: d["attempt"])

    expected = [d | {"outcome": naive.outcome(d["reason"])} for d in naive.decide(policy, rows)]
    assert ordered(found) == [pytest.approx(d, abs=1e-9) for d in ordered(expected)]


def random_stream(random, search):
    if search:
        policy = random_search_policy(random, visits=False)
        return policy, random_search_rows(random, policy)
    policy = random_policy(random)
    return policy, random_rows(random, policy)


@pytest.mark.parametrize("seed", seeds(range(6), quick=2))
@pytest.mark.parametrize("search", [False, True])
def test_any_cut_gives_the_reference_decisions_in_one_order(seed, search):
    random = Random(seed)
    for _ in range(30):
        policy, rows = random_stream(random, search)
        assert faults(policy, batch_of(rows)) == []
        whole = records(decide(policy, batch_of(rows)))
        assert_like_reference(whole, policy, rows)

        engine, found = Engine(policy), []
        for part in random_cuts(random, rows, within_instants=True):
            found += records(engine.step(batch_of(part), part[-1]["time"]).decisions)
        found += records(engine.step(NOTHING, END_OF_TIME, punctual=True).decisions)
        assert found == [pytest.approx(d, abs=1e-12) for d in whole]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("search", [False, True])
def test_the_rows_behind_a_decision_give_its_score_again(seed, search):
    random = Random(seed)
    for _ in range(30):
        policy, rows = random_stream(random, search)
        batch = batch_of(rows)
        decisions = decide(policy, batch)
        again = judge(policy, rows_at(policy, batch, rows_behind(batch, decisions), decisions.rows))
        np.testing.assert_allclose(again.score, decisions.score, atol=1e-12)
        np.testing.assert_array_equal(again.count, decisions.count)


@pytest.mark.parametrize("seed", range(3))
def test_taking_a_grouped_table_a_few_attempts_at_a_time_changes_nothing(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr("fusiond.engine.offline._ROWS_AT_ONCE", 7)
    for _ in range(30):
        policy = random_policy(random)
        rows = sorted(random_rows(random, policy), key=lambda row: row["attempt"])
        at_once = records(decide(policy, batch_of([row | {"time": 0.0} for row in rows])))
        untimed = batch_of([{name: row[name] for name in row if name != "time"} for row in rows])
        assert records(decide(policy, untimed)) == [pytest.approx(d, abs=1e-12) for d in at_once]
