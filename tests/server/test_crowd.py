"""Among many sensors the loop keeps to a beat."""

from fusiond.server.crowd import Crowd


def senders(count):
    return [("", f"sensor {number}") for number in range(count)]


def test_the_beat_follows_a_crowd_at_once_and_stops_when_it_has_gone():
    crowd = Crowd()
    crowd.count(0.0)
    crowd.add(senders(39))
    crowd.count(0.1)
    assert crowd.beat_seconds == 0
    crowd.add(senders(100_000))
    crowd.count(0.2)
    assert 0 < crowd.beat_seconds <= 0.012
    crowd.count(3.0)
    crowd.count(6.0)
    assert crowd.beat_seconds == 0
