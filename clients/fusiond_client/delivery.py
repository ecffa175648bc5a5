"""The thread that delivers an expert's rows: exactly once, in order, through restarts.

Rows wait in a list, become blocks, and go out as messages numbered 1, 2, 3 under a random sender
name. The daemon stores each number once, and acknowledges the highest. After silence or a refusal
that used no number up, every unacknowledged block goes out again under the number that it had.
Rows that are no news stay in the list for a moment: see cadence.py.
"""

import logging
import math
import os
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import zmq

from fusiond_client import in_process
from fusiond_client.batching import ATTEMPT_ITEM, ROW_ITEMS, Block, Rows, blocks_of_rows
from fusiond_client.cadence import Cadence
from fusiond_client.clock import local_now
from fusiond_client.errors import FusiondError, RefusedError
from fusiond_client.link import Link, Message
from fusiond_client.wire import (
    MAX_BATCH_LENGTH,
    MAX_BULK_MESSAGES_IN_FLIGHT,
    MAX_DELAYED_ROWS,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGES_IN_FLIGHT,
    Code,
)

log = logging.getLogger("fusiond_client")

HEARTBEAT_SECONDS = 2.0
_BUSY_PAUSE_SECONDS = 0.05
_UNAVAILABLE_PAUSE_SECONDS = 0.2
_SEQ_BYTES = 9  # the most that a message can grow by if it is sent again under another number


class Delivery(threading.Thread):
    """Owns the link. Other threads touch only `rows`, the flags, and what `progress` guards."""

    def __init__(
        self, link: Link, shared: Message, capacity: int, report: Callable[[FusiondError], None]
    ) -> None:
        super().__init__(name=f"fusiond-{shared['expert']}", daemon=True)
        self._link = link
        self._shared = shared  # the fields of every message
        self._report = report
        # Publishers append to this with no lock, which is what keeps publishing cheap.
        self.rows: Rows = []
        # It drops to 0 once no row can be delivered, so that `publish` needs no other check.
        self.capacity = capacity
        self.failure: BaseException | None = None
        self.asleep = False
        self.dozing = False  # it is asleep, but will wake by itself at the end of the delay
        self.urgent = False  # some row in the list must not wait for that
        self.cadence = Cadence()
        # Waiting must never use up the buffer.
        self.most_delayed_items = min(MAX_DELAYED_ROWS, capacity // 4) * ROW_ITEMS
        self.stopping = False

        # Guards the two counts, the two queues, and rows leaving the list.
        self._lock = threading.RLock()
        self.progress = threading.Condition(self._lock)
        self.rows_in_blocks = 0
        self.rows_done = 0
        self._waiting: deque[Block] = deque()  # never sent
        self._unacked: deque[Block] = deque()

        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._sender = secrets.token_hex(12)
        self._acked = 0  # the highest seq acknowledged
        self._sent = 0  # how many of `_unacked` are out on this connection
        self._delay_ends = 0.0
        self._replies_can_wait = False  # until then too, which saves waking for each ack
        self._hurried = False  # somebody awaits the rows published so far
        self._held_back = ""  # why the daemon last did so
        self._disowned = False
        self._resume_at = 0.0
        self._next_heartbeat = 0.0
        # Up to a second more, so that sensors that start together do not stay in step.
        self._heartbeat_seconds = HEARTBEAT_SECONDS + secrets.randbelow(1000) / 1000
        self._awaiting_since: float | None = local_now()

    def wake(self) -> None:
        self.asleep = False
        with suppress(OSError):
            self._ringer.send(b"!")

    def hurry(self) -> None:
        """Have the rows published so far wait neither here nor in the daemon."""
        if self.rows or self.rows_in_blocks:
            self._hurried = True
            self.wake()

    def add(self, blocks: list[Block]) -> None:
        """After the rows published so far."""
        with self.progress:
            while self.rows:
                self._gather_rows()
            self._waiting += blocks
            rows = sum(map(len, blocks))
            self.rows_in_blocks += rows
            if rows <= MAX_DELAYED_ROWS:
                self.urgent = True
        self.wake()

    @property
    def pending(self) -> int:
        with self.progress:
            return len(self.rows) // ROW_ITEMS + self.rows_in_blocks

    @property
    def obstacle(self) -> str:
        return self._held_back or self._link.address.silence

    def goal_for(self, attempt: str) -> int | None:
        """What `rows_done` must reach for this attempt's rows to be dealt with, if it has any."""
        with self._lock:
            holds_some = attempt in self.rows[ATTEMPT_ITEM::ROW_ITEMS]
            for block in (*self._unacked, *self._waiting):
                holds_some = holds_some or attempt in block.attempts
            return self.rows_done + self.pending if holds_some else None

    def settle(self, timeout: float | None) -> int:
        """Wait for the rows queued so far. Returns how many of them are still not dealt with."""
        with self.progress:
            goal = self.rows_done + self.pending
            self.hurry()
            self.progress.wait_for(lambda: self.rows_done >= goal or self.stopping, timeout)
            return max(goal - self.rows_done, 0)

    def stop(self) -> None:
        self._refuse_more()
        self.wake()
        if threading.current_thread() is not self:
            self.join()

    def _refuse_more(self) -> None:
        deliveries.discard(self)
        with self.progress:
            self.capacity = 0
            self.stopping = True
            self.progress.notify_all()

    def run(self) -> None:
        try:
            while not self.stopping:
                self.send()
                self._wait()
                self.receive()
        except BaseException as error:
            self.failure = error
            log.exception("the thread that sends for %s has failed", self._shared["expert"])
        finally:
            self._refuse_more()
            for closable in (self._link, self._bell, self._ringer):
                closable.close()

    def send(self) -> None:
        now = local_now()
        if not self._link.ready or now < self._resume_at:
            return
        self._resume_at = 0.0
        has_heartbeat = now >= self._next_heartbeat
        if has_heartbeat:
            self._next_heartbeat = now + self._heartbeat_seconds
            self._link.ping(expert=self._shared["expert"])
            self._awaiting_since = self._awaiting_since or now
        if not self._link.knows_time:
            return
        while self._sent < len(self._unacked):
            self._send_message(self._message(self._unacked[self._sent]))
        if self._may_send() and self._has_work(now):
            self._send_new(now)
        if has_heartbeat:
            self._replies_can_wait = False  # a pong that is read late tells the time badly

    def _send_new(self, now: float) -> None:
        # The flags are lowered first, so that one raised for a later row is never lost.
        hurried = self._hurried
        urgent = self.urgent
        self._hurried = self.urgent = False
        is_patient = not hurried and not urgent and bool(self.cadence.delay_seconds)
        self._replies_can_wait = is_patient and not self._waiting
        while self._waiting or self.rows:
            if not self._may_send():
                self._hurried |= hurried
                self.urgent |= urgent
                return
            self._send_next_block(is_patient)
            self._delay_ends = now + self.cadence.delay_seconds
            is_patient &= not self.urgent
            self._replies_can_wait &= is_patient
        if hurried and self._unacked:
            self._link.ping()  # which has the daemon commit at once

    def receive(self) -> None:
        for reply in self._link.replies():
            self._take(reply)
        since = self._awaiting_since
        if since is not None and local_now() - since > self._link.patience:
            self._move_on()

    def _move_on(self) -> None:
        self._link.move_on()
        self._sent = 0
        self._awaiting_since = local_now()

    def _has_work(self, now: float) -> bool:
        if self._waiting or self._hurried or self.urgent:
            return True
        return bool(self.rows) and now >= self._delay_ends

    def _can_spare_ack(self, block: Block) -> bool:
        """Whether more could be published and sent while the daemon waits to commit this."""
        has_room = self.pending + len(block) <= self.capacity
        return has_room and len(self._unacked) + 1 < self._most_in_flight

    @property
    def _most_in_flight(self) -> int:
        """Single rows gain by waiting, as they gather into a batch. Whole blocks do not."""
        return MAX_MESSAGES_IN_FLIGHT if self.rows else MAX_BULK_MESSAGES_IN_FLIGHT

    def _may_send(self) -> bool:
        room = len(self._unacked) < self._most_in_flight
        return self._link.knows_time and room and not self._resume_at

    def _gather_rows(self) -> None:
        rows = self.rows[: MAX_BATCH_LENGTH * ROW_ITEMS]
        self.rows_in_blocks += len(rows) // ROW_ITEMS
        del self.rows[: len(rows)]
        self._waiting += blocks_of_rows(rows)

    def _send_next_block(self, is_patient: bool) -> None:
        with self.progress:
            if not self._waiting:
                self._gather_rows()
            block = self._waiting[0]
            message = self._message(block, is_patient and self._can_spare_ack(block))
            fits = len(message) <= MAX_MESSAGE_BYTES - _SEQ_BYTES
            self._waiting.popleft()
            if fits:
                self._unacked.append(block)
            elif len(block) > 1:
                self._waiting.extendleft(reversed(block.parts(math.ceil(len(block) / 2))))
        if fits:
            self._send_message(message)
        elif len(block) == 1:
            self._report(RefusedError(Code.TOO_LARGE, "one observation is over 1 MiB", (None,)))
            self._finish(1)

    def _message(self, block: Block, may_wait: bool = False) -> bytes:
        envelope = self._shared | {"sender": self._sender, "seq": self._acked + self._sent + 1}
        if may_wait:
            envelope["may_wait"] = True
        return block.message(envelope, self._link.clock.least)

    def _send_message(self, message: bytes) -> None:
        self._link.socket.send(message)
        self._sent += 1
        self._awaiting_since = self._awaiting_since or local_now()

    def _finish(self, rows: int) -> None:
        with self.progress:
            self.rows_in_blocks -= rows
            self.rows_done += rows
            self.progress.notify_all()

    def _wait(self) -> None:
        now = local_now()
        # These are set first, so that a row published after the look below rings the bell.
        self.dozing = now < self._delay_ends
        self.asleep = self._may_send()
        if self.stopping or (self.asleep and self._has_work(now)):
            self.asleep = False
            return
        until = math.inf
        if self.asleep and self.dozing:
            until = self._delay_ends  # a heartbeat that falls due meanwhile goes with the rows
        elif self._link.ready:
            until = self._resume_at or self._next_heartbeat
        if self._awaiting_since is not None:
            until = min(until, self._awaiting_since + self._link.patience)
        poller = zmq.Poller()
        if not (self.asleep and self.dozing and self._replies_can_wait):
            poller.register(self._link.socket, zmq.POLLIN)
        poller.register(self._bell.fileno(), zmq.POLLIN)
        seconds = min(max(until - now, 0), self._heartbeat_seconds)
        ready = dict(poller.poll(int(seconds * 1000) + 1))
        self.asleep = False
        if self._bell.fileno() in ready:
            self._bell.recv(4096)

    def _take(self, reply: Message) -> None:
        if "ack" in reply:
            self._take_ack(reply["ack"])
        elif "error" in reply:
            self._take_error(reply)
        else:
            self._take_pong(reply)

    def _take_pong(self, pong: Message) -> None:
        self.cadence.delay_seconds = pong.get("delay_seconds", 0.0)
        self.cadence.has_distances = pong.get("distances", self.cadence.has_distances)
        self.cadence.first_frames = pong.get("first_frames", self.cadence.first_frames)
        if not self._link.knows_time:
            # Stamped by a clock that has since stepped back, an old frame would look fresh.
            self._link.ping()
        elif not self._sent:
            # A pong while messages are out proves nothing: a restart may have swallowed them.
            self._awaiting_since = None

    def _take_ack(self, seq: int) -> None:
        count = min(max(seq - self._acked, 0), len(self._unacked))
        self._acked += count
        self._sent = max(self._sent - count, 0)
        self._disowned = False
        self._held_back = ""
        with self.progress:
            self._finish(sum(len(self._unacked.popleft()) for _ in range(count)))
        self._awaiting_since = local_now() if self._sent else None

    def _take_error(self, reply: Message) -> None:
        code = reply["error"]
        if code in (Code.BUSY, Code.UNAVAILABLE, Code.GAP):
            self._rewind(reply)
            return
        place = reply.get("seq", 0) - self._acked - 1
        attempts: tuple[object, ...] = ()
        if 0 <= place < len(self._unacked):
            block = self._unacked[place]
            rows = reply.get("rows", range(len(block)))
            attempts = tuple(block.attempts[row] for row in rows)
            for row in rows:
                # A frame that is dated in the future must not bar its attempt until then.
                captured = min(local_now(), block.time_of(row))
                in_process.note_refused(block.attempts[row], captured, code == Code.STALE)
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
        self._sent = 0
        self._awaiting_since = None
        pause = _UNAVAILABLE_PAUSE_SECONDS if code == Code.UNAVAILABLE else _BUSY_PAUSE_SECONDS
        self._resume_at = local_now() + pause
        if code != Code.GAP:
            self._held_back = reply["message"]
            if code == Code.UNAVAILABLE and len(self._link.address.endpoints) > 1:
                self._move_on()
        elif reply["expected"] <= self._acked:
            # It has forgotten this sender. A cluster node may only be behind, so ask twice.
            if self._disowned:
                self._sender = secrets.token_hex(12)
                self._acked = 0
                self._move_on()
            self._disowned = not self._disowned


deliveries: set[Delivery] = set()  # of this process's open experts


def undelivered(attempt: str) -> list[tuple[Delivery, int]]:
    """Those that hold rows of this attempt, each with its `rows_done` once they are stored."""
    return [(own, goal) for own in list(deliveries) if (goal := own.goal_for(attempt))]


def _after_fork() -> None:
    """The child has none of their threads."""
    for delivery in deliveries:
        delivery.capacity = 0
    deliveries.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
