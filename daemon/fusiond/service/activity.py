"""What each expert has been doing lately, for `fusiond status`."""

from collections import deque

import numpy as np

from fusiond.engine.arrays import Ints

RECENT_SECONDS = 10.0


class Activity:
    def __init__(self, experts: tuple[str, ...], now: float) -> None:
        self._experts = experts
        self.observed: Ints = np.zeros(len(experts), np.int64)
        self.gated: Ints = np.zeros(len(experts), np.int64)
        self.last_seen = np.full(len(experts), np.nan)
        self.last_heartbeat = np.full(len(experts), np.nan)
        self._samples: deque[tuple[float, Ints]] = deque([(now, self.observed.copy())])

    def add(self, observed: Ints, gated: Ints, now: float) -> None:
        self.observed += observed
        self.gated += gated
        self.last_seen[observed > 0] = now

    def heartbeat(self, expert: str, now: float) -> None:
        self.last_heartbeat[self._experts.index(expert)] = now

    def sample(self, now: float) -> None:
        self._samples.append((now, self.observed.copy()))
        while self._samples[1][0] <= now - RECENT_SECONDS:
            self._samples.popleft()

    def report(self, now: float, wall: float) -> dict[str, dict[str, float | None]]:
        def as_wall(time: float) -> float | None:
            return None if np.isnan(time) else float(time - now + wall)

        then, earlier = self._samples[0]
        return {
            name: {
                "observations": int(self.observed[i]),
                "per_second": float((self.observed[i] - earlier[i]) / max(now - then, 1.0)),
                "gated_share": float(self.gated[i] / self.observed[i])
                if self.observed[i]
                else None,
                "last_seen": as_wall(self.last_seen[i]),
                "last_heartbeat": as_wall(self.last_heartbeat[i]),
            }
            for i, name in enumerate(self._experts)
        }
