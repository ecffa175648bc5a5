"""Continuous authentication: is this session good right now?"""

import os
import threading
from typing import Self

from fusiond_client import in_process, values
from fusiond_client.clock import local_now
from fusiond_client.conversation import Conversation, Dialler, deadline_in, run
from fusiond_client.decision import Decision
from fusiond_client.errors import FusiondError, RefusedError
from fusiond_client.feed import Feed
from fusiond_client.link import Address, Credentials, Endpoints

_LOOK_BACK_SECONDS = 60.0


class Session:
    """Asks the daemon, each time, whether an attempt stands accepted. For sliding windows.

    ::

        with Session("desk-1", claim="ann") as session:
            while session.good:
                time.sleep(0.5)
        lock_the_screen()

    `good` is true only if a healthy daemon says so within `timeout` seconds of the question, and,
    with `claim`, only for that person. Under `changes_only` an accept stands until the next
    decision, so make the session before its first accept, or at most a minute after.
    """

    def __init__(
        self,
        attempt: values.Id,
        endpoint: Endpoints = None,
        *,
        claim: values.Id | None = None,
        credentials: Credentials = None,
        timeout: float = 1.0,
    ) -> None:
        self.attempt = values.text("attempt", attempt)
        self.claim = None if claim is None else values.text("claim", claim)
        self.decision: Decision | None = None  # the attempt's newest, as of the last question
        self.trouble: str | None = None  # why the last question got no answer, if it got none
        address = Address.of(endpoint, credentials)
        self._scope = {"attempt": self.attempt}
        self._timeout = timeout
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._dialler = Dialler(address)
        self._feed = self._new_feed(None)
        self._before_decision: str | None = None  # the cursor from which to read it again
        self._epoch: str | None = None

    @property
    def good(self) -> bool:
        in_process.check_not_forked(self._process, "session")
        with self._lock:
            if self._feed.line.closed:
                return False
            try:
                return run(self._ask())
            except FusiondError as error:
                self.trouble = str(error)
                if isinstance(error, RefusedError):
                    self._read_again(None)
                return False

    def __bool__(self) -> bool:
        """So that `while session:` cannot go on for ever."""
        return self.good

    def _ask(self) -> Conversation[bool]:
        deadline = deadline_in(self._timeout)
        # An answer to an earlier question says nothing about now.
        self._feed.line.abandon()
        while local_now() < deadline:
            answer = yield from self._feed.step(deadline, wait=0.0)
            if answer is None:
                break
            reply = answer.fields
            known_epoch = self._epoch
            self._epoch = reply["epoch"]
            if self.decision is not None and self._epoch != known_epoch:
                # The decision that ended the session may have been erased, and the accept with it.
                self._read_again(self._before_decision)
                continue
            while self._feed.page:
                self._before_decision = self._feed.cursor
                self.decision = self._feed.take()
            if reply["current"] and local_now() < deadline:
                self.trouble = None
                return self._stands(reply.get("changes_only"))
        raise self._feed.line.unreachable()

    def _stands(self, changes_only_policy: str | None) -> bool:
        decision = self.decision
        if decision is None or decision.decided != "accept":
            return False
        if self.claim is not None and self.claim != (decision.claim or decision.winner):
            return False
        return decision.accepted or decision.policy == changes_only_policy

    def _read_again(self, cursor: str | None) -> None:
        self.decision = None
        self._feed.line.hang_up()
        self._feed = self._new_feed(cursor)

    def _new_feed(self, cursor: str | None) -> Feed:
        return Feed(self._dialler.connect, self._scope, cursor, local_now() - _LOOK_BACK_SECONDS)

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self._lock:
            self._feed.line.closed = True
            self._feed.line.hang_up()
            self._dialler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
