"""The streams and buckets that a cluster's nodes and commands have in common."""

import asyncio
import time

import msgspec

from fusiond.backend.interface import new_store_id
from fusiond.cluster.buckets import Bucket, ErasingBucket
from fusiond.cluster.bus import Bus, NoServerError, gathered
from fusiond.cluster.log import Log
from fusiond.cluster.records import FORMAT_VERSION, DecisionMessage, InboxMessage, JournalStep, read
from fusiond.columns.decisions import Reason
from fusiond.config import Cluster
from fusiond.errors import InputError, StoreError
from fusiond.limits import INBOX_BYTES, SENDER_IDLE_SECONDS
from fusiond.policy.schema import Policy
from fusiond.timeline.codec import seal, unseal
from fusiond_client.names import name_key

NODE_LIFETIME_SECONDS = 2.0
NODE_PREFIX = f"format-{FORMAT_VERSION}."  # of a node's name; an older node will not run beside it
_START_SECONDS = 15.0
_SETTLE_SECONDS = 10.0


class UnknownPolicyError(StoreError):
    """Another node may have archived it since the policies were loaded."""


class Streams:
    """Opens them, and creates them the first time.

    Each partition has an *inbox*, to which any node adds rows, and a *journal*, to which its owner
    adds what it fed to the engine. All decisions go to one log, and events to the *ledger*. The
    bucket `meta` holds the rest: identity, policies, routes, locks, keys, owners, and how far each
    log is pruned.
    """

    def __init__(self, settings: Cluster) -> None:
        bus = Bus(settings)
        self.bus = bus
        self.partitions = settings.partitions
        self.meta = Bucket(bus, "meta")
        self._amendments = ErasingBucket(bus, "amendments")
        self.nodes = Bucket(bus, "nodes", NODE_LIFETIME_SECONDS)
        self.senders = Bucket(bus, "senders", SENDER_IDLE_SECONDS)

        def log(name: str, *, is_followed: bool = False) -> Log:
            return Log(bus, name, self.meta, self._amendments, is_followed=is_followed)

        self.decisions = log("decisions", is_followed=True)
        self.ledger = log("ledger")
        self.inboxes = [log(f"inbox-{n}", is_followed=True) for n in range(self.partitions)]
        self.journals = [log(f"journal-{n}") for n in range(self.partitions)]
        self._policies: dict[str, Policy] = {}
        try:
            self.store_id = bus.run(self._open())
        except BaseException:
            bus.close()
            raise

    async def _open(self) -> str:
        """Waits out an election, as when everything starts at once."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return await self._identity()
            except NoServerError:
                raise
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.3)

    async def _identity(self) -> str:
        await self.meta.create()
        found = await self.meta.get("store")
        if not found.revision:
            for bucket in (self._amendments, self.nodes, self.senders):
                await bucket.create()
            for log in (self.decisions, self.ledger, *self.journals):
                await log.create()
            # A condition on the last message holds only once there is one.
            await self.decisions.append(seal(DecisionMessage()))
            for inbox in self.inboxes:
                await inbox.create(INBOX_BYTES)
            identity = {
                "format": FORMAT_VERSION,
                "partitions": self.partitions,
                "id": new_store_id(),
            }
            await self.meta.put("store", seal(identity), revision=0)
            found = await self.meta.get("store")
        stored = unseal(found.data)
        if stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"the cluster has format {stored['format']}, not {FORMAT_VERSION}: upgrade"
            )
        if stored["partitions"] != self.partitions:
            raise InputError(
                f"cluster.partitions must stay {stored['partitions']}, as it was created"
            )
        return str(stored["id"])

    async def is_migrated(self) -> bool:
        return bool(unseal((await self.meta.get("store")).data)["format"] == FORMAT_VERSION)

    async def migrate(self) -> None:
        """Before writing what an older node would misread. The old records need no change."""
        found = await self.meta.get("store")
        identity = unseal(found.data)
        if identity["format"] == FORMAT_VERSION:
            return
        if any(not name.startswith(NODE_PREFIX) for name in await self.nodes.keys()):
            raise InputError("a node of an older fusiond is running: stop every such node first")
        await self.ledger.create()
        await self.meta.put("store", seal(identity | {"format": FORMAT_VERSION}))

    async def archive_policy(self, policy: Policy) -> None:
        self._policies[policy.hash] = policy
        await self.meta.put(f"policy.{policy.hash}", seal(policy.to_json()))

    async def archive_policies_again(self) -> None:
        """After a loss, which may have taken some."""
        for policy in list(self._policies.values()):
            await self.archive_policy(policy)

    async def load_policies(self) -> None:
        for key in await self.meta.keys("policy.*"):
            hash_ = key.removeprefix("policy.")
            if hash_ not in self._policies:
                body = unseal((await self.meta.get(key)).data)
                self._policies[hash_] = msgspec.json.decode(body, type=Policy)

    def policy(self, hash_: str) -> Policy:
        if hash_ not in self._policies:
            raise UnknownPolicyError(f"policy {hash_} is not in the cluster's archive")
        return self._policies[hash_]

    def fetch_policy(self, hash_: str) -> Policy:
        """As `policy`, but looks for new ones. Not for the bus's own thread."""
        if hash_ not in self._policies:
            self.bus.run(self.load_policies())
        return self.policy(hash_)

    async def close_windows(self, claim: str) -> int:
        """Has every partition's owner close the claim's windows, and counts them."""
        closed = await self.settle(claim)
        await self.clear_lockout(claim)
        return closed

    async def clear_lockout(self, name: str, *, is_confirmed: bool = False) -> None:
        message = DecisionMessage(lockouts={name_key(name): None}, is_confirmed=is_confirmed)
        await self.decisions.append(seal(message))

    async def settle(self, claim: str | None = None) -> int:
        """Waits until all that is in the inboxes is judged, issued, and gone from them."""
        return sum(await gathered(*(self._settle(n, claim) for n in range(self.partitions))))

    async def _settle(self, number: int, claim: str | None) -> int:
        inbox = self.inboxes[number]
        journal = self.journals[number]
        closed = 0
        after = await journal.last()
        deadline = time.monotonic() + _SETTLE_SECONDS
        if claim:
            await inbox.append(seal(InboxMessage(forget=claim)))
        # An owner goes on to its next step only once it has issued the last one's decisions.
        tick = await inbox.append(seal(InboxMessage()))
        while time.monotonic() < deadline:
            async for found in journal.scan(after):
                for stored in found:
                    after = stored.seq
                    step = read(stored.body, JournalStep)
                    voids = [void for entry in step.entries() for void in entry.voids]
                    closed += sum(len(windows) for why, windows in voids if why == Reason.FORGOTTEN)
                    if step.consumed >= tick:
                        await inbox.drop(step.consumed)
                        return closed
            await asyncio.sleep(0.02)
        raise StoreError(f"no node is serving partition {number}: start one, and try again")
