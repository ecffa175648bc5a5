"""The thread that delivers an expert's rows: exactly once, in order, through restarts."""

import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import zmq

from fusiond_client.batching import ROW_ITEMS, Parcel, Rows, parcels
from fusiond_client.clock import local_now
from fusiond_client.errors import FusiondError, RefusedError
from fusiond_client.link import Link, Message
from fusiond_client.wire import MAX_BATCH_LENGTH, Code

HEARTBEAT_SECONDS = 2.0
_MOST_IN_FLIGHT = 16  # messages; behind them, rows gather into larger batches
_PAUSE_SECONDS = 0.05


class Courier(threading.Thread):
    def __init__(self, link: Link, shared: Message, report: Callable[[FusiondError], None]) -> None:
        super().__init__(name=f"fusiond-{shared['expert']}", daemon=True)
        self._link, self._shared, self._report = link, shared, report
        # Publishers append to this with no lock, which is what keeps publishing cheap.
        self.rows: Rows = []
        self.rows_in_flight = self.rows_done = 0
        self.progress = threading.Condition()  # guards the two counts, and rows leaving the list
        self.asleep = self.stopping = False
        self._held_back = ""  # why the daemon last did so
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._parcels: deque[Parcel] = deque()  # not yet acknowledged
        self._sender, self._acked, self._sent = secrets.token_hex(12), 0, 0
        self._disowned = False
        self._resume_at = self._next_heartbeat = 0.0
        self._awaiting_since: float | None = local_now()

    def wake(self) -> None:
        self.asleep = False
        with suppress(OSError):
            self._ringer.send(b"!")

    @property
    def pending(self) -> int:
        with self.progress:
            return len(self.rows) // ROW_ITEMS + self.rows_in_flight

    @property
    def obstacle(self) -> str:
        return self._held_back or self._link.address.silence

    def settle(self, timeout: float | None) -> int:
        """Wait for the rows queued so far. Returns how many of them are still not dealt with."""
        with self.progress:
            goal = self.rows_done + self.pending
            self.progress.wait_for(lambda: self.rows_done >= goal or self.stopping, timeout)
            return max(goal - self.rows_done, 0)

    def stop(self) -> None:
        with self.progress:
            self.stopping = True
            self.progress.notify_all()
        self.wake()
        self.join()

    def run(self) -> None:
        try:
            while not self.stopping:
                self._send()
                self._wait()
                while (reply := self._link.receive()) is not None:
                    self._take(reply)
                since = self._awaiting_since
                if since is not None and local_now() - since > self._link.patience:
                    self._move_on()
        finally:
            for closable in (self._link, self._bell, self._ringer):
                closable.close()

    def _move_on(self) -> None:
        self._link.move_on()
        self._sent, self._awaiting_since = 0, local_now()

    def _can_pack(self) -> bool:
        return self._link.ready and len(self._parcels) < _MOST_IN_FLIGHT and not self._resume_at

    def _send(self) -> None:
        now = local_now()
        if not self._link.ready or now < self._resume_at:
            return
        self._resume_at = 0.0
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._link.ping(expert=self._shared["expert"])
            self._awaiting_since = self._awaiting_since or now
        while self.rows and self._can_pack():
            self._pack()
        for parcel in list(islice(self._parcels, self._sent, None)):
            self._sent += 1
            self._link.socket.send(parcel.message(self._sender, self._acked + self._sent))
            self._awaiting_since = self._awaiting_since or local_now()

    def _pack(self) -> None:
        with self.progress:
            rows = self.rows[: MAX_BATCH_LENGTH * ROW_ITEMS]
            self.rows_in_flight += len(rows) // ROW_ITEMS
            del self.rows[: len(rows)]
        for parcel in parcels(self._shared, rows, self._link.clock.least):
            if parcel.fits:
                self._parcels.append(parcel)
            else:
                self._report(RefusedError(Code.TOO_LARGE, "one observation is over 1 MiB", (None,)))
                self._finish(1)

    def _finish(self, rows: int) -> None:
        with self.progress:
            self.rows_in_flight -= rows
            self.rows_done += rows
            self.progress.notify_all()

    def _wait(self) -> None:
        # Asleep is set first, so that a row published after the look below rings the bell.
        self.asleep = self._can_pack()
        if self.stopping or (self.asleep and self.rows):
            self.asleep = False
            return
        until = self._resume_at or self._next_heartbeat if self._link.ready else float("inf")
        if self._awaiting_since is not None:
            until = min(until, self._awaiting_since + self._link.patience)
        poller = zmq.Poller()
        poller.register(self._link.socket, zmq.POLLIN)
        poller.register(self._bell.fileno(), zmq.POLLIN)
        timeout = int(min(max(until - local_now(), 0), HEARTBEAT_SECONDS) * 1000) + 1
        ready = dict(poller.poll(timeout))
        self.asleep = False
        if self._bell.fileno() in ready:
            self._bell.recv(4096)

    def _take(self, reply: Message) -> None:
        if "ack" in reply:
            count = min(max(reply["ack"] - self._acked, 0), len(self._parcels))
            self._acked, self._sent = self._acked + count, max(self._sent - count, 0)
            self._disowned, self._held_back = False, ""
            self._finish(sum(len(self._parcels.popleft().attempts) for _ in range(count)))
            self._awaiting_since = local_now() if self._sent else None
        elif "error" in reply:
            self._take_error(reply)
        elif self._link.ready and not self._sent:
            # A pong while messages are out proves nothing: a restart may have swallowed them.
            self._awaiting_since = None

    def _take_error(self, reply: Message) -> None:
        code, place = reply["error"], reply.get("seq", 0) - self._acked - 1
        if code in (Code.BUSY, Code.UNAVAILABLE, Code.GAP):
            self._rewind(reply)
            return
        attempts: tuple[object, ...] = ()
        if 0 <= place < len(self._parcels):
            sent = self._parcels[place].attempts
            attempts = tuple(sent[row] for row in reply.get("rows", range(len(sent))))
        elif "seq" in reply:
            return
        elif self._link.ready and not self._sent:
            self._awaiting_since = None
        if code == Code.STALE:
            self._next_heartbeat = 0.0  # the daemon's clock may have stepped
        self._report(RefusedError(code, reply["message"], attempts))

    def _rewind(self, reply: Message) -> None:
        """Nothing from the oldest unacknowledged message on was taken."""
        code = reply["error"]
        if self._resume_at or not self._link.ready:
            return
        self._sent, self._awaiting_since = 0, None
        self._resume_at = local_now() + _PAUSE_SECONDS * (4 if code == Code.UNAVAILABLE else 1)
        if code != Code.GAP:
            self._held_back = reply["message"]
            if code == Code.UNAVAILABLE and len(self._link.address.endpoints) > 1:
                self._move_on()
        elif reply["expected"] <= self._acked:
            # It has forgotten this sender. A cluster node may only be behind, so ask twice.
            if self._disowned:
                self._sender, self._acked = secrets.token_hex(12), 0
                self._move_on()
            self._disowned = not self._disowned
