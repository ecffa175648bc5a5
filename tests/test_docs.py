"""The docs' code runs, prints what they say, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from commands import ROOT
from fusiond.cli import main
from fusiond_client.testing import ThrowawayDaemon

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "clients/examples/door/README.md"]
GUIDES = ["login.md", "door.md", "score-files.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_classifier_on_the_clients_page_prints_what_it_says(tmp_path):
    command = [sys.executable, "-c", blocks("client.md", "python")[-1]]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    assert [done.stdout] == blocks("client.md", "text")


def test_the_first_snippets_open_for_a_member_and_not_for_the_stranger_behind(monkeypatch):
    def output_of(script):
        command = [sys.executable, "-c", script]
        return subprocess.run(command, cwd=daemon.folder, capture_output=True, text=True).stdout

    member = blocks("client.md", "python")[0]
    stranger = member.replace("0.93", "0.01").replace("since=began", "0.5, since=began")
    with ThrowawayDaemon("[experts.face]") as daemon:
        monkeypatch.setenv("FUSIOND_ENDPOINT", daemon.endpoint)
        assert [output_of(member), output_of(stranger)] == ["open\n", ""]
        assert output_of(blocks("protocol.md", "python")[0]) == "{'ack': 1}\n"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_commands_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    for name, rest in re.findall(r"(?:^|`|bin/)fusiond ([a-z]+)([^`\n]*)", text, re.MULTILINE):
        command = main.commands[name]
        commands = getattr(command, "commands", {name: command}).values()
        options = {option for c in commands for p in c.params for option in p.opts}
        assert set(re.findall(r" (--?[a-z][a-z-]*)", rest)) <= options


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_is_short(guide):
    assert len((ROOT / "docs" / guide).read_text().split()) < 1000


def test_the_readme_leads_to_the_guides_and_then_to_every_other_page():
    start, reference = (ROOT / "README.md").read_text().split("\n## Reference\n")
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in (start if page.name in GUIDES else reference)


def test_every_page_but_the_guides_is_marked_as_reference():
    marked = re.compile(r"# .*\n\n\*\*Reference\.\*\* ")
    unmarked = {page.name for page in ROOT.glob("docs/*.md") if not marked.match(page.read_text())}
    assert unmarked == set(GUIDES)
