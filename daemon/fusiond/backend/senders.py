"""How far each sender has got, which is how a resent message is told from a new one.

A sender numbers its messages 1, 2, 3 and keeps each until it is acknowledged. Its *position* is the
last number that was committed, and is stored with the rows. Anything at or below it is a repeat.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping

from fusiond.limits import SENDER_IDLE_SECONDS
from fusiond.policy.routes import Routes

SenderId = tuple[str, str]  # key, or "" on a local socket, and sender


def sender_name(sender: SenderId) -> str:
    """As one text, for the provenance of rows."""
    return "/".join(sender)


def remembered_seconds(routes: Routes) -> float:
    """How long an idle sender's position is kept, where there is room."""
    return max(SENDER_IDLE_SECONDS, _stale_seconds(routes))


def longest_max_age(routes: Routes) -> float:
    return max((route.policy.window.max_age_seconds for route in routes), default=0.0)


def _stale_seconds(routes: Routes) -> float:
    # A sender's clock may be ahead by as much as its frames may be old.
    return 2 * longest_max_age(routes)


class Senders:
    """A sender is forgotten only once anything it could resend would be refused as stale."""

    def __init__(
        self, stored: Iterable[tuple[str, str, int, float]], per_key: int, routes: Routes
    ) -> None:
        self.adopt(per_key, routes)
        # For each key, its senders' seq and time last seen, longest idle first.
        self._known: defaultdict[str, OrderedDict[str, tuple[int, float]]] = defaultdict(
            OrderedDict
        )
        for key, sender, seq, seen in stored:
            self._known[key][sender] = seq, seen

    def adopt(self, per_key: int, routes: Routes) -> None:
        self._per_key = per_key
        self._stale_seconds = _stale_seconds(routes)

    def __len__(self) -> int:
        return sum(map(len, self._known.values()))

    def position(self, key: str, sender: str) -> int:
        return self._known[key].get(sender, (0, 0.0))[0]

    def limit_for(self, key: str, new_senders: int) -> str | None:
        """Its name, if the key has no room for so many more."""
        is_full = new_senders and len(self._known[key]) + new_senders > self._per_key
        return "senders_per_key" if is_full else None

    def advance(self, positions: Mapping[SenderId, int], now: float) -> None:
        for (key, sender), seq in positions.items():
            self._known[key][sender] = seq, now
            self._known[key].move_to_end(sender)

    def idle(self, now: float) -> list[SenderId]:
        """Those to forget. A key that is running out of room gives up its senders sooner."""
        found = []
        for key, senders in self._known.items():
            crowded = len(senders) - self._per_key // 2
            for number, (sender, (_, seen)) in enumerate(senders.items()):
                patience = 0.0 if number < crowded else SENDER_IDLE_SECONDS
                if now - seen <= max(patience, self._stale_seconds):
                    break
                found.append((key, sender))
        return found

    def drop(self, senders: Iterable[SenderId]) -> None:
        for key, sender in senders:
            del self._known[key][sender]
