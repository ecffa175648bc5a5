"""Step-up, on SQLite and on JetStream alike."""

from cluster.driving import face
from commands import json_from
from engine.people import two_step_policy
from fusiond.policy.model_file import ModelFile, write_model


def second_step(attempt):
    return [face(attempt, claim="ann", expert=name, end=True) for name in ("voice", "iris")]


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

    site.assert_replays()
    for decision, experts in (asked, ["face"]), (final, ["face", "voice", "iris"]):
        arithmetic = json_from("explain", "-c", site.path, decision["id"])["arithmetic"]
        assert arithmetic["stage"]["experts"] == experts
        assert arithmetic["llr"] == decision["llr"]
