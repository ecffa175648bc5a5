"""Restarts, policy changes, clock steps and a failing store."""

import dataclasses
import resource
import signal
import sqlite3
from contextlib import closing, contextmanager
from itertools import groupby
from random import Random

import pytest

from engine import naive
from engine.scenarios import random_policy, random_rows
from fusiond.errors import StoreError
from fusiond.policy.routes import Route, Routes
from fusiond.standalone.database import FILE_NAME
from one_round import tell_in_one_round
from seeding import seeds
from serving import TWO_EXPERTS, site_for

FACE = {"expert": "face", "attempt": "a", "score": 0.9}
VOICE = FACE | {"expert": "voice"}
END = {"end": True}


def reasons(site):
    return [decision["reason"] for decision in site.decisions()]


@pytest.mark.parametrize("seed", seeds(range(40), quick=10))
def test_restarts_at_random_change_no_decision(seed):
    random = Random(seed)
    policy = random_policy(random, visits=True)
    rows = random_rows(random, policy)
    with site_for(start=False) as site:
        site.config = dataclasses.replace(
            site.config, routes=Routes([Route("default", "", policy)])
        )
        site.start()
        start, sensor = site.wall - 100, site.connect()
        for time, together in groupby(rows, key=lambda row: row["time"]):
            site.advance(start + time - site.wall)
            assert not tell_in_one_round(
                sensor, *(site.with_classes(row) | {"time": site.wall} for row in together)
            )
            if random.random() < 0.3:
                site.restart()
                sensor = site.connect()
        site.advance(10)
        found = sorted(site.decisions(), key=lambda d: d["attempt"])
    expected = sorted(naive.decide(policy, rows), key=lambda d: d["attempt"])
    assert len(found) == len(expected)
    for decision, wanted in zip(found, expected, strict=True):
        decision["time"] -= start
        assert {name: decision[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)


def test_a_restart_keeps_visits_and_sender_positions(site):
    first = [m | END | {"sender": "s", "seq": n} for n, m in enumerate([FACE, VOICE], 1)]
    site.connect().tell(*first)
    site.restart(downtime=1)
    assert site.connect().tell(first[1]) == [{"ack": 2}]
    site.connect().tell(FACE | END | {"time": site.wall - 1})
    assert reasons(site) == ["above_threshold"]
    site.advance(3)
    site.connect().tell(FACE | END, VOICE | END)
    assert [decision["id"] for decision in site.decisions()] == [1, 2]


def test_no_door_opens_long_after_its_visitor_left(site):
    site.connect().tell(FACE, VOICE)
    site.restart(downtime=3600)
    site.restart()
    assert reasons(site) == ["late"]


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_wall_clock_step_moves_no_deadline(site, step):
    site.connect().tell(FACE, VOICE)
    site.wall += step
    site.advance(1)
    site.restart()
    assert reasons(site) == []
    site.advance(2)
    (decision,) = site.decisions()
    assert (decision["outcome"], decision["time"]) == ("accept", pytest.approx(site.wall, abs=1e-3))


def test_a_reboot_into_the_past_fails_closed(site):
    site.connect().tell(FACE, VOICE)
    site.wall, site.since_boot, site.boot_id = site.wall - 10, 1.0, "boot-2"
    site.restart()
    assert reasons(site) == ["late"]
    site.connect().tell(FACE | END, VOICE | END)
    assert reasons(site) == ["late", "above_threshold"]


def test_open_windows_carry_over_to_a_new_threshold(site):
    site.connect().tell(FACE, VOICE)
    site.restart("[fusion]\nthreshold = 0.95\n" + TWO_EXPERTS)
    site.advance(3)
    (decision,) = site.decisions()
    assert (decision["outcome"], decision["policy"]) == (
        "reject",
        site.config.routes[0].policy.hash,
    )


def test_rows_from_before_a_new_gate_do_not_pass_it(site):
    site.connect().tell(FACE, VOICE)
    site.restart(TWO_EXPERTS + "min_density = 0.1")
    site.advance(3)
    assert reasons(site) == ["too_few_experts"]


def test_open_windows_are_undecided_once_if_the_experts_change(site):
    site.connect().tell(FACE, VOICE)
    site.restart("[experts.face]")
    site.restart()
    site.advance(5)
    assert reasons(site) == ["policy_changed"]


def test_lockout_survives_a_restart():
    with site_for("[lockout]\nfailures = 5\nseconds = 30\n[experts.face]") as site:

        def visit(score, claim="ann"):
            site.advance(4)
            site.connect().tell(FACE | END | {"score": score, "claim": claim})
            return reasons(site)[-1]

        assert [visit(0.1) for _ in range(5)] == ["below_threshold"] * 5
        site.restart()
        assert [visit(0.9), visit(0.9, "bo")] == ["locked_out", "above_threshold"]
        site.advance(20)
        assert [visit(0.1), visit(0.9)] == ["below_threshold", "locked_out"]
        site.advance(60)
        assert [visit(0.9), visit(0.1), visit(0.9)][::2] == ["above_threshold"] * 2


@contextmanager
def no_room_on_disk():
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_acknowledges_nothing_and_recovers(site, monkeypatch):
    monkeypatch.setattr("fusiond.server.daemon.log.disabled", True)
    sensor = site.connect()
    assert sensor.tell(FACE | END | {"sender": "s", "seq": 1}) == [{"ack": 1}]
    last = VOICE | END | {"sender": "s", "seq": 2}
    with no_room_on_disk():
        refusals = sensor.tell(last)
        site.advance(0.5)
        refusals += sensor.tell(last)
        refusals.append(site.connect().ask({"read": {"after": 0}}))
    assert [reply["error"] for reply in refusals] == ["unavailable"] * 3
    site.advance(0.5)
    assert sensor.tell(last) == [{"ack": 2}]
    assert [(d["outcome"], d["observations"]) for d in site.decisions()] == [("accept", 2)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"not a database" * 100,
        lambda content: content[:20_000],
        lambda content: content[:16_384] + bytes(len(content) - 16_384),
        lambda content: content.replace(b"some-attempt", b"some-attempT"),
    ],
)
def test_a_damaged_store_is_refused_and_left_alone(site, damage):
    site.connect().tell(FACE | {"attempt": "some-attempt"})
    site.stop()
    path = site.config.state_dir / FILE_NAME
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(StoreError, match="damaged"):
        site.start()
    assert path.read_bytes() == damaged


def test_a_store_from_a_later_release_is_refused(site):
    site.stop()
    with closing(sqlite3.connect(site.config.state_dir / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        site.start()
