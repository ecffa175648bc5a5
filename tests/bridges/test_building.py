"""docs/building.md, typed into a shell block by block."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from commands import ROOT, needs
from rig import eventually, free_ports, program

pytestmark = [needs("mosquitto"), needs("mosquitto_sub")]
DONE = "-- the block is done --"


def steps():
    """Each block of commands, and the lines that the page shows after it."""
    page = (ROOT / "docs/building.md").read_text().replace("18830", str(free_ports(1)[0]))
    return re.findall(r"```sh\n(.*?)```\s*(?:```text\n(.*?)```)?", page, re.DOTALL)


def follow(shell, screen, commands, shown):
    seen_before = len(screen.read_text())
    patterns = [
        ".*".join(map(re.escape, line.split("..."))) for line in [*shown.splitlines(), DONE]
    ]

    def all_shown():
        return all(re.search(pattern, screen.read_text()[seen_before:]) for pattern in patterns)

    print(f"{commands}echo '{DONE}'", file=shell.stdin, flush=True)
    eventually(all_shown, 60)


@pytest.mark.slow
def test_the_guide_shows_what_happens(tmp_path):
    screen = tmp_path / "screen"
    places = [Path(sys.executable).parent, Path(program("mosquitto")).parent, os.environ["PATH"]]
    # Not in tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, screen.open("ab") as output:
        shell = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=os.environ | {"PATH": os.pathsep.join(map(str, places))},
            text=True,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with shell:
            try:
                for commands, shown in steps():
                    follow(shell, screen, commands, shown)
            finally:
                os.killpg(shell.pid, signal.SIGKILL)
                print(screen.read_text())  # shown if the test fails
    assert '"claim": "bo"' not in screen.read_text()
    assert "stopped answering" not in screen.read_text()
