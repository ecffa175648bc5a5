"""Step-up and confirmation, on SQLite and on JetStream alike."""

import time

from cluster.driving import face
from commands import json_from
from engine.people import two_step_policy
from fusiond.policy.model_file import ModelFile, write_model
from fusiond.server.confirming import confirm
from fusiond.server.protocol.messages import Confirm


def second_step(attempt, claim="ann"):
    return [face(attempt, claim=claim, expert=name, end=True) for name in ("voice", "iris")]


def test_a_step_up_and_its_count_outlive_a_restart(driver_for, tmp_path):
    write_model(ModelFile(two_step_policy(), timed=False), tmp_path / "m.json")
    lockout = "[lockout]\nfailures = 1\nseconds = 600\n"
    site = driver_for(f'[fusion]\nmodel = "{tmp_path / "m.json"}"\n{lockout}')
    site.send(face("a", 0.6, claim="ann", end=True))
    (asked,) = site.decisions(1)
    assert (asked["reason"], asked["needs"]) == ("step_up", ("voice", "iris"))
    site.restart()
    assert site.decide(face("b", 0.9, claim="ann")) == ["locked_out"]
    site.send(*second_step("a"))
    (final,) = site.decisions(1)
    assert (final["reason"], final["observations"]) == ("above_threshold", 3)

    site.send(face("c", 0.6, claim="bo", end=True), *second_step("c", "bo"))
    assert site.reasons(2) == ["step_up", "above_threshold"]
    site.assert_replays()
    for decision, experts in (asked, ["face"]), (final, ["face", "voice", "iris"]):
        arithmetic = json_from("explain", "-c", site.path, decision["id"])["arithmetic"]
        assert arithmetic["stage"]["experts"] == experts
        assert arithmetic["llr"] == decision["llr"]


SESSIONS = """
[lockout]
failures = 1
seconds = 600
[experts.face]
[policies.desks]
prefix = "desk/"
window = {kind = "sliding", seconds = 600, hop_seconds = 600}
[policies.desks.experts.face]
"""


def test_a_confirmation_clears_the_lockout_and_starts_a_session(driver_for):
    site = driver_for(SESSIONS)
    assert site.decide(face("a", 0.1, claim="ann")) == ["below_threshold"]
    assert site.decide(face("b", claim="ann")) == ["locked_out"]
    now = time.time()
    request = Confirm("desk/1", "ann", now, session=True)
    site.hear(confirm(site.backend, request, None, "key app", now))
    (started,) = site.decisions(1)
    assert (started["reason"], started["claim"]) == ("confirmed", "ann")
    site.restart()
    assert site.decide(face("c", claim="ann")) == ["above_threshold"]
    site.assert_replays()
    assert json_from("explain", "-c", site.path, started["id"])["observations"][0]["confirms"]
