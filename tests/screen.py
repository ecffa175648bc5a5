"""Follows a page as a reader would: saves its files, types its commands and watches the screen."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rig import eventually

DONE = "-- the block is done --"
BLOCKS = re.compile(r"```(sh|python|toml)\n(.*?)```\s*(?:```text\n(.*?)```)?", re.DOTALL)


class Screen:
    def __init__(self, shell, folder):
        self.shell = shell
        self.folder = folder

    @property
    def text(self):
        return (self.folder / "screen").read_text()

    def type(self, commands, shown=""):
        """Waits for each line of `shown`, where ... stands for anything. Gives all that came."""
        start = len(self.text)
        lines = [*shown.splitlines(), DONE]
        patterns = [".*".join(map(re.escape, line.split("..."))) for line in lines]
        print(f"{commands}\necho '{DONE}'", file=self.shell.stdin, flush=True)

        def all_shown():
            assert self.shell.poll() is None, "a command failed"
            return all(re.search(pattern, self.text[start:]) for pattern in patterns)

        eventually(all_shown)
        return self.text[start:]

    def follow(self, page):
        """A block that is not for the shell is a file, named by the comment in its first line."""
        for language, code, shown in BLOCKS.findall(page):
            if language == "sh":
                self.type(code, shown)
            else:
                (self.folder / re.match(r"# (\S+)\n", code)[1]).write_text(code)


@contextmanager
def new_screen(*program_folders):
    path = os.pathsep.join(
        map(str, [Path(sys.executable).parent, *program_folders, os.environ["PATH"]])
    )
    # Not in tmp_path, which can be too long for a socket.
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "screen").open("ab") as output,
        subprocess.Popen(
            ["bash", "-e"],
            cwd=folder,
            env=os.environ | {"PATH": path},
            text=True,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as shell,
    ):
        screen = Screen(shell, Path(folder))
        try:
            yield screen
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
            print(screen.text)  # shown if the test fails
