"""One connection, shared by any number of threads or tasks, with no thread of its own.

A ZeroMQ socket is for one thread at a time. So one of the callers who are waiting is the
*operator*: it sends what all of them have left, and hands out the replies. The others sleep until
they are answered, or until the operator leaves and makes one of them the next. A lone caller so
talks to the daemon directly, and many get their messages sent together.
"""

import math
import socket
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import zmq

from fusiond_client.clock import local_now
from fusiond_client.conversation import Conversation
from fusiond_client.errors import FusiondError
from fusiond_client.link import Link, Message

if TYPE_CHECKING:
    import asyncio

_LONGEST_SLEEP_SECONDS = 1.0  # since a sleep's own clock stops while the machine is suspended


class Caller:
    """Somebody who waits for one reply."""

    def __init__(self) -> None:
        self.reply: Message | None = None
        self._asleep = threading.Lock()
        self._asleep.acquire()
        self._future: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self._future is not None:
            if not self._future.done():
                self._future.set_result(None)
        elif self._asleep.locked():
            self._asleep.release()

    def poll(self, milliseconds: int) -> bool:
        return self._asleep.acquire(timeout=milliseconds / 1000)

    async def poll_async(self, milliseconds: int) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        self._future = loop.create_future()
        alarm = loop.call_later(milliseconds / 1000, self.wake)
        try:
            await self._future
        finally:
            alarm.cancel()


class Switchboard:
    """A subclass says in `attend` what is sent and received. All its state is under `lock`."""

    def __init__(self, connect: Callable[[], Link], what: str) -> None:
        """`what` names its owner in errors."""
        self.lock = threading.Lock()
        self._connect = connect
        self._what = what
        self._link: Link | None = None
        self._closed = False
        self._callers: OrderedDict[Caller, None] = OrderedDict()  # that have no reply yet
        self._operator: Caller | None = None
        self._bell: tuple[socket.socket, socket.socket] | None = None  # its ear, and its rope
        self._is_listening = False  # the operator waits for replies, and the bell has not rung

    def attend(self, link: Link) -> float:
        """Hand out replies with `answer`, and send what is due. Returns when to do so again."""
        raise NotImplementedError

    @property
    def link(self) -> Link:
        if self._link is None:
            self._link = self._connect()
        return self._link

    def check_open(self) -> None:
        if self._closed:
            raise FusiondError(f"this {self._what} is closed")

    def answer(self, caller: Caller, reply: Message) -> None:
        caller.reply = reply
        self._callers.pop(caller, None)
        caller.wake()

    def reply_to(self, caller: Caller, deadline: float) -> Conversation[Message | None]:
        """Call it once the caller's message is where `attend` finds it. None at the deadline."""
        try:
            with self.lock:
                self._ring()
            while True:
                with self.lock:
                    waited_on, until = self._take_turn(caller)
                seconds = min(until, deadline) - local_now()
                if caller.reply is not None or local_now() >= deadline:
                    return caller.reply
                yield waited_on, math.ceil(min(max(seconds, 0), _LONGEST_SLEEP_SECONDS) * 1000)
        finally:
            with self.lock:
                self._leave(caller)

    def _take_turn(self, caller: Caller) -> tuple["Caller | Switchboard", float]:
        """What to wait on next, and until when."""
        if caller.reply is not None:
            return caller, 0.0
        self.check_open()
        self._callers[caller] = None
        if self._operator not in (None, caller):
            return caller, math.inf
        self._operator = caller
        if self._bell is None:
            self._bell = socket.socketpair()
            self._bell[0].setblocking(False)
        if not self._is_listening:
            with suppress(BlockingIOError):
                self._bell[0].recv(4096)
        self._is_listening = True
        return self, self.attend(self.link)

    def _ring(self) -> None:
        if self._is_listening and self._bell is not None:
            self._is_listening = False
            self._bell[1].send(b"!")

    def _leave(self, caller: Caller) -> None:
        self._callers.pop(caller, None)
        if self._operator is not caller:
            return
        self._is_listening = False
        self._operator = next(iter(self._callers), None)
        if self._operator is not None:
            self._operator.wake()
        elif self._closed:
            self._hang_up()

    def _listen_with(self, poller: zmq.Poller) -> None:
        assert self._bell is not None
        poller.register(self.link.socket, zmq.POLLIN)
        poller.register(self._bell[0].fileno(), zmq.POLLIN)

    def poll(self, milliseconds: int) -> bool:
        """The operator's wait."""
        poller = zmq.Poller()
        self._listen_with(poller)
        return bool(poller.poll(milliseconds))

    async def poll_async(self, milliseconds: int) -> None:
        import zmq.asyncio

        poller = zmq.asyncio.Poller()
        self._listen_with(poller)
        await poller.poll(milliseconds)

    def close(self) -> None:
        """Callers who are waiting raise, one after the other."""
        with self.lock:
            self._closed = True
            if self._operator is None:
                self._hang_up()
            else:
                self._ring()

    def _hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
        for end in self._bell or ():
            end.close()
