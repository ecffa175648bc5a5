"""A window never accepts without frames that a sensor was allowed to keep."""

import os
import struct
import subprocess
import sys
from unittest.mock import patch

import pytest

from commands import rows_from, run
from fusiond_client.testing import ThrowawayDaemon
from serving import site_for
from stepping import wired

FACE = '[experts.face]\npool = "min"\n'
SLIDING = '[window]\nkind = "sliding"\nseconds = 3.0\nhop_seconds = 1.0\n' + FACE


def reasons(site):
    return [decision["reason"] for decision in site.decisions()]


class Sensor:
    """Speaks the protocol by hand, so that a test can leave anything out."""

    def __init__(self, site, expert="face"):
        self.site = site
        self.connection = site.connect()
        self.envelope = {"expert": expert, "sender": f"sensor {id(self)}"}
        self.seq = 0

    def tell(self, **fields):
        self.seq += 1
        (ack,) = self.connection.tell(self.envelope | {"seq": self.seq} | fields)
        return ack

    def ask(self, score=0.9, permit="new"):
        """Returns whether it got a permit."""
        captured = struct.pack("<d", self.site.wall)
        ack = self.tell(attempt="door", score=score, time=captured, may_wait=True, permit=permit)
        return "calm_seconds" in ack

    def give_back(self):
        self.tell(attempt=[])


@pytest.mark.parametrize(("score", "reason"), [(0.9, "frames_missing"), (0.1, "below_threshold")])
def test_a_silent_sensors_window_may_reject_but_not_accept(score, reason):
    with site_for(FACE) as site:
        assert Sensor(site).ask(score)
        site.advance(3)
        assert reasons(site) == [reason]


def test_a_permit_that_is_given_back_leaves_the_window_free_to_accept():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask()
        face.give_back()
        site.advance(3)
        assert reasons(site) == ["above_threshold"]


def test_a_renewal_that_is_turned_down_does_not_give_the_permit_back():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask()
        site.advance(2.8)
        assert not face.ask(permit="renew")
        site.advance(0.2)
        assert reasons(site) == ["frames_missing"]


def test_frames_that_come_after_the_deadline_do_not_make_up_for_it():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask()
        site.stall(3.1)
        message = face.envelope | {"seq": 2, "attempt": "door", "score": 0.1, "time": site.wall}
        face.connection.send(message)
        while not site.daemon._sockets._local.poll(1):
            pass
        site.advance(0)
        assert reasons(site) == ["frames_missing"]


def test_another_sensors_end_does_not_accept_in_place_of_one_that_is_lost():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask()
        controller = site.connect()
        controller.send({"expert": "face", "attempt": "door", "end": True})
        assert face.connection.receive() == {"recall": True}
        site.advance(0.41)
        assert reasons(site) == ["frames_missing"]


@pytest.mark.parametrize(
    ("answers", "reason"), [(False, "frames_missing"), (True, "above_threshold")]
)
def test_a_daemon_that_was_killed_still_knows_who_has_a_permit(answers, reason):
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask()
        site.restart(downtime=1)
        if answers:
            face.connection = site.connect()
            face.give_back()
        site.advance(2)
        assert reasons(site) == [reason]


def test_no_permit_is_given_that_cannot_be_noted():
    with site_for(FACE) as site:
        noted = site.daemon._backend._keepers._file
        pwrite = os.pwrite

        def failing(file, *arguments):
            if file == noted:
                raise OSError("no space")
            return pwrite(file, *arguments)

        with patch.object(os, "pwrite", failing):
            assert not Sensor(site).ask()


def test_the_next_visitor_does_not_pay_for_a_lost_sensor():
    with site_for(FACE) as site:
        assert Sensor(site).ask()
        site.advance(5)
        Sensor(site).tell(attempt="door", score=0.9, end=True)
        assert reasons(site) == ["frames_missing", "above_threshold"]


def test_no_session_begins_while_frames_are_missing():
    with site_for(SLIDING) as site:
        face = Sensor(site)
        face.tell(attempt="door", score=0.1)
        site.advance(2.5)
        face.tell(attempt="door", score=0.9)
        site.advance(0.6)
        assert face.ask()
        site.advance(1)
        face.give_back()
        site.advance(1)
        assert reasons(site)[2:] == ["below_threshold", "frames_missing", "above_threshold"]


@pytest.mark.parametrize(
    ("returns", "reason"), [(True, "above_threshold"), (False, "frames_missing")]
)
def test_a_session_outlasts_a_hiccup_but_not_a_lost_sensor(returns, reason):
    with site_for(SLIDING) as site:
        face = Sensor(site)
        face.tell(attempt="door", score=0.9)
        site.advance(1.01)
        assert face.ask()
        site.advance(1.1)
        if returns:
            face.give_back()
        site.advance(1)
        assert reasons(site) == ["above_threshold", "above_threshold", reason]


@pytest.mark.parametrize("killed", ["sensor", "daemon"])
def test_frames_that_outlive_their_window_accept_in_no_other(killed):
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask(0.1)
        captured = site.wall + 2
        if killed == "daemon":
            site.restart(downtime=4.5)
            face.connection = site.connect()
        else:
            site.advance(4.5)
        face.tell(attempt="door", score=0.9, time=captured, end=True)
        assert reasons(site) == ["below_threshold", "late"]


def test_nor_do_frames_whose_window_another_sensor_has_ended():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask(0.1)
        captured = site.wall + 0.1
        controller = site.connect()
        controller.send({"expert": "face", "attempt": "door", "end": True})
        assert face.connection.receive() == {"recall": True}
        site.advance(0.41)
        site.advance(1.5)
        face.tell(attempt="door", score=0.9, time=captured, end=True)
        assert reasons(site) == ["below_threshold", "late"]


def test_a_late_sensors_new_frames_are_as_good_as_any():
    with site_for(FACE) as site:
        face = Sensor(site)
        assert face.ask(0.1)
        site.advance(4.5)
        face.tell(attempt="door", score=0.9, time=site.wall - 0.5, end=True)
        assert reasons(site) == ["below_threshold", "above_threshold"]


def test_kept_frames_that_are_refused_as_stale_stay_missing():
    with site_for("[window]\nseconds = 8.0\n" + FACE) as site:
        face = Sensor(site)
        assert face.ask()
        kept = {"seq": 2, "attempt": "door", "score": 0.1, "time": site.wall}
        site.advance(6)
        assert face.connection.tell(face.envelope | kept)[0]["error"] == "stale"
        site.advance(2)
        assert reasons(site) == ["frames_missing"]


def test_a_shadow_cannot_hold_up_an_accept():
    with site_for(SLIDING + '[experts.trial]\nrole = "shadow"\n') as site:
        Sensor(site).tell(attempt="door", score=0.9)
        site.advance(1.01)
        assert Sensor(site).ask()
        assert not Sensor(site, "trial").ask()


def test_a_replay_agrees():
    with site_for(FACE) as site:
        assert Sensor(site).ask()
        site.advance(3)
        site.stop()
        assert "frames_missing" in run("explain", 1, "-c", site.config_path).output
        replayed = rows_from("replay", site.config.state_dir)
        assert [row["reason"] for row in replayed] == ["frames_missing"]


def test_a_client_gives_its_permit_back_though_it_has_kept_nothing():
    with wired(FACE) as wire:
        wire.sensor("face").publish("door", 0.9)
        for _ in range(180):
            wire.step()
        assert [decision[5] for decision in wire.ask(after=0)] == ["above_threshold"]


def test_no_permit_is_given_so_late_that_it_could_not_be_given_back():
    with site_for(FACE) as site:
        face = Sensor(site)
        face.tell(attempt="door", score=0.9)
        site.advance(2.745)
        asking = {"seq": 2, "attempt": "door", "score": 0.9, "may_wait": True, "permit": "new"}
        face.connection.send(face.envelope | asking | {"time": struct.pack("<d", site.wall)})
        while not site.daemon._holding.holds_rows:
            site.daemon.run_round(0.001)
        site.advance(0.251)
        assert face.connection.receive() == {"ack": 2}
        site.advance(0.01)
        assert reasons(site) == ["above_threshold"]


def test_a_client_that_stalls_gives_its_permit_back_sooner():
    with wired(FACE) as wire:
        face = wire.sensor("face")
        for seconds in (0.5, *[0.0] * 20):
            face._delivery._stalls.note(seconds, wire.site.since_boot)
        face.publish("door", 0.9)
        wire.settle()
        assert face._delivery._permit.is_out
        for _ in range(110):
            wire.step()
        assert not face._delivery._permit.is_out


@pytest.mark.parametrize(("stall", "keeps"), [(0.1, True), (2.0, False)])
def test_a_client_that_usually_stalls_asks_only_for_permits_that_it_can_use(stall, keeps):
    with wired(FACE) as wire:
        face = wire.sensor("face")
        face.publish("front", 0.9)
        wire.settle()
        for _ in range(3):
            face._delivery._stalls.note(stall, wire.site.since_boot)
        face.publish("back", 0.9)
        face._delivery.send()
        assert (face._delivery._permit.request_for("back") == "renew") == keeps


SCRIPT = """
import os, sys, time
from fusiond_client import Expert

face = Expert("face", sys.argv[1])
face.publish("door", 0.9)
while face._delivery.lingering_on is None:
    time.sleep(0.002)
{ending}
os._exit(0)
"""


@pytest.mark.parametrize(
    ("ending", "reason"),
    [('face.publish("door", 0.1)', "frames_missing"), ("face.flush()", "above_threshold")],
)
def test_a_process_that_ends_without_warning(ending, reason):
    with ThrowawayDaemon(FACE) as daemon, daemon.reader() as reader:
        script = SCRIPT.format(ending=ending)
        subprocess.run([sys.executable, "-c", script, daemon.endpoint], check=True, timeout=20)
        (decision,) = reader.read(10)
        assert decision.reason == reason
