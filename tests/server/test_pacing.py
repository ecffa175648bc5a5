"""When the daemon commits, and that waiting to do so costs no row its window or its time."""

import struct
import time
from unittest.mock import patch

import msgpack
import pytest

from fusiond.server.pacing import Crowd
from serving import site_for

POLICY = """
[window]
seconds = 2.0
[experts.face]
[policies.gate]
prefix = "gate/"
fusion.task = "search"
experts.face = { input = "similarity", threshold = 0.5 }
experts.badge = { role = "claim" }
"""


def frame(site, seq=1, **fields):
    row = {"expert": "face", "attempt": "door", "score": 0.9, "sender": "s", "seq": seq}
    return row | {"claim": "ann", "may_wait": True, "time": struct.pack("<d", site.wall)} | fields


def play_round(site, *script):
    """One round, in which each wait of the loop brings the next of these: a message, or a pause.

    Returns how many of them it took to reach the commit, and the replies in their order.
    """
    steps = list(script)
    replies = []

    def wait(seconds):
        if not steps:
            time.sleep(max(seconds, 0))
            return []
        step = steps.pop(0)
        if isinstance(step, tuple):
            site.stall(step[0])
            step = step[1]
        peer = step.pop("peer", b"peer")
        return [iter([(("", peer), msgpack.packb(step))])]

    with (
        patch.object(site.daemon._pacer, "_wait", wait),
        patch.object(site.daemon._sockets, "send", lambda _, r: replies.append(msgpack.unpackb(r))),
        patch("fusiond.server.pacing._PATIENCE", 4.0),
    ):
        site.daemon.run_round(5)
    return len(script) - len(steps), replies


@pytest.fixture
def site():
    with site_for(POLICY) as site:
        yield site


@pytest.mark.parametrize(
    "urgent",
    [
        {"end": True},
        {"may_wait": False},
        {"expert": "badge", "attempt": "gate", "score": None},
        {"ping": 1},
        {"read": {"attempt": "door", "ticket": "t"}},
        {"forget": "bo"},
    ],
)
def test_frames_share_a_commit_until_something_is_urgent(site, urgent):
    if not urgent.keys() & {"ping", "read", "forget"}:
        urgent = frame(site, 3, **urgent)
    taken, replies = play_round(site, frame(site), frame(site, 2), urgent, frame(site, 4))
    assert taken == 3
    assert [reply["ack"] for reply in replies if "ack" in reply] == [urgent.get("seq", 2)]


def test_heartbeats_and_readers_are_answered_while_frames_wait(site):
    other_door = {"read": {"attempt": "back", "ticket": "t"}}
    script = frame(site), {"ping": 1, "expert": "face"}, other_door, frame(site, 2, end=True)
    _, (pong, page, ack) = play_round(site, *script)
    assert (pong["pong"], page["decisions"], ack) == (1, [], {"ack": 2})


def answers_to_a_ticket_that_comes_with(site, row):
    """Those sent before the row's commit and after it, at a door where Ann has been accepted."""
    site.connect().tell(frame(site, end=True))
    site.advance(0.01)
    ticket = {"read": {"attempt": "door", "ticket": "t"}}
    share = [(("", b"peer"), msgpack.packb(message)) for message in (row, ticket)]
    events = []
    commit = site.daemon._backend.commit

    def noting_commit(submission):
        events.append("commit")
        return commit(submission)

    def send(_, reply):
        if "decisions" in (fields := msgpack.unpackb(reply)):
            events.append([decision["claim"] for decision in fields["decisions"]])

    with (
        patch.object(site.daemon._pacer, "_wait", lambda _: [iter(share)]),
        patch.object(site.daemon._backend, "commit", noting_commit),
        patch.object(site.daemon._sockets, "send", send),
    ):
        site.daemon.run_round(5)
    return events


def test_a_ticket_does_not_wait_for_the_commit_of_another_doors_frames(site):
    elsewhere = frame(site, 2, attempt="back", end=True)
    assert answers_to_a_ticket_that_comes_with(site, elsewhere) == [["ann"], "commit"]


def test_a_ticket_waits_for_the_commit_of_a_newcomers_frame(site):
    newcomer = frame(site, 2, claim="bo")
    assert answers_to_a_ticket_that_comes_with(site, newcomer) == ["commit", []]


@pytest.mark.parametrize(
    ("policy", "first_frames"),
    [("[experts.face]", 1), ("[window]\nearly = true\n[experts.face]", 3), (POLICY, 3)],
)
def test_more_than_a_first_frame_is_hurried_only_where_a_policy_can_use_it(policy, first_frames):
    with site_for(policy) as site:
        _, (pong,) = play_round(site, {"ping": 1, "expert": "face"})
    assert pong["first_frames"] == first_frames


def test_a_readers_ping_costs_no_commit(site):
    script = frame(site), {"ping": 1, "peer": b"reader"}, frame(site, 2, end=True)
    taken, (pong, ack) = play_round(site, *script)
    assert (taken, pong["pong"], ack) == (3, 1, {"ack": 2})


def test_a_frame_that_may_wait_is_committed_with_nothing_behind_it(site):
    sensor = site.connect()
    sensor.send(frame(site))
    began = time.monotonic()
    site.daemon.run_round(30)
    assert sensor.socket.poll(5000)
    assert time.monotonic() - began < 20


def test_a_row_that_waits_past_a_deadline_is_in_its_window_and_a_later_one_is_not(site):
    site.connect().tell(frame(site))
    site.advance(1.95)
    later = frame(site, 3, score=0.0, time=struct.pack("<d", site.wall + 0.3))
    _, replies = play_round(site, frame(site, 2), (0.3, later))
    assert replies == [{"ack": 2}]
    (decision,) = site.decisions()
    assert (decision["outcome"], decision["observations"]) == ("accept", 2)


def test_rows_of_one_commit_keep_their_order_and_capture_times(site):
    backend = site.daemon._backend
    earlier = frame(site, time=struct.pack("<2d", site.wall - 0.2, site.wall - 0.1))
    later = frame(site, 2, end=True, time=struct.pack("<d", site.wall + 0.05))
    with patch.object(backend, "commit", wraps=backend.commit) as commit:
        play_round(site, earlier, (0.05, later))
    (part,) = commit.call_args.args[0].parts
    assert part.batch.age.tolist() == pytest.approx([0.25, 0.15, 0.0], abs=1e-4)


def test_what_a_client_of_the_last_release_sends_is_all_taken(site):
    def numbered(seq, known, names):
        column = {"table": 1, "known": known, "names": names, "places": bytes(2)}
        return frame(site, seq, attempt=column)

    sensor = site.connect()
    assert sensor.tell(frame(site, permit="renew")) == [{"ack": 1}]
    (put_off,) = sensor.tell(numbered(2, 1, []))
    assert put_off["error"] == "unknown_table"
    assert sensor.tell(numbered(2, 0, ["door"])) == [{"ack": 2}]
    assert sensor.tell(numbered(3, 0, []))[0]["error"] == "bad_value"
    site.advance(2.1)
    assert [decision["observations"] for decision in site.decisions()] == [2]


@pytest.mark.parametrize("shape", [float, lambda score: [score]])
def test_untimed_rows_that_queued_in_a_stall_are_not_pooled_across_an_end(shape):
    def said(expert, score):
        return {"expert": expert, "attempt": "door", "score": shape(score), "end": True}

    queued = [said("face", 0.99), said("face", 0.3), said("voice", 0.55)]
    with site_for() as site:
        site.stall(1.8)
        waiting = ((("", b"peer"), msgpack.packb(message)) for message in queued)
        with patch.object(site.daemon._pacer, "_wait", lambda _: [waiting]):
            for _ in queued:
                site.advance(0.001)
        site.advance(4)
        outcomes = {decision["outcome"] for decision in site.decisions()}
    assert outcomes
    assert "accept" not in outcomes


def test_rows_that_queued_on_several_connections_are_merged_by_capture_time(site):
    def said(peer, score, age):
        row = {"expert": "face", "attempt": "door", "score": score, "end": True}
        return ("", peer), msgpack.packb(row | {"time": site.wall - age})

    site.stall(2)
    shares = [
        [said(b"a", 0.1, 1.8), said(b"b", 0.4, 0.2)],
        [said(b"a", 0.2, 0.3), said(b"a", 0.3, 1.9), said(b"a", 0.5, 0.1)],
    ]

    def wait(_):
        return [iter(shares.pop(0))] if shares else []

    backend = site.daemon._backend
    with (
        patch.object(site.daemon._pacer, "_wait", wait),
        patch.object(backend, "commit", wraps=backend.commit) as commit,
        patch("fusiond.server.intake.delays._READ_ALL_SECONDS", 0.3),
    ):
        site.daemon.run_round(0)
    (part,) = commit.call_args.args[0].parts
    assert part.batch.score.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5]


def test_a_members_wait_is_counted_from_the_capture_of_their_first_frame(site):
    sensor = site.connect()
    sensor.tell(frame(site, time=site.wall - 0.2), frame(site, 2, attempt="back", score=0.1))
    site.advance(0.3)
    sensor.tell(frame(site, 3, end=True), frame(site, 4, attempt="back", score=0.1, end=True))
    site.advance(0.1)
    waits = site.daemon._monitor.policies["default"].accept_times
    assert (waits.counts.sum(), waits.total) == (1, pytest.approx(0.5, abs=1e-3))


def senders(count):
    return [("", f"sensor {number}") for number in range(count)]


def test_the_beat_follows_a_crowd_at_once_and_stops_when_it_has_gone():
    crowd = Crowd()
    crowd.count(0.0)
    crowd.add(senders(39))
    crowd.count(0.1)
    assert crowd.beat_seconds == 0
    crowd.add(senders(100_000))
    assert 0 < crowd.beat_seconds <= 0.012
    crowd.count(3.0)
    crowd.count(6.0)
    assert crowd.beat_seconds == 0
