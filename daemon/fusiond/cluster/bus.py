"""The connection to NATS, on an event loop in a thread of its own."""

import asyncio
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from random import shuffle
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import StreamConfig
from nats.js.errors import APIError, NotFoundError

from fusiond.config import Cluster
from fusiond.errors import InputError, StoreError
from fusiond.limits import NATS_PAYLOAD_BYTES

_TIMEOUT_SECONDS = 1.5
_WRONG_LAST_SEQUENCE = (10071, 10164)  # newer servers use both codes
_STREAM_NOT_FOUND = 10059
_NO_LEADER = 10008
_NO_QUORUM = "NATS has no quorum, or is out of reach"
_T = TypeVar("_T")


class ConflictError(StoreError):
    """Somebody else wrote first."""


class NoServerError(StoreError):
    """None of the servers takes a connection."""


def _options(settings: Cluster) -> dict[str, Any]:
    options: dict[str, Any] = {"user": settings.user, "user_credentials": settings.credentials_file}
    try:
        if settings.password_file:
            options["password"] = Path(settings.password_file).read_text().strip()
        if any(server.startswith("tls://") for server in settings.servers):
            context = ssl.create_default_context(cafile=settings.ca_file)
            options["tls"] = context
            if settings.certificate_file:
                context.load_cert_chain(settings.certificate_file, settings.key_file)
    except OSError as error:
        raise InputError(f"a file named in [cluster] cannot be used: {error}") from None
    return options


class Bus:
    """Connects when first used, and again after any break."""

    def __init__(self, settings: Cluster) -> None:
        self.settings = settings
        self._options = _options(settings)
        self.connections = 0  # how many have been made
        self._client: Client | None = None
        self._jetstream: JetStreamContext  # on that client
        self._connecting = asyncio.Lock()
        self._listeners: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="nats", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """From any other thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def iterate(self, chunks: AsyncIterator[list[_T]]) -> Iterator[_T]:
        async def step() -> list[_T] | None:
            return await anext(chunks, None)

        while (chunk := self.run(step())) is not None:
            yield from chunk

    def close(self) -> None:
        async def wind_up() -> None:
            if self._client:
                with suppress(nats.errors.Error, OSError):
                    await self._client.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        self.run(wind_up())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @asynccontextmanager
    async def jetstream(self) -> AsyncIterator[JetStreamContext]:
        """Whatever goes wrong inside comes out as a StoreError."""
        try:
            await self._connected()
            yield self._jetstream
        except nats.errors.TimeoutError as error:
            raise StoreError(_NO_QUORUM) from error
        except APIError as error:
            if error.err_code == _NO_LEADER:
                raise StoreError(_NO_QUORUM) from error
            if error.err_code == _STREAM_NOT_FOUND:
                raise StoreError(
                    "JetStream lacks one of the cluster's streams: restore them from a backup or, "
                    "if all are gone, restart the nodes to begin with empty ones"
                ) from error
            kind = ConflictError if error.err_code in _WRONG_LAST_SEQUENCE else StoreError
            raise kind(f"JetStream: {error.description or 'unavailable'}") from error
        except (nats.errors.Error, OSError) as error:
            raise StoreError(f"NATS: {str(error).removeprefix('nats: ') or 'timeout'}") from error

    async def create(self, config: StreamConfig) -> None:
        """A stream, unless there is one of that name."""
        async with self.jetstream() as js:
            try:
                await js.stream_info(str(config.name))
            except NotFoundError:
                await js.add_stream(config, num_replicas=self.settings.replicas)

    async def erase(self, stream: str, seq: int) -> None:
        """Have the servers overwrite a message on their disks, unless it is gone already."""
        async with self.jetstream() as js:
            with suppress(NotFoundError):
                await js.get_msg(stream, seq)
                await js.delete_msg(stream, seq)

    async def listen(self, topic: str, listener: Callable[[Msg], Awaitable[None]]) -> None:
        """To other processes' hints, which may be lost: nothing depends on them but speed."""
        async with self.jetstream():
            client = await self._connected()
            subject = f"{self.settings.name}.hint.{topic}"
            if subject not in self._listeners:
                self._listeners[subject] = listener
                await client.subscribe(subject, cb=listener)

    async def hint(self, topic: str, body: bytes) -> None:
        if self._client:
            with suppress(nats.errors.Error):
                await self._client.publish(f"{self.settings.name}.hint.{topic}", body)

    async def _connected(self) -> Client:
        if not (self._client and self._client.is_connected):
            async with self._connecting:
                if not (self._client and self._client.is_connected):
                    self._client = await self._connect()
                    self._jetstream = self._client.jetstream(timeout=_TIMEOUT_SECONDS)
                    self.connections += 1
        return self._client

    async def _connect(self) -> Client:
        """The library's own reconnecting would send old writes late, and try unlisted servers."""

        async def ignore(_: Exception) -> None:
            """The call that fails reports it."""

        servers = list(self.settings.servers)
        failures = []
        shuffle(servers)
        for server in servers:
            client = Client()
            options = dict(self._options)
            if not server.startswith("tls://"):
                options["tls"] = None
            try:
                await client.connect(
                    server,
                    error_cb=ignore,
                    no_echo=True,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=1,
                    ping_interval=1,
                    max_outstanding_pings=3,
                    **options,
                )
            except (nats.errors.Error, OSError) as error:
                failures.append(f"{server}: {client.last_error or error!r}")
                continue
            if client.max_payload < NATS_PAYLOAD_BYTES:
                await client.close()
                needed = f"max_payload: {NATS_PAYLOAD_BYTES >> 20}MB"
                raise InputError(f"{server} needs {needed} in its configuration")
            for subject, listener in self._listeners.items():
                await client.subscribe(subject, cb=listener)
            return client
        raise NoServerError(f"no NATS server can be reached ({'; '.join(sorted(failures))})")


async def gathered(*work: Awaitable[_T]) -> list[_T]:
    """Like `asyncio.gather`, but nothing is left running when one of them fails."""
    if len(work) == 1:
        return [await work[0]]
    results: list[Any] = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
