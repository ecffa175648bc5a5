"""Each example, as documented, against a real daemon on its shipped policy."""

import json
import os
import pty
import select
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from commands import ROOT, needs, run
from fusiond_client.testing import ThrowawayDaemon
from rig import free_ports

EXAMPLES = ROOT / "clients/examples"


@contextmanager
def serving(policy, monkeypatch):
    with ThrowawayDaemon((ROOT / "config" / policy).read_text()) as daemon:
        monkeypatch.setenv("FUSIOND_ENDPOINT", daemon.endpoint)
        yield daemon


@contextmanager
def started(script, *arguments, **options):
    command = ["node" if script.endswith(".js") else sys.executable, EXAMPLES / script, *arguments]
    with subprocess.Popen(command, text=True, **{"stdout": subprocess.PIPE} | options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_door(monkeypatch):
    policy = (ROOT / "config/door.toml").read_text().replace("seconds = 8.0", "seconds = 60")
    visits = [
        ("door-10", 1, {"cy": 0.99}, {"cy": 0.9}),
        ("door-1", 1, {"bo": 0.97, "ann": 0.85}, {"ann": 0.8, "bo": 0.6}),
        ("door-1", 0, {"ann": 0.97, "bo": 0.85}, {"ann": 0.8, "bo": 0.6}),
    ]
    with ThrowawayDaemon(policy) as daemon, daemon.reader() as reader:
        monkeypatch.setenv("FUSIOND_ENDPOINT", daemon.endpoint)
        with started("door/controller.py") as controller:
            assert "watching" in controller.stdout.readline()
            for door, seconds_ago, *lists in visits:
                captured = time.time() - seconds_ago
                for name, listed in zip(("face", "voice"), lists, strict=True):
                    with daemon.expert(name) as sensor:
                        sensor.publish(door, candidates=listed, gallery=3, time=captured, end=True)
                with daemon.expert("digits") as digits:
                    digits.publish(door, 1.0, time=captured, end=True)
                assert reader.read(30)
            assert controller.stdout.readline() == "stay shut: reject, unknown_person\n"
            assert controller.stdout.readline() == "open for 'ann'\n"


@pytest.mark.slow
def test_the_pipe(monkeypatch):
    with serving("pair.toml", monkeypatch) as daemon, daemon.reader() as reader:
        with started("pipe.py", "face", stdin=subprocess.PIPE, stderr=subprocess.PIPE) as pipe:
            lines = '{"attempt": "a", "score": 0.9}\nnot json\n\n{"attempt": "a", "score": 0.7}\n'
            errors = pipe.communicate(lines, 60)[1]
        assert (pipe.returncode, errors[:7]) == (1, "line 2:")
        assert reader.wait_for("a").experts["face"].pooled == 0.8


@pytest.mark.slow
def test_a_sensor_stops_cleanly_on_sigterm(monkeypatch):
    with (
        serving("pair.toml", monkeypatch) as daemon,
        daemon.reader() as reader,
        started("pipe.py", "face", stdin=subprocess.PIPE, stderr=subprocess.PIPE) as pipe,
    ):
        print('{"attempt": "a", "score": 0.9}\n' * 9 + "not json", file=pipe.stdin, flush=True)
        assert pipe.stderr.readline().startswith("line 10:")
        pipe.terminate()
        assert pipe.wait(30) == 0
        assert reader.wait_for("a").experts["face"].count == 9


@pytest.mark.slow
def test_typing_locks_when_the_rhythm_changes(monkeypatch):
    keyboard, terminal = pty.openpty()
    screen = bytearray()

    def type_keys(count, gap):
        # Real time, since the rhythm is the input.
        for _ in range(count):
            os.write(keyboard, b"x")
            select.select([], [], [], gap)
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 1000))
            if b"LOCKED" in screen:
                return

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with serving("typing.toml", monkeypatch), started("typing_lock.py", "20", **streams):
        assert b"Type" in os.read(keyboard, 1000)
        type_keys(60, 0.05)
        assert (b"Enrolled" in screen, b"LOCKED" in screen) == (True, False)
        type_keys(50, 0.3)
    os.close(keyboard)
    os.close(terminal)
    assert b"not your rhythm" in screen


@pytest.mark.slow
def test_a_slow_typist_is_never_locked_out(monkeypatch):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    # The shipped policy, ten times as fast. No window then holds as many keys as it asks for.
    policy = (ROOT / "config/typing.toml").read_text()
    policy = policy.replace("seconds = 4.0", "seconds = 0.4")
    policy = policy.replace("hop_seconds = 0.5", "hop_seconds = 0.05")
    with ThrowawayDaemon(policy) as daemon:
        monkeypatch.setenv("FUSIOND_ENDPOINT", daemon.endpoint)
        with started("typing_lock.py", "5", **streams) as lock:
            assert b"Type" in os.read(keyboard, 1000)
            for _ in range(45):
                os.write(keyboard, b"x")
                select.select([], [], [], 0.12)
            assert lock.poll() is None
            daemon.kill()
            assert lock.wait(30) == 1
    assert b"does not answer" in os.read(keyboard, 10_000)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
@needs("node")
@pytest.mark.skipif(
    not (EXAMPLES / "node/node_modules").exists(),
    reason="needs npm install in clients/examples/node",
)
@pytest.mark.parametrize("keyed", [False, True])
def test_node(monkeypatch, tmp_path, keyed):
    settings = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{free_ports(1)[0]}"'
    daemon = ThrowawayDaemon((ROOT / "config/pair.toml").read_text(), daemon=settings)
    scope = ["--expert", "face", "--expert", "voice", "--write", "n/", "--read", "n/"]
    run("keys", "add", "node", "-c", daemon.config, *scope, "-o", tmp_path / "key")
    monkeypatch.setenv(
        *(
            ("FUSIOND_CREDENTIALS", str(tmp_path / "key"))
            if keyed
            else ("FUSIOND_ENDPOINT", daemon.endpoint)
        )
    )
    with daemon, started("node/reader.js") as reader:
        with (
            started("node/expert.js", "face", "n/1", "0.9", "0.8") as face,
            started("node/expert.js", "voice", "n/1", "0.7") as voice,
        ):
            assert (face.wait(60), voice.wait(60)) == (0, 0)
        assert json.loads(reader.stdout.readline()) == {
            "attempt": "n/1",
            "outcome": "accept",
            "open": True,
        }
        with started("node/reader.js") as restarted:
            assert not json.loads(restarted.stdout.readline())["open"]
        with started("node/expert.js", "face", "n/2", "7") as wrong:
            assert wrong.wait(60) == 1
