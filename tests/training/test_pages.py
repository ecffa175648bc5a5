"""The pages on training, followed as they are written."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from commands import ROOT

GUIDE = (ROOT / "docs/score-files.md").read_text()
_BREAK = "-- next block --"


def steps_of(page, language):
    """Each block of code, with what the page shows that it prints."""
    return re.findall(rf"```{language}\n(.*?)```\s*(?:```text\n(.*?)```)?", page, re.DOTALL)


def printed_by(blocks, folder):
    """What each block prints, when all are typed into one shell."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-ec", f"echo '{_BREAK}'\n".join([*blocks, "kill %1; wait"])],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            assert shell.wait(120) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        return shell.stdout.read().split(f"{_BREAK}\n")[:-1]


def percentages(line):
    return [float(number) for number in re.findall(r"([\d.]+)%", line)]


def shows(shown, printed):
    """But for spacing, what `...` leaves out, and a little difference between library versions."""
    pattern = re.sub(r"[\d.]+%", "%", " ".join(shown.split())).split("...")
    plain = re.sub(r"[\d.]+%", "%", " ".join(printed.split()))
    rates = percentages(shown)
    return re.match(".*".join(map(re.escape, pattern)), plain) and (
        percentages(printed)[: len(rates)] == pytest.approx(rates, rel=0.25)
    )


def test_the_guide_is_short():
    assert len(GUIDE.split()) < 1000


@pytest.mark.slow
def test_the_guide_leads_from_score_files_to_a_served_model():
    blocks, outputs = zip(*steps_of(GUIDE, "sh"), strict=True)
    # Not in tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for shown, printed in zip(outputs, printed_by(blocks, folder), strict=True):
            lines = iter(printed.splitlines())
            for line in shown.splitlines():
                assert any(shows(line, own) for own in lines), f"{line!r} is not in:\n{printed}"

        def people_in(half):
            trials = (folder / f"{half}-face.txt").read_text().splitlines()
            return {person for trial in trials for person in trial.split()[:2]}

        assert len(people_in("train")) == len(people_in("test")) == 100
        assert not people_in("train") & people_in("test")
        assert "<html" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_the_notebook_prints_what_the_page_says(tmp_path, monkeypatch, capsys):
    ((code, shown),) = steps_of((ROOT / "docs/training.md").read_text(), "python")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out == shown
