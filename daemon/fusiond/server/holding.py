"""Keeps messages back until a commit is needed anyway. It stands between the sockets and the loop.

A commit costs about the same for one row as for hundreds, and most of a door's frames decide
nothing. To hold a message is only to take it later, so it is as yet unchecked and unacknowledged.
These rules keep every decision and every read as it would have been:

1. A message is held only if it says `may_wait`, and its attempt is calm (calm.py). An `end` is held
   only while the window awaits another. Among many sensors, a row between two windows is held for
   a moment too (crowd.py), and counts as having arrived that much later.
2. Any other observation, any request but a ping or a read, and anything that falls due *releases*
   all that is held, ahead of itself. So no commit ever leaves a held row out.
3. So does a ping or a read from a connection with a held message, and a read that asks about the
   present visit of an attempt with one.
4. The commit is dated no later than the held rows were due, even if the loop has stalled.
5. A message that follows its expert's held `end` goes in the next commit. Rows of one instant count
   as one person's, and these may be the next person's.
6. An `end` waits while another sensor of its expert may be keeping frames (permits.py). That sensor
   is told to send them, and answers with a ping.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import chain

from fusiond import limits
from fusiond.backend.clock import Clock
from fusiond.keys import Keyring
from fusiond.server.calm import Calms
from fusiond.server.crowd import Crowd
from fusiond.server.glance import Glance, PatientRows, glance_at
from fusiond.server.messages import Peer
from fusiond.server.permits import Permits
from fusiond.server.sockets import REMOVED, Messages

_Message = tuple[Peer, bytes]

_JUST_BEFORE_SECONDS = 0.001
_RECALL_SECONDS = 0.4  # for a sensor to answer, after which it counts as lost


class Holding:
    """Each round calls `wait` for its messages, `release` if something is due, and `finish`."""

    def __init__(
        self,
        wait: Callable[[float], list[Messages]],
        recall: Callable[[Peer], None],
        calms: Calms,
        permits: Permits,
        crowd: Crowd,
        keyring: Keyring,
        clock: Clock,
    ) -> None:
        self._permits = permits
        self.due = math.inf  # when the held messages must be in, on the arrival clock
        self._wait = wait
        self._recall = recall
        self._calms = calms
        self._crowd = crowd
        self._keyring = keyring
        self._clock = clock

        self._held: list[_Message] = []
        self._held_bytes = 0
        self._held_peers: set[Peer] = set()
        self._held_rows: Counter[str] = Counter()  # by attempt
        self._held_ends: defaultdict[str, set[str]] = defaultdict(set)  # experts, by attempt

        self._passing: deque[_Message] = deque()  # on their way to the intake
        self._next_round: deque[_Message] = deque()  # rule 5
        self._committing = False
        self._round_is_over = False

        # Rule 6: the messages from each `end` on, and who has yet to answer.
        self._parked: list[_Message] = []
        self._parked_bytes = 0
        self._parked_peers: set[Peer] = set()
        self._recalled: set[Peer] = set()
        self._recall_ends = math.inf

    @property
    def holds_rows(self) -> bool:
        return bool(self._held)

    @property
    def is_empty(self) -> bool:
        """Whether all that was taken from the sockets has been passed on."""
        return not (self._held or self._passing or self._next_round or self._parked)

    @property
    def is_recalling(self) -> bool:
        return bool(self._parked)

    def wait(self, seconds: float) -> list[Messages]:
        """As `Sockets.wait`, without the messages that are held."""
        if self._round_is_over:
            return []
        if self._passing or self._next_round:
            seconds = 0.0
        ready = self._wait(min(seconds, min(self.due, self._recall_ends) - self._clock.now()))
        now = self._clock.now()
        if now >= self.due:
            # What is on the sockets may have come later, and must not share their date.
            self._round_is_over = True
            self.release()
            return []
        if now >= self._recall_ends:
            self._unpark()
        if not ready and (self._passing or self._next_round):
            ready = [iter(())]
        return [chain.from_iterable(self._sifted(messages)) for messages in ready]

    def release(self) -> None:
        self._committing = True
        self._passing += self._held
        self._held = []

    def remainder(self) -> Iterator[Messages]:
        """Once gathering is over: what has been released, and not yet taken."""
        while self._passing:
            yield self._pass_on()

    def finish(self) -> None:
        self._round_is_over = False
        if self._committing and not self._passing:
            self._committing = False
            self.due = math.inf
            self._held_bytes = 0
            self._held_peers.clear()
            self._held_rows.clear()
            self._held_ends.clear()
            self._permits.forget_requests()

    def _sifted(self, messages: Messages) -> Iterator[Messages]:
        """The intake may stop at any message, so each is put in a queue before it is yielded."""
        for _ in range(limits.SHARE_MESSAGES):
            yield self._pass_on()
            if self._round_is_over:
                return
            if self._next_round:
                self._place(self._next_round.popleft())
                continue
            message = next(messages, None)
            if message is None:
                return
            glance = self._place(message)
            if glance.is_urgent and not (self._permits or self._held_ends or self._parked):
                # No rule applies to the rest, so bulk work pays for one glance in each share.
                yield chain(self._pass_on(), messages)
                return
        yield self._pass_on()

    def _pass_on(self) -> Messages:
        while self._passing:
            peer, frame = self._passing.popleft()
            if peer[0] and peer[0] not in self._keyring.keys:
                peer = REMOVED, peer[1]
            yield peer, frame

    def _place(self, message: _Message) -> Glance:
        peer, frame = message
        glance = glance_at(frame)
        if peer in self._recalled and glance.ping is not None and glance.expert is None:
            self._recalled.remove(peer)
            if not self._recalled:
                self._recall_ends = self._clock.now()
        if peer in self._parked_peers or self._recalls(peer, glance):
            self._park(message)
        elif glance.ping is not None or glance.read is not None:
            if self._asks_about_held_rows(peer, glance):
                self.release()
            self._passing.append(message)
        elif self._follows_a_held_end(glance):
            self.release()
            self._next_round.appendleft(message)
            self._round_is_over = True
        elif not self._hold(message, glance.patient_rows()):
            self.release()
            self._passing.append(message)
        return glance

    def _asks_about_held_rows(self, peer: Peer, glance: Glance) -> bool:
        if peer in self._held_peers:
            return True
        read = glance.read
        return read is not None and read.ticket is not None and read.attempt in self._held_rows

    def _follows_a_held_end(self, glance: Glance) -> bool:
        if not any(glance.expert in experts for experts in self._held_ends.values()):
            return False
        attempts = glance.attempts_among(self._held_ends)
        return any(glance.expert in self._held_ends[attempt] for attempt in attempts)

    def _hold(self, message: _Message, rows: PatientRows | None) -> bool:
        """Rule 1. Returns whether the message is now held."""
        if rows is None:
            return False
        peer, frame = message
        now = self._clock.now()
        self._permits.request(peer, rows, now)
        if self._committing or len(self._held) >= limits.MAX_HELD_MESSAGES:
            return False
        if self._held_bytes + len(frame) > limits.MAX_HELD_BYTES:
            return False
        due = self._hold_until(peer[0], rows, now)
        if due <= now:
            return False
        self.due = min(self.due, due)
        self._held.append(message)
        self._held_bytes += len(frame)
        self._held_peers.add(peer)
        self._held_rows[rows.attempt] += rows.count
        return True

    def _hold_until(self, key: str, rows: PatientRows, now: float) -> float:
        """`now` if they cannot be held."""
        calm = self._calms.of(key, rows.expert, rows.attempt)
        if calm is None:
            patience = self._crowd.patience_seconds
            if rows.ends or not patience or rows.count > 1:
                return now
            between = self._calms.is_between_windows(key, rows.expert, rows.attempt)
            return now + patience if between else now
        if self._held_rows[rows.attempt] + rows.count > calm.room:
            return now
        seconds = calm.hold_seconds(age=self._clock.wall() - rows.captured)
        due = min(now + seconds, calm.until - _JUST_BEFORE_SECONDS)
        if due > now and rows.ends and calm.unended is not None:
            if calm.unended <= {rows.expert, *self._held_ends.get(rows.attempt, ())}:
                return now
            self._held_ends[rows.attempt].add(rows.expert)
        return due

    def _recalls(self, peer: Peer, glance: Glance) -> bool:
        """Rule 6. Returns whether this message has to wait for other sensors."""
        if not self._permits or glance.expert is None or not glance.may_end:
            return False
        holders = self._permits.end(peer, glance)
        # A parked sensor has sent its own `end`, and all that it kept along with that.
        holders -= self._parked_peers
        for holder in holders:
            self._recall(holder)
        self._recalled |= holders
        self._recalled.discard(peer)
        if holders and not self._parked:
            self._recall_ends = self._clock.now() + _RECALL_SECONDS
        return bool(holders)

    def _park(self, message: _Message) -> None:
        peer, frame = message
        self._parked.append(message)
        self._parked_peers.add(peer)
        self._parked_bytes += len(frame) + limits.RATE_BYTES_PER_MESSAGE
        if self._parked_bytes > limits.ROUND_BYTES:
            self._unpark()

    def _unpark(self) -> None:
        self._next_round.extendleft(reversed(self._parked))
        self._parked = []
        self._parked_bytes = 0
        self._parked_peers.clear()
        self._recalled.clear()
        self._recall_ends = math.inf
