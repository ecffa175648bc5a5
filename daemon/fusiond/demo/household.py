"""`fusiond demo --web`: the page, over a real daemon whose sensors and visitors are simulated."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from fusiond.bridges.address import Security
from fusiond.bridges.serving import listen, serve
from fusiond.config import read_settings
from fusiond.web.access import Login
from fusiond.web.app import page
from fusiond_client import Expert
from fusiond_client.testing import ThrowawayDaemon

_POLICY = """
[window]
seconds = 4
early = false
[fusion]
task = "search"
min_experts = 2
[lockout]
enabled = false
[experts.face]
input = "similarity"
threshold = 0.6
[experts.voice]
input = "similarity"
threshold = 0.55
"""
_NOTICE = "This is a demo. The daemon is real, but its sensors and visitors are simulated."
_MEMBERS = ("Ann", "Bo", "Cy")
_DOORS = ("Front door", "Front door", "Garden")
_FRAMES = 16
_FRAME_SECONDS = 0.12
_PAUSE_SECONDS = 10
# Who comes, and how well their face and their voice match. With 0, that sensor gets nothing.
_SCRIPT = (
    ("Cy", 0.78, 0.70),
    (None, 0.38, 0.33),
    ("Ann", 0.80, 0.72),
    ("Cy", 0.75, 0),
    ("Bo", 0.52, 0.69),
    ("Bo", 0.77, 0.68),
    (None, 0.42, 0.30),
    ("Ann", 0.82, 0.74),
)
_Visitor = tuple[str | None, float, float]


def run_household(say: Callable[[str], None]) -> None:
    """Until it is interrupted."""
    with ExitStack() as stack:
        daemon = stack.enter_context(ThrowawayDaemon(_POLICY))
        face = stack.enter_context(daemon.expert("face"))
        voice = stack.enter_context(daemon.expert("voice"))
        household = _Household(face, voice)
        household.start()
        stack.callback(household.stop)
        login = Login()
        app = page(read_settings(daemon.config), login, notice=_NOTICE)
        listener = listen("http://127.0.0.1:0", Security())
        say(f"Open {login.link(f'http://127.0.0.1:{listener.port}')}")
        say("Somebody comes every few seconds. Ctrl-C stops it, and nothing is kept.")
        serve(app, listener)


class _Household(threading.Thread):
    def __init__(self, face: Expert, voice: Expert) -> None:
        super().__init__()
        self._sensors = (face, voice)
        self._random = random.Random(0)
        self._numbers = itertools.count(1)
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def run(self) -> None:
        # All at once at first, so that the page does not open empty.
        self._come(*_SCRIPT)
        while not self._stopping.wait(_PAUSE_SECONDS):
            self._come(self._random.choice(_SCRIPT))

    def _come(self, *visitors: _Visitor) -> None:
        attempts = [f"{self._random.choice(_DOORS)}/{next(self._numbers)}" for _ in visitors]
        for frame in range(_FRAMES):
            for attempt, (name, *matches) in zip(attempts, visitors, strict=True):
                for sensor, match, every in zip(self._sensors, matches, (1, 4), strict=True):
                    if match and frame % every == 0:
                        scores = self._scores(name, match)
                        sensor.publish(attempt, candidates=scores, gallery=len(_MEMBERS))
            time.sleep(_FRAME_SECONDS)
        for attempt in attempts:
            for sensor in self._sensors:
                sensor.end(attempt)

    def _scores(self, name: str | None, match: float) -> dict[str, float]:
        """A stranger is a little like the first member."""
        means = dict.fromkeys(_MEMBERS, 0.25) | {name or _MEMBERS[0]: match}
        return {member: self._random.gauss(mean, 0.025) for member, mean in means.items()}
