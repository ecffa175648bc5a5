"""The shipped door's policy, against the timing of its sensors."""

import pytest

from building import batch_of, policy_of, records
from commands import ROOT
from fusiond.config.file import with_defaults
from fusiond.engine.offline import decide

POLICY = with_defaults(policy_of((ROOT / "config/door.toml").read_text()))
HEARING_SECONDS = 1.6  # the pause that ends an utterance, and the speech model


def ann(score):
    return {"candidates": {"ann": score, "bo": 0.6}, "gallery": 2}


def heard(last_word, expert, **fields):
    return {"expert": expert, "time": last_word + HEARING_SECONDS, "age": HEARING_SECONDS} | fields


@pytest.mark.parametrize("last_word", [5.05, 6.55, 7.05, 7.55, 8.55, 12.05])
def test_a_second_try_opens_the_door_wherever_the_window_ends(last_word):
    rows = [{"expert": "face", "time": n / 10, "age": 0.0} | ann(0.98) for n in range(200)]
    rows.append(heard(1.05, "digits", score=0.0))
    rows.append(heard(last_word, "voice", **ann(0.85)))
    rows.append(heard(last_word, "digits", score=1.0))
    decisions = records(decide(POLICY, batch_of(sorted(rows, key=lambda row: row["time"]))))
    assert [d["winner"] for d in decisions if d["outcome"] == "accept"] == ["ann"]
