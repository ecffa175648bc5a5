"""The daemon's ZeroMQ sockets: a ROUTER for local endpoints, and one with CURVE for TCP."""

import math
import os
import socket as system_socket
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import zmq
from zmq.utils import z85

from fusiond import limits
from fusiond.config import Site
from fusiond.errors import InputError
from fusiond.keys import Keyring
from fusiond.server.protocol.decoding import decode_map
from fusiond.server.protocol.messages import Peer, Refusal
from fusiond.server.transport.connections import Connections
from fusiond_client.wire import Code

REMOVED = "removed"  # stands for the id of a key that is no longer in the keyring
MULTIPART = b""  # stands for a message of several frames

Messages = Iterator[tuple[Peer, bytes]]

_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
_RETRY_SECONDS = 0.005  # for replies that a peer was too slow to take
_HANDSHAKES_AT_ONCE = 256
_CONNECTION_REFUSED = msgspec.msgpack.encode(
    Refusal(Code.BUSY, "the limit connections_per_key, or that on open files, is reached").reply()
)
_ZERO_COPY_RECV = 10  # a draft context option of libzmq 4.3, which pyzmq has no name for
_Socket = zmq.Socket[bytes]


@dataclass(slots=True)
class _Unsent:
    progress: float  # when the peer last took a reply
    frames: deque[bytes] = field(default_factory=deque)
    size: int = 0


def check_keys_exist(endpoints: tuple[str, ...], keyring: Keyring) -> None:
    if keyring.server_secret is None and any(e.startswith("tcp://") for e in endpoints):
        raise InputError("a tcp:// endpoint needs CURVE keys: run `fusiond keys add` first")


class Sockets:
    """Takes messages in as (peer, frame), and sends replies without ever blocking."""

    def __init__(self, site: Site, keyring: Keyring, bell: int | None) -> None:
        """`wait` also ends when the file descriptor `bell` is readable."""
        check_keys_exist(site.endpoints, keyring)
        self._keyring = keyring
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        if bell is not None:
            self._poller.register(bell, zmq.POLLIN)
        self._unsent: dict[Peer, _Unsent] = {}
        self._local_peers: dict[bytes, Peer] = {}
        self._last_local_peer: Peer = ("", b"")
        self._paths: list[Path] = []
        self.replies_dropped = 0
        self.handshakes_refused = 0
        self.local_drained = False  # whether the local socket was empty when last looked at
        self._local = self._router(limits.LOCAL_FRAME_BYTES, limits.LOCAL_QUEUE_MESSAGES)
        self._poller.register(self._local, zmq.POLLIN)
        # With zero copy, each queued message pins a whole receive buffer. This turns it off for
        # sockets made from here on; the local one keeps it for speed.
        self._context.set(_ZERO_COPY_RECV, 0)
        self._keyed = self._router(limits.KEYED_FRAME_BYTES, limits.KEYED_QUEUE_MESSAGES)
        # Without a ZAP handler, CURVE would admit any key at all.
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self.connections = Connections(self._keyed, site.limits.connections_per_key)
        try:
            for endpoint in site.endpoints:
                self._bind(endpoint)
        except BaseException:
            self.close()
            raise

    def _router(self, frame_bytes: int, queue: int) -> _Socket:
        router = self._context.socket(zmq.ROUTER)
        router.maxmsgsize = frame_bytes
        router.rcvhwm = queue
        router.sndhwm = limits.SEND_QUEUE_MESSAGES
        router.router_mandatory = True
        router.backlog = limits.MAX_STRANGERS
        return router

    def _bind(self, endpoint: str) -> None:
        try:
            if endpoint.startswith("tcp://"):
                self._bind_keyed(endpoint)
            else:
                self._bind_local(endpoint)
        except zmq.ZMQError as error:
            raise InputError(f"cannot listen on {endpoint}: {error.strerror}") from None

    def _bind_keyed(self, endpoint: str) -> None:
        assert self._keyring.server_secret
        keyed = self._keyed
        keyed.curve_server = True
        keyed.curve_secretkey = self._keyring.server_secret.encode()
        keyed.handshake_ivl = limits.HANDSHAKE_SECONDS * 1000
        # A sensor that loses power never closes its connection, which counts against its key.
        keyed.tcp_keepalive = 1
        keyed.tcp_keepalive_idle = limits.DEAD_PEER_SECONDS
        keyed.ipv6 = "[" in endpoint
        keyed.bind(endpoint)
        port = keyed.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        self.connections.listening_ports.add(int(port))
        for socket in (keyed, self._zap, self.connections.reports):
            self._poller.register(socket, zmq.POLLIN)

    def _bind_local(self, endpoint: str) -> None:
        path = Path(endpoint.removeprefix("ipc://"))
        _check_vacant(path)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        umask = os.umask(0o177)
        try:
            self._local.bind(endpoint)
        finally:
            os.umask(umask)
        self._paths.append(path)

    def close(self) -> None:
        self._context.destroy(linger=200)
        self.connections.close()
        for path in self._paths:
            path.unlink(missing_ok=True)

    @property
    def has_messages(self) -> bool:
        return bool(self._poller.poll(0))

    def wait(self, seconds: float) -> list[Messages]:
        """The sockets with messages to take, after waiting at most this long for one."""
        if self._unsent:
            self._send_unsent()
            seconds = min(seconds, _RETRY_SECONDS)
        if self.connections.listening_ports:
            self.connections.review(time.monotonic())
            seconds = min(seconds, self.connections.seconds_until_due())
        ready = dict(self._poller.poll(max(0, math.ceil(seconds * 1000))))
        if self._zap in ready:
            self._answer_handshakes()
        if self.connections.reports in ready:
            self.connections.attend()
        self.local_drained = self._local not in ready
        sources = []
        if self._local in ready:
            sources.append(self._local_messages())
        if self._keyed in ready:
            sources.append(self._keyed_messages())
        return sources

    def _local_messages(self) -> Messages:
        """Asking whether more frames follow costs twice as much as receiving a message. So it is
        asked only after a first frame that is not a routing id seen before."""
        recv = self._local.recv
        known = self._local_peers
        try:
            while True:
                first = recv(_NOBLOCK)
                if first in known:
                    peer = self._last_local_peer = known[first]
                    yield peer, recv()
                elif not self._local.rcvmore or _is_map(first):
                    # It is a later frame of the message before.
                    self._skip_rest(self._local)
                    yield self._last_local_peer, MULTIPART
                else:
                    yield self._from_new_local_peer(first)
        except zmq.Again:
            self.local_drained = True

    def _from_new_local_peer(self, routing_id: bytes) -> tuple[Peer, bytes]:
        peer = self._last_local_peer = ("", routing_id)
        frame = self._local.recv()
        if self._skip_rest(self._local):
            return peer, MULTIPART
        if _made_by_zeromq(routing_id):
            if len(self._local_peers) >= limits.MAX_LOCAL_PEERS:
                self._local_peers.clear()
            self._local_peers[routing_id] = peer
        return peer, frame

    def _keyed_messages(self) -> Messages:
        """Only each message's User-Id says who sent it. Peers that pick their own routing ids
        are ignored, since one could pick up the replies meant for another that has just left."""
        recv = self._keyed.recv
        id_of = self._keyring.id_of
        known = self.connections.of_peer
        try:
            while True:
                routing_id = recv(_NOBLOCK)
                frame = recv(copy=False)
                peer = id_of.get(str(frame.get("User-Id")), REMOVED), routing_id
                connection = known.get(peer)
                if connection is None:
                    if not _made_by_zeromq(routing_id):
                        self._skip_rest(self._keyed)
                        self.handshakes_refused += 1
                        return
                    connection = self.connections.identify(peer, int(frame.get(zmq.SRCFD)))
                body = frame.bytes
                connection.taken_bytes += _wire_bytes(len(body))
                if frame.more:
                    connection.taken_bytes += self._skip_rest(self._keyed)
                    body = MULTIPART
                if connection.refused:
                    self._try_send(peer, _CONNECTION_REFUSED)
                    return
                yield connection.peer, body
        except zmq.Again:
            return

    @staticmethod
    def _skip_rest(socket: _Socket) -> int:
        """Drop a message's other frames. Returns their bytes on the wire: 0 if there were none."""
        skipped = 0
        while socket.rcvmore:
            skipped += _wire_bytes(len(socket.recv(copy=False)))
        return skipped

    def _answer_handshakes(self) -> None:
        for _ in range(_HANDSHAKES_AT_ONCE):
            if not self._zap.poll(0):
                return
            version, request, _, _, _, mechanism, *credentials = self._zap.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            status = b"200"
            if key.decode() not in self._keyring.id_of:
                status = b"400"
                self.handshakes_refused += 1
            self._zap.send_multipart([version, request, status, b"", key, b""])

    def send(self, peer: Peer, frame: bytes) -> None:
        """Never blocks. Replies that a peer is slow to take wait here, in order, up to a limit."""
        if peer not in self._unsent and self._try_send(peer, frame):
            return
        unsent = self._unsent.setdefault(peer, _Unsent(time.monotonic()))
        if unsent.size > limits.UNSENT_REPLY_BYTES:
            self.replies_dropped += 1
        else:
            unsent.frames.append(frame)
            unsent.size += len(frame)

    def _try_send(self, peer: Peer, frame: bytes) -> bool:
        socket = self._keyed if peer[0] else self._local
        try:
            socket.send(peer[1], _MORE)
            socket.send(frame, _NOBLOCK)
        except zmq.Again:
            return False
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:  # which means that the peer has left
                raise
        return True

    def _send_unsent(self) -> None:
        now = time.monotonic()
        for peer, unsent in list(self._unsent.items()):
            while unsent.frames and self._try_send(peer, unsent.frames[0]):
                unsent.size -= len(unsent.frames.popleft())
                unsent.progress = now
            if not unsent.frames or now - unsent.progress > limits.UNSENT_REPLY_SECONDS:
                self.replies_dropped += len(self._unsent.pop(peer).frames)


def _wire_bytes(size: int) -> int:
    """CURVE adds 33 bytes to a frame. Its header has 2, or 9 if the length needs over a byte."""
    return size + 35 if size <= 222 else size + 42


def _made_by_zeromq(routing_id: bytes) -> bool:
    return len(routing_id) == 5 and routing_id[0] == 0


def _is_map(frame: bytes) -> bool:
    try:
        decode_map(frame)
    except Refusal:
        return False
    return True


def _check_vacant(path: Path) -> None:
    """ZeroMQ would delete whatever is at the path, even another daemon's live socket."""
    if not path.exists():
        return
    if not path.is_socket():
        raise InputError(f"cannot listen on {path}: it exists, and is not a socket")
    with system_socket.socket(system_socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise InputError(f"cannot listen on {path}: another program is listening there")
