"""Somebody who trains a closed set learns where to go if strangers come."""

import numpy as np
import pandas as pd

from commands import run


def test_training_a_closed_set_points_to_the_page_on_search(tmp_path):
    random = np.random.default_rng(0)
    names = np.array(["ann", "bo", "cy"])
    person = np.arange(120) % 3
    support = random.random((120, 3)) + np.eye(3)[person]
    rows = pd.DataFrame(support / support.sum(1)[:, None], columns=[f"face:{n}" for n in names])
    rows.assign(label=names[person]).to_csv(tmp_path / "t.csv", index=False)
    said = run("train", tmp_path / "t.csv", "--combiner", "linear", "-o", tmp_path / "m.json")
    assert "docs/door.md" in said.stdout
