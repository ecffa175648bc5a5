"""A token bucket for each key, so that a noisy one cannot starve the rest."""

from collections.abc import Callable

from fusiond.limits import RATE_BURST_BYTES, RATE_BYTES_PER_MESSAGE


class RateLimits:
    def __init__(self, megabytes_per_second: float, clock: Callable[[], float]) -> None:
        self._rate = megabytes_per_second * (1 << 20)
        self._clock = clock
        self._paid_until: dict[str, float] = {}

    def allows(self, key: str, size: int) -> bool:
        now = self._clock()
        paid_until = max(self._paid_until.get(key, now), now)
        if paid_until - now > RATE_BURST_BYTES / self._rate:
            return False
        self._paid_until[key] = paid_until + (size + RATE_BYTES_PER_MESSAGE) / self._rate
        return True
