"""What a controller is handed when the door's name is the attempt, and once somebody is locked."""

from itertools import count

import pytest

from fusiond_client import Expert, Session, request
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually
from serving import site_for

SEARCH = '[fusion]\ntask = "search"\n[experts.face]\ninput = "similarity"\nthreshold = 0.6\n'
BADGES = SEARCH + '[experts.badge]\nrole = "claim"\n'
CLASSES = '[fusion]\nclasses = ["ann", "bo"]\n[experts.face]\n'
KINDS = {
    "search": (SEARCH, lambda who: {"candidates": {"cy": 0.1, who: 0.9}, "gallery": 9}),
    "claims": ("[experts.face]", lambda who: {"score": 0.9, "claim": who}),
    "classes": (
        CLASSES,
        lambda who: {"posterior": [0.9, 0.1], "classes": [who, "bo" if who == "ann" else "ann"]},
    ),
}
SLIDING = 'kind = "sliding"\nseconds = 30\nhop_seconds = 1.5\n'
STRANGER = {"candidates": {"cy": 0.1}, "gallery": 9}
every_kind = pytest.mark.parametrize(("policy", "frame_of"), KINDS.values(), ids=KINDS)


class Door:
    def __init__(self, site):
        self.site = site
        self.connection = site.connect()
        self.tickets = count()

    def sees(self, frame, seconds):
        for _ in range(round(seconds * 4)):
            assert self.connection.tell({"expert": "face", "attempt": "front"} | frame) == []
            self.site.advance(0.25)

    def admits(self, **fields):
        """Whom `wait_for` would let in just now."""
        read = {"attempt": "front", "ticket": str(next(self.tickets))} | fields
        reply = self.connection.ask({"read": read})
        handed = zip(reply["decisions"], reply.get("seconds_left", []), strict=True)
        return [
            d["claim"] or d["winner"] for d, left in handed if left and d["outcome"] == "accept"
        ]


@every_kind
def test_a_loop_gets_one_accept_for_each_visit(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)
        admitted = []
        for who in ["ann"] * 60 + ["bo"] * 30 + ["ann"] * 30:
            door.sees(frame_of(who), 0.25)
            admitted += door.admits()
    assert admitted == ["ann", "bo", "ann"]


@every_kind
def test_a_busy_controller_still_admits_whoever_stayed(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)
        door.sees(frame_of("ann"), 5)
        assert door.admits() == ["ann"]


@every_kind
def test_the_next_member_is_not_handed_an_accept_that_was_left(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)
        door.sees(frame_of("ann"), 3.25)
        door.sees(frame_of("bo"), 0.25)
        assert door.admits() == []


@pytest.mark.parametrize("stay", [3.25, 5])
def test_nor_is_a_stranger(stay):
    with site_for(SEARCH) as site:
        door = Door(site)
        door.sees(KINDS["search"][1]("ann"), stay)
        door.sees(STRANGER, 1.25)
        assert door.admits() == []


@pytest.mark.parametrize(("badge", "admitted"), [("ann", ["ann"]), ("bo", [])])
def test_a_swipe_is_judged_on_its_own_frames(badge, admitted):
    with site_for(BADGES) as site:
        door = Door(site)
        door.sees(KINDS["search"][1]("ann"), 3.25)
        door.sees({"expert": "badge", "claim": badge}, 0.25)
        assert door.admits() == []
        door.sees(KINDS["search"][1]("ann"), 1)
        assert door.admits() == admitted


@every_kind
def test_a_reader_that_comes_late_finds_the_last_persons_accept_expired(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)

        def seconds_left():
            return site.connect().ask({"read": {"after": 0}})["seconds_left"][0]

        door.sees(frame_of("ann"), 3.25)
        assert seconds_left() > 0
        door.sees(frame_of("bo"), 0.25)
        assert seconds_left() == 0
        site.restart()
        assert seconds_left() == 0


@pytest.mark.parametrize(
    "trailing",
    [
        {"expert": "old", "score": 0.1, "claim": "bo"},
        {"expert": "face", "score": 0.9, "claim": "ann"},
        {"expert": "face", "end": True},
    ],
)
def test_what_shows_nobody_new_costs_no_accept(trailing):
    with site_for('[experts.face]\n[experts.old]\nrole = "shadow"') as site:
        door = Door(site)
        door.sees(KINDS["claims"][1]("ann"), 3.25)
        site.advance(1.2)
        door.sees(trailing, 0.25)
        assert door.admits() == ["ann"]


@every_kind
def test_whoever_stays_is_judged_again_if_their_accept_expired_uncollected(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)
        door.sees(frame_of("ann"), 10)
        admitted = []
        for _ in range(60):
            admitted += door.admits()
            door.sees(frame_of("ann"), 0.25)
    assert admitted == ["ann"]


@pytest.mark.parametrize("stood", [4, 70])
def test_a_button_press_has_whoever_stays_judged_again(stood):
    ann = KINDS["claims"][1]("ann")
    with site_for("[experts.face]") as site:
        door = Door(site)
        door.sees(ann, 3.25)
        assert door.admits() == ["ann"]
        door.sees(ann, stood)
        pressed = site.since_boot
        admitted = []
        for _ in range(60):
            admitted += door.admits(since_seconds=site.since_boot - pressed)
            door.sees(ann, 0.25)
    assert admitted == ["ann"]


def test_a_restart_gives_a_collected_accept_only_to_the_same_ticket():
    def collected(ticket):
        read = {"attempt": "front", "ticket": ticket, "within_seconds": 30}
        return len(site.connect().ask({"read": read})["decisions"])

    with site_for("[experts.face]") as site:
        Door(site).sees({"score": 0.9, "end": True}, 0.25)
        assert collected("first") == 1
        site.restart(downtime=0.5)
        assert (collected("second"), collected("first")) == (0, 1)


@every_kind
def test_a_lock_voids_an_accept_that_has_not_been_acted_on(policy, frame_of):
    with site_for(policy) as site:
        door = Door(site)
        ask = door.connection.ask
        door.sees(frame_of("ann") | {"end": True}, 0.25)
        assert ask({"read": {"after": 0}})["seconds_left"][0] > 0
        assert ask({"lock": "ann"}) == {"changed": True}
        reply = ask({"read": {"after": 0}})
        assert reply["seconds_left"] == [0]
        assert reply["decisions"][0]["expires"] <= site.wall
        assert door.admits() == []
        assert len(ask({"shut_out": True})["shut_out"]) == 1
        assert ask({"unlock": "ann"}) == {"changed": True}
        assert ask({"shut_out": True}) == {"shut_out": []}
        assert ask({"lock": ""})["error"] == "bad_value"


@pytest.mark.parametrize(
    "window", [SLIDING, SLIDING + "changes_only = true", "seconds = 0.2\nmax_age_seconds = 30"]
)
def test_a_lock_ends_a_session_at_once(window):
    with (
        ThrowawayDaemon(f"[window]\n{window}\n[experts.face]") as daemon,
        Expert("face", daemon.endpoint) as face,
        Session("desk", daemon.endpoint, timeout=10) as session,
    ):
        face.publish("desk", 0.9, claim="ann")
        eventually(lambda: session.good, 20)
        request({"lock": "ann"}, daemon.endpoint)
        assert not session.good
