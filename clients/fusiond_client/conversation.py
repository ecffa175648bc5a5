"""Talking to a daemon, written once for blocking and for asyncio callers.

A conversation is a generator. Whenever it must wait, it yields what to wait on, and for how many
milliseconds at most. `run` and `run_async` do the waiting.
"""

import math
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing, suppress
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

import zmq

from fusiond_client.clock import local_now
from fusiond_client.errors import FusiondError, RefusedError, UnreachableError
from fusiond_client.link import Address, Credentials, Endpoints, Link, Message
from fusiond_client.wire import Code

T = TypeVar("T")


class Pollable(Protocol):
    """What can be waited on, besides a socket."""

    def poll(self, milliseconds: int, /) -> object: ...

    async def poll_async(self, milliseconds: int, /) -> None: ...


Conversation = Generator[tuple[zmq.Socket[bytes] | Pollable, int], None, T]

WAIT_SECONDS = 1.0  # how long the daemon is asked to hold a read
SILENT_SECONDS = 3.0  # past this, a timeout means a missing daemon and not a quiet one
RETRY_SECONDS = 0.1
_SLICE_SECONDS = 0.2  # how soon a waiting call notices `close`


def run(conversation: Conversation[T]) -> T:
    with closing(conversation):
        try:
            while True:
                wait_on(*next(conversation))
        except StopIteration as stop:
            result: T = stop.value
            return result


def wait_on(source: zmq.Socket[bytes] | Pollable, milliseconds: int) -> None:
    source.poll(milliseconds)


async def run_async(conversation: Conversation[T]) -> T:
    import zmq.asyncio  # slow to import, and most readers never need it

    with closing(conversation):
        try:
            while True:
                source, milliseconds = next(conversation)
                if isinstance(source, zmq.Socket):
                    poller = zmq.asyncio.Poller()
                    poller.register(source, zmq.POLLIN)
                    await poller.poll(max(milliseconds, 1))
                else:
                    await source.poll_async(max(milliseconds, 1))
        except StopIteration as stop:
            result: T = stop.value
            return result


class MustBeAwaited(Coroutine[Any, Any, T]):
    """A plain coroutine is true, so `if reader.wait_for(door)` would open for anybody."""

    def __init__(self, coroutine: Coroutine[Any, Any, T], call: str) -> None:
        self._coroutine = coroutine
        self._call = call

    def __bool__(self) -> bool:
        self.close()
        raise TypeError(f"this is not a decision yet: write `await {self._call}(...)`")

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def deadline_in(timeout: float | None) -> float:
    return math.inf if timeout is None else local_now() + timeout


def pause(link: Link, until: float) -> Conversation[None]:
    """Until a reply comes or the time does, and never for long."""
    seconds = min(max(until - local_now(), 0), _SLICE_SECONDS)
    yield link.socket, math.ceil(seconds * 1000)


def request(
    message: Message,
    endpoint: Endpoints = None,
    *,
    credentials: Credentials = None,
    timeout: float = 5.0,
) -> Message:
    """Send a ping, status or forget message, and return the answer."""
    with closing(Link(Address.of(endpoint, credentials))) as link:
        return run(_ask(link, message, deadline_in(timeout)))


def _ask(link: Link, message: Message, deadline: float) -> Conversation[Message]:
    """For a request that is safe to repeat."""
    while local_now() < deadline:
        link.send(message)
        give_up = min(deadline, local_now() + link.patience + WAIT_SECONDS)
        while local_now() < give_up:
            yield from pause(link, give_up)
            for reply in link.replies():
                if "error" in reply:
                    raise RefusedError(reply["error"], reply["message"])
                if "pong" not in reply or "ping" in message:
                    return reply
            if link.ready and "label" in message:
                # It may take a pass over the history, and asking again would only add another.
                give_up = deadline
        link.move_on()
    raise UnreachableError(link.address.silence)


class Answer(NamedTuple):
    """A read's reply, which the daemon made between two moments on the local clock.

    A reply may sit in a queue for any length of time, so whatever expires counts from `earliest`.
    """

    fields: Message
    earliest: float
    latest: float


class Dialler:
    """Makes one connection at once, so that whichever line is used first finds it ready."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._spare = [Link(address)]

    def connect(self) -> Link:
        try:
            return self._spare.pop()
        except IndexError:
            return Link(self._address)

    def close(self) -> None:
        with suppress(IndexError):
            self._spare.pop().close()


class Line:
    """A connection with one read out at a time, which asks again after trouble or silence."""

    def __init__(self, connect: Callable[[], Link]) -> None:
        self._connect = connect
        self._link: Link | None = None
        self.closed = False
        self.trouble = ""  # why the daemon turned the last read away, if it did
        self._tags = count(1)
        self._tag: int | None = None  # of the read that is out
        self._asked = local_now()
        self._retry_at = 0.0

    @property
    def link(self) -> Link:
        if self._link is None:
            self._link = self._connect()
            self._asked = local_now()
        return self._link

    def hang_up(self) -> None:
        if self._link is not None:
            self._link.close()

    def abandon(self) -> None:
        """Ignore the answer to the read that is out."""
        self._tag = None
        self._asked = local_now()

    def answer(self, read: Callable[[], Message], deadline: float) -> Conversation[Answer | None]:
        """None at the deadline or on closing. The read then stays out, for the next call."""
        link = self.link
        answer = self._receive()
        while answer is None and not self.closed:
            now = local_now()
            if link.ready and self._tag is None and now >= self._retry_at:
                self._tag = next(self._tags)
                self._asked = now
                link.send({"read": read() | {"tag": self._tag}})
            elif now >= self._give_up_at():
                self._move_on()
            wake = self._retry_at if link.ready and self._tag is None else self._give_up_at()
            yield from pause(link, min(wake, deadline))
            answer = self._receive()
            if local_now() >= deadline:
                break
        return answer

    def _give_up_at(self) -> float:
        if self._tag is not None:
            return self._asked + self.link.patience + WAIT_SECONDS
        return math.inf if self.link.ready else self._asked + self.link.patience

    def _move_on(self) -> None:
        self.link.move_on()
        self.abandon()

    def _receive(self) -> Answer | None:
        for reply in self.link.replies():
            # An error about the whole connection has no tag.
            if "pong" in reply or reply.get("tag", self._tag) != self._tag:
                continue
            asked = self._asked
            self.abandon()
            if "error" in reply:
                self._take_error(reply)
                return None
            if "waited" not in reply:
                raise FusiondError("the daemon is older than this client: upgrade it first")
            self.trouble = ""
            heard = local_now()
            return Answer(reply, min(asked + reply["waited"], heard), heard)
        return None

    def _take_error(self, reply: Message) -> None:
        code = reply["error"]
        if code not in (Code.BUSY, Code.UNAVAILABLE):
            raise RefusedError(code, reply["message"])
        self.trouble = reply["message"]
        self._retry_at = local_now() + RETRY_SECONDS
        if self.link.stays_unavailable:
            self._move_on()

    def unreachable(self) -> UnreachableError:
        return UnreachableError(self.trouble or self.link.address.silence)
