"""Waiting for the decision on one visit. The daemon's side is in server/reading/tickets.py."""

import math
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable

from fusiond_client import in_process
from fusiond_client.clock import local_now
from fusiond_client.conversation import SILENT_SECONDS, WAIT_SECONDS, Answer, Conversation
from fusiond_client.decision import Decision
from fusiond_client.delivery import Delivery, undelivered
from fusiond_client.errors import UnreachableError
from fusiond_client.link import Link, Message
from fusiond_client.shared_reads import SharedReads
from fusiond_client.wire import MAX_REMEMBERED_ATTEMPTS

_SHORTEST_WAIT_SECONDS = 0.1  # even a timeout of 0 leaves time for one question
_PROMPT_SECONDS = 0.25  # a slower reply says too little about when the visit began
_UNHURRIED_SECONDS = 0.025  # frames that decide a visit are mostly stored by then


class VisitWaiter:
    """Safe for several threads or tasks: their calls share one connection.

    The daemon gives a decision to one ticket. A call that gives up leaves its ticket for the next
    call on that attempt, since the decision may be on its way under that ticket.
    """

    def __init__(self, connect: Callable[[], Link]) -> None:
        self._reads = SharedReads(connect)
        self._lock = threading.Lock()
        self._unused_tickets: OrderedDict[str, str] = OrderedDict()

    def wait(
        self, attempt: str, timeout: float | None, since: float | None
    ) -> Conversation[Decision]:
        """`since` is on the local clock."""
        called = local_now()
        deadline = math.inf if timeout is None else called + max(timeout, _SHORTEST_WAIT_SECONDS)
        reads = self._reads
        ticket = self._unused_tickets.pop(attempt, None) or secrets.token_hex(8)

        # Told this, the daemon gives a fresh window to somebody whose accept rests on older frames.
        visit_began = since

        def read() -> Message:
            now = local_now()
            request: Message = {
                "attempt": attempt,
                "ticket": ticket,
                "within_seconds": max(now - called, 0.0),
                "wait_seconds": min(max(deadline - now, 0.0), WAIT_SECONDS),
            }
            if visit_began is not None:
                request["since_seconds"] = max(now - visit_began, 0.0)
            return request

        heard = called
        try:
            yield from _await_own_frames(reads, attempt, deadline)
            while local_now() < deadline:
                answer = yield from reads.ask(read, deadline)
                if answer is None:
                    continue
                heard = answer.latest
                if not answer.fields["decisions"]:
                    continue
                if since is not None and answer.latest - answer.earliest > _PROMPT_SECONDS:
                    continue
                if _is_of_an_earlier_visit(answer, attempt, since):
                    # That decision is used up now, which is right: its visit is over.
                    ticket = secrets.token_hex(8)
                    if since is None:
                        visit_began = max(
                            in_process.last_refused(attempt), in_process.last_stale(attempt)
                        )
                    continue
                return _decision_in(answer)
            if reads.trouble or local_now() - heard >= SILENT_SECONDS:
                raise reads.unreachable()
            raise TimeoutError(f"no decision on this visit in {timeout} s")
        except BaseException:
            self._keep_ticket(attempt, ticket)
            raise

    def close(self) -> None:
        self._reads.close()

    def _keep_ticket(self, attempt: str, ticket: str) -> None:
        with self._lock:
            self._unused_tickets[attempt] = ticket
            if len(self._unused_tickets) > MAX_REMEMBERED_ATTEMPTS:
                self._unused_tickets.popitem(last=False)


class _OwnFrames:
    """What an expert of this process has yet to deliver, as something to wait on."""

    def __init__(self, delivery: Delivery, goal: int) -> None:
        self._delivery = delivery
        self._goal = goal
        self._began = local_now()

    def are_settled(self) -> bool:
        return self._delivery.rows_done >= self._goal or self._delivery.stopping

    def poll(self, milliseconds: int) -> bool:
        with self._delivery.progress:
            return self._delivery.progress.wait_for(self.are_settled, milliseconds / 1000)

    async def poll_async(self, milliseconds: int) -> None:
        """A task cannot wait on a thread's condition, so it looks again, less and less often."""
        import asyncio

        await asyncio.sleep(min(0.001 + (local_now() - self._began) / 10, milliseconds / 1000))


def _await_own_frames(reads: SharedReads, attempt: str, deadline: float) -> Conversation[None]:
    """The daemon cannot tell a new visit from the last until the new one's frames reach it."""
    began = local_now()
    for delivery, goal in undelivered(attempt):
        frames = _OwnFrames(delivery, goal)
        while not frames.are_settled():
            reads.check_open()
            now = local_now()
            if now >= deadline:
                raise UnreachableError(f"this visit's frames are not stored; {delivery.obstacle}")
            if now - began >= _UNHURRIED_SECONDS:
                delivery.hurry()
            yield frames, math.ceil(min(_UNHURRIED_SECONDS, deadline - now) * 1000)


def _is_of_an_earlier_visit(answer: Answer, attempt: str, since: float | None) -> bool:
    began: float = answer.latest - answer.fields["visit_seconds"]
    if since is not None:
        return began < since
    # One bad score does not spoil its own visit. But a step of the clock refuses all of a
    # newcomer's frames, while the last visitor's may be resent and judged even after that.
    issued: float = answer.latest - answer.fields["ages"][0]
    return issued < in_process.last_refused(attempt) or began < in_process.last_stale(attempt)


def _decision_in(answer: Answer) -> Decision:
    (fields,) = answer.fields["decisions"]
    (seconds_left,) = answer.fields["seconds_left"]
    return Decision.of(fields, answer.earliest + seconds_left, answer.fields.get("prefixes"))
