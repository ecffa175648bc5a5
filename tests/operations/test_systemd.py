"""The shipped units: systemd accepts them, and the programs work under their restrictions."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from commands import ROOT, needs, run
from fusiond_client import Reader
from fusiond_client.testing import ThrowawayDaemon
from operations.confine import values
from rig import eventually, fetch, free_ports

UNITS = sorted((ROOT / "systemd").glob("*@.service"))
DAEMON_UNIT = ROOT / "systemd" / "fusiond@.service"
SENSOR_UNIT = ROOT / "systemd" / "fusiond-sensor@.service"
every_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)

SENSOR = """
import sys
import fusiond_client.models
from fusiond_client import Expert, systemd

with Expert("face") as face:
    systemd.alive()
    face.publish(sys.argv[1], 0.9, claim="ann", end=True)
"""


def python_under(unit, *arguments):
    confine = Path(__file__).with_name("confine.py")
    return [sys.executable, confine, unit, sys.executable, *arguments]


@needs("systemd-analyze")
@every_unit
def test_a_unit_verifies_and_is_locked_down(tmp_path, unit):
    path = tmp_path / unit.name.replace("@", "@site")
    path.write_text(unit.read_text().replace("/opt/fusiond", sys.prefix))
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert verified.returncode == 0
    assert path.name not in verified.stderr
    rate = ["systemd-analyze", "security", "--offline=true", "--threshold=15", path]
    assert subprocess.run(rate).returncode == 0


@every_unit
def test_a_dynamic_user_is_not_shared_between_instances(unit):
    (user,) = values(unit, "User")
    if values(unit, "DynamicUser") == ["yes"]:
        assert "%i" in user


@needs("systemd-analyze")
@every_unit
def test_zeromq_starts_under_a_unit(unit):
    code = "import zmq; zmq.Context().socket(zmq.ROUTER).bind('tcp://127.0.0.1:*')"
    subprocess.run(python_under(unit, "-c", code), check=True)


@needs("systemd-analyze")
@pytest.mark.parametrize(
    "code",
    [
        "import os; os.setpriority(os.PRIO_PROCESS, 0, 19)",
        "import mmap; mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)",
        "import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
    ],
)
def test_the_restrictions_are_in_force(code):
    done = subprocess.run(python_under(SENSOR_UNIT, "-c", code), capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith(("PermissionError", "OSError"))


@pytest.mark.slow
@needs("systemd-analyze")
def test_the_daemon_and_a_sensor_work_under_their_units():
    port, metrics = free_ports(2)
    settings = f'endpoint = "tcp://127.0.0.1:{port}"\nmetrics = "127.0.0.1:{metrics}"'
    daemon = ThrowawayDaemon("[experts.face]", daemon=settings)
    key = daemon.folder / "camera.key"
    run("keys", "add", "camera", "-c", daemon.config, "--expert", "face", "--write", "", "-o", key)

    def ready():
        assert daemon.process.poll() is None, "the daemon died"
        return fetch(metrics, "/-/ready")[0] == 200

    def decided_after_a_sensor_runs(attempt, **variables):
        sensor = python_under(SENSOR_UNIT, "-c", SENSOR, attempt)
        subprocess.run(sensor, env=os.environ | variables, check=True)
        with Reader(daemon.endpoint) as reader:
            return reader.wait_for(attempt, 30).decided

    serve = python_under(DAEMON_UNIT, "-m", "fusiond", "serve", "-c", daemon.config)
    daemon.process = subprocess.Popen(serve)
    try:
        eventually(ready)
        assert decided_after_a_sensor_runs("ipc/1", FUSIOND_ENDPOINT=daemon.endpoint) == "accept"
        assert decided_after_a_sensor_runs("tcp/1", FUSIOND_CREDENTIALS=str(key)) == "accept"
        daemon.process.terminate()
        assert daemon.process.wait(30) == 0
    finally:
        daemon.close()


def test_the_loop_itself_tells_systemd_that_it_is_ready_alive_and_stopping(monkeypatch):
    daemon = ThrowawayDaemon("[experts.face]")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(daemon.folder / "notify"))
        systemd.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.getsockname())
        with daemon:
            assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1\nWATCHDOG=1"] * 2
            daemon.process.send_signal(signal.SIGTERM)
            assert daemon.process.wait(30) == 0
            while (notice := systemd.recv(99)).startswith(b"READY"):
                pass
    assert notice == b"STOPPING=1"


def test_a_sensors_credentials_are_checked_before_it_starts(tmp_path, monkeypatch):
    (tmp_path / "key").write_text("{}")
    monkeypatch.setenv("FUSIOND_CREDENTIALS", str(tmp_path / "key"))
    checked = subprocess.run(
        [sys.executable, "-m", "fusiond_client"], capture_output=True, text=True
    )
    assert (checked.returncode, "cannot be read as credentials" in checked.stderr) == (1, True)


@needs("systemd-analyze")
def test_a_sensor_may_place_its_threads_as_openmp_does():
    code = "import os; os.sched_setaffinity(0, os.sched_getaffinity(0))"
    subprocess.run(python_under(SENSOR_UNIT, "-c", code), check=True)
