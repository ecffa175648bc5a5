"""Counts what the daemon does. The loop only adds to arrays; a scrape does the formatting."""

import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend, Committed, RoutedRows
from fusiond.columns.decisions import Decisions, Legend
from fusiond.config import Site
from fusiond.keys import Key
from fusiond.policy.routes import Routes
from fusiond.server.labelling import Labeller
from fusiond.server.monitoring.experts import Activity
from fusiond.server.monitoring.policies import STEPS_OF_SECONDS, Durations, PolicyFigures
from fusiond.server.monitoring.sensors import Sensors
from fusiond.server.protocol.messages import Peer
from fusiond.server.transport.sockets import Sockets
from fusiond_client.wire import Code

log = logging.getLogger("fusiond")

STALLED_SECONDS = 5.0
_GAUGE_SECONDS = 1.0
_FEW_ROWS = 2_000


class _Commit(NamedTuple):
    admitted: Sequence[RoutedRows]
    made: list[Decisions]
    seconds: float
    now: float
    wall_offset: float


class Monitor:
    """The loop writes these figures, and the thread that serves metrics reads them.

    Small commits are counted only by `catch_up`. That is cheaper for several in a row, since most
    of the time goes on getting the code back into the cache.
    """

    def __init__(
        self, site: Site, clock: Clock, backend: Backend, sockets: Sockets, labeller: Labeller
    ) -> None:
        self.tallies = labeller.tallies
        self.cluster = site.cluster
        self.sockets = sockets
        self._clock = clock
        self._backend = backend
        self._uncounted: deque[_Commit] = deque()
        self._counting = threading.Lock()
        self.policies: dict[str, PolicyFigures] = {}  # by name
        self.follow(backend.routes)
        self.reload_failed = False
        self.awaiting_restart: list[str] = []  # settings that a reload could not apply
        self._last_heartbeat: dict[str, float] = {}  # by expert
        self.sensors = Sensors()
        self.refusals = dict.fromkeys(map(str, Code), 0)
        self.late_rows = self.repeats = self.waiting_reads = 0
        self.commits = Durations(STEPS_OF_SECONDS[1:13])
        self.gauges = backend.gauges()
        self.backlog_seconds = 0.0
        self._ticked = self._caught_up = clock.now()
        self._gauged = -np.inf

    def follow(self, routes: Routes) -> None:
        self.catch_up()
        policies = {}
        for route in routes:
            figures = self.policies.get(route.name) or PolicyFigures(route, self._clock.now())
            policies[route.name] = figures.under(route, self._clock.now())
        # Replaced whole, since a scrape may be walking the old table.
        self.policies = policies
        self.routes = routes

    @property
    def stall(self) -> str | None:
        seconds = self._clock.now() - self._ticked
        return f"the loop has not run for {seconds:.0f} s" if seconds > STALLED_SECONDS else None

    @property
    def obstacle(self) -> str | None:
        """Why an observation sent now would not be stored, if it would not."""
        if self._backend.healthy:
            return self.stall
        return self.gauges.failure or "the store cannot be written"

    @property
    def writable(self) -> bool:
        return self._backend.healthy

    def committed(
        self, admitted: Sequence[RoutedRows], committed: Committed, seconds: float
    ) -> None:
        """The commit took this long, from taking its first message."""
        self.late_rows += committed.late_rows
        if not admitted and not committed.made_here:
            return
        offset = 0.0 if self.cluster else self._clock.wall_offset()
        commit = _Commit(admitted, committed.made_here, seconds, self._clock.now(), offset)
        self._uncounted.append(commit)
        if sum(len(part.batch) for part in admitted) > _FEW_ROWS:
            self.catch_up()

    def catch_up(self) -> None:
        """From either thread."""
        with self._counting:
            commits = [self._uncounted.popleft() for _ in range(len(self._uncounted))]
            if not commits:
                return
            self.commits.add(np.array([commit.seconds for commit in commits if commit.admitted]))
            made: defaultdict[tuple[Legend, float], list[Decisions]] = defaultdict(list)
            for commit in commits:
                for part in commit.admitted:
                    self.policies[part.route].observed(part.batch, commit.now)
                    self.sensors.observed(part.batch, commit.now)
                for decisions in commit.made:
                    made[decisions.legend, commit.wall_offset].append(decisions)
            for (legend, wall_offset), groups in made.items():
                # A policy that has just been removed has no figures for its last decisions.
                figures = self.policies.get(legend.route)
                if figures is not None:
                    figures.decided(Decisions.join(groups), wall_offset)

    def refused(self, counts: Counter[str], repeats: int = 0) -> None:
        self.repeats += repeats
        for code, count in counts.items():
            if count:
                self.refusals[code] += count
                log.warning(f"refused as {code}: %d", count)

    def heartbeat(self, expert: str, peer: Peer) -> None:
        now = self._clock.now()
        self._last_heartbeat[expert] = now
        self.sensors.heartbeat(expert, peer, now)

    def tick(self, keys: Mapping[str, Key], waiting_reads: int, backlogged: bool) -> None:
        """Called by the loop several times a second, for as long as it runs."""
        now = self._ticked = self._clock.now()
        self.catch_up()
        if not backlogged:
            self._caught_up = now
        self.waiting_reads = waiting_reads
        if now - self._gauged >= _GAUGE_SECONDS:
            self._gauged = now
            self.gauges = self._backend.gauges()
            with self._counting:
                for figures in self.policies.values():
                    figures.experts.tick(now)
                self.sensors.tick(keys, now)
        self.backlog_seconds = max(now - self._caught_up, self.gauges.overdue_seconds)

    def status(self) -> dict[str, object]:
        """The decisions and experts at the top are sums over all policies."""
        self.catch_up()
        gauges = self._backend.gauges()
        decisions: Counter[str] = Counter()
        experts: defaultdict[str, Activity] = defaultdict(Activity)
        policies = {}
        for name, figures in self.policies.items():
            outcomes = figures.outcomes()
            decisions.update(outcomes)
            activity = figures.experts.activity(self._clock.now())
            for expert, own in activity.items():
                experts[expert] += own
            policy = figures.route.policy
            policies[name] = {
                "prefix": figures.route.prefix,
                "policy": policy.hash,
                "task": policy.task.name,
                "open_windows": gauges.open_windows_by_route.get(name, 0),
                "decisions": outcomes,
                "experts": self._report(activity),
            }
        status = {
            "time": self._clock.wall(),
            "policy": self.routes.hash,
            "store_healthy": self._backend.healthy,
            "store_bytes": gauges.store_bytes,
            "open_windows": gauges.open_windows,
            "decisions": dict(decisions),
            "experts": self._report(experts),
            "policies": policies,
            "reload_failed": self.reload_failed,
            "awaiting_restart": self.awaiting_restart,
        }
        if self.cluster:
            status["cluster"] = {"nodes": gauges.nodes, "partitions": gauges.partitions}
        return status

    def _report(self, experts: Mapping[str, Activity]) -> dict[str, object]:
        def as_wall(time: float) -> float | None:
            return None if np.isnan(time) else time - self._clock.now() + self._clock.wall()

        return {
            name: {
                "observations": own.observations,
                "per_second": own.per_second,
                "gated_share": own.gated / own.observations if own.observations else None,
                "last_seen": as_wall(own.last_seen),
                "last_heartbeat": as_wall(self._last_heartbeat.get(name, np.nan)),
            }
            for name, own in experts.items()
        }
