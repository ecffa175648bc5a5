"""When to stop taking messages and commit.

A commit costs about the same for one row as for thousands, so rows wait for company:

1. An `end`, a badge, a deadline and a request commit at once. A ping does so only after rows of
   its own sender, and a read only if it asks about the visit of one of the rows.
2. Otherwise rows wait for about 0.1 s, if their messages say `may_wait` or there is a crowd.
3. While messages pour in, it goes on taking them for some milliseconds, unless somebody is waiting
   at a door. Among hundreds of sensors it keeps to a beat: see `Crowd`.

Waiting costs no row its window. Rows are dated when the last of them was taken, and once a deadline
has passed no more are added to those from before it.
"""

import math
import time
from collections.abc import Callable, Iterable

from fusiond.backend.clock import Clock
from fusiond.backend.senders import SenderId
from fusiond.limits import BRIEF_SHARE_BYTES, ROUND_READ_SECONDS
from fusiond.server.intake.intake import Intake
from fusiond.server.transport.sockets import Messages

# Observations are pouring in once either of these has arrived for one commit.
_LOADED_MESSAGES = 64
_LOADED_BYTES = 8 << 10
_MOST_VISITORS = 16  # more `end`s than this in one commit are bulk work too

_PATIENCE = 0.4  # of the sensors' delay
_LONGEST_TAKE_SECONDS = 0.02  # any longer, and the loop has stalled

_LULL_SECONDS = 0.001  # under load it gathers while messages come no further apart than this,
_GATHER_SECONDS = 0.025  # for this long at most,
_SECONDS_PER_POLICY = 0.002  # and for this much longer for each further policy with rows,
_MOST_FURTHER_SECONDS = 0.04  # since each has its own fixed cost in a commit
_LONG_GATHER_SECONDS = 0.1  # while nothing falls due, and there is a backlog to work off anyway
# A visitor also waits for the commit that is under way, so this is small while doors are in use.
_BRIEF_GATHER_SECONDS = 0.002
_DOORS_IN_USE_SECONDS = 10.0
_BEATS_FOR_A_COSTLY_COMMIT = 12
_READERS_SHARE = 0.1  # of the time, while observations are waiting

_COUNTED_SECONDS = 2.5
_FEWEST_IN_A_CROWD = 40
_BEAT_SECONDS_PER_SENDER = 25e-6
_LONGEST_BEAT_SECONDS = 0.012


class Crowd:
    """How many senders are at work just now.

    With a few, waking for each message costs nobody anything. With hundreds it would fill the
    core, and a beat of a few milliseconds lets each waking serve several.
    """

    def __init__(self) -> None:
        self.beat_seconds = 0.0  # the loop looks at its sockets no more often than this
        self._senders: set[SenderId] = set()
        self._next_count = -math.inf

    def add(self, senders: Iterable[SenderId]) -> None:
        self._senders.update(senders)
        self.beat_seconds = max(self.beat_seconds, self._beat_for_size())

    def count(self, now: float) -> None:
        """Call it several times a second. Only a whole count shows that a crowd has thinned."""
        if now >= self._next_count:
            self.beat_seconds = self._beat_for_size()
            self._senders.clear()
            self._next_count = now + _COUNTED_SECONDS

    def _beat_for_size(self) -> float:
        size = len(self._senders)
        if size < _FEWEST_IN_A_CROWD:
            return 0.0
        return min(size * _BEAT_SECONDS_PER_SENDER, _LONGEST_BEAT_SECONDS)


class Pacer:
    """Fills an intake from the sockets, and shares the loop's time with the readers."""

    def __init__(self, wait: Callable[[float], list[Messages]], crowd: Crowd, clock: Clock) -> None:
        """`wait` gives the sockets that have messages, within so many seconds."""
        self.began = 0.0  # when the last gathering took its first message, or gave up waiting
        self.backlogged = False  # whether it left observations waiting
        self.arrived = math.inf  # when the intake's last rows were taken, on the arrival clock
        self._wait = wait
        self._clock = clock
        self._crowd = crowd
        self._caught_up = False  # whether it found the sockets empty at some point
        self._next_commit = 0.0
        self._replied = -math.inf
        self._last_visitor = -math.inf
        self._further_seconds = 0.0
        self._due = 0.0
        self._first_taken = 0.0
        self._deadline = math.inf  # the next window's, on the arrival clock

    @property
    def doors_in_use(self) -> bool:
        return time.monotonic() - self._last_visitor < _DOORS_IN_USE_SECONDS

    def gather(self, intake: Intake, wait_seconds: float, deadline_seconds: float) -> None:
        """Wait this long for a first message, and take those that pour in behind it."""
        self._due = time.monotonic() + wait_seconds
        self._deadline = self._clock.now() + deadline_seconds
        self.arrived = math.inf
        if self.doors_in_use:
            intake.share_bytes = BRIEF_SHARE_BYTES
        self.take_next(intake, wait_seconds)
        self._first_taken = self.began
        self._caught_up = False
        while intake.messages and not intake.full:
            if not self._take(intake, self._more(intake)):
                break
        self.backlogged = _is_loaded(intake) and not self._caught_up

    def patience(self, intake: Intake, delay_seconds: float) -> float:
        """For how many more seconds its rows can do without their commit."""
        if not intake.observations or intake.full or intake.is_urgent:
            return 0.0
        if self.doors_in_use and intake.bytes >= BRIEF_SHARE_BYTES:
            return 0.0
        if not intake.may_wait and not self._crowd.beat_seconds:
            return 0.0
        return self._first_taken + _PATIENCE * delay_seconds - time.monotonic()

    def take_next(self, intake: Intake, wait_seconds: float) -> None:
        due = time.monotonic() + wait_seconds
        self._keep_the_beat()
        ready = self._wait(due - time.monotonic())
        self.began = time.monotonic()
        self._take(intake, ready)

    def _take(self, intake: Intake, ready: list[Messages]) -> bool:
        """Returns whether it took from any socket."""
        before = self._clock.now()
        if not ready or self.arrived < self._deadline <= before:
            return False
        observations = intake.observations
        for messages in ready:
            intake.take(messages)
        if intake.observations > observations:
            after = self._clock.now()
            # Rows that came during a stall must not be dated before it.
            self.arrived = before if after - before < _LONGEST_TAKE_SECONDS else after
        if intake.has_door_frames or 0 < intake.awaited <= _MOST_VISITORS:
            self._last_visitor = time.monotonic()
        return True

    def _keep_the_beat(self) -> None:
        beat = self._crowd.beat_seconds
        # A read follows the ack of a visit's last frame, and a look straight after would miss it.
        early = max(self.began + beat, self._replied + beat / 2) - time.monotonic()
        if early > 0 and not self.backlogged:
            time.sleep(early)

    def note_replies(self) -> None:
        self._replied = time.monotonic()

    def hold_next_commit(self, seconds: float, policies: int) -> None:
        """`seconds` is for a backend whose commits cost far more than their rows.

        `policies` is how many have rows in this commit, and so most likely in the next.
        """
        self._further_seconds = min((policies - 1) * _SECONDS_PER_POLICY, _MOST_FURTHER_SECONDS)
        if seconds:
            seconds = max(seconds, _BEATS_FOR_A_COSTLY_COMMIT * self._crowd.beat_seconds)
        self._next_commit = time.monotonic() + seconds

    def seconds_for_readers(self, spent_seconds: float) -> float:
        return spent_seconds * _READERS_SHARE if self.backlogged else ROUND_READ_SECONDS

    def _more(self, intake: Intake) -> list[Messages]:
        """The sockets to take from next. There are none once the time for that is up."""
        now = time.monotonic()
        early = self._next_commit - now
        loaded = _is_loaded(intake)
        if early > 0 and intake.observations:
            if loaded and (intake.filled_a_share or not self._crowd.beat_seconds):
                return self._wait(early)
            # One sleep costs less than waking for each message of a trickle.
            time.sleep(early)
            return self._wait(0)
        if 0 < intake.awaited <= _MOST_VISITORS:
            self._caught_up |= not intake.filled_a_share
            return []
        if not loaded or now - self.began > self._longest_gathering(now):
            return []
        ready = self._wait(0)
        if ready:
            return ready
        self._caught_up = True
        if self._crowd.beat_seconds and self.doors_in_use:
            return []
        return self._wait(_LULL_SECONDS)

    def _longest_gathering(self, now: float) -> float:
        if self.doors_in_use:
            return _BRIEF_GATHER_SECONDS
        if now < self._due and not self._caught_up:
            return _LONG_GATHER_SECONDS
        return _GATHER_SECONDS + self._further_seconds


def _is_loaded(intake: Intake) -> bool:
    return intake.observations >= _LOADED_MESSAGES or intake.bytes >= _LOADED_BYTES
