"""A connection to one daemon out of a list, which moves on when that one falls silent."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgpack
import zmq

from fusiond_client.clock import DaemonClock, local_now
from fusiond_client.errors import FusiondError
from fusiond_client.wire import CREDENTIALS_VERSION, Code, default_state_dir, local_endpoint

Endpoints = str | Sequence[str] | None
Credentials = str | os.PathLike[str] | None
Message = dict[str, Any]

_PATIENCE = 1.0  # seconds of silence before the next endpoint is tried
_MOST_PATIENCE = 4.0
_SYNC_SECONDS = 5.0  # for how long the daemon's clock is trusted not to have stepped
_KEYS = ("server_key", "public_key", "secret_key")


@dataclass(frozen=True)
class Address:
    """Where the daemon is, and the keys to reach it with."""

    endpoints: tuple[str, ...]
    keys: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, endpoint: Endpoints, credentials: Credentials) -> Self:
        listed = endpoint or os.environ.get("FUSIOND_ENDPOINT", "")
        endpoints = tuple(filter(None, listed.split(",")) if isinstance(listed, str) else listed)
        keys: tuple[bytes, ...] = ()
        path = credentials or os.environ.get("FUSIOND_CREDENTIALS")
        if path:
            own, keys = _read_credentials(Path(path))
            endpoints = endpoints or own
        for found in endpoints:
            if not found.startswith(("ipc://", "tcp://")):
                raise FusiondError(f"{found!r} is not ipc://PATH or tcp://HOST:PORT")
            if found.startswith("tcp://") and not keys:
                raise FusiondError(f"{found} needs credentials, from `fusiond keys add`")
        return cls(endpoints or (local_endpoint(default_state_dir()),), keys)

    @property
    def silence(self) -> str:
        hint = "is it running, and is this key still valid" if self.keys else "is it running"
        return f"no daemon answers at {', '.join(self.endpoints)}: {hint}?"


def _read_credentials(path: Path) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] != CREDENTIALS_VERSION:
            raise FusiondError(f"{path} is from a later fusiond: upgrade this client")
        keys = tuple(content[name].encode() for name in _KEYS)
        if any(len(key) != 40 for key in keys):
            raise ValueError("a key has the wrong length")
        return tuple(content["endpoints"]), keys
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FusiondError(f"{path} cannot be read as credentials: {error!r}") from None


class Link:
    """For one thread at a time. It is `ready` once a daemon has answered on this socket."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.clock = DaemonClock()
        self._tries = 0  # since a daemon last answered
        self._turn = 0
        self._open()

    def _open(self) -> None:
        endpoint = self.address.endpoints[self._turn % len(self.address.endpoints)]
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        options: dict[int, int | bytes] = {zmq.LINGER: 0, zmq.RECONNECT_IVL: 50, zmq.SNDHWM: 0}
        if endpoint.startswith("tcp://"):
            curve = zmq.CURVE_SERVERKEY, zmq.CURVE_PUBLICKEY, zmq.CURVE_SECRETKEY
            options |= {
                zmq.IPV6: "[" in endpoint,
                **dict(zip(curve, self.address.keys, strict=True)),
            }
        for option, value in options.items():
            self.socket.set(option, value)
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.socket.close()
            raise FusiondError(f"cannot connect to {endpoint}: {error.strerror}") from None
        self.ready = False
        self._unavailable_since = math.inf
        self._synced = -math.inf  # when the last ping that told the time well was sent
        self.ping()

    @property
    def patience(self) -> float:
        """It grows with each round of silence, so that a slow network gets through in the end."""
        return min(_PATIENCE * (1 + self._tries // len(self.address.endpoints)), _MOST_PATIENCE)

    @property
    def knows_time(self) -> bool:
        return local_now() - self._synced < _SYNC_SECONDS

    @property
    def stays_unavailable(self) -> bool:
        """Whether a reader had better try another daemon.

        During a takeover, every node of a cluster turns reads away for a moment. To leave at once
        would mean waiting on the very node that has failed.
        """
        has_others = len(self.address.endpoints) > 1
        return has_others and local_now() - self._unavailable_since >= self.patience

    def move_on(self) -> None:
        """A new socket too, so that nothing still queued in the old one comes out of order."""
        self.socket.close()
        self._tries += 1
        self._turn += 1
        self._open()

    def close(self) -> None:
        self.socket.close()

    def send(self, message: Message) -> None:
        self.socket.send(msgpack.packb(message))

    def ping(self, **fields: str) -> None:
        self.pinged = local_now()
        self.send({"ping": int(self.pinged * 1e6), **fields})

    def replies(self) -> Iterator[Message]:
        """Those that have come so far."""
        while True:
            try:
                reply: Message = msgpack.unpackb(self.socket.recv(zmq.NOBLOCK))
            except zmq.Again:
                return
            if "pong" in reply:
                self._take_pong(reply)
            elif reply.get("error") == Code.UNAVAILABLE:
                self._unavailable_since = min(self._unavailable_since, local_now())
            else:
                self._unavailable_since = math.inf
            yield reply

    def _take_pong(self, pong: Message) -> None:
        asked = pong["pong"] / 1e6
        self.clock.learn(asked, pong["time"], local_now())
        self.ready = True
        # A ping that waited for the daemon to start says little about the time.
        if self.clock.most - self.clock.least < self.patience / 2:
            self._synced = asked
            self._tries = 0
