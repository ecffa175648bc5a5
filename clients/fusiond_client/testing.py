"""A real daemon to test against, which leaves nothing behind. It needs fusiond installed."""

import importlib.util
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fusiond_client import Expert, FusiondError, Reader, UnreachableError, request

_START_SECONDS = 60


class ThrowawayDaemon:
    """Runs a policy, given as TOML with no `[daemon]` section, for the length of a `with` block.

    `daemon` holds the lines of that section, other than `state_dir`.
    """

    def __init__(self, policy: str, *, daemon: str = 'metrics = ""') -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="fusiond-")
        self.folder = Path(self._folder.name)
        self.config, self.state_dir = self.folder / "fusiond.toml", self.folder / "state"
        self.log, self.endpoint = self.folder / "log", f"ipc://{self.state_dir}/sock"
        self.config.write_text(f'[daemon]\nstate_dir = "state"\n{daemon}\n{policy}', "utf-8")
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once it answers. After `kill`, this is a restart."""
        program = (
            [sys.executable, "-m", "fusiond"]
            if importlib.util.find_spec("fusiond")
            else ["fusiond"]
        )
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*program, "serve", "-c", str(self.config)], stderr=log)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(UnreachableError):
                request({"ping": 0}, self.endpoint, timeout=0.2)
                return
        self.kill()
        raise FusiondError(f"the daemon did not start: {self.log.read_text('utf-8').strip()}")

    def kill(self) -> None:
        """Without warning, as a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def expert(self, name: str, **options: Any) -> Expert:
        return Expert(name, self.endpoint, **options)

    def reader(self, **options: Any) -> Reader:
        return Reader(self.endpoint, **options)

    def close(self) -> None:
        self.kill()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
