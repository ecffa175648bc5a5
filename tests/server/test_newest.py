from random import Random

import numpy as np

from fusiond.columns.arrays import objects
from fusiond.limits import LOOK_BACK_SECONDS
from fusiond.server.reading import newest


def test_it_knows_each_attempts_newest_decision_of_the_last_minute(monkeypatch):
    monkeypatch.setattr(newest, "_SHARD_ATTEMPTS", 5)
    random = Random(0)
    index = newest.NewestDecisions()
    expected = {}
    now = 0.0
    for first in range(1, 3000, 3):
        now += random.choice([0.1, 1, 8])
        attempts = [f"door {random.randrange(40)}" for _ in range(3)]
        index.add(objects(attempts), np.arange(first, first + 3), now)
        expected |= {attempt: (first + row, now) for row, attempt in enumerate(attempts)}
        index.trim(now)
        if random.random() < 0.2:
            recent = {a: e for a, e in expected.items() if e[1] > now - LOOK_BACK_SECONDS}
            assert {a: index.of(a) for a in expected if index.of(a)} == recent
    index.trim(now + LOOK_BACK_SECONDS + 1)
    assert not index._shards
