"""Counts what the daemon does, for Prometheus and for `fusiond status`."""

from collections import Counter as Tally

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server

from fusiond.config import Config
from fusiond.engine.batch import Batch
from fusiond.engine.decisions import OUTCOMES, Decisions, Reason
from fusiond.engine.pooling import screen
from fusiond.engine.rows import Rows, opinion_columns
from fusiond.errors import InputError
from fusiond.service.activity import Activity
from fusiond.service.clock import Clock
from fusiond.service.ledger import Ledger
from fusiond.service.sockets import Sockets


class Monitor:
    def __init__(self, config: Config, clock: Clock, ledger: Ledger, sockets: Sockets) -> None:
        self._policy, self._clock, self._ledger = config.policy, clock, ledger
        self._activity = Activity(config.policy.names, clock.now())
        self._outcomes = np.zeros(len(OUTCOMES), np.int64)
        registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"fusiond_{name}", text, labels, registry=registry)

        self._observed = counter("observations", "Observations stored.", "expert")
        self._gated = counter("gated_observations", "Observations gated.", "expert")
        self._late = counter("late_observations", "Observations after their window closed.")
        self._repeats = counter("repeated_messages", "Messages sent again and ignored.")
        self._refused = counter("refusals", "Messages or rows refused.", "code")
        self._decided = counter("decisions", "Decisions.", "outcome", "reason")
        self._commits = Histogram("fusiond_commit_seconds", "Time to commit.", registry=registry)
        self._server = None
        if config.metrics:
            host, port = config.metrics
            try:
                self._server, _ = start_http_server(port, host, registry)
            except OSError as error:
                raise InputError(f"cannot serve metrics on {host}:{port}: {error}") from None

    def close(self) -> None:
        if self._server:
            self._server.server_close()

    def stored(self, batch: Batch, late_rows: int, seconds: float) -> None:
        """A commit took this long, from the turn's first message."""
        self._commits.observe(seconds)
        self._late.inc(late_rows)
        if not len(batch):
            return
        rows = Rows(np.array([len(batch)]), **opinion_columns(self._policy, batch))
        scored, passed, experts = (
            rows.scored,
            screen(self._policy, rows)[0],
            len(self._policy.names),
        )
        observed = np.bincount(rows.expert if scored.all() else rows.expert[scored], None, experts)
        gated = np.bincount(rows.expert[scored & ~passed], None, experts)
        self._activity.add(observed, gated, self._clock.now())
        for expert in observed.nonzero()[0]:
            self._observed.labels(self._policy.names[expert]).inc(int(observed[expert]))
            self._gated.labels(self._policy.names[expert]).inc(int(gated[expert]))

    def decided(self, decisions: Decisions) -> None:
        counts = np.bincount(decisions.reason)
        for reason in counts.nonzero()[0].tolist():
            self._outcomes[reason // 100] += counts[reason]
            labels = OUTCOMES[reason // 100], Reason(reason).name.lower()
            self._decided.labels(*labels).inc(int(counts[reason]))

    def refused(self, counts: Tally[str], repeats: int = 0) -> None:
        for code, count in counts.items():
            self._refused.labels(str(code)).inc(count)
        if repeats:
            self._repeats.inc(repeats)

    def heartbeat(self, expert: str, key: str) -> None:
        self._activity.heartbeat(expert, self._clock.now())

    def tick(self, keys: set[str], waiting_reads: int, backlogged: bool) -> None:
        """Called by the loop several times a second, for as long as it turns."""
        self._activity.sample(self._clock.now())

    def status(self) -> dict[str, object]:
        wall, gauges = self._clock.wall(), self._ledger.gauges()
        return {
            "time": wall,
            "policy": self._policy.hash,
            "store_healthy": self._ledger.healthy,
            "store_bytes": gauges.store_bytes,
            "open_windows": gauges.open_windows,
            "decisions": dict(zip(OUTCOMES, self._outcomes.tolist(), strict=True)),
            "experts": self._activity.report(self._clock.now(), wall),
        }
