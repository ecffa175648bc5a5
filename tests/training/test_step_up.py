"""`train --first`, and its model in the commands."""

import numpy as np
import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from training.test_factors import QUICKLY, checked, claims, share_accepted, train

FAR = 0.02
FIRST = ("--first", "face")
ROWS = claims(0, 300, face=3.5, voice=3.5) + claims(1, 900)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    return folder, train(folder, *FIRST, "--factor", "face,face2", rows=ROWS)


def test_the_rate_holds_for_impostors_who_always_go_on(trained):
    folder, _ = trained
    assert share_accepted(folder, claims(2, 3000)) <= FAR
    assert share_accepted(folder, claims(3, 300, face=3.5, voice=3.5)) > 0.95


def test_train_eval_and_replay_agree_on_who_finishes_first(trained):
    folder, said = trained
    model = ("--model", folder / "m.json")
    members = [{"attempt": n, "face": row["face"]} for n, row in enumerate(ROWS[:300])]
    decisions = rows_from("replay", write_rows(folder / "first.csv", members), *model)
    reasons = [decision["reason"] for decision in decisions]
    share = reasons.count("early_accept") / len(reasons)
    assert 0.5 < share < 1
    assert "step_up" in reasons
    assert f"On face alone, {100 * share:.3g}% of" in said
    steps = json_from("eval", folder / "train.csv", *model)["steps"]
    assert steps["first"]["accepted"] == pytest.approx(share)
    assert "by the step at which" in run("eval", folder / "train.csv", *model).stdout


def test_train_and_check_say_that_one_first_factor_has_no_guard(trained):
    folder, said = trained
    assert "has stolen a member's face is accepted about" in said
    assert "(voice) is accepted at most 10%" in said
    assert "first step accepts on one factor" in checked(folder)
    assert share_accepted(folder, claims(2, 1000, voice=3.5)) <= 0.1


def test_a_first_step_of_two_factors_is_guarded(tmp_path):
    said = train(tmp_path, *FIRST, "--first", "voice", "--factor", "face,face2")
    assert "nothing guards" not in said
    assert share_accepted(tmp_path, claims(2, 1000, face=7)) <= 0.1


def test_a_table_in_which_the_first_expert_ends_first_can_be_trained_on(tmp_path):
    rows = [
        {"attempt": n, "label": row["label"], "expert": expert, "score": row[expert]}
        | {"time": 10 * n + delay, "end": "true"}
        for n, row in enumerate(ROWS)
        for expert, delay in (("face", 0), ("voice", 1.5))
    ]
    train(tmp_path, *FIRST, rows=rows)
    found = json_from("eval", tmp_path / "train.csv", "--model", tmp_path / "m.json")
    assert np.isclose(sum(found["steps"]["first"].values()), 0.75, atol=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--first", "fase"), "did you mean 'face'"),
        ((*FIRST, "--first", "face2", "--first", "voice"), "leave one for the second step"),
        ((*FIRST, "--early"), "without --early"),
        ((*FIRST, "--shadow", "face"), "which is a shadow"),
    ],
)
def test_steps_that_make_no_sense_are_refused(tmp_path, options, message):
    table = write_rows(tmp_path / "t.csv", ROWS)
    assert message in refusal("train", table, "-o", tmp_path / "m.json", *QUICKLY, *options)
