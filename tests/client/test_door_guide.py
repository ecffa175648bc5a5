"""docs/door.md, followed from top to bottom."""

import re

import pytest

from commands import ROOT
from screen import new_screen

GUIDE = (ROOT / "docs/door.md").read_text()
VERDICT = re.compile(r"^(?:open for|stay shut).*", re.MULTILINE)


@pytest.mark.slow
def test_the_controller_prints_what_the_guide_shows_and_no_more():
    with new_screen() as screen:
        screen.follow(GUIDE)
        screen.type("wait")
        assert VERDICT.findall(screen.text) == VERDICT.findall(GUIDE)
        assert "Traceback" not in screen.text


@pytest.mark.slow
def test_the_controller_outlives_the_daemon_and_opens_for_no_other_door():
    with new_screen() as screen:
        screen.follow(GUIDE[: GUIDE.index("```sh\npython visit.py")])
        screen.type("kill -9 $daemon; wait $daemon || true")
        screen.type("fusiond serve -c door.toml &", "ready on")
        screen.type("""sed 's|"front"|"front/store/1"|' visit.py | python - bo""")
        screen.type("python visit.py ann", "open for ann")
        assert VERDICT.findall(screen.text) == ["stay shut: expired early_accept", "open for ann"]
