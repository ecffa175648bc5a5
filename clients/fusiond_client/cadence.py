"""Which frames go at once, and which may wait a moment to share a message.

A message costs the daemon far more than a row, and most frames only show again who was already
there. So those wait until the *delay* has passed since the last message. The first few frames of
a *run* do not. One begins after a pause or an `end`, and with a new claim or a list's new leader.
"""

from fusiond_client.wire import FIRST_FRAMES, MAX_REMEMBERED_ATTEMPTS

_OLDEST_DELAYS = 4  # a frame that is older than this many could go stale while it waited


class Cadence:
    """Any thread may call it. A race can only send a frame sooner, or one delay later."""

    def __init__(self) -> None:
        # The daemon's pong gives these three.
        self.delay_seconds = 0.0
        self.has_distances = False
        self.first_frames = FIRST_FRAMES
        # By attempt: when its last frame came, its claim and leader, and the length of its run.
        self._runs: dict[str, tuple[float, str | None, str | None, int]] = {}

    def leader(self, candidates: dict[str, float]) -> str | None:
        best = min if self.has_distances else max
        return best(candidates, key=candidates.__getitem__, default=None)

    def end(self, attempt: str) -> None:
        self._runs.pop(attempt, None)

    def may_wait(
        self, attempt: str, claim: str | None, leader: str | None, now: float, captured: float
    ) -> bool:
        """Call it for each frame, in order."""
        delay = self.delay_seconds
        run = self._runs.get(attempt)
        if run is None and len(self._runs) >= MAX_REMEMBERED_ATTEMPTS:
            self._runs.clear()
        if run is None or now - run[0] >= delay or claim != run[1]:
            self._runs[attempt] = now, claim, leader, 1
            return False
        _, _, last_leader, length = run
        if leader == last_leader:
            self._runs[attempt] = now, claim, leader, length + 1
            repeats = length >= self.first_frames
        else:
            self._runs[attempt] = now, claim, leader, 1
            # A stranger's lists have another leader on nearly every frame, which is no news.
            repeats = length == 1
        return repeats and now - captured < _OLDEST_DELAYS * delay
