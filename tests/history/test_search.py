"""The history of a search: export, replay, explain, forget, and labelling its visits."""

import csv
from random import Random

import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from history.test_forget import exported, files_holding, forget_at, send, sliding
from serving import site_for

SEARCH = """
[fusion]
task = "search"
[experts.face]
input = "similarity"
threshold = 0.5
[experts.badge]
role = "claim"
"""
RECORD = '[experts.face]\nrole = "shadow"\ninput = "similarity"\n'
PEOPLE = ["annabel", "bo", "=cy", "007", "di", "ed", "flo", "gus", "hal", "ida"]


def list_for(person, random):
    scores = {name: random.gauss(0.8 if name == person else 0.2, 0.05) for name in PEOPLE}
    return {"candidates": scores, "gallery": len(PEOPLE)}


def come(site, people, frames=3, door="door", pause=5.0, badges=False):
    """Each stands at the door for a while. Anybody who is not among PEOPLE is a stranger."""
    sensor = site.connect()
    random = Random(len(people))
    for number, person in enumerate(people):
        if badges and number % 2:
            send(sensor, "badge", door, claim=person)
        for _ in range(frames):
            send(sensor, "face", door, **list_for(person, random))
            site.advance(0.375)
        if badges:
            send(sensor, "face", door, candidates={}, gallery=len(PEOPLE))
        site.advance(pause / 2)
        site.advance(pause / 2)


def gist(decisions):
    return [(d["outcome"], d["reason"], d["winner"] or None, d["claim"] or None) for d in decisions]


def test_an_export_replays_as_it_was_decided_live(tmp_path):
    with site_for(SEARCH) as site:
        come(site, [*PEOPLE[:5], "eve", "eve"], frames=12, badges=True)
        live = gist(site.decisions())
        assert {"accept", "reject"} <= {outcome for outcome, *_ in live}
        run("export", "-c", site.config_path, "-o", tmp_path / "lists.csv")
        for source in (tmp_path / "lists.csv", site.config.state_dir):
            rows = rows_from("replay", source, "-c", site.config_path)
            written = [{name: cell.removeprefix("'") for name, cell in r.items()} for r in rows]
            assert gist(written) == live
        assert "none differs" in run("replay", site.config.state_dir).stderr


def test_explain_shows_the_lists_and_who_was_best():
    with site_for(SEARCH) as site:
        come(site, ["bo"])
        found = json_from("explain", 1, "-c", site.config_path)
        shown = run("explain", 1, "-c", site.config_path).stdout
    assert [list(row["candidates"]) for row in found["observations"]] == [PEOPLE] * 3
    scores = [row["candidates"]["bo"] for row in found["observations"]]
    assert found["arithmetic"]["pooled"]["face"] == pytest.approx(sum(scores) / 3)
    assert "best is bo" in shown


@pytest.mark.parametrize(
    "policy", [SEARCH, sliding() + SEARCH, RECORD], ids=["door", "desk", "day1"]
)
def test_forget_erases_their_visits_and_takes_them_off_the_lists_of_others(policy):
    def of_others(rows):
        frames = {}
        for row in rows:
            frames.setdefault(row["frame"], {})[row["candidate"]] = float(row["score"])
        return [
            sorted(listed.values()) for listed in frames.values() if listed.get("annabel", 0) < 0.5
        ]

    with site_for(policy) as site:
        come(site, ["bo", "annabel", "di", "annabel"])
        before = exported(site)
        of_bo = [d for d in site.decisions() if d["winner"] == "bo"]
        erased = forget_at(site, "annabel")
        assert (erased.observations, erased.lists) == (6, 6)
        assert not files_holding(site, "annabel")
        after = exported(site)
        assert of_others(after) == of_others(before)
        assert len({row["candidate"] for row in after} - {r["candidate"] for r in before}) == 2
        assert [d for d in site.decisions() if d["winner"] == "bo"] == of_bo
        assert "none differs" in run("replay", site.config.state_dir).stderr


def test_a_stranger_who_was_nearest_to_them_and_the_next_visitor_keep_their_rows():
    with site_for(SEARCH) as site:
        sensor = site.connect()
        send(sensor, "face", "a", candidates={"annabel": 0.4, "bo": 0.1}, gallery=2, end=True)
        send(sensor, "face", "b", candidates={"annabel": 0.9, "bo": 0.1}, gallery=2, end=True)
        site.advance(0.1)
        send(sensor, "face", "b", candidates={"annabel": 0.2, "bo": 0.8}, gallery=2)
        forget_at(site, "annabel")
        decision, interrupted = site.decisions()
        assert (interrupted["reason"], interrupted["winner"]) == ("forgotten", "bo")
        rows = exported(site)
        assert [row["score"] for row in rows] == ["0.4", "0.1", "0.2", "0.8"]
        assert (decision["attempt"], decision["winner"]) == ("a", rows[0]["candidate"])
        assert not files_holding(site, "annabel")
        assert "none differs" in run("replay", site.config.state_dir).stderr


@pytest.mark.parametrize("restart", [False, True])
def test_frames_from_before_never_accept_one_who_is_forgotten(restart):
    with site_for("[window]\nseconds = 20\n" + SEARCH) as site:
        for listed in ({"annabel": 0.9, "bo": 0.1}, {"bo": 0.3, "annabel": 0.29}):
            send(site.connect(), "face", str(len(exported(site))), candidates=listed, gallery=2)
        forget_at(site, "annabel")
        if restart:
            site.restart()
        site.advance(21)
        assert {d["outcome"] for d in site.decisions()} == {"undecided"}
        assert not files_holding(site, "annabel")


def test_visits_at_a_bare_door_are_listed_labelled_and_trained_on(tmp_path):
    people = [*PEOPLE * 7, "eve", "bo"]
    with site_for(RECORD) as site:
        come(site, people[:1], frames=30)  # several windows, and one visit
        come(site, people[1:], frames=1)
        state = site.config.state_dir
        who = tmp_path / "who.csv"
        run("visits", "--state", state, "-o", who)
        train = ["train", state, "--labels", who, "--far", 0.1, "-o", tmp_path / "model.json"]
        assert "fill in its subject" in refusal(*train)
        visits = list(csv.DictReader(who.read_text().splitlines()))
        assert [visit["guess"].removeprefix("'") for visit in visits[:70]] == people[:70]
        assert (visits[0]["door"], visits[0]["agreement"]) == ("door", "8 of 8")

        for visit, person in zip(visits, [*people[:-1], ""], strict=True):
            visit["subject"] = person
        write_rows(who, visits)
        assert "may hold your labels" in refusal("visits", "--state", state, "-o", who)
        result = run(*train)
        assert "71 visits by 11 people, of which 1 were" in " ".join(result.stdout.split())
        assert "1 visits have no subject" in result.stderr

        for visit in visits[:-1]:
            visit["label"] = "genuine" if visit["subject"] in PEOPLE else "impostor"
        site.stop()
        run("label", "--file", write_rows(who, visits), "--state", state)
        again = run("train", state, "--far", 0.1, "-o", tmp_path / "model.json")
        assert again.stdout == result.stdout

        site.restart(f'[fusion]\nmodel = "{tmp_path / "model.json"}"\n')
        come(site, ["di", "mallory"], frames=1)
        member, stranger = site.decisions()[-2:]
        assert (member["outcome"], member["winner"]) == ("accept", "di")
        assert stranger["reason"] == "unknown_person"
        people = json_from("explain", member["id"], "--state", state)["arithmetic"]["people"]
        assert people[0]["llr"] == pytest.approx(member["llr"])
        assert "search model" in run("explain", member["id"], "--state", state).stdout
        assert "none differs" in run("replay", state).stderr
        tried = rows_from("replay", state, "--model", tmp_path / "model.json")
        assert tried[-2]["winner"] == "di"


def test_one_boot_with_the_clock_years_ahead_misdates_only_its_own_rows():
    with site_for(SEARCH) as site:
        times = []
        for step in (0, 1.5e8, -1.5e8):
            site.stop()
            site.wall += step + 1000
            site.boot_id += "+"
            site.start()
            times.append(site.wall)
            send(site.connect(), "face", "door", candidates={}, gallery=0)
            site.advance(60)
        assert [float(row["time"]) for row in exported(site)] == pytest.approx(times, abs=1)
