"""What one node knows of the cluster, which its partitions go by and add to."""

import logging
from collections import deque
from collections.abc import Callable

from fusiond.cluster.clock import ClusterClock
from fusiond.cluster.decision_log import Heard, SharedDecisions
from fusiond.cluster.keys import KeyFollower
from fusiond.cluster.losses import Losses
from fusiond.cluster.shared import SharedLocks, SharedRoutes
from fusiond.cluster.streams import Streams
from fusiond.columns.decisions import Decisions
from fusiond.config import Config

log = logging.getLogger("fusiond")


class View:
    """On the bus's thread. The daemon's loop only reads its attributes, and drains `made`."""

    def __init__(
        self,
        config: Config,
        clock: ClusterClock,
        streams: Streams,
        on_heard: Callable[[Heard], None],
        on_new_routes: Callable[[], None],
        on_new_keys: Callable[[], None],
    ) -> None:
        self.config = config  # from this node's own file
        self.clock = clock
        self.streams = streams
        self.losses = Losses(streams, clock)
        self.routes = config.routes  # in force
        self.routes_hash = config.routes.hash
        self.shared_routes = SharedRoutes(streams)
        self.locks = SharedLocks(streams)
        self.decisions = SharedDecisions(streams, self.locks, clock, self.losses, on_heard)
        self.keys = KeyFollower(streams.meta, config.state_dir)
        self._on_new_routes = on_new_routes
        self._on_new_keys = on_new_keys

        # What this node's partitions have done.
        self.last_steps: dict[int, tuple[int, float]] = {}  # by partition: number and time
        self.made: deque[Decisions] = deque()
        self.late_rows = 0

    async def follow_routes(self) -> None:
        await self.shared_routes.refresh()
        if self.take_shared_routes() and self.routes_hash != self.config.routes.hash:
            log.warning(
                "following policy %s from another node's reload: update this node's file",
                self.routes_hash,
            )

    def take_shared_routes(self) -> bool:
        """Returns whether they are new."""
        routes = self.shared_routes.value
        if routes.hash == self.routes_hash:
            return False
        self.routes = routes
        self.routes_hash = routes.hash
        self.decisions.lockouts.adopt(routes)
        self._on_new_routes()
        return True

    async def follow_keys(self) -> None:
        if await self.keys.refresh():
            self._on_new_keys()
