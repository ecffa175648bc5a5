"""A door's reader gets its accept however much else is being decided and read."""

from random import Random
from unittest.mock import patch

import pytest

from fusiond.server import pacing
from fusiond.server.reading import decision_cache, trails
from serving import site_for


@pytest.fixture
def site(monkeypatch):
    """Its readers get one page in a round, and it keeps few at hand."""
    monkeypatch.setattr(pacing.Pacer, "seconds_for_readers", lambda *_: 0.0)
    monkeypatch.setattr(decision_cache, "MAX_CACHED_CELLS", 200)
    with site_for("[experts.face]") as running:
        yield running


def decide(sensor, *attempts):
    for attempt in attempts:
        sensor.tell({"expert": "face", "attempt": attempt, "score": 0.9, "end": True})


def attempts_in_this_round(reader, **read):
    """Requests are answered after their round's reads, so the pong comes second or too soon."""
    return [d["attempt"] for reply in reader.tell({"read": read}) for d in reply["decisions"]]


def test_a_reader_that_was_away_skips_what_is_not_its_own(site):
    sensor, door = site.connect(), site.connect()
    cursor = door.ask({"read": {"prefix": "door/"}})["next"]
    decide(sensor, *(f"bulk/{n}" for n in range(20)), "door/1", "bulk/last")
    site.advance(1)
    assert attempts_in_this_round(door, prefix="door/", after=cursor) == ["door/1"]


def test_a_door_does_not_queue_behind_readers_of_a_backlog(site):
    sensor, door = site.connect(), site.connect()
    decide(sensor, *(f"bulk/{n}" for n in range(20)))
    cursor = door.ask({"read": {"prefix": "door/"}})["next"]
    decide(sensor, "door/1")
    searchers = [site.connect() for _ in range(5)]
    # However many rounds it takes for the reads to arrive, none is served before all have.
    with patch.object(site.daemon._readers, "serve"):
        for searcher in searchers:
            searcher.tell({"read": {"prefix": "rare/", "after": 0}})
        door.tell({"read": {"prefix": "door/", "after": cursor}})
    site.daemon.run_round(0)
    assert door.socket.poll(5000)
    assert [decision["attempt"] for decision in door.receive()["decisions"]] == ["door/1"]
    assert all(searcher.receive()["current"] for searcher in searchers)


@pytest.mark.parametrize("seed", range(3))
def test_skipping_loses_and_repeats_nothing(site, monkeypatch, seed):
    monkeypatch.setattr(trails, "MAX_TRAIL_SPANS", 3)
    random = Random(seed)
    sensor, reader = site.connect(), site.connect()
    sent, found, cursor = [], [], 0
    for turn in range(6):
        attempts = [f"{random.choice('ab')}/{turn}-{n}" for n in range(random.randrange(15))]
        decide(sensor, *attempts)
        sent += attempts
        site.advance(random.choice([0, 0, 200]))
        reply = {"current": False}
        while not reply["current"]:
            reply = reader.ask({"read": {"prefix": "a/", "after": cursor, "limit": 2}})
            found += [decision["attempt"] for decision in reply["decisions"]]
            cursor = reply["next"]
    assert found == [attempt for attempt in sent if attempt.startswith("a/")]
