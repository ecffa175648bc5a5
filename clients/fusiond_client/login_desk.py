"""Gets logins to the daemon, and their answers back. Its side is in server/logins.py.

Logins that are waiting share a message, which is numbered as a sensor's are. It is sent again,
unchanged, until each of them has its answer, so no outage makes one count twice. A login whose
caller has given up stays in its message, and a retry of it waits for that one's answer.
"""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, islice

import msgpack

from fusiond_client.clock import local_now
from fusiond_client.conversation import RETRY_SECONDS, Conversation
from fusiond_client.decision import Decision
from fusiond_client.errors import RefusedError, UnreachableError
from fusiond_client.link import Link, Message
from fusiond_client.switchboard import Caller, Switchboard
from fusiond_client.wire import MAX_LOGIN_BYTES, MAX_LOGIN_FRAMES, MAX_LOGINS_IN_A_MESSAGE, Code

_MOST_UNACKNOWLEDGED = 2  # messages; behind them, logins gather into larger ones
_OUTAGES = (Code.BUSY, Code.UNAVAILABLE)


@dataclass(slots=True, eq=False)
class Login:
    attempt: str
    packed: bytes  # by its own caller, who so gets any error in it
    frames: int
    callers: list[Caller] = field(default_factory=list)
    seq: int = 0  # of its message, once it is in one


@dataclass(slots=True)
class _Sent:
    logins: list[bytes]
    time: float  # by the daemon's clock
    unanswered: dict[str, Login]  # by attempt


@dataclass(slots=True)
class _Confirmation:
    fields: Message
    caller: Caller
    is_sent: bool = False


class LoginDesk(Switchboard):
    def __init__(self, connect: Callable[[], Link]) -> None:
        super().__init__(connect, "verifier")
        self._open: dict[str, Login] = {}  # by attempt
        self._unsent: dict[Login, None] = {}
        self._sent: dict[int, _Sent] = {}  # by seq, until acknowledged and answered
        self._confirmations: dict[int, _Confirmation] = {}  # by tag
        self._tags = count(1)
        self._sender = secrets.token_hex(12)
        self._seq = self._acknowledged = 0
        self._patient_until = math.inf
        self._has_heard = False  # since it began to be patient
        self._is_put_off = False
        self._must_resend = False
        self._awaits_pong = False
        self._trouble = ""

    def verify(self, login: Login, deadline: float) -> Conversation[Decision]:
        caller = Caller()
        with self.lock:
            earlier = self._open.setdefault(login.attempt, login)
            if earlier.packed != login.packed:
                raise RefusedError(Code.ATTEMPT_USED, "another login is under way in this attempt")
            login = earlier
            login.callers.append(caller)
            if not login.seq:
                self._unsent[login] = None
        try:
            reply = yield from self.reply_to(caller, deadline)
        finally:
            with self.lock:
                login.callers.remove(caller)
                if not login.callers and login in self._unsent:
                    del self._unsent[login]
                    del self._open[login.attempt]
        if reply is None and 0 < login.seq <= self._acknowledged:
            raise UnreachableError("the daemon has this login, but gave no decision in time")
        reply = self._checked(reply)
        return Decision.of(reply["decision"], reply["valid_until"], reply["prefixes"])

    def confirm(self, fields: Message, deadline: float) -> Conversation[None]:
        """It is safe to repeat, so it needs no number."""
        caller = Caller()
        with self.lock:
            tag = next(self._tags)
            self._confirmations[tag] = _Confirmation(fields, caller)
        try:
            self._checked((yield from self.reply_to(caller, deadline)))
        finally:
            with self.lock:
                self._confirmations.pop(tag, None)

    def _checked(self, reply: Message | None) -> Message:
        if reply is None:
            raise UnreachableError(self._trouble or self.link.address.silence)
        if reply.get("error") in _OUTAGES:
            raise UnreachableError(reply["message"])
        if "error" in reply:
            raise RefusedError(reply["error"], reply["message"])
        return reply

    def attend(self, link: Link) -> float:
        for reply in link.replies():
            self._take(reply, link)
        if local_now() >= self._patient_until:
            self._begin_again(link)
        if link.ready and not self._is_put_off and not self._awaits_pong:
            if link.knows_time:
                self._send_what_is_due(link)
            elif self._open or self._confirmations:
                self._ask_the_time(link)
        if self._patient_until == math.inf and (self._open or self._confirmations):
            self._patient_until = local_now() + link.patience
            self._has_heard = False
        return self._patient_until

    def _ask_the_time(self, link: Link) -> None:
        link.ping()
        self._awaits_pong = True

    def _begin_again(self, link: Link) -> None:
        """After a long wait or a "not now". A daemon that has restarted owes no answers."""
        self._patient_until = math.inf
        self._is_put_off = self._awaits_pong = False
        self._must_resend = True
        for seq in [seq for seq in self._sent if seq <= self._acknowledged]:
            if not any(login.callers for login in self._sent[seq].unanswered.values()):
                for attempt in self._sent.pop(seq).unanswered:
                    del self._open[attempt]
        if not self._has_heard:
            link.move_on()

    def _send_what_is_due(self, link: Link) -> None:
        time = local_now() + link.clock.least
        for tag, confirmation in self._confirmations.items():
            if self._must_resend or not confirmation.is_sent:
                link.send({"confirm": confirmation.fields | {"time": time, "tag": tag}})
                confirmation.is_sent = True
        if self._must_resend:
            self._must_resend = False
            for seq in self._sent:
                self._send(seq, link)
        while self._unsent and self._seq - self._acknowledged < _MOST_UNACKNOWLEDGED:
            logins = self._next_logins()
            self._seq += 1
            for login in logins:
                del self._unsent[login]
                login.seq = self._seq
            packed = [login.packed for login in logins]
            self._sent[self._seq] = _Sent(packed, time, {login.attempt: login for login in logins})
            self._send(self._seq, link)

    def _next_logins(self) -> list[Login]:
        logins: list[Login] = []
        frames = size = 0
        for login in islice(self._unsent, MAX_LOGINS_IN_A_MESSAGE):
            frames += login.frames
            size += len(login.packed)
            if logins and (frames > MAX_LOGIN_FRAMES or size > MAX_LOGIN_BYTES):
                break
            logins.append(login)
        return logins

    def _send(self, seq: int, link: Link) -> None:
        sent = self._sent[seq]
        # The tag comes back with the answer, and says which sending to count its seconds from.
        tag = int(local_now() * 1e6)
        fields = ("sender", self._sender, "seq", seq, "time", sent.time, "tag", tag)
        packer = msgpack.Packer()
        head = [packer.pack_map_header(len(fields) // 2 + 1), packer.pack("verify")]
        head.append(packer.pack_array_header(len(sent.logins)))
        link.socket.send(b"".join([*head, *sent.logins, *map(packer.pack, fields)]))

    def _take(self, reply: Message, link: Link) -> None:
        self._has_heard = True
        if "pong" in reply:
            self._awaits_pong = False
        elif "ack" in reply:
            self._trouble = ""
            self._acknowledged = max(self._acknowledged, reply["ack"])
        elif "decisions" in reply:
            self._take_decisions(reply)
        elif "attempt" in reply:
            self._take_refusal_of_login(reply, link)
        elif "error" in reply:
            self._take_error(reply, link)
        else:
            self._end_confirmation(reply["tag"], reply)
        for seq in [seq for seq in self._sent if seq <= self._acknowledged]:
            if not self._sent[seq].unanswered:
                if seq == next(iter(self._sent)) and not self._is_put_off:
                    self._patient_until = math.inf
                del self._sent[seq]

    def _take_decisions(self, reply: Message) -> None:
        made = min(reply["tag"] / 1e6 + reply["waited"], local_now())
        prefixes = reply["prefixes"]
        for fields, seconds_left in zip(reply["decisions"], reply["seconds_left"], strict=True):
            answer = {"decision": fields, "valid_until": made + seconds_left, "prefixes": prefixes}
            self._end_login(reply["seq"], fields["attempt"], answer)

    def _take_refusal_of_login(self, reply: Message, link: Link) -> None:
        if reply["error"] != Code.STALE:
            self._end_login(reply["seq"], reply["attempt"], reply)
            return
        # It sat in a queue, or a clock has stepped. It was not judged, so it can go again.
        self._queue_again(reply["seq"], reply["attempt"])
        if not self._is_put_off:
            self._ask_the_time(link)
        self._put_off(reply)

    def _take_error(self, reply: Message, link: Link) -> None:
        code = reply["error"]
        if code == Code.GAP and reply["expected"] <= self._acknowledged:
            self._become_a_new_sender()
        elif code in (*_OUTAGES, Code.GAP, Code.STALE):
            self._put_off(reply)
            if code == Code.STALE:
                self._ask_the_time(link)
            if code == Code.UNAVAILABLE and len(link.address.endpoints) > 1:
                self._has_heard = False
        elif "seq" in reply:
            self._end_message(reply["seq"], reply)
        elif "tag" in reply:
            self._end_confirmation(reply["tag"], reply)
        else:  # it is about the whole connection
            for seq in self._sent:
                self._end_message(seq, reply)
            for tag in list(self._confirmations):
                self._end_confirmation(tag, reply)
            for login in self._unsent:
                self._hand_out(login, reply)
            self._unsent.clear()

    def _put_off(self, reply: Message) -> None:
        self._trouble = reply["message"]
        self._is_put_off = True
        self._patient_until = min(self._patient_until, local_now() + RETRY_SECONDS)

    def _become_a_new_sender(self) -> None:
        """The daemon has forgotten this one, as it does after an idle hour."""
        lost = {"error": Code.UNAVAILABLE, "message": "the daemon has lost this login"}
        for seq, sent in self._sent.items():
            if seq <= self._acknowledged:
                self._end_message(seq, lost)
            for attempt in list(sent.unanswered):
                self._queue_again(seq, attempt)
        self._sent.clear()
        self._sender = secrets.token_hex(12)
        self._seq = self._acknowledged = 0
        # Replies that are still on their way would be taken for the new sender's.
        self.link.move_on()
        self._awaits_pong = False
        self._must_resend = True

    def _take_out(self, seq: int, attempt: str) -> Login | None:
        """None if it was answered before."""
        sent = self._sent.get(seq)
        return None if sent is None else sent.unanswered.pop(attempt, None)

    def _queue_again(self, seq: int, attempt: str) -> None:
        login = self._take_out(seq, attempt)
        if login is None:
            return
        login.seq = 0
        if login.callers:
            self._unsent[login] = None
        else:
            del self._open[attempt]

    def _end_message(self, seq: int, reply: Message) -> None:
        for attempt in list(self._sent[seq].unanswered) if seq in self._sent else ():
            self._end_login(seq, attempt, reply)

    def _end_login(self, seq: int, attempt: str, reply: Message) -> None:
        if login := self._take_out(seq, attempt):
            self._hand_out(login, reply)

    def _hand_out(self, login: Login, reply: Message) -> None:
        del self._open[login.attempt]
        for caller in login.callers:
            self.answer(caller, reply)

    def _end_confirmation(self, tag: int, reply: Message) -> None:
        if confirmation := self._confirmations.pop(tag, None):
            self.answer(confirmation.caller, reply)
