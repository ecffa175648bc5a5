"""Frigate's tracks: on a clock that the test sets, and then through a real broker."""

import re
import time
from pathlib import Path

import pytest

from bridges.around import Mosquitto, Subscriber, bridge
from bridges.frigate_double import NOBODY, Track
from commands import needs
from fusiond.bridges import frigate
from fusiond.bridges.frigate import Tracks
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually

GUIDE = Path(__file__).parents[2] / "docs" / "bridges.md"
ANN = ("ann", 0.95)


class Porch:
    """A bridge's tracks, and the names on each list that it sends."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.payloads = []
        self.sent = []
        self.restart()

    def restart(self):
        self.tracks = Tracks({}, 0.9, lambda: self.now)
        self.reconnect()

    def reconnect(self):
        self.tracks.begin_hearing()
        self.now += 2

    def hear(self, _, payload):
        self.payloads.append(payload)
        if sighting := self.tracks.hear(payload):
            self.sent.append(list(sighting.candidates))

    def wait(self, seconds):
        self.now += seconds
        self.sent += [list(sighting.candidates) for sighting in self.tracks.gone_quiet()]

    def person(self, *looks, **options):
        track = Track(self.hear, lambda: self.now, **options)
        for look in looks:
            self.wait(5.2)
            track.look(*look)
            track.event("update")
        return track


@pytest.mark.parametrize(
    ("looks", "min_faces"),
    [
        ([ANN], 1),
        ([NOBODY] * 11 + [ANN], 1),
        ([("ann", 0.82), ("ann", 0.85), ("ann", 0.99)], 1),
        ([("bo", 0.85), ANN, ANN], 1),
        ([ANN] * 4, 4),
    ],
)
def test_a_member_is_sent_the_moment_that_frigate_names_them_and_never_again(looks, min_faces):
    porch = Porch()
    track = porch.person(*looks[:-1], min_faces=min_faces)
    assert porch.sent == []
    porch.wait(1)
    track.look(*looks[-1])
    assert porch.sent == [["ann"]]
    for look in [("ann", 0.99), NOBODY, *[("bo", 1.0)] * 5]:
        porch.wait(30)
        track.look(*look)
    track.event("end")
    assert porch.sent == [["ann"]]


@pytest.mark.parametrize("look", [NOBODY, ("ann", 0.89), ("unknown", 0.95)])
@pytest.mark.parametrize("finish", ["looks", "end", "quiet"])
def test_a_stranger_is_sent_once_when_frigate_has_finished(look, finish):
    porch = Porch()
    track = porch.person(*[look] * 5)
    assert porch.sent == []
    if finish == "end":
        track.event("end")
    for _ in range(12 if finish == "looks" else 0):
        porch.wait(1)
        track.look(*look)
    porch.wait(61 if finish == "quiet" or look[1] > 0.9 else 0)
    assert porch.sent == [[]]
    track.event("end")
    porch.wait(100)
    assert porch.sent == [[]]


def test_a_look_that_comes_after_the_end_opens_nothing():
    porch = Porch()
    track = porch.person(NOBODY)
    track.event("end")
    porch.wait(0.1)
    track.look(*ANN)
    assert porch.sent == [[]]


@pytest.mark.parametrize("gap", [Porch.restart, Porch.reconnect])
@pytest.mark.parametrize("before", [[], [NOBODY], [ANN]])
def test_a_track_that_was_not_heard_throughout_counts_no_more(gap, before):
    porch = Porch()
    track = porch.person(*before)
    sent = list(porch.sent)
    gap(porch)
    track.look(*ANN)
    track.event("end")
    porch.person(("bo", 0.95))
    assert porch.sent == [*sent, ["bo"]]


def test_no_message_counts_twice_even_once_its_track_is_forgotten(monkeypatch):
    monkeypatch.setattr(frigate, "MAX_FRIGATE_TRACKS", 2)
    porch = Porch()
    for _ in range(4):
        porch.person(ANN)
    porch.person(NOBODY)
    for payload in porch.payloads + porch.payloads[-2:] * 12:
        porch.hear("", payload)
    assert porch.sent == [["ann"]] * 4


@pytest.mark.parametrize(
    "changes",
    [
        {"type": "lpr"},
        {"type": "end"},
        {"score": 7},
        {"score": "0.9"},
        {"name": ["Ann"]},
        {"camera": ""},
        {"timestamp": None},
        {"timestamp": 1.9e9},
        {"padding": "x" * 100_000},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_odd_message_is_left_out_and_harms_no_other_track(changes, caplog):
    porch = Porch()
    porch.person().look("Ann", 0.95, **changes)
    for payload in (b"\xff", b"[" * 50_000, b""):
        porch.hear("", payload)
    porch.person(("bo", 0.95))
    assert porch.sent == [["bo"]]
    assert "Ann" not in caplog.text


@pytest.mark.slow
@needs("mosquitto")
def test_the_guides_recipe_through_a_broker(tmp_path):
    def person(camera, *looks, retain=False):
        def publish(topic, payload):
            recorder.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(30)

        track = Track(publish, time.time, camera)
        for look in looks:
            track.look(*look)
        return track

    policy = re.search(r"## Frigate.*?```toml\n(.*?)```", GUIDE.read_text(), re.S)[1]
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker) as recorder,
        ThrowawayDaemon(policy) as daemon,
        daemon.reader(observer=True) as reader,
    ):
        person("retained", ANN, retain=True)
        options = ["--gallery", 3, "--attempt", "yard", "back"]
        with bridge(daemon, "frigate", broker.url, *options) as running:
            running.said("listening")
            began = time.time()
            eventually(lambda: time.time() > began + 1)
            person("porch", NOBODY, NOBODY, NOBODY, ANN, ANN, NOBODY).event("end")
            person("gate", NOBODY, ("ann", 0.85)).event("end")
            person("yard", ("bo", 0.9))
            decisions = []
            while len(decisions) < 3:
                page = reader.read(30)
                assert page
                decisions += page
    assert sorted((d.door, d.decided, d.winner) for d in decisions) == [
        ("back", "accept", "bo"),
        ("gate", "reject", None),
        ("porch", "accept", "ann"),
    ]
