"""Among many sensors a commit serves several. Among a few, nothing waits."""

import struct
import time
from unittest.mock import patch

import pytest

from fusiond.server.crowd import Crowd
from serving import TWO_EXPERTS, site_for


def senders(count):
    return [("", f"sensor {number}") for number in range(count)]


def frame(site, **fields):
    row = {"expert": "face", "attempt": "door", "score": 0.9, "sender": "s", "seq": 1}
    return row | {"may_wait": True, "time": struct.pack("<d", site.wall)} | fields


def crowd_in(site, count=200):
    messages = [
        frame(site, sender=name, attempt=name, may_wait=False) for _, name in senders(count)
    ]
    site.connect().tell(*messages)
    site.daemon.chores()


def have_held(site, connection):
    connection.send(frame(site))
    while not site.daemon._holding.holds_rows:
        assert not connection.socket.poll(0)
        site.daemon.run_round(0.001)


def test_the_beat_follows_a_crowd_at_once_and_stops_when_it_has_gone():
    crowd = Crowd()
    crowd.count(0.0)
    crowd.add(senders(39))
    crowd.count(0.1)
    assert (crowd.beat_seconds, crowd.patience_seconds) == (0, 0)
    crowd.add(senders(100_000))
    crowd.count(0.2)
    assert 0 < crowd.beat_seconds <= 0.012
    crowd.count(3.0)
    crowd.count(6.0)
    assert (crowd.beat_seconds, crowd.patience_seconds) == (0, 0)


def test_a_quiet_daemon_never_sleeps_on_a_message():
    with site_for() as site, patch.object(time, "sleep", side_effect=AssertionError):
        assert site.connect().ask(frame(site)) == {"ack": 1}


def test_in_a_crowd_a_first_frame_waits_a_moment_for_a_commit():
    with site_for() as site:
        crowd_in(site)
        sensor = site.connect()
        have_held(site, sensor)
        site.advance(0.021)
        assert sensor.receive() == {"ack": 1}


@pytest.mark.parametrize(
    ("policy", "fields"),
    [
        (TWO_EXPERTS, {"end": True}),
        (TWO_EXPERTS, {"may_wait": False}),
        ("[window]\nmax_observations = 5\n" + TWO_EXPERTS, {}),
    ],
)
def test_a_frame_that_could_decide_does_not_wait(policy, fields):
    with site_for(policy) as site:
        crowd_in(site)
        assert site.connect().ask(frame(site, **fields)) == {"ack": 1}


def test_a_newcomers_waiting_frame_keeps_the_last_accept_from_them():
    with site_for("[experts.face]") as site:
        crowd_in(site)
        site.connect().tell({"expert": "face", "attempt": "door", "score": 0.9, "end": True})
        site.advance(0.1)
        sensor = site.connect()
        have_held(site, sensor)
        reply = site.connect().ask({"read": {"attempt": "door", "ticket": "newcomer"}})
        assert reply["decisions"] == []
