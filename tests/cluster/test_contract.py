"""What any store must do, run on SQLite and on JetStream alike."""

import dataclasses
import itertools
import time

import msgpack
import pytest
import zmq

from commands import json_from, needs, rows_from, run
from fusiond_client import Expert, Reader, RefusedError
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats, eventually, free_ports

PAIR = "[window]\nseconds = 600\nmax_age_seconds = 60\n[experts.face]\n[experts.voice]\n"
_names = itertools.count()


@pytest.fixture(scope="module")
def nats():
    with Nats(1) as server:
        yield server


@pytest.fixture(
    params=["sqlite", pytest.param("jetstream", marks=[pytest.mark.slow, needs("nats-server")])]
)
def daemon_for(request):
    section = ""
    if request.param == "jetstream":
        section = request.getfixturevalue("nats").section(
            more=f'name = "t{next(_names)}"\npartitions = 3'
        )
    return lambda policy, **options: ThrowawayDaemon(policy + section, **options)


def ask(daemon, *messages):
    """The replies up to the first ack or gap."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo, replies = 0, 30_000, []
        socket.connect(daemon.endpoint)
        for message in messages:
            socket.send(msgpack.packb(message))
        while not replies or not {"ack", "expected"} & replies[-1].keys():
            replies.append(msgpack.unpackb(socket.recv()))
        return replies[-1]


def visit(daemon, attempts, score, **fields):
    for name in ("face", "voice"):
        with daemon.expert(name) as expert:
            for attempt in attempts:
                expert.publish(attempt, score, end=True, **fields)


def decisions(daemon, count):
    with daemon.reader(cursor="oldest") as reader:
        found = list(itertools.islice(reader, count))
        assert reader.read(0.1) == []
        return found


def lasting(decisions):
    """Without `expires`, which a daemon in doubt of a decision's age brings forward."""
    return [dataclasses.replace(decision, expires=0.0) for decision in decisions]


def restart(daemon):
    daemon.process.terminate()
    assert daemon.process.wait(30) == 0
    daemon.start()


def test_a_restart_keeps_windows_positions_and_cursors(daemon_for):
    face = {"expert": "face", "attempt": list("abcdef"), "score": 0.75, "sender": "s"}
    with daemon_for(PAIR) as daemon:
        assert ask(daemon, face | {"seq": 1}) == {"ack": 1}
        visit(daemon, ["first"], 0.9)
        with daemon.reader(cursor="oldest") as reader:
            (first,), cursor = reader.read(30), reader.cursor
        daemon.kill()
        daemon.start()
        assert ask(daemon, face | {"seq": 1}) == {"ack": 1}
        assert ask(daemon, face | {"seq": 3})["expected"] == 2
        visit(daemon, "abcdef", 0.25)
        with daemon.reader(cursor=cursor) as reader:
            later = list(itertools.islice(reader, 6))
        assert {(d.attempt, d.observations, d.score) for d in later} == {
            (a, 3, 0.375) for a in "abcdef"
        }
        assert lasting(decisions(daemon, 7)) == lasting([first, *later])
        assert len({d.id for d in (first, *later)}) == 7
        with (
            pytest.raises(RefusedError, match="bad_cursor"),
            daemon.reader(cursor=cursor + "000") as reader,
        ):
            reader.read(30)


def test_deadlines_fire_with_nothing_arriving(daemon_for):
    policy = '[experts.face]\n[window]\nkind = "sliding"\n'
    policy += "seconds = 0.4\nhop_seconds = 0.2\nmax_age_seconds = 60"
    with daemon_for(policy) as daemon, daemon.expert("face") as face:
        face.publish("a", 0.9)
        found = decisions(daemon, 3)
    assert [d.reason for d in found] == ["above_threshold", "above_threshold", "window_empty"]
    assert found[2].time - found[0].time == pytest.approx(0.4, abs=0.01)


def test_lockout_counts_across_attempts_and_restarts_until_forget(daemon_for):
    with daemon_for(PAIR + "[lockout]\nfailures = 5\nseconds = 600") as daemon:
        visit(daemon, "abcde", 0.1, claim="ann")
        decisions(daemon, 5)
        restart(daemon)
        visit(daemon, "f", 0.9, claim="ann")
        assert decisions(daemon, 6)[-1].reason == "locked_out"
        assert [r["reason"] for r in rows_from("replay", daemon.config)] == [
            "below_threshold"
        ] * 5 + ["locked_out"]
        run("forget", "ann", "-c", daemon.config)
        visit(daemon, "g", 0.9, claim="ann")
        assert decisions(daemon, 1)[0].decided == "accept"


def test_the_lock_commands_reach_a_running_daemon(daemon_for):
    with daemon_for(PAIR) as daemon:
        visit(daemon, "a", 0.9, claim="ann")
        decisions(daemon, 1)
        run("lock", "ann", "-c", daemon.config)
        eventually(lambda: decisions(daemon, 1)[0].expires <= time.time(), 5)
        visit(daemon, "b", 0.9, claim="ann")
        assert decisions(daemon, 2)[-1].reason == "locked"
        assert [shut["name"] for shut in json_from("lock", "-c", daemon.config)] == ["ann"]
        run("unlock", "ann", "-c", daemon.config)
        visit(daemon, "c", 0.9, claim="ann")
        assert decisions(daemon, 3)[-1].decided == "accept"


def test_history_is_explained_exported_replayed_and_forgotten(daemon_for):
    with daemon_for(PAIR) as daemon:
        with daemon.expert("face") as face, daemon.expert("voice") as voice:
            for number, expert in itertools.product(range(12), (face, voice)):
                expert.publish(
                    f"d/{number}", number / 12, claim=("ann", "bo")[number % 2], end=number < 10
                )
        made = decisions(daemon, 10)
        for decision in made:
            found = json_from("explain", decision.id, "-c", daemon.config)
            assert found["arithmetic"]["scores"]["genuine"] == pytest.approx(decision.score)
        assert [int(row["id"]) for row in rows_from("replay", daemon.config)] == [
            d.id for d in made
        ]
        assert (
            "Erased 12 observations and 6 decisions"
            in run("forget", "ann", "-c", daemon.config).stdout
        )
        assert {row["claim"] for row in rows_from("export", "-c", daemon.config)} == {"bo"}
        assert lasting(decisions(daemon, 5)) == lasting(d for d in made if d.claim == "bo")
        restart(daemon)
        visit(daemon, ["d/11"], 0.75, claim="bo")
        assert [(d.attempt, d.observations) for d in decisions(daemon, 6)[5:]] == [("d/11", 4)]
        assert "none differs" in run("replay", daemon.config).stderr


def test_removing_a_key_voids_its_windows(daemon_for, tmp_path):
    daemon = daemon_for(
        PAIR, daemon=f'metrics = ""\nendpoint = "tcp://127.0.0.1:{free_ports(1)[0]}"'
    )
    for name, scope in (("sensor", ["--expert=face", "--write="]), ("door", ["--read="])):
        run("keys", "add", name, "-c", daemon.config, *scope, "-o", tmp_path / name)
    with daemon, Reader(credentials=tmp_path / "door") as reader:
        with Expert("face", credentials=tmp_path / "sensor") as face:
            face.publish("a", 0.9)
        eventually(lambda: json_from("status", "-c", daemon.config)["open_windows"])
        run("keys", "remove", "sensor", "-c", daemon.config)
        assert reader.wait_for("a").reason == "key_removed"


@pytest.mark.slow
def test_retention_prunes_and_ids_go_on(daemon_for):
    policy = "[window]\nseconds = 5\ncooldown_seconds = 0\n[experts.face]\n[experts.voice]\n"
    with daemon_for(
        policy + "[retention]\nobservation_days = 1e-6\ndecision_days = 3e-5"
    ) as daemon:
        visit(daemon, "abc", 0.9)
        old, began = decisions(daemon, 3), time.monotonic()

        def pruned():
            with daemon.reader(cursor="oldest") as reader:
                return not reader.read(0.3) and not rows_from("export", "-c", daemon.config)

        eventually(pruned, 90)
        assert time.monotonic() - began > 1
        restart(daemon)
        visit(daemon, "abc", 0.9)
        assert not {d.id for d in old} & {d.id for d in decisions(daemon, 3)}
