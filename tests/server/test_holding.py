"""Sensors keep frames back and the daemon holds messages, and no reader can tell.

Set FUSIOND_SEEDS to try more than one seed for each policy.
"""

import json
import os
import random
import struct
from contextlib import contextmanager

import pytest

from fusiond.keys import add_key, remove_key
from fusiond_client import FusiondError
from rig import free_ports
from serving import TWO_EXPERTS, site_for
from stepping import wired

NO_LOCKOUT = "[lockout]\nenabled = false\n"
MATCHER = 'input = "similarity"\nthreshold = 0.5\n'
SEARCH = f'[fusion]\ntask = "search"\n[experts.face]\n{MATCHER}[experts.voice]\n{MATCHER}'
SLIDING = '[window]\nkind = "sliding"\nseconds = {}\nhop_seconds = {}\n'
POLICIES = {
    "attempt": "[window]\nseconds = 2.0\ncooldown_seconds = 0.3\n" + TWO_EXPERTS,
    "overflow": "[window]\nseconds = 2.0\nmax_observations = 40\n" + TWO_EXPERTS,
    "short_age": "[window]\nseconds = 2.0\nmax_age_seconds = 0.4\n" + TWO_EXPERTS,
    "sliding": SLIDING.format(1.5, 0.5) + TWO_EXPERTS,
    "uneven_hops": SLIDING.format(1.7, 0.7) + TWO_EXPERTS,
    "shadow": '[window]\nseconds = 2.0\n[experts.face]\n[experts.voice]\nrole = "shadow"\n',
    "badge": SEARCH + '[experts.badge]\nrole = "claim"\n',
    "search": SEARCH,
    "two_policies": "[window]\nseconds = 2.0\n"
    + TWO_EXPERTS
    + '[policies.back]\nprefix = "back/"\nwindow.seconds = 0.9\n'
    + "experts.face = {}\nexperts.voice = {}\n",
}


def play(policy, seed, holding):
    """Returns what readers were told and when, and the number of commits."""
    choose = random.Random(seed)
    with wired(POLICIES[policy] + NO_LOCKOUT, holding) as wire:
        site = wire.site
        doors = {door: [wire.sensor("face"), wire.sensor("voice")] for door in ("front", "back")}
        badge = wire.sensor("badge") if policy == "badge" else None
        stopper = wire.sensor("face")  # a controller that ends visits in the camera's name
        visitors = dict.fromkeys(doors)
        told = []
        position = site.daemon._backend.last_position
        for step in range(500):
            door = choose.choice(["front", "front", "back"])
            sensor = choose.choice(doors[door])
            roll = choose.random()
            if roll < 0.025 or step < 2:
                visitors[door] = choose.choice([("ann", 0.9), ("ann", 0.3), ("bo", 0.9), None])
            elif roll < 0.045:
                sensor.end(door)
            elif roll < 0.05 and "sliding" not in POLICIES[policy]:
                stopper.end(door)
            elif roll < 0.06 and badge and visitors[door]:
                badge.publish(door, claim=visitors[door][0])
            elif roll < 0.1:
                told.append((step, wire.ask(attempt=door, ticket=str(step))))
            elif visitors[door]:
                person, score = visitors[door]
                score += choose.uniform(-0.1, 0.1)
                if policy in ("search", "badge"):
                    sensor.publish(door, candidates={person: score, "cy": 0.1}, gallery=5)
                else:
                    sensor.publish(door, score, claim=person)
            wire.settle()
            wire.step()
            if site.daemon._backend.last_position > position:
                told.append((step, wire.ask(after=f"{site.daemon._backend.store_id}-{position}")))
                position = site.daemon._backend.last_position
        return told, wire.commits


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUSIOND_SEEDS", "1"))))
@pytest.mark.parametrize("policy", POLICIES)
def test_readers_are_told_the_same_at_the_same_moments(policy, seed):
    told, commits = play(policy, f"{policy} {seed}", holding=True)
    expected, commits_without = play(policy, f"{policy} {seed}", holding=False)
    assert told == expected
    assert any(decisions for _, decisions in told)
    assert commits < commits_without or policy == "overflow"


@pytest.mark.parametrize("closer", ["another sensor", "flush"])
def test_kept_frames_are_fetched_when_they_are_wanted(closer):
    with wired("[experts.face]") as wire:
        camera = wire.sensor("face")
        controller = wire.sensor("face")
        for score in (0.9, 0.1, 0.1):
            camera.publish("door", score)
            wire.step()
        assert camera.pending == 2
        if closer == "flush":
            with pytest.raises(FusiondError):
                camera.flush(0)
            wire.settle()
            assert camera.pending == 0
        controller.end("door")
        wire.settle()
        assert [decision[4] for decision in wire.ask(after=0)] == ["reject"]


class Sensor:
    """A bare sender that says `may_wait`."""

    def __init__(self, site, expert, credentials=None):
        self.site = site
        self.connection = site.connect(credentials)
        self.fields = {"expert": expert, "sender": f"{expert} {id(self)}", "may_wait": True}
        self.fields["permit"] = "new"
        self.seq = 0

    def send(self, score=0.9, **fields):
        self.seq += 1
        row = {"attempt": "door", "score": score, "seq": self.seq}
        row["time"] = struct.pack("<d", self.site.wall)
        self.connection.send(self.fields | row | fields)

    def tell(self, score=0.9, **fields):
        self.send(score, **fields)
        return self.connection.receive()

    def have_held(self, score=0.9, **fields):
        holding = self.site.daemon._holding
        before = len(holding._held)
        self.send(score, **fields)
        while len(holding._held) == before:
            assert not self.connection.socket.poll(0)
            self.site.daemon.run_round(0.001)


@contextmanager
def open_window(policy=TWO_EXPERTS):
    with site_for(policy) as site:
        face = Sensor(site, "face")
        assert face.tell()["calm_seconds"] == pytest.approx(2.75)
        yield site, face


def observations(site):
    return [decision["observations"] for decision in site.decisions()]


def test_a_stall_does_not_push_a_held_row_past_its_deadline():
    with open_window("[experts.face]") as (site, face):
        face.have_held()
        site.stall(3.5)
        newcomer = Sensor(site, "face")
        newcomer.tell(0.1)
        site.advance(0.01)
        assert observations(site) == [2]


def test_a_score_after_a_held_end_is_still_the_next_persons():
    with open_window() as (site, face):
        face.have_held(end=True)
        site.advance(0.01)
        face.send()
        face.connection.receive()
        site.advance(0.01)
        face.connection.tell()
        Sensor(site, "voice").tell(end=True)
        assert [decision["reason"] for decision in site.decisions()] == ["two_visits"]


def test_a_ping_is_answered_only_after_the_ack():
    with open_window() as (_, face):
        face.have_held()
        assert [reply["ack"] for reply in face.connection.tell()] == [2]


def test_a_reload_comes_after_the_rows_that_were_held():
    with open_window() as (site, face):
        face.have_held()
        site.configure("[window]\nseconds = 9.0\n" + TWO_EXPERTS)
        site.daemon.reload(lambda: site.config)
        site.advance(0.01)
        site.advance(10)
        assert observations(site) == [2]


def test_an_end_waits_only_a_moment_for_a_sensor_that_is_lost():
    with open_window("[experts.face]") as (site, face):
        controller = Sensor(site, "face")
        controller.send(end=True)
        assert face.connection.receive() == {"recall": True}
        assert observations(site) == []
        site.advance(0.41)
        assert observations(site) == [2]


def test_a_silence_is_seen_though_the_frames_before_it_lingered():
    with open_window("[experts.face]") as (site, face):
        taken = struct.pack("<d", site.wall + 1.9)
        site.advance(2.8)
        face.tell(time=taken, may_wait=False)
        site.advance(0.21)
        site.advance(0.2)
        face.tell(0.1)
        reply = site.connect().ask({"read": {"attempt": "door", "ticket": "newcomer"}})
        assert observations(site) == [2]
        assert reply["decisions"] == []


def test_held_rows_keep_their_key_and_lose_it_when_it_is_removed():
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with site_for(daemon=f'metrics = ""\nendpoint = "{endpoint}"', start=False) as site:
        path = site.folder / "key"
        state = site.config.state_dir
        add_key(state, "k", path, endpoints=(endpoint,), experts=("face",), write=("door",))
        site.start()
        local = Sensor(site, "voice")
        keyed = Sensor(site, "face", json.loads(path.read_text()))
        local.tell()
        local.have_held()
        assert keyed.tell(expert="voice")["error"] == "forbidden"
        assert keyed.connection.receive() == {"ack": 1}
        keyed.have_held()
        remove_key(state, "k")
        site.daemon.chores()
        assert keyed.connection.receive()["error"] == "forbidden"
