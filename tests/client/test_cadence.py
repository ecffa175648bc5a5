"""Which frames a sensor sends at once, and which share a message."""

import pytest

from fusiond_client import clock
from stepping import STEP, wired

SEARCH = '[fusion]\ntask = "search"\n[experts.face]\ninput = "{}"\nthreshold = 0.5\n'


def went_at_once(wire, sensor, *score, **fields):
    sensor.publish("door", *score, **fields)
    wire.step()
    return not sensor.pending


def steady_sensor(wire, *score, first_frames=3, **fields):
    face = wire.sensor("face")
    went = [went_at_once(wire, face, *score, **fields) for _ in range(5)]
    assert went == [True] * first_frames + [False] * (5 - first_frames)
    return face


def test_a_steady_camera_sends_four_messages_a_second_and_loses_no_frame():
    with wired("[window]\nseconds = 30.0\n[experts.face]") as wire:
        face = steady_sensor(wire, 0.9, first_frames=1)
        frames = round(2 / STEP)
        messages = sum(went_at_once(wire, face, 0.9) for _ in range(frames))
        assert 7 <= messages <= 8
        assert went_at_once(wire, face, end=True)
        assert went_at_once(wire, face, 0.9)
        assert [decision["observations"] for decision in wire.site.decisions()] == [frames + 5]


@pytest.mark.parametrize("news", ["claim", "pause", "old frame"])
def test_news_under_a_name_in_constant_use_goes_at_once(news):
    with wired("[window]\nearly = true\n[experts.face]") as wire:
        face = steady_sensor(wire, 0.9, claim="ann")
        fields = {"claim": "bo" if news == "claim" else "ann"}
        if news == "pause":
            for _ in range(round(0.3 / STEP)):
                wire.step()
        if news == "old frame":
            fields["time"] = clock.time.time() - 2
        assert all(went_at_once(wire, face, 0.9, **fields) for _ in range(3))


@pytest.mark.parametrize(("kind", "best"), [("similarity", 0.9), ("distance", 0.1)])
def test_a_new_leader_is_news_unless_every_list_has_one(kind, best):
    def led_by(name):
        return {"candidates": {"cy": 1 - best, name: best}, "gallery": 9}

    with wired(SEARCH.format(kind)) as wire:
        face = steady_sensor(wire, **led_by("ann"))
        went = [went_at_once(wire, face, **led_by(name)) for name in "uvwxxxx"]
        assert went == [True, False, False, False, True, True, False]


def test_every_swipe_goes_at_once():
    with wired(SEARCH.format("similarity") + '[experts.badge]\nrole = "claim"') as wire:
        badge = wire.sensor("badge")
        assert all(went_at_once(wire, badge, claim="ann") for _ in range(6))


def test_a_short_max_age_shortens_the_delay():
    with wired("[window]\nmax_age_seconds = 0.2\n[experts.face]") as wire:
        face = wire.sensor("face")
        for _ in range(40):
            went_at_once(wire, face, 0.9)  # a refusal as stale would be raised here
        assert face.pending <= 2
