"""Training, serving and evaluating a search, through the command line."""

import json

import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from fusiond.config import read_settings
from fusiond.errors import InputError
from fusiond.policy.model_file import read_model
from galleries import Door, long_rows

DOOR = Door.of(1, 30, noise=0.4)
MEMBERS = long_rows(DOOR.members(4))
STRANGERS = long_rows(DOOR.strangers(100))


def train(folder, rows, *options):
    table = write_rows(folder / "visits.csv", rows)
    return run("train", table, "-o", folder / "model.json", *options).stdout


def refused(folder, rows, *options):
    table = write_rows(folder / "visits.csv", rows)
    return refusal("train", table, "-o", folder / "model.json", *options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    train(folder, MEMBERS, "--far", 0.05)
    return folder / "model.json"


def replayed(folder, rows, model, *options):
    return rows_from("replay", write_rows(folder / "in.csv", rows), "--model", model, *options)


def badges(rows, claim_of):
    subjects = {row["attempt"]: row["subject"] for row in rows}
    return [
        {"attempt": attempt, "expert": "badge", "subject": subject, "claim": claim_of(subject)}
        for attempt, subject in subjects.items()
    ]


def test_the_model_holds_no_name_and_has_a_version_of_its_own(model, tmp_path):
    content = json.loads(model.read_text())
    assert content["version"] == 3
    assert not any(f'"p{number}"' in model.read_text() for number in range(30))
    (tmp_path / "later.json").write_text(json.dumps(content | {"version": 4}))
    with pytest.raises(InputError, match="has format 4, and this fusiond reads 1 to 3"):
        read_model(tmp_path / "later.json")


def test_every_decision_names_its_best_person_and_their_llr(model, tmp_path):
    decisions = replayed(tmp_path, MEMBERS + STRANGERS, model)
    assert {row["reason"] for row in decisions} >= {"above_threshold", "unknown_person"}
    for row in decisions:
        assert row["winner"].startswith("p")
        parts = float(row["face.pooled"]) + float(row["voice.pooled"])
        assert float(row["llr"]) == pytest.approx(parts)


@pytest.mark.parametrize(
    "respelt",
    [
        lambda row: row | {"subject": row["subject"].upper()},
        lambda row: {"label" if name == "subject" else name: row[name] for name in row},
        lambda row: row | {"label": "genuine"},
    ],
)
def test_any_way_of_saying_who_came_gives_the_same_model(model, tmp_path, respelt):
    train(tmp_path, list(map(respelt, MEMBERS)), "--far", 0.05)
    assert read_model(tmp_path / "model.json").policy == read_model(model).policy


def test_distances_are_recognised_and_decide_alike(model, tmp_path):
    def turned(rows):
        return [row | {"score": 1 - row["score"]} for row in rows]

    assert "distance" in train(tmp_path, turned(MEMBERS), "--far", 0.05)
    found = replayed(tmp_path, turned(STRANGERS), tmp_path / "model.json")
    expected = replayed(tmp_path, STRANGERS, model)
    assert [float(row["llr"]) for row in found] == pytest.approx(
        [float(row["llr"]) for row in expected], abs=1e-3
    )


def test_a_rate_that_only_claims_support_trains_those_and_says_so(tmp_path):
    said = " ".join(train(tmp_path, MEMBERS, "--far", 0.005).split())
    assert "Only claims are trained" in said
    model = tmp_path / "model.json"
    assert read_model(model).policy.largest_gallery == 0
    searches = replayed(tmp_path, MEMBERS, model)
    assert {row["reason"] for row in searches} == {"not_trained"}
    assert all(row["winner"] and row["llr"] for row in searches)
    claims = replayed(tmp_path, [row | {"claim": row["subject"]} for row in MEMBERS], model)
    assert sum(row["outcome"] == "accept" for row in claims) > 0.9 * len(claims)

    advised = said.split("may support is --far ")[1].split(". ")[0]
    train(tmp_path, MEMBERS, "--far", advised)
    assert read_model(model).policy.largest_gallery >= 30


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (MEMBERS, ["--far", 0.0001], "--far 0.026 for searches, and --far 0.00087 for claims"),
        (MEMBERS[: 20 * 16], [], "16 usable visits by 4 people"),
        (MEMBERS[::10], [], "three or more candidates"),
        ([row | {"subject": "x" + row["subject"]} for row in MEMBERS], [], "spells each"),
        ([row | {"subject": "", "label": "genuine"} for row in MEMBERS], [], "subject column"),
        ([row | {"label": "impostor"} for row in MEMBERS], [], "on their own list"),
        (MEMBERS, ["--early"], "--early is not for"),
        ([*MEMBERS, {"attempt": "p-visit-0", "expert": "live", "score": 0.9}], [], "--liveness"),
    ],
)
def test_refusals_name_what_is_lacking(tmp_path, rows, options, message):
    assert message in refused(tmp_path, rows, *options)
    assert not (tmp_path / "model.json").exists()


@pytest.mark.parametrize("recorded", ['role = "shadow"', "threshold = 0.8"])
def test_it_trains_beside_the_configuration_that_recorded(model, tmp_path, recorded):
    config = tmp_path / "fusiond.toml"
    sections = (f'[experts.{e}]\ninput = "similarity"\n{recorded}\n' for e in ("face", "voice"))
    config.write_text('[fusion]\ntask = "search"\n' + "".join(sections))
    train(tmp_path, MEMBERS, "--far", 0.05, "-c", config)
    assert read_model(tmp_path / "model.json").policy == read_model(model).policy


def test_a_missing_matcher_is_allowed_only_if_it_was_trained_for(model, tmp_path):
    faces = [row for row in MEMBERS if row["expert"] == "face"]
    assert {row["reason"] for row in replayed(tmp_path, faces, model)} == {"too_few_experts"}
    train(tmp_path, MEMBERS, "--far", 0.05, "--min-experts", 1)
    assert "accept" in {
        row["outcome"] for row in replayed(tmp_path, faces, tmp_path / "model.json")
    }


def test_sliding_windows_of_one_visit_count_as_one(tmp_path):
    config = tmp_path / "fusiond.toml"
    config.write_text('[window]\nkind = "sliding"\nseconds = 2\nhop_seconds = 0.5\n')
    train(tmp_path, [row | {"time": 0} for row in MEMBERS], "--far", 0.05, "-c", config)
    policy = read_model(tmp_path / "model.json").policy
    assert policy.window.kind == "sliding"
    assert policy.largest_gallery == 58


def test_a_configuration_may_add_a_badge_liveness_and_shadows_but_no_matcher(model, tmp_path):
    config = tmp_path / "fusiond.toml"
    beside = (
        f'[fusion]\nmodel = "{model}"\n[experts.badge]\nrole = "claim"\n'
        '[experts.live]\nrole = "liveness"\nthreshold = 0.8\n[experts.gait]\nrole = "shadow"\n'
    )
    config.write_text(beside)
    visit = MEMBERS[:20]

    def reason(claim, live):
        rows = [*visit, *badges(visit, lambda _: claim)]
        rows.append({"attempt": "p-visit-0", "expert": "live", "score": live})
        return rows_from("replay", write_rows(tmp_path / "in.csv", rows), "-c", config)[0]["reason"]

    assert reason("p0", 0.9) == "above_threshold"
    assert reason("p0", 0.7) == "liveness_failed"
    assert reason("somebody-unlisted", 0.9) == "below_threshold"
    for wrong, message in (
        ("[experts.iris]\n", "experts.iris is not in the model"),
        ('[experts.face]\nrole = "liveness"\n', "contradicts the model"),
        ("[experts.face]\nmin_count = 2\n", "contradicts the model"),
    ):
        config.write_text(beside + wrong)
        with pytest.raises(InputError, match=message):
            read_settings(config).policy()


def test_eval_counts_what_replay_decides(model, tmp_path):
    # The first visitor is labelled as somebody else, and so is taken for another member.
    rows = [row | {"subject": "p9"} for row in MEMBERS[:20]] + MEMBERS[20:] + STRANGERS
    subject = {row["attempt"]: row["subject"] for row in rows}
    named = [
        (subject[row["attempt"]], row["winner"])
        for row in replayed(tmp_path, rows, model)
        if row["outcome"] == "accept"
    ]
    report = tmp_path / "report.html"
    figures = json_from("eval", tmp_path / "in.csv", "--model", model, "--report", report)
    found = figures["systems"][-1]
    assert found["fpir"] == sum(who[0] == "s" for who, _ in named) / 100
    assert found["fnir"] == pytest.approx(1 - sum(who == won for who, won in named) / 120)
    assert found["misidentified"] == 1 / 120
    assert found["fnir_interval"][0] < found["fnir"] < found["fnir_interval"][1]
    assert found["cmc"][0] == 119 / 120
    assert "CMC" in report.read_text()


def test_eval_needs_no_model_and_no_strangers(tmp_path):
    rows = [row | {"score": -row["score"]} for row in MEMBERS]
    figures = json_from("eval", write_rows(tmp_path / "in.csv", rows))
    assert figures["searches"]["strangers_are_struck_members"]
    face = [row for row in MEMBERS if row["expert"] == "face"]
    places = [n % 10 for n, row in enumerate(face) if row["candidate"] == row["subject"]]
    expected = [sum(place < rank for place in places) / 120 for rank in range(1, 11)]
    assert figures["systems"][0]["cmc"] == pytest.approx(expected)
    assert 0 < figures["systems"][0]["fnir_at_fpir"]["0.01"] < 0.9


def test_eval_measures_a_badges_claims_apart(tmp_path):
    train(tmp_path, MEMBERS + badges(MEMBERS, str), "--far", 0.05)
    borrowed = [row | {"attempt": "b" + row["attempt"]} for row in MEMBERS[80:]]
    for row in borrowed:
        row["score"] += 0.001
    rows = MEMBERS + badges(MEMBERS, str) + borrowed + badges(borrowed, lambda _: "p0")
    table = write_rows(tmp_path / "in.csv", rows)
    options = ("--model", tmp_path / "model.json", "--report", tmp_path / "report.html")
    figures = json_from("eval", table, *options)
    found = figures["systems"][-1]
    assert figures["windows"] == {"impostor": 116, "genuine": 120, "attack": 0}
    assert found["fpir"] is None
    assert found["frr"] < 0.05 and found["far"] < 0.15 and found["eer"] < 0.05
    assert "Claims, with 95% intervals" in run("eval", table, *options).stdout
