"""Somebody who has one factor of a member's is held to a second ceiling."""

import dataclasses
import subprocess
import sys
from itertools import takewhile

import numpy as np
import pytest
from msgspec.structs import replace

from commands import json_from, refusal, rows_from, run, write_rows
from fusiond.columns.decisions import ACCEPT
from fusiond.engine.offline import decide
from fusiond.estimators import TrainedFusion
from fusiond.evaluation.evaluate import evaluate
from fusiond.policy.model_file import read_model, write_model
from fusiond.policy.weaknesses import weaknesses
from galleries import Door, accepted, claiming, in_time, long_rows, trained
from serving import site_for

STOLEN_FAR = 0.1
THIEVES = 1_200


def door(**settings):
    return Door.of(0, 60, noise=0.1, **settings)


def thieves_at(door, stolen):
    """Strangers, each with the lists that a member gets from that matcher."""
    members = door.members(THIEVES // len(door.people))
    strangers = door.strangers(THIEVES).batch
    taken = (strangers.expert.codes == strangers.expert.names.index(stolen))[:, None]
    batch = members.batch
    codes = np.where(taken, batch.candidate.codes, strangers.candidate.codes)
    batch = dataclasses.replace(
        batch,
        candidate=dataclasses.replace(batch.candidate, codes=codes),
        candidate_score=np.where(taken, batch.candidate_score, strangers.candidate_score),
    )
    return dataclasses.replace(members, batch=batch)


@pytest.fixture(scope="module")
def searches():
    members = door().members(4)
    return trained(members), trained(members, stolen_far=None)


@pytest.mark.parametrize("stolen", ["face", "voice"])
def test_one_factor_does_not_carry_a_search(searches, stolen):
    guarded, unguarded = searches
    thieves = thieves_at(door(), stolen)
    assert accepted(guarded, thieves) <= STOLEN_FAR < accepted(unguarded, thieves) / 2
    owners = [f"p{number}" for number in np.arange(60).repeat(THIEVES // 60)]
    assert accepted(guarded, claiming(thieves, owners)) <= STOLEN_FAR
    assert accepted(guarded, door().members(2)) > 0.95


@pytest.mark.parametrize("size", [3, 20, 100])
def test_nor_in_a_gallery_of_another_size_in_better_light(searches, size):
    other = door(lift=0.2).with_gallery(size)
    assert accepted(searches[0], thieves_at(other, "face")) <= STOLEN_FAR


def test_early_looks_give_a_thief_no_more_chances():
    noisy = door(frames=8, frame_noise=0.7)
    policy = trained(in_time(noisy.members(3)))
    assert len(policy.looks)
    assert accepted(policy, in_time(thieves_at(noisy, "face"))) <= STOLEN_FAR


def test_a_refusal_by_the_guard_shows_a_threshold_that_was_not_passed(searches):
    decisions = decide(searches[0], thieves_at(door(), "face").batch)
    assert ((decisions.llr > decisions.threshold) >= (decisions.outcome == ACCEPT)).all()
    assert (decisions.llr > decisions.threshold).mean() <= STOLEN_FAR


def test_eval_measures_each_stolen_factor_of_a_search(searches):
    for policy in searches:
        found = evaluate(door().members(15), policy).figures["stolen"]
        assert [own["factor"] for own in found] == [["face"], ["voice"]]
        real = accepted(policy, thieves_at(door(), "face"))
        assert found[0]["accepted"] == pytest.approx(real, abs=0.06)


def claims(seed, count, **leads):
    """Scores of two face networks that mostly agree, and of a voice."""
    random = np.random.default_rng(seed)
    face = random.normal(size=count) + leads.get("face", 0)
    scores = {
        "face": face + 0.3 * random.normal(size=count),
        "face2": face + 0.3 * random.normal(size=count),
        "voice": random.normal(size=count) + leads.get("voice", 0),
    }
    label = "genuine" if len(leads) == 2 else "impostor"
    rows = np.column_stack(list(scores.values())).round(4).tolist()
    return [dict(zip(scores, row, strict=True)) | {"label": label} for row in rows]


TRAINING = claims(0, 300, face=7, voice=3.5) + claims(1, 900)
QUICKLY = ("--far", 0.02, "--combiner", "likelihood_ratio")


def train(folder, *options, rows=TRAINING):
    table = write_rows(folder / "train.csv", rows)
    return " ".join(run("train", table, "-o", folder / "m.json", *QUICKLY, *options).stdout.split())


def share_accepted(folder, rows, *options):
    table = write_rows(folder / "in.csv", rows)
    decisions = rows_from("replay", table, *(options or ("--model", folder / "m.json")))
    return np.mean([row["outcome"] == "accept" for row in decisions])


def checked(folder, more=""):
    config = folder / "c.toml"
    config.write_text(f'[daemon]\nstate_dir = "state"\n[fusion]\nmodel = "m.json"\n{more}')
    return run("check", "-c", config).stdout


def test_matchers_of_one_trait_are_guarded_together(tmp_path):
    said = train(tmp_path, "--factor", "FACE, face2")
    assert "(face with face2, voice) is accepted at most 10%" in said
    assert "refuses a further" in said
    assert share_accepted(tmp_path, claims(2, 1000, face=7)) <= STOLEN_FAR
    assert share_accepted(tmp_path, claims(3, 1000, voice=3.5)) <= STOLEN_FAR
    assert share_accepted(tmp_path, claims(4, 300, face=7, voice=3.5)) > 0.9
    assert "warning" not in checked(tmp_path)

    options = ("eval", tmp_path / "train.csv", "--model", tmp_path / "m.json")
    found = json_from(*options)["stolen"]
    assert [own["factor"] for own in found] == [["face", "face2"], ["voice"]]
    assert 0.02 < found[0]["accepted"] <= STOLEN_FAR
    assert "one factor of a member's" in run(*options).stdout


@pytest.mark.parametrize(
    "second",
    [lambda row: row["face2"], lambda row: 20 - row["face2"], lambda row: int(row["face"] > 5.5)],
    ids=["similarity", "distance", "verdict"],
)
def test_matchers_that_plainly_measure_one_trait_need_not_be_named(tmp_path, second):
    def scored(rows):
        return [row | {"face2": second(row)} for row in rows]

    assert "face and face2 favour the same impostors" in train(tmp_path, rows=scored(TRAINING))
    assert share_accepted(tmp_path, scored(claims(2, 1000, face=7))) <= STOLEN_FAR


def test_matchers_that_may_measure_one_trait_are_pointed_out(tmp_path):
    noise = np.random.default_rng(5).normal(0, 1.5, len(TRAINING)).round(4)
    rows = [row | {"face2": row["face2"] + more} for row, more in zip(TRAINING, noise, strict=True)]
    said = train(tmp_path, rows=rows)
    assert "(face, face2, voice)" in said
    assert "give --factor face,face2." in said


def test_matchers_stay_apart_if_so_named_or_if_there_is_no_other_trait(tmp_path):
    said = train(tmp_path, "--factor", "face2")
    assert "(face, face2, voice)" in said
    assert "favour" not in said
    said = train(tmp_path, "--shadow", "voice")
    assert "(face, face2) is accepted" in said
    assert "no guard stops somebody who has stolen it." in said


def test_a_search_finds_matchers_of_one_trait_too(tmp_path):
    rows = long_rows(door().members(2))
    faces = [row for row in rows if row["expert"] == "face"]
    again = [row | {"expert": "face2", "score": round(2 - 2 * row["score"], 6)} for row in faces]
    table = write_rows(tmp_path / "in.csv", rows + again)
    run("train", table, "-o", tmp_path / "m.json", "--far", 0.05)
    factors = read_model(tmp_path / "m.json").policy.search_model.factors
    assert factors.matchers == (("face", "face2"), ("voice",))


@pytest.mark.slow
@pytest.mark.parametrize("combiner", ["likelihood_ratio", "linear"])
def test_a_recording_too_poor_to_tell_does_not_pass_for_the_second_factor(tmp_path, combiner):
    def heard(seed, count, poor, voice=0, **leads):
        rows = claims(seed, count, **leads, **({"voice": 0} if voice else {}))
        is_poor = np.random.default_rng(seed).random(count) < poor
        qualities = np.random.default_rng(seed + 9).uniform(0, 0.2, count) + 0.8 * ~is_poor
        return [
            row | {"voice": round(row["voice"] + voice * quality, 4), "voice.quality": quality}
            for row, quality in zip(rows, qualities.round(3).tolist(), strict=True)
        ]

    rows = heard(0, 1200, 0.06, face=7, voice=5) + heard(1, 2000, 0.06)
    train(tmp_path, "--ignore", "face2", "--combiner", combiner, rows=rows)
    assert read_model(tmp_path / "m.json").policy.model.scales["voice"].gains
    assert share_accepted(tmp_path, heard(2, 1000, 1, face=7)) <= STOLEN_FAR
    assert share_accepted(tmp_path, heard(3, 300, 0, face=7, voice=5)) > 0.95


def test_eval_measures_the_same_whether_or_not_the_table_names_claims(tmp_path):
    train(tmp_path, "--stolen-far", "off")
    named = [row | {"claim": f"p{number % 50}"} for number, row in enumerate(TRAINING)]
    tables = (tmp_path / "train.csv", write_rows(tmp_path / "named.csv", named))
    plain, claimed = (
        [own["accepted"] for own in json_from("eval", t, "--model", tmp_path / "m.json")["stolen"]]
        for t in tables
    )
    assert max(plain) > STOLEN_FAR
    assert claimed == pytest.approx(plain, abs=0.02)


def test_a_set_of_matchers_that_is_all_one_factor_cannot_accept(tmp_path):
    train(tmp_path, "--factor", "face,face2", "--min-experts", 2)
    members = claims(2, 100, face=7, voice=3.5)
    assert share_accepted(tmp_path, [row | {"voice": ""} for row in members]) == 0
    assert share_accepted(tmp_path, [row | {"face2": ""} for row in members]) > 0.9


def test_the_rate_can_be_set(tmp_path):
    train(tmp_path, "--factor", "face,face2", "--stolen-far", 0.02)
    assert share_accepted(tmp_path, claims(2, 1000, face=7)) <= 0.02


@pytest.mark.parametrize("choice", [("--stolen-far", "off"), ("--min-experts", "1")])
def test_doing_without_is_a_choice_that_train_and_check_name(tmp_path, choice):
    assert f"With {' '.join(choice)} there is no guard" in train(tmp_path, *choice)
    assert share_accepted(tmp_path, claims(2, 200, face=7)) > 0.5
    assert "lacks the guard" in checked(tmp_path)


def test_a_model_from_before_the_guards_is_told_to_train_again(tmp_path, searches):
    train(tmp_path)
    file = read_model(tmp_path / "m.json")
    file.policy = replace(file.policy, model=replace(file.policy.model, factors=None, guards=()))
    write_model(file, tmp_path / "m.json")
    assert "such as a photograph: train it again" in checked(tmp_path)

    model = searches[0].search_model
    scales = {name: replace(scale, rise_proof=False) for name, scale in model.scales.items()}
    older = replace(searches[0], search_model=replace(model, scales=scales))
    assert not weaknesses(searches[0])
    assert "better conditions" in weaknesses(older)[0]


@pytest.mark.slow
def test_the_daemon_logs_that_a_model_lacks_the_guard(tmp_path):
    train(tmp_path, "--stolen-far", "off")
    with site_for(f'[fusion]\nmodel = "{tmp_path / "m.json"}"', start=False) as site:
        command = [sys.executable, "-m", "fusiond", "serve", "-c", site.config_path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            said = list(takewhile(lambda line: "ready on" not in line, daemon.stderr))
            daemon.terminate()
    assert "lacks the guard" in "".join(said)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--factor", "face,fcae2"), "no expert 'fcae2'"),
        (("--factor", "face,face2", "--factor", "face,voice"), "names face twice"),
        (("--factor", "face,voice", "--shadow", "voice"), "voice is not one"),
        (("--stolen-far", 0.001), "needs 3,000 false claims"),
        (("--stolen-far", "never"), "--stolen-far"),
    ],
)
def test_a_slip_in_the_options_is_named(tmp_path, options, message):
    table = write_rows(tmp_path / "train.csv", TRAINING)
    assert message in refusal("train", table, "-o", tmp_path / "m.json", *QUICKLY, *options)


def test_a_guard_that_would_refuse_everybody_is_named_as_the_cause(tmp_path):
    table = write_rows(tmp_path / "train.csv", claims(0, 300, face=7, voice=0) + claims(1, 900))
    options = ("--factor", "face,face2", "--stolen-far", 0.02)
    assert "--stolen-far off" in refusal("train", table, "-o", tmp_path / "m", *QUICKLY, *options)


def test_the_estimator_guards_too():
    is_genuine = np.arange(1200) % 4 == 0
    X = np.random.default_rng(0).normal(size=(1200, 2)) + np.outer(is_genuine, [7, 3])
    stolen = np.random.default_rng(1).normal(size=(1000, 2)) + np.array([7, 0])
    fitted = TrainedFusion("linear", far=0.02).fit(X, is_genuine)
    assert fitted.predict(stolen).mean() <= STOLEN_FAR
    assert fitted.set_params(stolen_far=None).fit(X, is_genuine).predict(stolen).mean() > 0.5


@pytest.mark.parametrize("sign", [1, -1])
def test_a_vendors_threshold_beside_a_model_is_a_floor(tmp_path, sign):
    def scored(rows):
        return [row | {"voice": sign * row["voice"]} for row in rows]

    train(tmp_path, rows=scored(TRAINING))
    kind = "similarity" if sign > 0 else "distance"
    checked(tmp_path, f'[experts.voice]\ninput = "{kind}"\nthreshold = {sign * 3.5}\n')
    members = claims(2, 200, face=7, voice=3.5)
    above = np.mean([row["voice"] > 3.5 for row in members])
    found = share_accepted(tmp_path, scored(members), "-c", tmp_path / "c.toml")
    assert found == pytest.approx(above, abs=0.01)
    assert (
        share_accepted(tmp_path, scored(claims(3, 200, voice=9)), "-c", tmp_path / "c.toml") < 0.2
    )


def test_in_a_search_the_floor_is_on_the_winners_own_scores(tmp_path):
    members = door(frames=2, frame_noise=0.3).members(2)
    table = write_rows(tmp_path / "in.csv", long_rows(members))
    run("train", table, "-o", tmp_path / "m.json", "--far", 0.05)
    own = [row for row in long_rows(members) if row["candidate"] == row["subject"]]
    means = np.reshape([row["score"] for row in own if row["expert"] == "face"], (-1, 2)).mean(1)
    checked(tmp_path, f'[experts.face]\ninput = "similarity"\nthreshold = {np.median(means)}\n')

    def accepts(*options):
        return np.array(
            [row["outcome"] == "accept" for row in rows_from("replay", table, *options)]
        )

    floored = accepts("-c", tmp_path / "c.toml")
    assert (floored == accepts("--model", tmp_path / "m.json") & (means > np.median(means))).all()
    assert 0.4 < floored.mean() <= 0.5
