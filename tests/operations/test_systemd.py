import signal
import socket
import subprocess
import sys

import pytest

from commands import ROOT, needs
from fusiond_client.testing import ThrowawayDaemon


@needs("systemd-analyze")
@pytest.mark.parametrize("unit", ["fusiond", "fusiond-sensor"])
def test_a_unit_verifies_and_is_locked_down(tmp_path, unit):
    text = (ROOT / "systemd" / f"{unit}@.service").read_text()
    (path := tmp_path / f"{unit}@site.service").write_text(text.replace("/opt/fusiond", sys.prefix))
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (verified.returncode, unit in verified.stderr) == (0, False)
    rated = subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=15", path]
    )
    assert rated.returncode == 0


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
