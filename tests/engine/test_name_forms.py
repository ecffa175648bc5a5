"""Forms of one name are one person, live and offline, and never carry an accept to another."""

import pytest

from commands import json_from, rows_from, run, write_rows
from galleries import Door, long_rows
from history.test_forget import send
from serving import site_for

MATCHERS = "".join(
    f'[experts.{name}]\ninput = "similarity"\nthreshold = 0.5\n' for name in ("face", "voice")
)
SEARCH = f'[fusion]\ntask = "search"\n{MATCHERS}[experts.badge]\nrole = "claim"\n'
FORMS = [("Ann", "ann"), ("Zoë", "Zoe\u0308"), ("bo", "bo\u200b ")]


def listing(sensor, expert, attempt, *names):
    scores = dict.fromkeys(names, 0.9) | {"cy": 0.1}
    send(sensor, expert, attempt, candidates=scores, gallery=6, end=True)


def verdicts(site):
    """The same live, replayed and explained."""
    site.advance(10)
    live = site.decisions()
    replayed = rows_from("replay", site.config_path, "-c", site.config_path)
    assert [row["reason"] for row in replayed] == [decision["reason"] for decision in live]
    for decision in live:
        run("explain", decision["id"], "-c", site.config_path)
    return [(d["reason"], d.get("claim") or d.get("winner")) for d in live]


@pytest.mark.parametrize(("one", "other"), FORMS)
def test_lists_and_badges_agree_and_each_window_keeps_its_own_spelling(one, other):
    with site_for(SEARCH) as site:
        sensor = site.connect()
        for door, (face, voice) in {"a": (one, other), "b": (other, one)}.items():
            listing(sensor, "voice", door, voice)
            listing(sensor, "face", door, face)
            site.advance(10)
        send(sensor, "badge", "c", claim=other)
        for expert in ("face", "voice"):
            listing(sensor, expert, "c", one)
        assert verdicts(site) == [("above_threshold", name) for name in (one, other, other)]


def test_two_matchers_may_spell_a_claim_differently():
    with site_for(MATCHERS) as site:
        sensor = site.connect()
        send(sensor, "voice", "a", score=0.9, claim="ann", end=True)
        send(sensor, "face", "a", score=0.9, claim="Ann", end=True)
        assert verdicts(site) == [("above_threshold", "Ann")]


def test_frames_scored_against_another_form_do_not_help_a_claim():
    with site_for("[window]\nvisits = false\n" + MATCHERS) as site:
        sensor = site.connect()
        for expert in ("face", "voice"):
            send(sensor, expert, "a", score=0.3, claim="ann")
            send(sensor, expert, "a", score=0.99, claim="ANN", end=True)
        assert "above_threshold" not in [reason for reason, _ in verdicts(site)]


def test_two_forms_on_one_list_are_two_people():
    with site_for(SEARCH) as site:
        sensor = site.connect()
        for expert in ("face", "voice"):
            listing(sensor, expert, "a", "Ann", "ann")
        assert [reason for reason, _ in verdicts(site)] == ["ambiguous"]


@pytest.mark.parametrize(("one", "other"), FORMS)
def test_forget_erases_every_form(one, other):
    with site_for(SEARCH) as site:
        sensor = site.connect()
        for door, names in {f"door/{other}": [one, other], "b": ["di", "di"]}.items():
            for expert, name in zip(("face", "voice"), names, strict=True):
                scores = {name: 0.9} | ({other: 0.1} if name == "di" else {})
                send(sensor, expert, door, candidates=scores, gallery=6, end=True)
        site.advance(10)
        listing(sensor, "face", "open", other)
        site.stop()
        run("forget", one.upper(), "-c", site.config_path)
        left = rows_from("export", "-c", site.config_path)
        assert {row["candidate"].partition("-")[0] for row in left} <= {"di", "cy", "forgotten"}
        assert f"door/{other}" not in {row["attempt"] for row in left}
        assert sum(row["candidate"] == "di" for row in left) == 2


def test_a_search_trains_alike_whichever_way_a_sensor_spells(tmp_path):
    rows = long_rows(Door.of(0, 20, noise=0.3).members(3))
    respelt = [
        row | {"candidate": row["candidate"].upper()} if row["expert"] == "voice" else row
        for row in rows
    ]
    found = []
    for table in (rows, respelt):
        path = write_rows(tmp_path / "t.csv", table)
        said = run("train", path, "--far", 0.2, "-o", tmp_path / "m.json").stdout
        found.append((said, json_from("eval", path, "--model", tmp_path / "m.json")["systems"]))
    assert found[0] == found[1]
