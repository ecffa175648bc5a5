import itertools
import shutil
import signal
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest

from building import batch_of
from commands import json_from, needs, refusal
from fusiond.cluster.bus import ConflictError
from fusiond.cluster.node import share_of
from fusiond.cluster.records import InboxMessage
from fusiond.cluster.streams import Streams
from fusiond.columns.batch import Coded
from fusiond.config import load_config
from fusiond.timeline.codec import seal
from fusiond_client import Expert, FusiondError, Reader, UnreachableError
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats, eventually, fetch, free_ports

pytestmark = needs("nats-server")
FACE = "[window]\nseconds = 600\nmax_age_seconds = 60\n[experts.face]\n"


@pytest.fixture
def nats():
    with Nats(1) as server:
        yield server


def owned(daemon):
    return json_from("status", "-c", daemon.config)["cluster"]["partitions"]


@pytest.mark.slow
def test_a_paused_owner_that_wakes_up_repeats_and_contradicts_nothing(nats):
    policy = FACE + "[lockout]\nfailures = 30\nseconds = 600" + nats.section()
    with ThrowawayDaemon(policy) as a, ThrowawayDaemon(policy) as b:
        eventually(lambda: len(owned(a)) == len(owned(b)) == 3)
        with Expert("face", [a.endpoint, b.endpoint]) as face:
            for end in (False, True):
                for number in range(40):
                    face.publish(f"d/{number}", 0.25, claim="ann", end=end)
                face.flush(30)
                a.process.send_signal(signal.SIGSTOP)
        with Reader([a.endpoint, b.endpoint], cursor="oldest") as reader:
            seen = list(itertools.islice(reader, 40))
        a.process.send_signal(signal.SIGCONT)
        eventually(lambda: len(owned(a)) == len(owned(b)) == 3)
        with a.reader(cursor="oldest") as reader:
            again = [(d.id, d.attempt, d.reason) for d in itertools.islice(reader, 40)]
            assert again == [(d.id, d.attempt, d.reason) for d in seen]
            assert reader.read(1.5) == []
    assert [d.reason for d in seen] == ["below_threshold"] * 30 + ["locked_out"] * 10
    assert {(d.attempt, d.observations) for d in seen} == {(f"d/{n}", 2) for n in range(40)}


def test_rows_logged_twice_count_once_and_rows_logged_late_cannot_accept(nats):
    with ThrowawayDaemon(FACE + nats.section(more="partitions = 1")) as daemon:
        streams = Streams(load_config(daemon.config).cluster)

        def log(attempt, places, end, sent):
            rows = [
                {"attempt": attempt, "expert": "face", "score": 0.9, "end": p == end}
                for p in places
            ]
            arrival = InboxMessage.of(
                batch_of(rows), Coded.of(["/s"] * len(rows)), np.array(places), sent
            )
            streams.bus.run(streams.inboxes[0].append(seal(arrival)))

        with closing(streams.bus), daemon.reader() as reader:
            log("twice", [1, 2], None, time.time())
            log("twice", [1, 2, 3], 3, time.time())
            log("held-up", [4], None, time.time() - 100)
            log("closed", [5], 5, time.time() - 100)
            assert reader.wait_for("twice").observations == 3
            assert [reader.wait_for(a).reason for a in ("held-up", "closed")] == ["late", "late"]
            for fence in ({"after": 1}, {"after_in_topic": 0}):
                with pytest.raises(ConflictError):
                    streams.bus.run(streams.journals[0].append(b"x", **fence))


@pytest.mark.slow
def test_other_policies_and_partition_counts_are_refused(nats):
    with ThrowawayDaemon(FACE + nats.section()) as first:
        with pytest.raises(FusiondError, match="give this node the same file"):
            ThrowawayDaemon(FACE + "min_count = 2" + nats.section()).__enter__()
        with pytest.raises(FusiondError, match="must stay 6"):
            ThrowawayDaemon(FACE + nats.section(more="partitions = 7")).__enter__()
        eventually(lambda: len(owned(first)) == 6)


@pytest.mark.slow
def test_without_a_quorum_it_fails_closed_says_so_and_recovers():
    (port,) = free_ports(1)
    with (
        Nats(3) as nats,
        ThrowawayDaemon(FACE + nats.section(), daemon=f'metrics = "127.0.0.1:{port}"') as daemon,
    ):
        nats.kill(0)
        nats.kill(1)
        with daemon.expert("face") as face, daemon.reader() as reader:
            face.publish("a", 0.9, end=True)
            with pytest.raises(UnreachableError):
                face.flush(2)
            eventually(
                lambda: fetch(port, "/-/ready") == (503, "NATS has no quorum, or is out of reach\n")
            )
            assert "fusiond_cluster_quorum 0" in fetch(port, "/metrics")[1]
            nats.start(0)
            nats.start(1)
            face.flush(55)
            assert reader.wait_for("a", 55).observations == 1


@pytest.mark.slow
def test_readiness_tells_deleted_streams_from_a_missing_server():
    (port,) = free_ports(1)
    with (
        Nats(1) as nats,
        ThrowawayDaemon(FACE + nats.section(), daemon=f'metrics = "127.0.0.1:{port}"'),
    ):
        nats.kill(0)
        eventually(lambda: "no NATS server can be reached" in fetch(port, "/-/ready")[1])
        shutil.rmtree(nats.folder / "store0")
        nats.start(0)
        eventually(lambda: "lacks one of the cluster's streams" in fetch(port, "/-/ready")[1])
        assert fetch(port, "/-/ready")[0] == 503


@pytest.mark.slow
@needs("openssl")
def test_tls_and_credentials(tmp_path):
    key, certificate, password = (tmp_path / name for name in ("key", "certificate", "password"))
    subject = ["-subj", "/CN=nats", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    settings = f'max_payload: 8MB\ntls {{ cert_file: "{certificate}", key_file: "{key}" }}\n'
    login = f'user = "fusiond"\npassword_file = "{password}"\n'
    trust = f'ca_file = "{certificate}"'
    with Nats(1, settings + "authorization { user: fusiond, password: right }") as nats:
        for secret, more, named in (
            ("wrong", trust, "Authorization"),
            ("right", "", "certificate verify"),
        ):
            password.write_text(secret)
            with pytest.raises(FusiondError, match=named):
                ThrowawayDaemon(FACE + nats.section("tls", login + more)).__enter__()
        with (
            ThrowawayDaemon(FACE + nats.section("tls", login + trust)) as daemon,
            daemon.reader() as reader,
        ):
            with daemon.expert("face") as face:
                face.publish("a", 0.9, end=True)
            assert reader.wait_for("a").accepted


def test_plain_text_and_small_payloads_are_refused(tmp_path):
    # `check` only reads the file, so this address is never contacted.
    (config := tmp_path / "c.toml").write_text(
        FACE + '[cluster]\nservers = ["nats://nats.invalid:4222"]'
    )
    assert "plain text beyond loopback" in refusal("check", "-c", config)
    with Nats(1, "") as nats:
        for scheme, named in (("nats", "max_payload: 8MB"), ("tls", "can be reached")):
            with pytest.raises(FusiondError, match=named):
                ThrowawayDaemon(FACE + nats.section(scheme)).__enter__()


@pytest.mark.parametrize("nodes", [1, 3, 4, 10, 40])
def test_shares_are_even_and_cover_every_partition_once(nodes):
    live = tuple(f"n{n}" for n in range(nodes))
    shares = [share_of(name, live, 32) for name in live]
    assert sorted(itertools.chain(*shares)) == list(range(32))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
