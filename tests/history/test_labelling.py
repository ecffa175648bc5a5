"""A recording by shadows, as on day one: labelling its visits, and explaining a decision."""

import pytest

from commands import json_from, rows_from, run, write_rows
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
