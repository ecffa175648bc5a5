"""Which sensors are alive. An expert's rate would hide one dead camera in twenty."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from fusiond.columns.batch import Batch
from fusiond.keys import Key, covers
from fusiond.limits import MAX_HEARTBEATS
from fusiond.policy.routes import Routes
from fusiond.policy.versioned import sent_as
from fusiond.server.protocol.messages import Peer

_CONNECTED_SECONDS = 10.0


class Sensors:
    def __init__(self) -> None:
        self._heard: dict[tuple[str, str], float] = {}  # by key id and expert
        self._heartbeats: dict[tuple[Peer, str], float] = {}
        # For the thread that serves metrics, which must not walk a table that is changing.
        self.silent_seconds: dict[tuple[str, str], float] = {}  # by key name and expert
        self.connected: Counter[str] = Counter()

    def observed(self, batch: Batch, now: float) -> None:
        if batch.key is None:
            return
        experts = batch.expert.names
        keyed = batch.key.codes >= 0
        pairs = batch.key.codes[keyed] * len(experts) + batch.expert.codes[keyed]
        for pair in np.bincount(pairs).nonzero()[0].tolist():
            key, expert = divmod(pair, len(experts))
            for name in (experts[expert], sent_as(experts[expert])):
                self._heard[batch.key.names[key], name] = now

    def heartbeat(self, expert: str, peer: Peer, now: float) -> None:
        self._heard[peer[0], expert] = now
        if len(self._heartbeats) < MAX_HEARTBEATS:
            self._heartbeats[peer, expert] = now

    def silent(
        self, doors: Iterable[str], routes: Routes, keys: Mapping[str, Key], asker: str
    ) -> dict[str, list[str]]:
        """By door, the experts with no heartbeat from any connection that may write there.

        It leaves out a door that has no policy, or that the asker's key may not read.
        """
        alive: defaultdict[str, set[str]] = defaultdict(set)  # by prefix
        for (key_id, _), expert in self._heartbeats:
            if not key_id:
                alive[""].add(expert)
            elif key_id in keys:
                for prefix in keys[key_id].write:
                    alive[prefix].add(expert)
        lengths = set(map(len, alive))
        silent = {}
        for door in doors:
            route = routes.route_of(door)
            if route is None or (asker and not covers(keys[asker].read, door)):
                continue
            heard = set().union(*(alive.get(f"{door}/"[:length], ()) for length in lengths))
            experts = route.policy.experts.items()
            needed = dict.fromkeys(sent_as(name) for name, e in experts if e.role != "shadow")
            silent[door] = [name for name in needed if name not in heard]
        return silent

    def tick(self, keys: Mapping[str, Key], now: float) -> None:
        """A key that has never spoken has been silent since the daemon learned of it."""
        pairs = ((key_id, expert) for key_id, key in keys.items() for expert in key.experts)
        self._heard = {pair: self._heard.get(pair, now) for pair in pairs}
        self.silent_seconds = {
            (keys[k].name, e): now - then for (k, e), then in self._heard.items()
        }
        self._heartbeats = {
            who: t for who, t in self._heartbeats.items() if now - t < _CONNECTED_SECONDS
        }
        self.connected = Counter(expert for _, expert in self._heartbeats)
