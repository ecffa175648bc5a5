"""A TCP connection that ZeroMQ owns, seen from the kernel's side.

ZeroMQ cannot say how far a connection has got, nor close a chosen one. It does tell the
descriptor, so the kernel is asked instead. ZeroMQ may close a descriptor at any moment and the
number is then used again, so every use first checks that it still leads to the same peer.
"""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

_TCP_INFO = struct.Struct("120xQQ")  # up to tcpi_bytes_acked and tcpi_bytes_received

# Before it has judged a key, a CURVE server sends a greeting and a WELCOME (RFC 26). A refusal then
# adds 12 bytes, and an admission over 60. Nothing that a stranger sends draws out more.
_MOST_BYTES_TO_A_STRANGER = 64 + 170 + 32


class Traffic(NamedTuple):
    sent: int = 0
    received: int = 0

    @property
    def shows_a_valid_key(self) -> bool:
        return self.sent > _MOST_BYTES_TO_A_STRANGER


@dataclass(frozen=True, slots=True)
class TcpSocket:
    descriptor: int
    host: str
    port: int

    @classmethod
    def accepted(cls, descriptor: int, listening_ports: set[int]) -> Self | None:
        """None if the connection has gone already."""
        with suppress(OSError), _borrowed(descriptor) as borrowed:
            if borrowed.family != socket.AF_UNIX and borrowed.getsockname()[1] in listening_ports:
                host, port = borrowed.getpeername()[:2]
                return cls(descriptor, host, port)
        return None

    def traffic(self) -> Traffic:
        """Bytes each way so far. None at all, if the connection has gone."""
        with suppress(OSError), _borrowed(self.descriptor) as borrowed:
            if self._is(borrowed):
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                return Traffic(*_TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0")))
        return Traffic()

    def hang_up(self) -> None:
        """ZeroMQ sees the end of the stream, closes the descriptor and frees what it held."""
        with suppress(OSError), _borrowed(self.descriptor) as borrowed:
            if self._is(borrowed):
                borrowed.shutdown(socket.SHUT_RDWR)

    def _is(self, borrowed: socket.socket) -> bool:
        return bool(borrowed.getpeername()[:2] == (self.host, self.port))


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()
