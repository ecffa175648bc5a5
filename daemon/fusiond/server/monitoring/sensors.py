"""Which sensors are alive. An expert's rate would hide one dead camera in twenty."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fusiond.columns.batch import Batch
from fusiond.keys import Key
from fusiond.limits import MAX_HEARTBEATS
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
