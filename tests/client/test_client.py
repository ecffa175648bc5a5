import asyncio
import math
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from commands import json_from, refusal, run
from fusiond_client import (
    AsyncExpert,
    AsyncReader,
    BufferFullError,
    Expert,
    FusiondError,
    Reader,
    RefusedError,
    UnreachableError,
    request,
)
from fusiond_client.clock import DaemonClock
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually, free_ports
from serving import site_for

FACE = "[window]\nseconds = 600\nmax_age_seconds = 60\n[experts.face]\n"


@pytest.fixture(scope="module")
def daemon():
    with ThrowawayDaemon(FACE) as running:
        yield running


@pytest.mark.slow
def test_every_observation_counts_once_through_kills_under_several_clients():
    with ThrowawayDaemon(FACE + "[experts.voice]") as daemon, daemon.reader() as reader:
        experts = [daemon.expert(name, block=True) for name in ("face", "voice", "face")]
        stop = threading.Event()

        def stream(expert):
            sent = Counter()
            while not stop.wait(0.002):
                for number in range(10):
                    expert.publish(f"a{number}/{sent.total() // 5000}", 0.9)
                    sent[f"a{number}/{sent.total() // 5000}"] += 1
            return sent

        with ThreadPoolExecutor() as threads:
            streams = [threads.submit(stream, expert) for expert in (*experts, experts[0])]
            for _ in range(4):
                eventually(
                    lambda: (
                        json_from("status", "-c", daemon.config)["experts"]["voice"]["observations"]
                        > 200
                    )
                )
                daemon.kill()
                daemon.start()
            stop.set()
        sent = sum((done.result() for done in streams), Counter())
        experts[2].close(60)
        for expert in experts[:2]:
            for attempt in sent:
                expert.end(attempt)
            expert.close(60)
        counted = {}
        while len(counted) < len(sent):
            counted |= {
                d.attempt: sum(e.count for e in d.experts.values()) for d in reader.read(30)
            }
    assert counted == sent


def test_refusals_reach_the_caller_and_cost_no_good_observation(daemon):
    with daemon.expert("face") as face, daemon.reader() as reader:
        for score in (1.5, float("nan"), float("inf")):
            with pytest.raises(RefusedError, match="score") as raised:
                face.publish("bad", score)
                face.flush()
            assert raised.value.attempts == ("bad",)
        heard = []
        with daemon.expert("face", on_error=heard.append) as quiet:
            quiet.publish("mixed", np.float32(0.5), density=np.float64(0.5))
            quiet.publish("x" * 3_000_000, 0.5)
            quiet.publish("", 0.5)
            quiet.publish(
                "mixed", posterior=np.array([0.25, 0.75]), classes=["impostor", "genuine"], end=True
            )
        assert sorted(error.code for error in heard) == ["bad_value", "too_large"]
        assert reader.wait_for("mixed").score == 0.625
    with pytest.raises(RefusedError, match="did you mean 'face'"), daemon.expert("fcae") as wrong:
        wrong.publish("a", 0.5)
    with pytest.raises(FusiondError, match="closed"):
        face.publish("a", 0.5)


@pytest.mark.slow
def test_a_full_buffer_and_a_missing_daemon_are_never_silent(tmp_path):
    nowhere, heard = f"ipc://{tmp_path}/s"[:100], []
    raising, calling = (
        Expert("face", nowhere, buffer=2),
        Expert("face", nowhere, buffer=2, on_error=heard.append),
    )
    for expert in (raising, raising, calling, calling, calling):
        expert.publish("a", 0.5)
    with pytest.raises(BufferFullError):
        raising.publish("a", 0.5)
    assert [type(error) for error in heard] == [BufferFullError]
    for expert in (raising, calling):
        with pytest.raises(UnreachableError, match="2 observations"):
            expert.close(0.05)
    assert "is it running" in refusal("status", "--endpoint", nowhere)
    with pytest.raises(FusiondError, match="needs credentials"):
        Expert("face", "tcp://127.0.0.1:1")


def test_a_clock_far_off_is_corrected_but_an_old_frame_stays_old(site):
    # The site's clock is weeks away from this machine's.
    heard = []
    face = Expert("face", site.config.local_endpoint, on_error=heard.append)
    face.publish("fresh", 0.9, time=time.time() - 1)
    face.publish("old", 0.9, time=time.time() - 30)
    eventually(lambda: site.daemon.run_round(0.01) or not face.pending)
    face.close()
    assert [(error.code, error.attempts) for error in heard] == [("stale", ("old",))]


def test_doubt_about_the_daemons_clock_errs_on_the_safe_side():
    clock = DaemonClock()
    clock.learn(asked=10, told=1000, heard=12)
    clock.learn(asked=20, told=1009.5, heard=21)
    assert (clock.least, clock.most) == (988.5, 989.5)
    clock.learn(asked=30, told=30, heard=31)
    assert (clock.least, clock.most) == (-1, 0)


def test_wait_for_sees_what_came_first_and_only_once(daemon, monkeypatch):
    with daemon.expert("face") as face:
        face.publish("first", 0.9, end=True)
        face.publish("refused", 0.1, end=True)
    with daemon.reader() as reader:
        decision = reader.wait_for("first")
        assert (bool(decision), bool(reader.wait_for("refused"))) == (True, False)
        with pytest.raises(TimeoutError):
            reader.wait_for("first", 0.1)
    monkeypatch.setattr("fusiond_client.decision.local_now", lambda: 1e12)
    assert (decision.accepted, decision.outcome, decision.decided) == (False, "expired", "accept")


def test_a_reader_resumes_in_the_middle_of_a_page(daemon, tmp_path):
    options, seen = {"prefix": "resume/", "cursor_file": tmp_path / "cursor"}, []
    with daemon.reader(**options) as reader, daemon.expert("face") as face:
        for number in range(7):
            face.publish(f"resume/{number}", 0.9, end=True)
        face.flush()
        seen += reader.read(10, most=2)
    with pytest.raises(KeyError), daemon.reader(**options) as reader:
        raise KeyError(next(iter(reader)))
    while len(seen) < 7:
        with daemon.reader(**options) as reader:
            seen += reader.read(10, most=2)
    assert [d.attempt for d in seen] == [f"resume/{number}" for number in range(7)]
    with pytest.raises(RefusedError, match="bad_cursor"), daemon.reader(cursor="x-1") as reader:
        reader.read(10)


def test_a_read_takes_a_timeout_that_is_over_or_endless(daemon):
    with daemon.reader(prefix="timeouts/") as reader, daemon.expert("face") as face:
        assert reader.read(-0.5) == []
        face.publish("timeouts/1", 0.9, end=True)
        assert len(reader.read(math.inf)) == 1


def test_a_read_keeps_its_timeout_behind_another_tasks(daemon):
    async def scenario():
        async with AsyncReader(daemon.endpoint, prefix="nothing/") as reader:
            endless = asyncio.create_task(reader.read())
            await asyncio.sleep(0)
            assert await asyncio.wait_for(reader.read(0.01), 5) == []
        assert await endless == []

    asyncio.run(scenario())


def test_closing_a_reader_ends_a_wait_for_frames_that_cannot_be_delivered(tmp_path):
    endpoint = f"ipc://{tmp_path}/none"
    face, reader = Expert("face", endpoint), Reader(endpoint)
    face.publish("stuck", 0.9)
    threading.Timer(0.05, reader.close).start()
    with pytest.raises(FusiondError, match="reader is closed"):
        reader.wait_for("stuck", 5)
    with pytest.raises(UnreachableError):
        face.close(0)


def test_the_asyncio_forms_lose_nothing_when_cancelled(daemon):
    async def scenario():
        async with AsyncReader(daemon.endpoint, prefix="async/") as reader:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(reader.read(), 0.05)
            waits = [asyncio.create_task(reader.wait_for(f"async/{n}")) for n in range(50)]
            async with AsyncExpert("face", daemon.endpoint, buffer=5, block=True) as face:
                for number in range(50):
                    await face.publish(f"async/{number}", 0.9, end=True)
            decisions = aiter(reader)
            return await asyncio.gather(*waits), [await anext(decisions) for _ in range(50)]

    waited, followed = asyncio.run(scenario())
    assert [d.id for d in waited] == [d.id for d in followed]


def test_clients_fail_over_and_use_keys(tmp_path):
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    daemon = ThrowawayDaemon(FACE, daemon=f'metrics = ""\nendpoint = "{endpoint}"')
    key = tmp_path / "door.key"
    run(
        "keys",
        "add",
        "door",
        "-c",
        daemon.config,
        "--expert",
        "face",
        "--write",
        "d/",
        "--read",
        "d/",
        "-o",
        key,
    )
    both = [f"ipc://{daemon.folder}/dead", endpoint]
    with (
        daemon,
        Reader(both, credentials=key) as reader,
        Expert("face", both, credentials=key) as face,
    ):
        face.publish("d/1", 0.9, end=True)
        assert reader.read(20)[0].accepted
        assert request({"status": True}, daemon.endpoint)["status"]["experts"]["face"][
            "last_heartbeat"
        ]
        run("keys", "remove", "door", "-c", daemon.config)
        with pytest.raises(RefusedError, match="removed"):
            reader.read(20)
        face._delivery.stop()


def test_a_sender_that_the_daemon_has_forgotten_starts_afresh():
    with ThrowawayDaemon(FACE) as daemon, daemon.expert("face") as face:
        face.publish("a", 0.9)
        face.flush()
        daemon.kill()
        daemon.state_dir.rename(daemon.folder / "gone")
        daemon.start()
        face.publish("a", 0.7, end=True)
        with daemon.reader() as reader:
            assert reader.wait_for("a").score == 0.7


def test_a_daemon_that_hangs_shows_as_unreachable(monkeypatch):
    monkeypatch.setattr("fusiond_client.feed.SILENT_SECONDS", 0.2)
    with ThrowawayDaemon(FACE) as daemon, daemon.reader() as reader:
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(UnreachableError):
            reader.read(0.3)
        assert not reader.connected


def test_send_watch_and_status(daemon, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        'attempt,expert,score,end\n"w/\x1b[2J",face,.9,true\nw/2,iris,.9,\n'
    )
    assert "1 refused: unknown_expert" in refusal("send", table, "--endpoint", daemon.endpoint)
    line = run("watch", "-c", daemon.config, "--all", "--prefix", "w/", "-n", 1).stdout
    assert ("accept" in line, "w/\\x1b[2J" in line) == (True, True)
    assert "s ago" in run("status", "-c", daemon.config).stdout


def test_three_lines_deliver_and_import_nothing_heavy(daemon):
    script = f"from fusiond_client import Expert\nface = Expert('face', {daemon.endpoint!r})\n"
    script += "face.publish('three', 0.9, end=True)\n"
    script += "import sys; assert not {'numpy', 'fusiond'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    with daemon.reader() as reader:
        assert reader.wait_for("three").accepted


def test_busy_is_waited_out():
    with site_for("[limits]\nopen_windows = 1\n[window]\nseconds = 1\n[experts.face]") as site:
        face = Expert("face", site.config.local_endpoint)
        for attempt in "ab":
            face.publish(attempt, 0.9)
            eventually(
                lambda: (
                    site.daemon.run_round(0.01)
                    or not face.pending
                    or "open_windows" in face._delivery.obstacle
                )
            )
        assert face.pending == 1
        # A visit is remembered for 7 s: its window, a pause as long, and max_age_seconds.
        site.since_boot += 7.5  # and not the wall clock, by which the frame would be stale
        site.advance(0)
        eventually(lambda: site.daemon.run_round(0.01) or not face.pending)
        face.close()
