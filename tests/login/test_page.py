"""docs/login.md, followed from top to bottom."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from commands import ROOT, needs
from fusiond_client import Reader, request
from rig import eventually, free_ports

PAGE = (ROOT / "docs/login.md").read_text()


@contextmanager
def shell_in(folder):
    """Gives a function that types a block, and returns what that printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"PATH": path}
    with subprocess.Popen(
        ["bash", "-e"], cwd=folder, env=environment, text=True, start_new_session=True, **pipes
    ) as shell:

        def type_in(commands):
            print(f"{commands}\nprintf '\\n-- done --\\n'", file=shell.stdin, flush=True)
            lines = []
            while (line := shell.stdout.readline()) != "-- done --\n":
                assert line, "a command failed"
                lines.append(line)
            return "".join(lines)

        try:
            yield type_in
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


def test_the_page_needs_no_word_about_doors():
    assert not re.search("door|visit|cooldown", PAGE, re.IGNORECASE)


@pytest.mark.slow
@needs("curl")
@needs("openssl")
def test_the_page_shows_what_happens_and_its_backend_outlives_the_daemon(monkeypatch, capsys):
    page = PAGE.replace("8740", str(free_ports(1)[0]))
    blocks = re.findall(r"```(sh|python)\n(.*?)```\s*(?:```text\n(.*?)```)?", page, re.DOTALL)
    backend = {}
    # Not in tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, shell_in(folder) as type_in:
        for language, code, shown in blocks:
            if language == "python":
                exec(code, backend)
                assert capsys.readouterr().out == shown
                continue
            printed = type_in(code)
            assert re.search(".*".join(map(re.escape, shown.strip().split("..."))), printed)
            if "fusiond serve" in code:
                daemons = [psutil.Process(int(type_in("echo $!")))]
                monkeypatch.setenv("FUSIOND_ENDPOINT", type_in("echo $FUSIOND_ENDPOINT").strip())
                request({"ping": 0}, timeout=60)

        def crash():
            daemons[-1].kill()
            eventually(lambda: not psutil.pid_exists(daemons[-1].pid))
            daemons.append(psutil.Process(int(type_in("fusiond serve -c site.toml & echo $!"))))

        def voice_after_a_crash():
            crash()
            return 0.8

        log_in = backend["log_in"]
        assert log_in("cy", 0.52, voice_after_a_crash)

        voices = [0.8, 0.25] * 100
        with Reader(cursor="oldest") as reader, ThreadPoolExecutor(10) as threads:
            calls = [
                threads.submit(lambda n=n, voice=voice: log_in(f"n{n}", 0.52, lambda: voice))
                for n, voice in enumerate(voices)
            ]
            calls[20].result()
            crash()
            assert [call.result() for call in calls] == [voice > 0.5 for voice in voices]
            stored = []
            while page := reader.read(0.3):
                stored += [decision for decision in page if decision.claim.startswith("n")]
        assert len(stored) == 2 * len(voices)
        backend["verifier"].close()
