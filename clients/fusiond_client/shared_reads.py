"""Any number of reads with tickets, all waiting on one connection."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from fusiond_client.clock import local_now
from fusiond_client.conversation import RETRY_SECONDS, WAIT_SECONDS, Answer, Conversation
from fusiond_client.errors import RefusedError, UnreachableError
from fusiond_client.link import Link, Message
from fusiond_client.switchboard import Caller, Switchboard
from fusiond_client.wire import Code


@dataclass(slots=True, eq=False)
class _Question:
    read: Callable[[], Message]
    caller: Caller
    tag: int = 0
    asked: float = 0.0


class SharedReads(Switchboard):
    """It asks again after trouble or silence, as a `Line` does."""

    def __init__(self, connect: Callable[[], Link]) -> None:
        super().__init__(connect, "reader")
        self.trouble = ""  # why the daemon turned the last read away, if it did
        self._unsent: dict[_Question, None] = {}
        self._sent: dict[int, _Question] = {}  # by tag, oldest first
        self._tags = count(1)
        self._retry_at = 0.0
        self._dial_until = math.inf

    def ask(self, read: Callable[[], Message], deadline: float) -> Conversation[Answer | None]:
        """None at the deadline."""
        question = _Question(read, Caller())
        with self.lock:
            self._unsent[question] = None
        try:
            reply = yield from self.reply_to(question.caller, deadline)
        finally:
            with self.lock:
                self._unsent.pop(question, None)
                self._sent.pop(question.tag, None)
        if reply is None:
            return None
        if "error" in reply:
            raise RefusedError(reply["error"], reply["message"])
        heard = local_now()
        return Answer(reply, min(question.asked + reply["waited"], heard), heard)

    def unreachable(self) -> UnreachableError:
        return UnreachableError(self.trouble or self.link.address.silence)

    def attend(self, link: Link) -> float:
        for reply in link.replies():
            self._take(reply, link)
        now = local_now()
        if not link.ready:
            self._dial_until = min(self._dial_until, now + link.patience)
        if now >= self._give_up_at(link):
            self._move_on(link)
        if link.ready and now >= self._retry_at:
            self._send_all(link)
        retry_at = self._retry_at if link.ready and self._unsent else math.inf
        return min(self._give_up_at(link), retry_at)

    def _give_up_at(self, link: Link) -> float:
        if not link.ready:
            return self._dial_until
        oldest = next(iter(self._sent.values()), None)
        return math.inf if oldest is None else oldest.asked + link.patience + WAIT_SECONDS

    def _send_all(self, link: Link) -> None:
        for question in self._unsent:
            question.tag = next(self._tags)
            question.asked = local_now()
            self._sent[question.tag] = question
            link.send({"read": question.read() | {"tag": question.tag, "shared": True}})
        self._unsent.clear()

    def _move_on(self, link: Link) -> None:
        link.move_on()
        self._dial_until = local_now() + link.patience
        self._unsent |= dict.fromkeys(self._sent.values())
        self._sent.clear()

    def _take(self, reply: Message, link: Link) -> None:
        if "pong" in reply:
            return
        # An error about the whole connection has no tag.
        tags = [reply["tag"]] if "tag" in reply else list(self._sent)
        questions = [self._sent.pop(tag) for tag in tags if tag in self._sent]
        if not questions:
            return
        code = reply.get("error")
        if code not in (Code.BUSY, Code.UNAVAILABLE):
            self.trouble = ""
            for question in questions:
                self.answer(question.caller, reply)
            return
        self.trouble = reply["message"]
        self._retry_at = local_now() + RETRY_SECONDS
        self._unsent |= dict.fromkeys(questions)
        if link.stays_unavailable:
            self._move_on(link)
