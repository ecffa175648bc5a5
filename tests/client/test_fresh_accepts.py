"""An accept belongs to one visit and stays expired, and silence never keeps a session open."""

import json
import re
import resource
import signal
import time

import pytest

from commands import run
from fusiond_client import FusiondError, Session
from fusiond_client.feed import Feed
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually
from serving import site_for

FACE = "[experts.face]\n"
SLIDING = '[window]\nkind = "sliding"\nseconds = 2\nhop_seconds = 0.1\nmax_age_seconds = 1\n'


def show(site, score, **fields):
    message = {"expert": "face", "attempt": "door", "score": score, "time": site.wall} | fields
    assert site.connect().tell(message) == []


def visit(site, ticket, **fields):
    """The outcomes that a read with this ticket gets: one or none."""
    reply = site.connect().ask({"read": {"attempt": "door", "ticket": ticket} | fields})
    return [decision["outcome"] for decision in reply["decisions"]]


def test_a_decision_goes_to_one_ticket_which_may_ask_again():
    with site_for(FACE) as site:
        show(site, 0.9, end=True)
        assert [visit(site, ticket) for ticket in "aab"] == [["accept"], ["accept"], []]


@pytest.mark.parametrize(
    ("first", "pause", "second", "wanted"),
    [
        ({"end": True}, 0.1, {}, []),
        ({"claim": "ann"}, 0.1, {"claim": "eve"}, []),
        ({"claim": "ann"}, 1.2, {"claim": "ann"}, []),
        ({"claim": "ann"}, 0.1, {"claim": "ann"}, ["accept"]),
    ],
    ids=["after end", "another claim", "after silence", "trailing frames"],
)
def test_late_rows_are_a_new_visit_unless_they_only_trail(first, pause, second, wanted):
    with site_for("[window]\nseconds = 0.5\ncooldown_seconds = 5\n" + FACE) as site:
        show(site, 0.9, **first)
        site.advance(0.5)
        site.advance(pause)
        show(site, 0.9, **second)
        assert visit(site, "a") == wanted


def test_a_sliding_decision_does_not_cover_newer_rows():
    with site_for(SLIDING + FACE) as site:
        show(site, 0.9)
        site.advance(0.11)
        site.advance(0.01)
        show(site, 0.0)
        assert visit(site, "a") == []
        site.advance(0.1)
        assert visit(site, "a") != []


def test_after_a_restart_an_earlier_accept_waits_for_the_sensors_to_connect_again():
    with site_for(FACE) as site:
        show(site, 0.9, end=True)
        site.restart(downtime=2)
        assert visit(site, "a", within_seconds=1.0) == []
        assert visit(site, "a", within_seconds=3.0) == ["accept"]
        site.advance(1.1)
        assert visit(site, "a") == ["accept"]
        show(site, 0.1)
        assert visit(site, "a") == []


def test_an_accept_that_waited_for_a_busy_reader_is_checked_again():
    with ThrowawayDaemon(FACE) as daemon, daemon.reader() as reader, daemon.expert("face") as face:
        assert reader.read(0.2) == []
        face.publish("front", 0.9, claim="ann", end=True)
        face.flush()
        time.sleep(0.3)
        face.publish("front", 0.1, claim="bo")
        face.flush()
        assert [decision.outcome for decision in reader.read(5)] == ["expired"]


def test_a_step_of_the_wall_clock_revives_nothing_for_any_reader():
    with site_for(FACE) as site:
        show(site, 0.9, end=True)
        site.advance(2)
        site.wall -= 3600
        reply = site.connect().ask({"read": {"after": 0}})
        assert reply["seconds_left"] == pytest.approx([3], abs=0.01)
        assert reply["decisions"][0]["expires"] == pytest.approx(site.wall + 3, abs=0.01)
        site.advance(4)
        reply = site.connect().ask({"read": {"after": 0}})
        assert reply["seconds_left"] == [0]
        assert reply["decisions"][0]["expires"] < site.wall


def test_every_output_shows_an_accept_as_expired():
    with ThrowawayDaemon("[window]\nmax_age_seconds = 1\n" + FACE) as daemon:
        with daemon.expert("face") as face, daemon.reader() as reader:
            face.publish("a", 0.9, end=True)
            decision = reader.wait_for("a")
        assert decision.record["outcome"] == "accept"
        eventually(lambda: not decision.seconds_left)
        assert (decision.record["outcome"], decision.record["decided"]) == ("expired", "accept")
        watch = ["watch", "-c", daemon.config, "--all", "-n", 1]
        eventually(lambda: json.loads(run(*watch, "--json").stdout)["outcome"] == "expired")
        assert re.match(r"\d{4}-\d\d-\d\d \S+ #1 accept ", run(*watch).stdout)


@pytest.fixture(scope="module")
def daemon():
    with ThrowawayDaemon("[window]\nmax_age_seconds = 60\n" + FACE) as running:
        yield running


def test_since_leaves_out_an_earlier_visit_that_nobody_asked_about(daemon):
    with daemon.expert("face") as face, daemon.reader() as reader:
        began = time.time()
        face.publish_many(["mine", "earlier"], 0.9, end=True)
        assert reader.wait_for("mine", since=began).accepted
        # A reply that is a quarter second on its way makes its visit look that much younger.
        with pytest.raises(TimeoutError):
            reader.wait_for("earlier", 0.1, since=time.time() + 0.25)


def test_wait_for_keeps_its_connection_and_loses_nothing_by_giving_up(daemon):
    with daemon.expert("face") as face, daemon.reader() as reader:
        with pytest.raises(TimeoutError):
            reader.wait_for("slow", 0)
        socket = reader._waiter._reads.link.socket
        face.publish("slow", 0.9, end=True)
        assert reader.wait_for("slow").accepted
        assert reader._waiter._reads.link.socket is socket


def test_a_reader_killed_at_work_gets_its_accept_again_but_expired(daemon, tmp_path):
    options = {"prefix": "killed/", "cursor_file": tmp_path / "cursor"}
    with pytest.raises(KeyError), daemon.reader(**options) as reader:
        with daemon.expert("face") as face:
            face.publish_many(["killed/1", "killed/2"], 0.9, end=True)
        assert next(iter(reader)).accepted
        raise KeyError
    with daemon.reader(**options) as reader:
        assert [decision.outcome for decision in reader.read(10)] == ["expired", "accept"]


def test_a_cursor_file_of_version_1_repeats_nothing_when_pages_are_cut_short(
    daemon, tmp_path, monkeypatch
):
    """As a busy daemon cuts them."""
    with daemon.expert("face") as face, daemon.reader() as reader:
        ids = []
        for attempt in ("cut/1", "cut/2", "cut/3"):
            face.publish(attempt, 0.1, end=True)
            ids.append(reader.wait_for(attempt).id)
    whole = Feed._read
    monkeypatch.setattr(Feed, "_read", lambda *arguments: whole(*arguments) | {"limit": 1})
    (tmp_path / "cursor").write_text(f"oldest+{ids[1]}")
    with daemon.reader(prefix="cut/", cursor_file=tmp_path / "cursor") as reader:
        assert next(iter(reader)).id == ids[2]


def test_a_cursor_file_of_version_1_resumes_within_its_page(daemon, tmp_path):
    with daemon.expert("face") as face, daemon.reader() as reader:
        face.publish_many(["old/1", "old/2"], 0.9, end=True)
        first = reader.wait_for("old/1")
    (tmp_path / "cursor").write_text(f"oldest+{first.id}")
    with daemon.reader(prefix="old/", cursor_file=tmp_path / "cursor") as reader:
        assert [(d.attempt, d.accepted) for d in reader.read(10)] == [("old/2", True)]
    (tmp_path / "cursor").write_text("oldest\nversion 3")
    with pytest.raises(FusiondError, match="later fusiond"):
        daemon.reader(cursor_file=tmp_path / "cursor")


def test_a_session_is_good_on_fresh_evidence_and_on_nothing_else():
    with (
        ThrowawayDaemon(SLIDING + "changes_only = true\n" + FACE) as daemon,
        Session("desk", daemon.endpoint, claim="ann", timeout=0.5) as session,
        Session("desk", daemon.endpoint, claim="bo") as other,
    ):
        face = daemon.expert("face", on_error=lambda _: None)

        def good():
            face.publish("desk", 0.9, claim="ann")
            return session.good

        assert not session
        eventually(lambda: good() and not session.decision.accepted)
        assert not other

        daemon.process.send_signal(signal.SIGSTOP)
        assert not session.good
        daemon.process.send_signal(signal.SIGCONT)
        eventually(good)

        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        eventually(lambda: not good() and "cannot be written" in (session.trouble or ""))
        face._delivery.stop()
        with pytest.raises(TimeoutError):
            face.close(0)


def test_a_session_ends_when_its_person_is_forgotten():
    with (
        ThrowawayDaemon(SLIDING + "changes_only = true\n" + FACE) as daemon,
        Session("desk", daemon.endpoint) as session,
    ):
        with daemon.expert("face") as face:
            eventually(lambda: face.publish("desk", 0.9, claim="ann") or session.good)
        run("forget", "ann", "-c", daemon.config)
        assert not session.good
