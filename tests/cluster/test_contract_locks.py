"""Locks, and lockout where a winner is a person, on SQLite and on JetStream alike."""

import math
import time

import pytest

from cluster.driving import face
from commands import json_from, needs, refusal, run
from fusiond.cluster.bus import Bus
from fusiond.errors import InputError
from rig import eventually

WINDOW = "[window]\nseconds = 600\nmax_age_seconds = 60\n"
DOORS = WINDOW + '[experts.face]\n[policies.lab]\nprefix = "lab/"\n[policies.lab.experts.face]\n'
FINDING = '[fusion]\ntask = "search"\n[experts.face]\ninput = "similarity"\nthreshold = 0.6\n'
IDENTIFICATION = WINDOW + '[fusion]\nclasses = ["ann", "bo"]\n[experts.face]\n'
LOCKOUT = "[lockout]\nfailures = 2\nseconds = 600\n"
SESSION = """
[window]
kind = "sliding"
seconds = 1
hop_seconds = 1
changes_only = true
max_age_seconds = 60
[experts.face]
"""


def listing(attempt, ann=0.9, **fields):
    candidates = {"ann": ann, "bo": 0.1}
    return {"expert": "face", "attempt": attempt, "candidates": candidates, "gallery": 9} | fields


def posterior(attempt, ann=0.9, **fields):
    opinion = {"posterior": [ann, 1 - ann], "classes": ["ann", "bo"]}
    return {"expert": "face", "attempt": attempt} | opinion | fields


def stand(site):
    """Ann stays in view of the camera until the next decision."""

    def decided():
        site.send(face("desk", claim="Ann"))
        return site.heard

    eventually(decided, 20)
    return site.reasons(1)


WINNERS = pytest.mark.parametrize(
    ("policy", "seen"),
    [(WINDOW + FINDING, listing), (IDENTIFICATION, posterior)],
    ids=["search", "identification"],
)


def test_a_lock_holds_at_every_door_in_any_spelling_until_it_is_lifted(driver_for):
    site = driver_for(DOORS)
    assert site.lock("JOSÉ ")
    assert not site.lock("josé")
    assert site.lock("genuine")  # a class, and nobody's name
    site.restart()
    tries = [face("front/1", claim="José"), face("lab/1", 0.1, claim="josé"), face("lab/2")]
    assert site.decide(*tries) == ["locked", "locked", "above_threshold"]
    assert [(shut.name, shut.until) for shut in site.backend.shut_out()] == [
        ("genuine", None),
        ("josé", None),
    ]
    site.backend.forget("josé")
    assert site.decide(face("lab/3", claim="josé")) == ["locked"]
    assert site.unlock("José")
    assert not site.unlock("José")
    assert site.decide(face("lab/4", claim="josé")) == ["above_threshold"]
    site.assert_replays()


@WINNERS
def test_a_locked_winner_is_refused_and_an_earlier_accept_expires(driver_for, policy, seen):
    site = driver_for(policy)
    site.send(seen("a", end=True))
    assert [(d["winner"], d["outcome"]) for d in site.decisions(1)] == [("ann", "accept")]
    (accept,) = site.issued
    assert site.backend.ages(accept)[0] < 60
    site.lock("Ann")
    assert site.backend.ages(accept)[0] == math.inf
    assert site.decide(seen("b")) == ["locked"]


@WINNERS
def test_a_locked_out_winner_is_refused_with_no_claim(driver_for, policy, seen):
    site = driver_for(policy + LOCKOUT + "doors = false\n")
    site.decide(seen("a", 0.05, claim="ann"), seen("b", 0.05, claim="ann"))
    assert site.decide(seen("c")) == ["locked_out"]
    assert site.unlock("ann")
    assert site.decide(seen("d")) == ["above_threshold"]


def test_failed_searches_lock_out_the_door_and_nobody_by_name(driver_for):
    site = driver_for(WINDOW + FINDING + LOCKOUT)
    assert site.decide(listing("front/1", 0.5), listing("front/2", 0.5)) == ["unknown_person"] * 2
    (shut,) = site.backend.shut_out()
    assert (shut.kind, shut.name) == ("door", "front")
    assert shut.until == pytest.approx(time.time() + 600, abs=30)
    assert site.decide(listing("back/1"), listing("front/3")) == ["above_threshold", "locked_out"]
    assert site.unlock("front")
    assert site.decide(listing("front/4")) == ["above_threshold"]


@pytest.mark.slow
def test_a_lock_ends_a_session_between_hops_and_it_comes_back_after_unlock(driver_for):
    site = driver_for(SESSION)

    assert stand(site) == ["above_threshold"]
    site.lock("ann")
    assert site.reasons(1) == ["locked"]
    assert stand(site) == ["locked"]
    site.unlock("ann")
    assert site.reasons(1) == ["locked"]
    assert stand(site) == ["above_threshold"]
    site.assert_replays()


@pytest.mark.slow
def test_somebody_who_keeps_standing_at_the_door_gets_another_window(driver_for):
    site = driver_for("[window]\nseconds = 1\ncooldown_seconds = 0.3\n[experts.face]\n")
    site.lock("ann")
    assert stand(site) == ["locked"]
    site.unlock("ann")
    assert stand(site) == ["above_threshold"]
    site.backend.end_visit("desk", 0.0)
    assert stand(site) == ["above_threshold"]
    site.assert_replays()


def test_the_commands_work_with_no_daemon_running(driver_for):
    site = driver_for(DOORS + LOCKOUT)
    site.decide(face("a", 0.1, claim="bo"), face("b", 0.1, claim="bo"))
    site.close()
    assert "Locked Ann" in run("lock", "Ann", "-c", site.path).stdout
    listed = run("lock", "-c", site.path).stdout
    assert "ann: locked since" in listed
    assert "bo: locked out until" in listed
    assert "Unlocked bo" in run("unlock", "bo", "-c", site.path).stdout
    assert "was not shut out" in run("unlock", "cy", "-c", site.path).stdout
    assert "blank" in refusal("lock", " ", "-c", site.path)
    assert [shut["name"] for shut in json_from("lock", "-c", site.path)] == ["ann"]
    site.start()
    tries = [face("c", claim="ann"), face("d", claim="bo")]
    assert site.decide(*tries) == ["locked", "above_threshold"]


def test_there_is_a_limit_to_locks(driver_for, monkeypatch):
    monkeypatch.setattr("fusiond.timeline.locks.MAX_LOCKS", 1)
    site = driver_for(DOORS)
    site.lock("ann")
    with pytest.raises(InputError, match="unlock some first"):
        site.lock("bo")
    assert site.decide(face("a", claim="bo")) == ["above_threshold"]


@needs("nats-server")
def test_a_lock_on_one_node_holds_on_the_other(node_for):
    first = node_for(DOORS)
    second = node_for(DOORS)
    eventually(lambda: [len(n.backend.gauges().partitions) for n in (first, second)] == [1, 1])
    first.lock("ann")
    assert second.decide(*(face(f"lab/{n}", claim="ann") for n in range(8))) == ["locked"] * 8


@pytest.mark.slow
@needs("nats-server")
def test_nodes_that_miss_each_others_decisions_still_count_failures_as_one(node_for, monkeypatch):
    hint = Bus.hint

    async def losing_those_of_decisions(bus, topic, body):
        if topic != "decisions":
            await hint(bus, topic, body)

    monkeypatch.setattr(Bus, "hint", losing_those_of_decisions)
    policy = WINDOW + "[lockout]\nfailures = 5\nseconds = 600\n[experts.face]\n"
    nodes = [node_for(policy), node_for(policy)]
    eventually(lambda: [len(node.backend.gauges().partitions) for node in nodes] == [1, 1])
    reasons = nodes[0].decide(*(face(f"door-{n}", 0.1, claim="eve") for n in range(8)))
    assert sorted(reasons) == ["below_threshold"] * 5 + ["locked_out"] * 3
