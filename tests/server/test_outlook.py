"""What the backend tells a loop that would hold rows back, and how it stamps them."""

import dataclasses
from contextlib import closing, contextmanager

import pytest

from building import batch_of
from fusiond.backend.clock import Clock
from fusiond.backend.interface import RoutedRows, Submission
from fusiond.columns.decisions import Reason
from fusiond.standalone.backend import StandaloneBackend
from serving import TWO_EXPERTS, site_for

FACE = {"expert": "face", "attempt": "a", "score": 0.9}
VOICE = FACE | {"expert": "voice"}


@contextmanager
def backend_for(window):
    """With its site, whose `since_boot` is its time: `site.wall` on the arrival clock at first."""
    with site_for(f"[window]\n{window}\n{TWO_EXPERTS}", start=False) as site:
        site.config.state_dir.mkdir()
        clock = Clock(lambda: site.wall, lambda: site.since_boot)
        with closing(StandaloneBackend(site.config, clock)) as backend:
            yield site, backend


def commit(backend, *rows, **more):
    batch = dataclasses.replace(batch_of(list(rows)), time=None)
    return backend.commit(Submission([RoutedRows("default", batch)], **more))


def test_an_attempt_window_shows_its_deadline_and_whom_it_awaits():
    with backend_for("seconds = 3") as (site, backend):
        assert backend.outlook("a") is None
        commit(backend, FACE, FACE | {"end": True}, FACE | {"attempt": "b"})
        outlook = backend.outlook("a")
        assert (outlook.until, outlook.rows, outlook.unended) == (site.wall + 3, 2, {"voice"})
        commit(backend, VOICE | {"end": True})
        assert backend.outlook("a") is None
        assert backend.outlook("b").unended == {"face", "voice"}
        site.since_boot += 3
        assert backend.outlook("b") is None


@pytest.mark.parametrize(("now", "until"), [(0, 0.5), (0.4, 0.5), (0.5, 1), (0.9, 1)])
def test_a_sliding_window_shows_where_a_hop_next_ends_or_begins(now, until):
    with backend_for('kind = "sliding"\nseconds = 2.5\nhop_seconds = 1') as (site, backend):
        commit(backend, FACE)
        site.since_boot += now
        assert backend.outlook("a").until == site.wall + until


@pytest.mark.parametrize(("stall", "reason"), [(3.1, Reason.ABOVE_THRESHOLD), (600, Reason.LATE)])
def test_held_rows_are_in_time_after_a_stall_but_open_no_door_late(stall, reason):
    with backend_for("seconds = 3") as (site, backend):
        commit(backend, FACE | {"end": True})
        site.since_boot += stall
        (made,) = commit(backend, VOICE | {"end": True}, arrived_by=site.wall + 2.9).made_here
        assert (made.observations[0], made.reason[0]) == (2, reason)


def test_no_row_may_be_held_in_a_window_that_follows_a_visit():
    with backend_for("seconds = 3") as (site, backend):
        commit(backend, FACE | {"end": True}, VOICE | {"end": True})
        site.since_boot += 2
        commit(backend, FACE | {"score": 0.1})
        assert backend.outlook("a").until < site.wall
