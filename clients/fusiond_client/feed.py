"""Decisions in order, from a cursor or from a moment.

A cursor is what the daemon last sent as `next`, or STORE-POSITION for the middle of a page. Two
more forms are understood: "@TIME", which starts at a time on the daemon's clock, and "CURSOR+ID",
which carries on after that decision and is found in cursor files of version 1.
"""

import math
from collections import deque
from collections.abc import Callable

from fusiond_client.clock import local_now
from fusiond_client.conversation import SILENT_SECONDS, WAIT_SECONDS, Answer, Conversation, Line
from fusiond_client.decision import Decision
from fusiond_client.link import Link, Message
from fusiond_client.wire import MAX_PAGE_LENGTH

OLDEST = "oldest"
_PING_SECONDS = 2.0
_TRANSIT_SECONDS = 0.25  # a read that takes longer to reach the daemon makes decisions look older


class Feed:
    """Reads ahead by one page.

    With no cursor it starts at `since`, on the local clock. Accepts come out expired if another run
    of the program may have acted on them: those up to the cursor `spent`, and those issued before
    `trusted_from`.
    """

    def __init__(
        self,
        connect: Callable[[], Link],
        scope: Message,
        cursor: str | None,
        since: float,
        *,
        spent: str | None = None,
        trusted_from: float = -math.inf,
    ) -> None:
        self.line = Line(connect)
        self.page: deque[Decision] = deque()
        self.cursor = cursor  # just after the last decision taken
        self._scope = scope
        self._since = -math.inf if cursor else since
        self._trusted_from = trusted_from
        self._spent_store, _, position = (spent or "").rpartition("-")
        self._spent_position = int(position) if position.isdecimal() else -1
        self._next, _, self._resume_after_id = (cursor or "").partition("+")
        self._held: list[Decision] = []  # until it is known whether they come before that id
        self._heard = -math.inf
        self._is_asking_again = False  # only once, or a slow link would never get an accept

    @property
    def connected(self) -> bool:
        return not self.line.trouble and local_now() - self._heard < SILENT_SECONDS

    def take(self) -> Decision:
        decision = self.page.popleft()
        self.cursor = decision.cursor if self.page else self._next
        return decision

    def step(self, deadline: float, wait: float = WAIT_SECONDS) -> Conversation[Answer | None]:
        """Get one reply, and add its decisions to the page."""
        answer = yield from self.line.answer(lambda: self._read(wait), deadline)
        if answer is not None and self._is_outdated(answer):
            self._is_asking_again = True
            deadline = max(deadline, local_now() + _TRANSIT_SECONDS)
            answer = yield from self.line.answer(lambda: self._read(wait), deadline)
        if answer is not None:
            self._is_asking_again = False
            self._heard = answer.earliest
            self._take_page(answer)
        return answer

    def _is_outdated(self, answer: Answer) -> bool:
        """A reply may have waited here between two calls, while somebody else stepped up."""
        if self._is_asking_again or answer.latest - answer.earliest <= _TRANSIT_SECONDS:
            return False
        return any(fields["outcome"] == "accept" for fields in answer.fields["decisions"])

    def check_heard(self, since: float) -> None:
        """Raise if the daemon has been silent or in trouble for long, counting from then."""
        if local_now() - max(self._heard, since) >= SILENT_SECONDS:
            raise self.line.unreachable()

    def _read(self, wait: float) -> Message:
        link = self.line.link
        if local_now() - link.pinged > _PING_SECONDS:
            link.ping()
        start: Message
        if not self._next:
            self.cursor = self._next = f"@{self._since + link.clock.least:.6f}"
        if self._next.startswith("@"):
            start = {"since": max(float(self._next[1:]), 0.0)}
        else:
            start = {"after": 0 if self._next == OLDEST else self._next}
        return self._scope | start | {"wait_seconds": wait}

    def _take_page(self, answer: Answer) -> None:
        reply = answer.fields
        for row in range(self._first_unseen(reply), len(reply["decisions"])):
            age = reply["ages"][row]
            # The daemon finds a time by its wall clock, which may have stepped back.
            if answer.latest - age < self._since:
                continue
            position = reply["positions"][row]
            spent = reply["store"] == self._spent_store and position <= self._spent_position
            before_my_time = (
                answer.latest - age < self._trusted_from
                or answer.earliest - age < self._trusted_from - _TRANSIT_SECONDS
            )
            valid_until = answer.earliest + reply["seconds_left"][row]
            if spent or before_my_time or self._resume_after_id:
                valid_until = -math.inf
            cursor = f"{reply['store']}-{position}"
            fields = reply["decisions"][row]
            self._held.append(Decision.of(fields, valid_until, reply.get("prefixes"), cursor))
        self._next = reply["next"]
        if reply["current"]:
            self._resume_after_id = ""
            self._since = -math.inf
        # The id was in the page that follows its cursor, but a busy daemon cuts pages short.
        if self._resume_after_id and len(self._held) < MAX_PAGE_LENGTH:
            return
        self.page.extend(self._held)
        self._held.clear()
        if not self.page:
            self.cursor = self._next

    def _first_unseen(self, reply: Message) -> int:
        if self._resume_after_id:
            for row, fields in enumerate(reply["decisions"]):
                if str(fields["id"]) == self._resume_after_id:
                    self._resume_after_id = ""
                    self._held.clear()
                    return row + 1
        return 0
