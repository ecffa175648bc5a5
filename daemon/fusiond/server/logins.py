"""Logins: a message carries all of one's scores, and is answered with its decision.

A login becomes ordinary rows, which are stored all together or not at all. Its answer is the next
decision on its attempt. That must never be somebody else's, and a retry must not count twice, so:

1. A message that is sent again has the same `seq`, and its rows are not taken again.
2. An attempt serves one login. While that waits, and while its decision is remembered, the same
   login gets the same answer, and any other is refused.
3. The exception is a second step: after `step_up`, a login of only matchers not yet heard.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend
from fusiond.errors import StoreError
from fusiond.keys import Key, Keyring, covers
from fusiond.limits import LOOK_BACK_SECONDS, MAX_RECENT_DECISIONS, MAX_WAITING_LOGINS
from fusiond.server.intake.intake import Intake
from fusiond.server.intake.replies import UNAVAILABLE
from fusiond.server.intake.wholes import Whole
from fusiond.server.protocol.logins import Login, Verify, expert_of, is_matcher, rows_of
from fusiond.server.protocol.messages import NO_POLICY, Peer, Refusal, Source
from fusiond.server.reading.decision_cache import Page
from fusiond.server.reading.read_replies import ReadReply
from fusiond.server.reading.readers import Readers, Reply
from fusiond_client.wire import MAX_ID_BYTES, MAX_LOGIN_FRAMES, Code

_USED = Refusal(
    Code.ATTEMPT_USED,
    "this attempt has had its login: use a new id, or after step_up send only what it needs",
)
_TOO_LATE = Refusal(Code.ATTEMPT_USED, "the time for this attempt's second step is over")
_OTHER_CLAIM = Refusal(Code.ATTEMPT_USED, "this attempt was begun under another claim or spelling")
_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode


class _Asker(NamedTuple):
    """One sending of a message."""

    peer: Peer
    seq: int
    tag: int | None
    received: float  # on the steady clock


@dataclass(slots=True)
class _Waiting:
    attempt: str
    claim: str
    matchers: set[str]
    digest: bytes | None  # of the login, unless its attempt is unique
    began: float
    askers: dict[Peer, _Asker] = field(default_factory=dict)

    def unheard_in(self, page: Page, row: int) -> set[str]:
        """If that decision is a `step_up`, those of this login's matchers that it lacks."""
        if page.records[row].reason != "step_up":
            return set()
        decisions = page.decisions
        frames = (decisions.count[row] + decisions.gated[row]).tolist()
        counts = zip(decisions.legend.experts, frames, strict=True)
        return self.matchers - {expert for expert, count in counts if count}


class Logins:
    """The loop calls `begin` before each commit, and `publish` or `abandon` after."""

    def __init__(
        self, backend: Backend, readers: Readers, keyring: Keyring, reply: Reply, clock: Clock
    ) -> None:
        self._backend = backend
        self._readers = readers
        self._keyring = keyring
        self._reply = reply
        self._clock = clock
        # Both by attempt, and oldest first.
        self._waiting: dict[str, _Waiting] = {}
        self._answered: OrderedDict[str, tuple[bytes, float]] = OrderedDict()  # digest, and when

    def begin(self, intake: Intake) -> None:
        """Add the rows of the round's new logins to it, and answer those judged before."""
        for peer, message, is_new in intake.logins:
            asker = _Asker(peer, message.seq, message.tag, self._clock.since_boot())
            if sum(login.frames for login in message.verify) > MAX_LOGIN_FRAMES:
                refusal = Refusal(Code.TOO_LARGE, f"there are over {MAX_LOGIN_FRAMES} frames")
                self._tell(asker, refusal.reply())
                continue
            wholes = list(self._wholes(message, asker, is_new))
            intake.add_wholes(Source(peer, message.sender), message.seq, wholes)

    def _wholes(self, message: Verify, asker: _Asker, is_new: bool) -> Iterator[Whole]:
        # A cluster knows a row again by its place, so that must not depend on what is refused.
        place = 0
        for login in message.verify:
            try:
                whole = self._begin_login(login, message.time, asker, is_new, place)
            except (Refusal, StoreError) as error:
                refusal = error if isinstance(error, Refusal) else UNAVAILABLE
                self._tell(asker, refusal.reply() | {"attempt": login.attempt})
            else:
                if whole is not None:
                    yield whole
            place += login.most_rows

    def _begin_login(
        self, login: Login, time: float, asker: _Asker, is_new: bool, place: int
    ) -> Whole | None:
        """Its rows, if they are to be stored."""
        attempt = login.attempt
        key = self._keyring.keys.get(asker.peer[0])
        _check_attempt(attempt, key)
        route = self._backend.routes.route_of(attempt)
        if route is None:
            raise Refusal(Code.BAD_VALUE, NO_POLICY)
        policy = route.policy
        if policy.window.kind == "sliding":
            raise Refusal(Code.BAD_VALUE, "a login cannot be judged by a sliding window")
        rows = rows_of(login, time, policy, key)
        scored = [row for row in rows if row.score is not None or row.posterior is not None]
        if not scored:
            raise Refusal(Code.MISSING_FIELD, "scores is empty: give at least one expert's")
        digest = None if login.unique else blake2b(_encode_sorted(login), digest_size=16).digest()

        if under_way := self._waiting.get(attempt):
            if under_way.digest != digest:
                raise _USED.copy()
            under_way.askers[asker.peer] = asker
            return None
        matchers = {expert_of(row, policy) for row in scored if is_matcher(row, policy)}
        waiting = _Waiting(attempt, login.claim, matchers, digest, asker.received)
        waiting.askers[asker.peer] = asker
        if earlier := self._readers.newest(attempt):
            unheard = waiting.unheard_in(*earlier)
            if not unheard or unheard != matchers:
                self._take_retry(waiting, *earlier, resent_from=None if is_new else time)
                return None
        if not is_new and len(self._waiting) >= MAX_WAITING_LOGINS:
            raise Refusal(Code.BUSY, "too many logins are waiting for their decisions")
        self._waiting[attempt] = waiting
        return Whole(rows, place, partial(self._settle, waiting)) if is_new else None

    def _take_retry(
        self, waiting: _Waiting, page: Page, row: int, resent_from: float | None
    ) -> None:
        """Rule 2, for an attempt that has this decision already."""
        record = page.records[row]
        if record.reason == "abandoned":
            raise _TOO_LATE.copy()
        digest, _ = self._answered.get(waiting.attempt, (None, 0.0))
        if digest is None and waiting.digest is not None and resent_from is not None:
            # Another node or an earlier run took this very message, and may have judged it.
            is_its_own = record.claim == waiting.claim and record.time >= resent_from
            if is_its_own and not self._reserve(waiting.attempt, waiting.matchers, waiting.digest):
                digest = waiting.digest
        if waiting.digest != digest:
            raise _USED.copy()
        if waiting.unheard_in(page, row):
            self._waiting[waiting.attempt] = waiting
        else:
            self._answer(page, {row: waiting})

    def _settle(self, waiting: _Waiting, refusal: Refusal | None) -> bool:
        """Takes what admission made of a login's rows, and returns whether to store them."""
        if refusal is None and waiting.digest is not None:
            refusal = self._reserve(waiting.attempt, waiting.matchers, waiting.digest)
        if refusal is not None:
            del self._waiting[waiting.attempt]
            self._refuse(waiting, refusal)
        return refusal is None

    def _reserve(self, attempt: str, matchers: set[str], digest: bytes) -> Refusal | None:
        """Rule 2 among a cluster's nodes, where two logins could begin at once."""
        try:
            for matcher in sorted(matchers):
                if not self._backend.hand_over(f"{attempt} {matcher}", -1, digest.hex()):
                    return _USED
        except StoreError:
            return UNAVAILABLE
        return None

    def publish(self, page: Page) -> None:
        if not self._waiting:
            return
        found = {}
        for row, attempt in enumerate(page.attempts):
            waiting = self._waiting.get(attempt)
            # What is abandoned was an earlier login's window.
            if waiting is None or page.records[row].reason == "abandoned":
                continue
            if not waiting.unheard_in(page, row):
                found[row] = self._waiting.pop(attempt)
        self._answer(page, found)

    def _answer(self, page: Page, by_row: dict[int, _Waiting]) -> None:
        rows_of_asker: defaultdict[_Asker, list[int]] = defaultdict(list)
        for row, waiting in by_row.items():
            record = page.records[row]
            # A sensor may have written to the same attempt.
            if record.outcome == "accept" and record.claim != waiting.claim:
                self._refuse(waiting, _OTHER_CLAIM)
                continue
            if waiting.digest is not None:
                self._answered[waiting.attempt] = waiting.digest, self._clock.since_boot()
                self._answered.move_to_end(waiting.attempt)
            for asker in waiting.askers.values():
                rows_of_asker[asker].append(row)
        for asker, rows in rows_of_asker.items():
            found = ReadReply(self._backend, self._clock, doors=None)
            found.add(page, rows)
            self._tell(asker, found.fields() | {"waited": found.began - asker.received})

    def abandon(self) -> None:
        """The commit failed. Whoever still wants an answer asks again."""
        self._waiting.clear()

    def tidy(self) -> None:
        oldest = self._clock.since_boot() - LOOK_BACK_SECONDS
        self._waiting = {a: own for a, own in self._waiting.items() if own.began > oldest}
        answered = self._answered
        while len(answered) > MAX_RECENT_DECISIONS or (
            answered and next(iter(answered.values()))[1] < oldest
        ):
            answered.popitem(last=False)

    def _refuse(self, waiting: _Waiting, refusal: Refusal) -> None:
        for asker in waiting.askers.values():
            self._tell(asker, refusal.reply() | {"attempt": waiting.attempt})

    def _tell(self, asker: _Asker, reply: dict[str, object]) -> None:
        key = asker.peer[0]
        if not key or key in self._keyring.keys:
            self._reply(asker.peer, reply | {"seq": asker.seq, "tag": asker.tag})


def _check_attempt(attempt: str, key: Key | None) -> None:
    if len(attempt) > MAX_ID_BYTES:
        raise Refusal(Code.TOO_LARGE, f"attempt is longer than {MAX_ID_BYTES} bytes")
    if key is not None and not (covers(key.write, attempt) and covers(key.read, attempt)):
        raise Refusal(Code.FORBIDDEN, "this key may not both write to and read that attempt")
