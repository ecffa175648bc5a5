"""What differs in a cluster: several timelines, and records that cannot be changed in place."""

import itertools
import time
from contextlib import suppress

import pytest

from commands import needs, rows_from, run
from fusiond.cluster.log import Log
from fusiond.history import pieces
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats

pytestmark = needs("nats-server")


@pytest.fixture(scope="module")
def nats():
    with Nats(1) as server:
        yield server


def cluster(nats, name, policy):
    return ThrowawayDaemon(policy + nats.section(more=f'name = "{name}"\npartitions = 3'))


def stored(daemon):
    with daemon.reader(cursor="oldest") as reader:
        return list(itertools.chain.from_iterable(iter(lambda: reader.read(0.5), [])))


class Killed(Exception):
    pass


@pytest.mark.slow
def test_replay_in_pieces_and_a_forget_that_is_killed_again_and_again(nats, monkeypatch):
    policy = '[window]\nseconds = 600\nmax_age_seconds = 60\n[experts.face]\nrole = "shadow"\n'
    with cluster(nats, "killed", policy) as daemon:
        with daemon.expert("face") as face, daemon.reader() as reader:
            for number in range(8):
                face.publish(f"d/{number}", 0.5, claim=("ann", "bo")[number % 2], end=True)
                reader.wait_for(f"d/{number}")
        monkeypatch.setattr(pieces, "_RECORDS_AT_ONCE", 3)
        for options in ([], ["-c", daemon.config]):
            rows = rows_from("replay", daemon.config, *options)
            assert [(r["attempt"], r["was"]) for r in rows] == [
                (f"d/{number}", "undecided") for number in range(8)
            ]

        amend = Log.amend
        writes = itertools.count(1)

        async def amend_or_die(*arguments):
            await amend(*arguments)
            if next(writes) % 3 == 0:
                raise Killed

        monkeypatch.setattr(Log, "amend", amend_or_die)
        kills = 0
        for _ in range(10):
            try:
                run("forget", "ann", "-c", daemon.config)
                break
            except Killed:
                kills += 1
        assert 2 < kills < 10
        assert [d.attempt for d in stored(daemon)] == ["d/1", "d/3", "d/5", "d/7"]
        assert {row["claim"] for row in rows_from("export", "-c", daemon.config)} == {"bo"}


@pytest.mark.slow
def test_her_session_ends_and_his_is_untouched(nats):
    policy = (
        '[window]\nkind = "sliding"\nseconds = 0.5\nhop_seconds = 0.25\nchanges_only = true\n'
        'max_age_seconds = 60\n[experts.face]\n[experts.live]\nrole = "liveness"\n'
    )
    with cluster(nats, "desk", policy) as daemon:
        with daemon.expert("face") as face, daemon.expert("live") as live:
            for person in ("ann", "bo"):
                with daemon.reader() as reader:
                    deadline = time.monotonic() + 30
                    while not any(d and d.claim == person for d in reader.read(0.05)):
                        assert time.monotonic() < deadline
                        face.publish("desk", 0.9, claim=person)
                        live.publish("desk", 0.9)
        time.sleep(1)
        his = [d for d in stored(daemon) if d.claim == "bo"]
        run("forget", "ann", "-c", daemon.config)
        left = stored(daemon)
        assert [(d.id, d.reason) for d in left if d.claim] == [(d.id, d.reason) for d in his]
        assert "forgotten" in [d.reason for d in left if d.id < his[0].id]
        assert "none differs" in run("replay", daemon.config).stderr


@pytest.mark.slow
def test_a_name_leaves_other_peoples_lists_however_often_forget_is_killed(nats, monkeypatch):
    policy = (
        '[window]\nseconds = 600\nmax_age_seconds = 60\n[fusion]\ntask = "search"\n'
        '[experts.face]\ninput = "similarity"\nthreshold = 0.5\n'
    )
    lists = [{"ann": 0.9, "bo": 0.1}, {"ann": 0.1, "bo": 0.9}, {"ann": 0.4, "bo": 0.1}] * 2
    with cluster(nats, "lists", policy) as daemon:
        with daemon.expert("face") as face, daemon.reader() as reader:
            for number, listed in enumerate(lists):
                face.publish(f"d/{number}", candidates=listed, gallery=2, end=True)
                reader.wait_for(f"d/{number}")
        amend = Log.amend

        async def amend_and_die(*arguments):
            await amend(*arguments)
            raise Killed

        monkeypatch.setattr(Log, "amend", amend_and_die)
        for _ in range(30):
            with suppress(Killed):
                run("forget", "ann", "-c", daemon.config)
                break
        left = [(d.attempt, d.winner.partition("-")[0]) for d in stored(daemon)]
        assert left == [("d/1", "bo"), ("d/2", "forgotten"), ("d/4", "bo"), ("d/5", "forgotten")]
        rows = rows_from("export", "-c", daemon.config)
        assert sorted(row["candidate"][:9] for row in rows) == ["bo"] * 4 + ["forgotten"] * 4
        assert "none differs" in run("replay", daemon.config).stderr
