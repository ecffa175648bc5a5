"""The thread that delivers an expert's rows: exactly once, in order, through restarts.

Rows wait in a list, become blocks, and go out as messages numbered 1, 2, 3 under a random sender
name. The daemon stores each number once, and acknowledges the highest. After silence or a refusal
that used no number up, every unacknowledged block goes out again under the number that it had.
While the daemon permits it, rows stay in the list for a moment: see lingering.py.
"""

import logging
import math
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import zmq

from fusiond_client import in_process
from fusiond_client.batching import ATTEMPT_ITEM, NO_ROWS, ROW_ITEMS, Block, Rows, blocks_of_rows
from fusiond_client.clock import local_now
from fusiond_client.compact import NameTable
from fusiond_client.errors import FusiondError, RefusedError
from fusiond_client.lingering import Permit, Stalls
from fusiond_client.link import Link, Message
from fusiond_client.wire import (
    MAX_BATCH_LENGTH,
    MAX_BULK_MESSAGES_IN_FLIGHT,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGES_IN_FLIGHT,
    NUMBERED_FIELDS,
    Code,
)

log = logging.getLogger("fusiond_client")

HEARTBEAT_SECONDS = 2.0
# Frames show that a sensor is alive too. It then pings only to keep the daemon's time, which it
# trusts for five seconds: with the first frames after so long, or else alone.
_HEARTBEAT_WITH_FRAMES_SECONDS = 3.5
_LATEST_HEARTBEAT_SECONDS = 4.7
_BUSY_PAUSE_SECONDS = 0.05
_UNAVAILABLE_PAUSE_SECONDS = 0.2
_RETURN_SECONDS = 1.0  # that a flush waits to give a permit back, once its rows are stored
_SEQ_BYTES = 9  # the most that a message can grow by if it is sent again under another number
_MOST_NAME_BYTES = MAX_MESSAGE_BYTES // 3  # so that numbered messages are nearly sure to fit
# Waiting must never use up the buffer, or the messages that may be in flight.
_LEAST_CAPACITY_TO_WAIT = 1_000
_MOST_WAITING_MESSAGES = MAX_MESSAGES_IN_FLIGHT // 2


class Delivery(threading.Thread):
    """Owns the link. Other threads touch only `rows` and what `progress` guards."""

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
        # While it sleeps, it will wake by itself in time for a fresh frame of this attempt.
        self.lingering_on: str | None = None
        self.stopping = False

        # Guards the two counts, the two queues, and rows leaving the list.
        self.progress = threading.Condition()
        self.rows_in_blocks = 0
        self.rows_done = 0
        self._waiting: deque[Block] = deque()  # never sent
        self._unacked: deque[Block] = deque()

        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._sender = secrets.token_hex(12)
        self._acked = 0  # the highest seq acknowledged
        self._sent = 0  # how many of `_unacked` are out on this connection
        self._tables = {field: NameTable() for field in NUMBERED_FIELDS}
        self._stalls = Stalls()
        self._permit = Permit(self._stalls)
        self._hurried = False  # somebody awaits the rows published so far
        self._flushes = 0  # that are waiting; `progress` guards it
        self._owes_answer = False  # to the daemon's recall
        self._may_be_held = False  # the last message said `may_wait`
        self._held_back = ""  # why the daemon last did so
        self._disowned = False
        self._resume_at = 0.0
        self._next_heartbeat = 0.0
        self._last_heartbeat = -math.inf
        # Up to a second more, so that sensors that start together do not stay in step.
        self._heartbeat_seconds = HEARTBEAT_SECONDS + secrets.randbelow(1000) / 1000
        self._awaiting_since: float | None = local_now()

    def wake(self) -> None:
        self.asleep = False
        with suppress(OSError):
            self._ringer.send(b"!")

    def hurry(self) -> None:
        """Have the rows published so far neither linger here, nor be held by the daemon."""
        if self.rows or self.rows_in_blocks or self._permit.is_out:
            self._hurried = True
            self.wake()

    def add(self, blocks: list[Block]) -> None:
        """After the rows published so far."""
        with self.progress:
            while self.rows:
                self._gather_rows()
            self._waiting += blocks
            self.rows_in_blocks += sum(map(len, blocks))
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
        # Rows are counted as in blocks before they leave the list, so this look needs no lock.
        if attempt not in self.rows[ATTEMPT_ITEM::ROW_ITEMS] and not self.rows_in_blocks:
            return None
        with self.progress:
            blocks = (*self._unacked, *self._waiting)
            in_list = attempt in self.rows[ATTEMPT_ITEM::ROW_ITEMS]
            if in_list or any(attempt in block.attempts for block in blocks):
                return self.rows_done + self.pending
        return None

    def settle(self, timeout: float | None) -> int:
        """Wait for the rows queued so far. Returns how many of them are still not dealt with."""
        with self.progress:
            goal = self.rows_done + self.pending
            self._flushes += 1
            try:
                self.hurry()
                self.progress.wait_for(lambda: self.rows_done >= goal or self.stopping, timeout)
                if self.rows_done >= goal:
                    self._await_permits_return(timeout)
            finally:
                self._flushes -= 1
            return max(goal - self.rows_done, 0)

    def _await_permits_return(self, timeout: float | None) -> None:
        """The process may end next, and then the window could never accept."""
        seconds = _RETURN_SECONDS if timeout is None else min(timeout, _RETURN_SECONDS)
        self.progress.wait_for(lambda: not self._permit.is_out or self.stopping, seconds)

    def stop(self) -> None:
        self._refuse_more()
        self.wake()
        if threading.current_thread() is not self:
            self.join()

    def _refuse_more(self) -> None:
        in_process.deliveries.discard(self)
        with self.progress:
            self.capacity = 0
            self.stopping = True
            self.progress.notify_all()

    def run(self) -> None:
        try:
            while not self.stopping:
                began = local_now()
                self.send()
                slept = self._wait()
                self.receive()
                now = local_now()
                self._stalls.note(now - began - slept, now)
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
        if now >= self._next_heartbeat:
            self._last_heartbeat = now
            self._next_heartbeat = now + self._heartbeat_seconds
            self._link.ping(expert=self._shared["expert"])
            self._awaiting_since = self._awaiting_since or now
        if not self._link.knows_time:
            return
        while self._sent < len(self._unacked):
            self._send_message(self._message(self._unacked[self._sent], {}))
        hurried = self._hurried
        if hurried:
            self._hurried = False
            self._permit.drop()
        while self._has_work() and self._may_send():
            self._send_next_block(hurried)
        if hurried and self._has_work():
            self._hurried = True
            return
        if self._owes_answer or (hurried and self._may_be_held and self._unacked):
            # The daemon holds nothing of a connection past its ping.
            self._link.ping()
            self._may_be_held = False
            self._owes_answer = False

    def receive(self) -> None:
        for reply in self._link.replies():
            self._take(reply)
        since = self._awaiting_since
        if since is not None and local_now() - since > self._link.patience:
            self._move_on()

    def _move_on(self) -> None:
        self._link.move_on()
        self._start_over()
        self._awaiting_since = local_now()

    def _start_over(self) -> None:
        """All that is unacknowledged will go out again."""
        self._sent = 0
        self._permit.drop()
        self._forget_names()

    def _forget_names(self) -> None:
        for table in self._tables.values():
            table.start_again()

    def _has_work(self) -> bool:
        if self._waiting:
            return True
        now = local_now()
        is_time = self._permit.send_by(self.rows, now) <= now
        return self._permit.is_owed or (is_time and bool(self.rows))

    def _wishes(self, block: Block) -> Message:
        """The fields with which its message asks to wait, and for a permit."""
        if not self._may_wait(block):
            return {}
        if block.ends or not block.is_of_one_visit or self._permit.is_futile(local_now()):
            return {"may_wait": True}
        return {"may_wait": True, "permit": self._permit.request_for(block.attempts[0])}

    def _may_wait(self, block: Block) -> bool:
        if not self._link.may_wait or self._flushes or self.capacity < _LEAST_CAPACITY_TO_WAIT:
            return False
        if block.numbered_bytes:
            # Bulk work is stored in fewer, larger commits, for as long as more of it can follow.
            has_room = self.pending + len(block) <= self.capacity
            return has_room and len(self._unacked) + 1 < self._most_in_flight
        return len(self._unacked) < _MOST_WAITING_MESSAGES and block.is_of_one_visit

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

    def _send_next_block(self, hurried: bool) -> None:
        with self.progress:
            if not self._waiting:
                self._gather_rows()
            if not self._waiting:
                self._waiting.append(NO_ROWS)  # only to give the permit back
            block = self._waiting[0]
            wishes = {} if hurried else self._wishes(block)
            message = self._fitting_message(block, wishes)
            self._waiting.popleft()
            if message:
                self._unacked.append(block)
                asked_for = block.attempts[0] if "permit" in wishes else None
                self._permit.note_sent(self._next_seq, asked_for, local_now())
            elif len(block) > 1:
                self._waiting.extendleft(reversed(block.parts(math.ceil(len(block) / 2))))
        if message:
            in_process.note_sent(block.attempts)
            self._may_be_held = "may_wait" in wishes
            self._send_message(message)
        elif len(block) == 1:
            self._report(RefusedError(Code.TOO_LARGE, "one observation is over 1 MiB", (None,)))
            self._finish(1)

    def _fitting_message(self, block: Block, wishes: Message) -> bytes | None:
        """None if it is too large, or could be when sent again with all its names spelled out."""
        spelled_out = sum(block.numbered_bytes.values())
        if spelled_out > _MOST_NAME_BYTES:
            return None
        message = self._message(block, wishes)
        if len(message) + spelled_out <= MAX_MESSAGE_BYTES - _SEQ_BYTES:
            return message
        self._forget_names()  # the daemon will never see those that it added
        return None

    @property
    def _next_seq(self) -> int:
        return self._acked + self._sent + 1

    def _message(self, block: Block, wishes: Message) -> bytes:
        envelope = self._shared | {"sender": self._sender, "seq": self._next_seq} | wishes
        tables = self._tables if self._link.numbered else {}
        return block.message(envelope, self._link.clock.least, tables)

    def _send_message(self, message: bytes) -> None:
        self._link.socket.send(message)
        self._sent += 1
        self._awaiting_since = self._awaiting_since or local_now()

    def _finish(self, rows: int) -> None:
        with self.progress:
            self.rows_in_blocks -= rows
            self.rows_done += rows
            self.progress.notify_all()

    def _wait(self) -> float:
        """Returns for how long it slept on purpose."""
        send_by = self._permit.send_by(self.rows, local_now())
        self.lingering_on = self._permit.attempt
        # Asleep is set first, so that a row published after the look below rings the bell.
        self.asleep = self._may_send()
        if self.stopping or (self.asleep and (self._hurried or self._has_work())):
            self.asleep = False
            return 0.0
        until = math.inf
        if self._link.ready:
            until = self._resume_at or self._next_heartbeat
        if self.asleep and self.lingering_on is not None:
            # A heartbeat that falls due meanwhile goes with the frames, and wakes the daemon once.
            until = min(send_by, self._last_heartbeat + _LATEST_HEARTBEAT_SECONDS)
        if self._awaiting_since is not None:
            until = min(until, self._awaiting_since + self._link.patience)
        poller = zmq.Poller()
        poller.register(self._link.socket, zmq.POLLIN)
        poller.register(self._bell.fileno(), zmq.POLLIN)
        began = local_now()
        seconds = min(max(until - began, 0), self._heartbeat_seconds)
        ready = dict(poller.poll(int(seconds * 1000) + 1))
        slept = min(local_now() - began, seconds)
        self.asleep = False
        if self._bell.fileno() in ready:
            self._bell.recv(4096)
        return slept

    def _take(self, reply: Message) -> None:
        if "ack" in reply:
            self._permit.take_ack(reply)
            self._take_ack(reply["ack"])
            if self._next_heartbeat and "calm_seconds" in reply:
                self._next_heartbeat = self._last_heartbeat + _HEARTBEAT_WITH_FRAMES_SECONDS
        elif "recall" in reply:
            self._hurried = True
            self._owes_answer = True
        elif "error" in reply:
            self._take_error(reply)
        elif not self._link.knows_time:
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
        if code in (Code.BUSY, Code.UNAVAILABLE, Code.GAP, Code.UNKNOWN_TABLE):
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
        self._start_over()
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
                self._permit = Permit(self._stalls)
                self._move_on()
            self._disowned = not self._disowned
