"""What a node does in the background: stay listed, own its share of partitions, and prune.

A node is live for as long as its key has not expired. Ownership only saves wasted work: it is the
journal that keeps two owners from both acting.

The cluster has one table of routes in force. The first node to start publishes its file's, and so
does a node that is reloaded with a changed file. The others follow, whatever their own files say.
"""

import asyncio
import logging
import math
import secrets
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import sha256
from itertools import product

import msgspec
from nats.aio.msg import Msg

from fusiond.backend.congestion import EVERYONE, limits_reached
from fusiond.backend.retention import Allowances
from fusiond.backend.senders import longest_max_age
from fusiond.cluster.buckets import Bucket
from fusiond.cluster.bus import gathered
from fusiond.cluster.clock import ClusterClock
from fusiond.cluster.decision_log import Heard
from fusiond.cluster.horizons import Horizons
from fusiond.cluster.partition import Partition
from fusiond.cluster.records import InboxMessage
from fusiond.cluster.streams import NODE_PREFIX, Streams
from fusiond.cluster.view import View
from fusiond.config import Config
from fusiond.errors import InputError, StoreError
from fusiond.limits import LOOK_BACK_SECONDS
from fusiond.policy.routes import Routes
from fusiond.timeline.codec import seal

log = logging.getLogger("fusiond")

_BEAT_SECONDS = 0.3
_HANDOVER_SECONDS = 1.0
_TIDY_SECONDS = 5.0
_BACKLOG_SECONDS = 1.0  # a node this far behind its inboxes has every node push back
_UNSERVED_SECONDS = 10.0  # longer than a failover; after it, nothing more is acknowledged


@lru_cache(1)
def share_of(name: str, live: tuple[str, ...], partitions: int) -> set[int]:
    """Even shares, by rendezvous hashing, so that few partitions move when a node comes or goes."""
    pairs = sorted(
        product(range(partitions), live), key=lambda p: sha256(repr(p).encode()).digest()
    )
    owner: dict[int, str] = {}
    held: Counter[str] = Counter()
    even_share = partitions // len(live)
    for most in (even_share, even_share + 1):
        for partition, node in pairs:
            if partition not in owner and held[node] < most:
                owner[partition] = node
                held[node] += 1
    return {partition for partition, node in owner.items() if node == name}


def _cancel(task: "asyncio.Task[None]") -> None:
    """Until it takes: a cancellation that comes together with a reply can be swallowed."""
    if task.cancel():
        task.get_loop().call_later(_BEAT_SECONDS, _cancel, task)


class Node:
    """Runs on the bus's thread. The daemon's loop only reads its attributes."""

    def __init__(
        self,
        config: Config,
        clock: ClusterClock,
        streams: Streams,
        on_heard: Callable[[Heard], None],
    ) -> None:
        self.clock = clock
        self.streams = streams
        self.view = View(config, clock, streams, on_heard, self._pass_on_routes, self._pass_on_keys)
        self._keep = Allowances.of(config.retention, config.routes)
        self._horizons = Horizons(streams.meta, clock, self._keep)
        self._name = NODE_PREFIX + secrets.token_hex(6)
        self.live: list[str] = []
        self.partitions: dict[int, Partition] = {}
        self.store_bytes = 0
        self.pruned_seq = 0
        self.failure: str | None = "it has not joined yet"
        self.crash: BaseException | None = None
        self._congested: dict[str, tuple[str, float]] = {}  # by key: the limit, and until when
        # For each partition, the steady time up to which its owner has said that it had judged.
        self._judged_until: list[float] = []
        self._settled_from = 0.0  # until then, the list of live nodes may be incomplete
        self._owning: dict[int, asyncio.Task[None]] = {}
        self._chores: list[asyncio.Task[None]] = []

    async def start(self, heard_before: int) -> int:
        """Returns the last message of the log of decisions that it will not pass on."""
        streams = self.streams
        await streams.migrate()
        await self.view.shared_routes.publish(
            self.view.config.routes, self._refuse_to_overrule_the_running
        )
        await streams.load_policies()
        await self.view.locks.refresh()
        await self.view.keys.offer_own()
        await self._set_clock(streams.meta, "clock", b"")
        await self.view.decisions.start(heard_before, self.view.routes)
        self.pruned_seq = await streams.decisions.floor()
        self._judged_until = [self.clock.steady()] * streams.partitions
        await streams.bus.listen("congestion", self._hear_congestion)
        await streams.bus.listen("lags", self._hear_lags)
        await streams.bus.listen(self.view.locks.key, self._hear_of_change)
        await streams.bus.listen(self.view.shared_routes.key, self._hear_of_change)
        self._settled_from = self.clock.steady() + _BEAT_SECONDS
        await self._beat()
        self._chores = [
            self._repeat(self._beat, _BEAT_SECONDS, vital=True),
            self._repeat(self.view.decisions.follow, 0),
            self._repeat(self._tidy, _TIDY_SECONDS),
        ]
        return self.view.decisions.seq

    async def _refuse_to_overrule_the_running(self, in_force: Routes) -> None:
        if await self.streams.nodes.keys():
            own = self.view.config.routes
            raise InputError(
                f"the cluster is running policy {in_force.hash}, not {own.hash}: "
                "give this node the same file, or change it on a running node and reload that"
            )

    async def adopt(self, config: Config) -> None:
        async def refuse_an_outdated_file(in_force: Routes) -> None:
            if config.routes.hash == self.view.config.routes.hash:
                raise InputError(
                    f"another node was reloaded with policy {in_force.hash}, and this node's file "
                    f"still has {config.routes.hash}: bring the file up to date"
                )

        published = await self.view.shared_routes.publish(config.routes, refuse_an_outdated_file)
        self.view.config = config
        self.view.take_shared_routes()
        self._adopt_retention()
        if published:
            # An owner reads its inbox in order, so nothing after this meets the old routes. Should
            # it fail, each owner's next beat finds the new ones.
            notice = seal(InboxMessage(routes=self.view.routes_hash))
            with suppress(StoreError):
                await gathered(*(inbox.append(notice) for inbox in self.streams.inboxes))

    def _pass_on_routes(self) -> None:
        self._adopt_retention()
        for partition in self.partitions.values():
            partition.adopt(self.view.routes)

    def _pass_on_keys(self) -> None:
        for partition in self.partitions.values():
            partition.retain_keys(self.view.keys.valid)

    def _adopt_retention(self) -> None:
        self._keep = Allowances.of(self.view.config.retention, self.view.routes)
        self._horizons.adopt(self._keep)

    async def _hear_of_change(self, _: Msg) -> None:
        with suppress(StoreError):
            await self.view.locks.refresh()
            await self.view.follow_routes()

    async def stop(self) -> None:
        """Leaves at once, so that the others need not wait for its key to expire."""
        tasks = [*self._chores, *self._owning.values()]
        for task in tasks:
            _cancel(task)
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(StoreError):
            await self.streams.nodes.remove(self._name)

    @property
    def serving(self) -> list[Partition]:
        return [partition for partition in self.partitions.values() if partition.serving]

    def behind_seconds(self) -> float:
        """How late a decision of any partition may be in reaching this node."""
        return self.clock.steady() - min(*self._judged_until, self.view.decisions.caught_up)

    def congested(self) -> dict[str, str]:
        now = self.clock.steady()
        return {key: limit for key, (limit, until) in self._congested.items() if now < until}

    def _repeat(
        self, work: Callable[[], Awaitable[None]], pause: float, vital: bool = False
    ) -> "asyncio.Task[None]":
        async def forever() -> None:
            while True:
                try:
                    await work()
                    await asyncio.sleep(pause)
                except (StoreError, InputError) as error:
                    log.warning("cluster: %s", error)
                    if vital:
                        self.failure = str(error)
                        # The others' keys may have expired meanwhile, though they are alive.
                        self._settled_from = math.inf
                    await asyncio.sleep(_BEAT_SECONDS)
                except Exception as error:
                    self.crash = error
                    raise

        return asyncio.create_task(forever())

    async def _set_clock(self, bucket: Bucket, key: str, data: bytes) -> None:
        """By writing this, and reading the server's stamp on it."""
        sent = self.clock.steady()
        revision = await bucket.put(key, data)
        answered = self.clock.steady()
        stored = await bucket.get(key)
        if stored.revision == revision:
            self.clock.adjust(stored.time, sent, answered)

    async def _beat(self) -> None:
        await self._stay_listed()
        await gathered(
            self.view.follow_keys(),
            self.view.follow_routes(),
            self.view.locks.refresh(),
            self.view.losses.refresh(),
        )
        now = self.clock.steady()
        self._settled_from = min(self._settled_from, now + _HANDOVER_SECONDS)
        if now >= self._settled_from:
            self._own(share_of(self._name, tuple(self.live), self.streams.partitions))
        await self._tell_the_others()
        self.failure = None
        if self.behind_seconds() > _UNSERVED_SECONDS:
            self.failure = "a partition is not being judged, or its decisions are not arriving"

    async def _stay_listed(self) -> None:
        nodes = self.streams.nodes
        listed = await nodes.keys()
        is_joining = self._name not in listed
        await self._set_clock(nodes, self._name, socket.gethostname().encode())
        if is_joining:
            self._settled_from = max(self._settled_from, self.clock.steady() + _BEAT_SECONDS)
            listed = await nodes.keys()
        # An older node that was paused through the upgrade finds this one listed, and backs off.
        self.live = sorted(name for name in {*listed, self._name} if name.startswith(NODE_PREFIX))

    def _own(self, wanted: set[int]) -> None:
        for number in self._owning.keys() - wanted:
            _cancel(self._owning.pop(number))
        for number in wanted - self._owning.keys():
            self._owning[number] = self._repeat(partial(self._serve, number), 0)

    async def _serve(self, number: int) -> None:
        key = f"owner.{number}"
        holder = await self.streams.meta.get(key)
        if holder.data.decode() != self._name:
            if holder.data.decode() in self.live:
                await asyncio.sleep(_BEAT_SECONDS)  # by then it has seen the same list, and let go
            await self.streams.meta.put(key, self._name.encode(), holder.revision)
            log.info("took over partition %d", number)
        partition = Partition(self.view, number)
        self.partitions[number] = partition
        try:
            await partition.run()
        finally:
            if self.partitions.get(number) is partition:
                del self.partitions[number]

    async def _tell_the_others(self) -> None:
        lags = {partition.number: partition.behind_seconds for partition in self.serving}
        if not lags:
            return
        congested = {EVERYONE: "on the cluster's backlog"}
        if max(lags.values()) <= _BACKLOG_SECONDS:
            engines = [e for owned in self.serving for e in owned.sequencer.engines.values()]
            congested = limits_reached(engines, self.view.config.limits)
        self._note_lags(lags)
        await self.streams.bus.hint("lags", msgspec.msgpack.encode(lags))
        if congested:
            self._note_congestion(congested)
            await self.streams.bus.hint("congestion", msgspec.msgpack.encode(congested))

    async def _hear_lags(self, message: Msg) -> None:
        self._note_lags(msgspec.msgpack.decode(message.data))

    def _note_lags(self, lags: dict[int, float]) -> None:
        now = self.clock.steady()
        for number, lag in lags.items():
            self._judged_until[number] = now - lag

    async def _hear_congestion(self, message: Msg) -> None:
        self._note_congestion(msgspec.msgpack.decode(message.data))

    def _note_congestion(self, limits: dict[str, str]) -> None:
        until = self.clock.steady() + 1.5 * _BEAT_SECONDS
        heard = {key: (limit, until) for key, limit in limits.items()}
        # A new dict, since another thread may be going through the old one.
        self._congested = self._congested | heard

    async def _tidy(self) -> None:
        streams = self.streams
        horizons = self._horizons
        # The owner of the first partition also looks after what is common to all.
        is_caretaker = 0 in self.partitions
        await horizons.refresh(advance=is_caretaker)
        self.view.decisions.drop_lockouts(horizons.lockouts)
        asked_about_for = max(LOOK_BACK_SECONDS, longest_max_age(self.view.routes))
        self.view.decisions.presence.trim(self.view.clock.steady() - asked_about_for)
        share = self._keep.observations.bytes / streams.partitions
        for partition in self.serving:
            await partition.tidy(horizons.observations, share)
        if is_caretaker:
            needed = self.view.decisions.seq + 1
            await self.view.decisions.save_snapshot()
            await streams.decisions.prune(horizons.decisions, self._keep.decisions.bytes, needed)
        self.pruned_seq = await streams.decisions.floor()
        own = sum(streams.inboxes[n].bytes + streams.journals[n].bytes for n in self.partitions)
        self.store_bytes = streams.decisions.bytes + own
