"""The trial of MQTT in docs/bridges.md, typed into a shell block by block."""

import re
from pathlib import Path

import pytest

from commands import ROOT, needs
from rig import free_ports, program
from screen import new_screen

pytestmark = [needs("mosquitto"), needs("mosquitto_sub")]


@pytest.mark.slow
def test_the_page_shows_what_happens():
    page = (ROOT / "docs/bridges.md").read_text().replace("18830", str(free_ports(1)[0]))
    with new_screen(Path(program("mosquitto")).parent) as screen:
        screen.follow(re.search(r"\n## MQTT\n.*?\n## ", page, re.DOTALL)[0])
        screen.type("visit cy", 'fusiond/front/decision {..."claim": "cy", "outcome": "accept"')
        assert '"claim": "bo"' not in screen.text
        assert "stopped answering" not in screen.text
