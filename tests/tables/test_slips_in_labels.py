"""A slip in a hand-made file is named at its own line, and a clean file draws no note."""

from pathlib import Path

import numpy as np
import pytest

from commands import json_from, refusal, run, write_rows
from fusiond.cli.sources import load_labelled
from fusiond.tables.request import TableFiles
from galleries import Door, long_rows


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return Path(name)


def notes_on(rows, slips=(), sign=1):
    """The subjects are in a key, in which `slips` replaces some by their line."""
    subjects = {row["attempt"]: row["subject"] for row in rows}
    key = [f"{a},{dict(slips).get(line, s)}" for line, (a, s) in enumerate(subjects.items(), 2)]
    lists = [row | {"subject": "", "score": sign * row["score"]} for row in rows]
    files = TableFiles(
        [write_rows(Path("lists.csv"), lists)], labels=save("who.csv", ["attempt,subject", *key])
    )
    return load_labelled(files, None).notes


def sharp_door(seed):
    """Its vectors are long enough that nobody resembles anybody by chance."""
    random = np.random.default_rng(seed)
    return Door(random, random.normal(size=(20, 2, 128)), conditions=0.1)


@pytest.mark.parametrize("sign", [1, -1], ids=["similarity", "distance"])
@pytest.mark.parametrize("slip", ["pp1", "?", "-", "not sure", "unknown", "p7"])
def test_a_slip_under_subject_is_named_at_its_line_in_the_key(slip, sign):
    (note,) = notes_on(long_rows(sharp_door(0).members(3)), {6: slip}, sign)
    assert note.startswith("who.csv, line 6: ")
    assert repr(slip) in note


def test_a_misspelt_name_is_named_even_where_matchers_are_weak():
    (note,) = notes_on(long_rows(Door.of(0, 20).members(3)), {6: "pp1"})
    assert "'pp1' is taken for a stranger" in note


@pytest.mark.parametrize("seed", range(3))
def test_honest_visits_draw_no_note(seed):
    for door in (sharp_door(seed), Door.of(seed, 20, noise=0.7)):
        assert not notes_on(long_rows(door.members(3)) + long_rows(door.strangers(60)))


@pytest.mark.parametrize("experts", [[0], [0, 1]])
def test_one_person_under_two_names_is_named(experts):
    door = sharp_door(1)
    door.people[9, experts] = door.people[4, experts] + 0.3 * door.random.normal(size=128)
    notes = notes_on(long_rows(door.members(3)))
    assert notes
    assert all("'p4'" in note and "'p9'" in note and "one person" in note for note in notes)


def test_slips_in_a_table_of_claims_are_named_and_a_mark_is_no_impostor():
    names = ["ann", "bob", "cyd"]
    random = np.random.default_rng(0)
    lines = [f"{c},{s},{random.normal(c == s):.4f}" for c in names for s in names * 4]
    lines += ["ann,anne,1.1", "bob,?,1.2", "bob,guest,0.1"]
    table = save("t.csv", ["claim,subject,face", *lines])
    said = run("eval", table).stderr
    assert "line 38: subject 'anne' is taken for an impostor: did you mean 'ann'?" in said
    assert "line 39: subject '?' is no name" in said
    assert "guest" not in said
    assert json_from("eval", table)["windows"]["impostor"] == 26


@pytest.mark.parametrize("word", ["unknown", "N/A", "not sure", "bob?"])
def test_a_word_for_not_knowing_is_named_in_a_table_of_claims(word):
    lines = ["ann,ann,0.9", "bob,bob,0.8", f"ann,{word},0.85", "bob,ann,0.2", f"bob,{word},0.1"]
    said = run("eval", save("t.csv", ["claim,subject,face", *lines])).stderr
    assert f"line 4: subject {word!r} is taken for an impostor: if nobody knows" in said


@pytest.mark.parametrize("sign", [1, -1])
def test_a_prediction_does_not_pass_for_the_label(sign):
    scores = np.random.default_rng(0).normal(size=400) + 2 * (np.arange(400) % 2)
    lines = [f"c{n}.wav {sign * score:.5f} {int(score > 1)}" for n, score in enumerate(scores)]
    assert "--labels" in refusal("eval", save("out.txt", lines))
    named = run("eval", "out.txt", "--columns", "probe=1,score=2,label=3")
    assert "cut at a threshold" in named.stderr
    key = save("key.txt", [f"c{n}.wav {n % 2}" for n in range(400)])
    assert "threshold" not in run("eval", "out.txt", "--labels", key).stderr


def test_a_matcher_that_truly_makes_no_errors_draws_no_note():
    labels = np.arange(4000) % 2
    scores = np.random.default_rng(0).normal(size=4000) + 7.5 * labels
    assert scores[labels == 0].max() < scores[labels == 1].min()
    lines = [f"{label} {score:.5f}" for label, score in zip(labels, scores, strict=True)]
    assert "threshold" not in run("eval", save("out.txt", lines)).stderr


def test_a_misspelt_label_is_reported_at_the_keys_line():
    key = [f"m t{n} {'target' if n % 2 else 'nontarget'}" for n in range(20)]
    key[6] = "m t6 nontraget"
    scores = save("scores.txt", [f"m t{n} 0.{n}1" for n in reversed(range(20))])
    assert "key.txt, line 7: " in refusal("eval", scores, "--labels", save("key.txt", key))


def test_a_key_read_by_the_wrong_columns_is_refused_with_an_option_that_reads_it():
    labels = ["target", "nontarget", "spoof"] * 10
    key = [f"S1 U{n} gsm tx bonafide {label} notrim eval" for n, label in enumerate(labels)]
    scores = save("scores.txt", [f"S1 U{n} 0.{n * 37 % 29}1" for n in range(30)])
    command = ["eval", scores, "--labels", save("key.txt", key)]
    option = refusal(*command).split()[-2:]
    assert set(json_from(*command, *option)["windows"].values()) == {10}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_configuration_in_another_encoding_is_told_how_to_be_saved(encoding):
    Path("site.toml").write_text("# café\n[experts.face]\n", encoding)
    assert "Save As" in refusal("check", "-c", "site.toml")


def test_one_outlier_in_overlapping_windows_is_no_failure_code():
    window = '[window]\nkind = "sliding"\nseconds = 5\nhop_seconds = 1'
    site = save("site.toml", [window, '[experts.keys]\nrole = "shadow"\ninput = "distance"'])
    random = np.random.default_rng(0)
    lines = ["attempt,time,claim,subject,keys"]
    for second, claim, subject in np.ndindex(10, 10, 10):
        distance = random.lognormal(1 if claim == subject else 3, 0.4)
        if (second, claim, subject) == (4, 1, 5):
            distance = 900
        lines.append(f"s{claim}-{subject},{second},u{claim},u{subject},{distance}")
    options = ["--far", 0.2, "--combiner", "likelihood_ratio", "--pool", "mean", "-o", "m.json"]
    assert "900" not in run("train", save("t.csv", lines), "-c", site, *options).stdout


def test_a_double_is_named_though_all_visits_have_the_name_of_their_door():
    door = sharp_door(0)
    door.people[1] = door.people[0]
    rows = long_rows(door.members(3))
    at_door = [row | {"attempt": "door", "time": row["frame"]} for row in rows]
    # People come back later, and not three times in a row.
    for row in at_door:
        row["time"] += 1000 * (row["frame"] // 2 % 3)
    table = load_labelled(TableFiles([write_rows(Path("door.csv"), at_door)]), None)
    assert "takes 'p0' for 'p1' again and again" in table.notes[0]
