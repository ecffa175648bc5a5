"""Sessions are measured by owners locked out, and by the time that an intruder gets."""

import re

import numpy as np
import pytest

from commands import json_from, run, write_rows
from populations import trials

CONFIG = """
[window]
kind = "sliding"
seconds = 2
hop_seconds = 1
changes_only = true
[fusion]
stay_threshold = 0.3
[experts.keys]
"""


def measured(tmp_path, **sessions):
    """Each session is a score a second: the owner's, and then an intruder's."""
    rows = [
        {"attempt": name, "time": second, "keys": score}
        | {"label": "genuine" if second < len(owner) else "impostor"}
        for name, (owner, intruder) in sessions.items()
        for second, score in enumerate(owner + intruder)
    ]
    (tmp_path / "c.toml").write_text(CONFIG)
    table = write_rows(tmp_path / "t.csv", sorted(rows, key=lambda row: row["time"]))
    return json_from("eval", table, "-c", tmp_path / "c.toml")["sessions"]


def test_an_intruder_was_accepted_even_if_only_on_the_owners_last_rows(tmp_path):
    found = measured(tmp_path, slow=([0.9] * 5, [0.2] * 5), quick=([0.55] * 5, [0.0] * 5))
    assert (found["ever_accepted"], found["false_lockouts"]) == (0.5, 0)
    assert found["seconds_to_lock"] == {"median": 1.5, "mean": 1.5, "longest": 2}


def test_an_intruder_alone_is_timed_as_if_the_session_had_been_open(tmp_path):
    found = measured(tmp_path, owner=([0.9] * 5, []), alone=([], [0.4] * 4 + [0.0] * 3))
    assert (found["ever_accepted"], found["seconds_to_lock"]["longest"]) == (0, 5)


def test_each_fall_from_an_accept_is_one_false_lockout(tmp_path):
    twice = ([0.9] * 3 + [0.1] * 4) * 2 + [0.9] * 3
    found = measured(tmp_path, a=(twice, []), b=([0.1] * 17, []), c=([], [0.1, 0.2]))
    assert (found["false_lockouts"], found["owners_never_accepted"]) == (2, 0.5)
    assert found["false_lockouts_per_hour"] == pytest.approx(2 / (36 / 3600))


@pytest.mark.slow
def test_train_shows_the_trade_that_eval_then_finds(tmp_path):
    (tmp_path / "c.toml").write_text('[window]\nkind = "sliding"\nseconds = 2\nhop_seconds = 1')
    rows = trials(0, 16, frames=12, genuine=4)
    rows = [row | {"time": number % 12} for number, row in enumerate(rows)]
    given = (write_rows(tmp_path / "t.csv", rows), "--ignore", "voice", "--ignore", "finger")
    options = ("-c", tmp_path / "c.toml", "--far", 0.03, "--combiner", "linear", "--pool", "mean")
    said = run("train", *given, *options, "--stay-far", 0.2, "-o", tmp_path / "m.json").stdout
    trade = re.findall(r"^ *(0\.\d+) +([\d.,]+) +[\d.]+ s +([\d.]+) s", said, re.MULTILINE)
    rates, lockouts, mean = np.array(trade, float).T
    assert rates.tolist() == [0.03, 0.09, 0.2, 0.3, 0.5]
    assert lockouts[0] > lockouts[1] > lockouts[-1]
    assert mean[0] < mean[-1]
    found = json_from("eval", *given, "--model", tmp_path / "m.json")["sessions"]
    assert found["false_lockouts_per_hour"] == pytest.approx(lockouts[2], rel=1e-3)
