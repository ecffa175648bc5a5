"""A recording by shadows, as on day one: labelling its visits, and explaining a decision."""

import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from history.test_forget import send
from serving import site_for

RECORD = '[experts.face]\nrole = "shadow"\ninput = "similarity"\n'


def record(site, attempts):
    """Ann comes first, and then bo claims to be her."""
    sensor = site.connect()
    for attempt, score in zip(attempts, (0.9, 0.1), strict=True):
        send(sensor, "face", attempt, score=score, claim="ann", end=True)
        site.advance(10)


def windows_by_label(site, attempts, folder):
    rows = [
        {"attempt": attempt, "subject": subject}
        for attempt, subject in zip(attempts, ("ann", "bo"), strict=True)
    ]
    labels = write_rows(folder / "who.csv", rows)
    windows = json_from("eval", site.config_path, "--labels", labels)["windows"]
    return windows["genuine"], windows["impostor"]


@pytest.mark.parametrize("attempts", [("door", "door"), ("door/visit-7", "door/visit-8")])
def test_a_list_of_visits_needs_only_its_attempt_and_subject(attempts, tmp_path):
    with site_for(RECORD) as site:
        record(site, attempts)
        listed = [visit["attempt"] for visit in rows_from("visits", "-c", site.config_path)]
        assert windows_by_label(site, listed, tmp_path) == (1, 1)


def test_a_sites_own_ids_may_look_like_those_of_visits(tmp_path):
    attempts = ("door/visit-7", "door/visit-8")
    with site_for(RECORD) as site:
        record(site, attempts)
        assert windows_by_label(site, attempts, tmp_path) == (1, 1)


def test_explain_shows_a_dash_where_nothing_was_fused():
    with site_for(RECORD) as site:
        record(site, ("a", "b"))
        shown = run("explain", site.decisions()[0]["id"], "-c", site.config_path).stdout
    assert "impostor -, genuine -" in shown


def test_an_ignored_expert_is_left_out_of_a_history_and_of_its_export(tmp_path):
    with site_for(RECORD + RECORD.replace("face", "Old")) as site:
        sensor = site.connect()
        for attempt, score in ("a", 0.9), ("b", 0.1):
            for expert in ("face", "Old"):
                send(sensor, expert, attempt, score=score, claim="ann", end=True)
        site.advance(10)
        rows = [{"attempt": "a", "subject": "ann"}, {"attempt": "b", "subject": "bo"}]
        labels = write_rows(tmp_path / "who.csv", rows)
        run("export", "-c", site.config_path, "-o", tmp_path / "all.csv")
        for source in (site.config_path, tmp_path / "all.csv"):
            figures = json_from("eval", source, "--labels", labels, "--ignore", "old")
            assert "Old" not in [system["name"] for system in figures["systems"]]
            tried = rows_from("replay", source, "-c", site.config_path, "--ignore", "old")
            assert {(row["face.count"], row["Old.count"]) for row in tried} == {("1", "0")}
        assert "give -c" in refusal("replay", site.config_path, "--ignore", "old")
