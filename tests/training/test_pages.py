"""The pages on training, followed as they are written."""

import re

import pytest

from commands import ROOT
from screen import new_screen

GUIDE = (ROOT / "docs/score-files.md").read_text()


def steps_of(page, language):
    """Each block of code, with what the page shows that it prints."""
    return re.findall(rf"```{language}\n(.*?)```\s*(?:```text\n(.*?)```)?", page, re.DOTALL)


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


@pytest.mark.slow
def test_the_guide_leads_from_score_files_to_a_served_model():
    with new_screen() as screen:
        for commands, shown in steps_of(GUIDE, "sh"):
            lines = iter(screen.type(commands).splitlines())
            for line in shown.splitlines():
                assert any(shows(line, printed) for printed in lines), line

        def people_in(half):
            trials = (screen.folder / f"{half}-face.txt").read_text().splitlines()
            return {person for trial in trials for person in trial.split()[:2]}

        assert len(people_in("train")) == len(people_in("test")) == 100
        assert not people_in("train") & people_in("test")
        assert "<html" in (screen.folder / "report.html").read_text()


@pytest.mark.slow
def test_the_notebook_prints_what_the_page_says(tmp_path, monkeypatch, capsys):
    ((code, shown),) = steps_of((ROOT / "docs/training.md").read_text(), "python")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out == shown
