"""`explain` leaves out the last visitor's frames, as the engine did."""

import pytest

from commands import json_from
from history.test_forget import send
from serving import site_for

DOOR = """
[window]
seconds = 2
cooldown_seconds = 0.25
[fusion]
task = "search"
[experts.face]
input = "similarity"
threshold = 0.5
"""


def test_a_slow_frame_of_the_last_visitor_is_not_in_the_arithmetic():
    ann = {"candidates": {"ann": 0.9, "bo": 0.1}, "gallery": 2}
    bo = {"candidates": {"ann": 0.1, "bo": 0.7}, "gallery": 2}
    with site_for(DOOR) as site:
        sensor = site.connect()
        send(sensor, "face", "door", **ann, time=site.wall, end=True)
        site.advance(0.5)
        send(sensor, "face", "door", **bo, time=site.wall)
        site.advance(0.25)
        send(sensor, "face", "door", **ann, time=site.wall - 1)
        site.advance(2)
        first, second = site.decisions()
        alone = json_from("explain", first["id"], "-c", site.config_path)
        found = json_from("explain", second["id"], "-c", site.config_path)
    assert [row["fate"] for row in alone["observations"]] == ["pooled"]
    assert (second["outcome"], second["winner"]) == ("accept", "bo")
    assert [row["fate"] for row in found["observations"]] == ["pooled", "somebody else's"]
    assert found["arithmetic"]["person"] == "bo"
    assert found["arithmetic"]["pooled"]["face"] == pytest.approx(0.7)
