import numpy as np
import pytest

from fusiond.engine import arena as module
from fusiond.engine.arena import Arena


def test_memory_goes_back_a_little_at_a_time_and_only_while_no_window_has_rows(monkeypatch):
    monkeypatch.setattr(module, "_SHRINKAGE_BYTES", 1 << 12)
    monkeypatch.setattr(module, "_KEPT_BYTES", 1 << 13)
    arena = Arena()
    arena.add_slots(2)
    slot = np.array([1])
    scores = np.arange(5000.0)

    def fill():
        arena.append(slot, np.array([len(scores)]), {"score": scores})
        arena.shrink()
        assert (arena.read(slot, 0, arena.size[slot], ["score"])["score"] == scores).all()
        arena.clear(slot)

    fill()
    full = arena.columns["score"].nbytes
    arena.shrink()
    assert arena.columns["score"].nbytes == full - (1 << 12)
    fill()
    for _ in range(100):
        arena.shrink()
    assert not arena.columns
    fill()


@pytest.mark.parametrize("seed", range(20))
def test_a_row_reads_as_it_was_given_whatever_its_neighbours_gave(seed):
    random = np.random.default_rng(seed)
    absent = {"age": np.nan, "claim": -1, "end": False}
    arena = Arena()
    arena.add_slots(6)
    rows = {slot: [] for slot in range(6)}
    for _ in range(60):
        slots = random.choice(6, random.integers(1, 4), replace=False)
        sizes = random.integers(1, 7, len(slots))
        count = sizes.sum()
        values = {"age": random.random(count), "claim": np.ones(count, np.int32)}
        values["end"] = np.ones(count, bool)
        columns = {"score": random.random(count)}
        for name, column in values.items():
            if random.random() < 0.3:
                column[random.random(count) < 0.8] = absent[name]
                columns[name] = column
        arena.append(slots, sizes, columns)
        for row, slot in enumerate(slots.repeat(sizes)):
            rows[slot].append(absent | {name: column[row] for name, column in columns.items()})

        asked = random.choice(6, 2, replace=False)
        found = arena.read(asked, 0, arena.size[asked], ["score", *absent])
        expected = [row for slot in asked for row in rows[slot]]
        for name in ("score", *absent):
            column = found.get(name, [absent.get(name)] * len(expected))
            np.testing.assert_array_equal(column, [row[name] for row in expected])
        claiming = [slot for slot, own in rows.items() if any(row["claim"] == 1 for row in own)]
        assert arena.holding("claim", 1).tolist() == claiming
        if random.random() < 0.4:
            arena.clear(asked[:1])
            rows[asked[0]].clear()
