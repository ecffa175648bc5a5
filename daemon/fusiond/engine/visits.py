"""Who is at the door. This is the one definition of a visit.

Sensors at a door share no id for a visit. They send what they see, under the door's name, for as
long as they see it. `Follower` reads an attempt's rows one at a time, in the order of their
arrival, and goes by when each was captured. So it makes no difference how they were batched.

1. A row shows a *newcomer* if it follows a pause of `window.seconds`, is a swipe, has another
   claim, has another leader with a good score, or follows its expert's `end`. So do poor frames
   that follow good ones, once they have gone on for long enough.
2. A newcomer cuts the open window short, and gets the next one at once. What was captured of the
   person before is ignored there.
3. A visit has one accept, and no window after that. After a reject its next window waits for the
   cooldown. After an undecided one it does not.
4. Somebody who is seen again within `window.seconds` goes on with their visit. While they stand
   beside the newcomer, their frames are ignored, so that one of the two can be judged.
5. While the latest frames are poor, it is *in doubt* who is there, and no accept counts. Nor
   does one for a newcomer whom only a frame or two set apart.
6. Under a model of two steps, a window waits only for the first experts until a later one scores.
   If it steps up, it stays open with its rows. Whatever the later experts then send joins it, and
   whatever the first ones send is ignored, unless it shows a newcomer, who starts from nothing.

signs.py tells what a row shows, and presence.py what is remembered.
"""

from collections.abc import Sequence
from enum import Enum, auto

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import ACCEPT, OUTCOME_OF, REJECT, Reason
from fusiond.engine.presence import (
    ASKED,
    FIRST,
    GONE,
    IN_DOUBT,
    LONG_AGO,
    NO_ACCEPT,
    NOBODY,
    ROUNDING,
    SECOND,
    SILENCE,
    UNNAMED,
    WHOLE,
    Presence,
    Row,
    bits_at,
    bits_of,
)
from fusiond.engine.signs import ELSEWHOSE, SAME, Sign, Signs, may_show
from fusiond.engine.windows import Closing
from fusiond.fusion.moments import BESIDE_A_FRAME, BESIDE_A_TAKE, SAME_MOMENT, UNBROKEN
from fusiond.fusion.rows import DOUBTED, IGNORED, REPEATED
from fusiond.fusion.sightings import ASIDE, EMPTY, GATED, GOOD, SHADOW, SWIPE
from fusiond.policy.schema import Policy

# Poor frames add to the doubt by the time that they cover, but a few cannot fill it however slow.
_MOST_DOUBT_OF_A_FRAME = 125_000
_FRAMES_OF_PROOF = 3
_LAPSES_OF_NOISE = 2
# A matcher's poor frames count only once its good ones have been in the majority. The balance of
# the two is kept within these bounds, so that old frames are outweighed.
LOWEST_BALANCE = -3
_HIGHEST_BALANCE = 9


class Turn(Enum):
    """What is to happen to the attempt's window before it takes more rows."""

    GO_ON = auto()
    OPEN = auto()
    RESUME = auto()  # its second step begins
    CLOSE = auto()  # its span of capture time is over
    CUT_SHORT = auto()


def awaited_at_each_step(policy: Policy) -> list[Bools]:
    """The experts whose `end` a window waits for."""
    return [policy.ends_awaited, policy.ends_awaited & ~policy.later, policy.later, policy.later]


class Follower:
    """Applies the rules at the top of this file, under one policy."""

    def __init__(self, policy: Policy) -> None:
        window = policy.window
        self._length = round(window.seconds * 1e6)
        self._cooldown = round(window.cooldown_seconds * 1e6)
        self._step_up_wait = round(window.step_up_seconds * 1e6)
        self._max_age = round(window.max_age_seconds * 1e6)
        # After its last row, a presence is kept until a held-up frame could only be a newcomer's.
        self.patience = self._length + self._max_age
        self._signs = Signs(policy)
        self._has_posteriors = policy.task.needs_posteriors
        self.awaited = bits_of(policy.ends_awaited)
        self._later = bits_of(policy.later)
        self._liveness = bits_of(policy.has_role["liveness"])

    def turn(self, at: Presence, row: Row, is_open: bool) -> Turn:
        """Call it for the first row of each `take`. Once a window is closed, call it again."""
        sign = self._signs.of(at, row, is_open)
        if sign is ELSEWHOSE or (row.kind == EMPTY and not is_open):
            return Turn.GO_ON
        if is_open:
            if self._is_past_span(at, row):
                return Turn.CLOSE
            if self._resumes(at, row):
                at.step = SECOND
                at.window_began = row.captured
                at.unended = self._later
                return Turn.RESUME
            return Turn.GO_ON if sign is SAME else Turn.CUT_SHORT
        if sign is SAME:
            return self._open_again(at, row)
        excused = self._excused(at, row)
        visit_before = at.visit
        had_ended = row.expert in at.ends
        self._begin(at, row, sign)
        is_other_visit = at.visit != visit_before
        # A sensor that said `end` and began again may be waiting for an answer.
        is_asking = sign is Sign.AFTER_END or (had_ended and is_other_visit)
        opens = at.accept == NO_ACCEPT or is_asking
        # Somebody who comes back gets no window, but the one between has gone all the same.
        if opens or is_other_visit:
            at.first_window = row.number
        return self._open(at, row, excused) if opens else Turn.GO_ON

    def take(
        self,
        at: Presence,
        rows: Sequence[Row],
        first: int,
        room: int,
        due: int | None,
        fates: dict[int, int],
    ) -> int:
        """Take rows from `first` on, for as long as none needs a `turn`. Returns where it stopped.

        `due` is that of the open window, which overflows with more rows than it has `room` for.
        Each row's bits are added to `fates`, by its number.

        An early look may decide that window among these rows, unknown to this. So it stops at
        every row that would be read otherwise with the window closed.
        """
        is_open = due is not None
        repeated = REPEATED if is_open and at.accept != NO_ACCEPT else 0
        place = first
        stop = min(len(rows), first + max(room, 0) + 1) if is_open else len(rows)
        while place < stop:
            row = rows[place]
            sign = self._signs.of(at, row, is_open)
            if place > first and self._needs_a_turn(at, row, sign, due, rows[place - 1]):
                break
            place += 1
            was_awaiting = at.unended
            fate = repeated
            if sign is ELSEWHOSE:
                fate |= IGNORED
                _note_company(at, row)
                _note_stream(at, row)
            else:
                if is_open and at.step:
                    fate |= self._note_step(at, row)
                self._note(at, row, is_open)
            if at.doubt >= IN_DOUBT or at.unproven:
                fate |= DOUBTED
            if fate and is_open:
                fates[row.number] = fate
            if is_open and was_awaiting and not at.unended:
                break
        at.kept_until = max(at.kept_until, rows[place - 1].arrived + self.patience)
        return place

    def catch_up(self, rows: Sequence[Row]) -> Presence:
        """On the rows of an attempt's first window, which is still open."""
        at = Presence()
        self.turn(at, rows[0], is_open=False)
        for row in rows:
            self._note(at, row, is_open=True)
        at.kept_until = rows[-1].arrived + self.patience
        return at

    def decided(self, at: Presence, window: int, reason: int, time: int, how: Closing) -> None:
        outcome = OUTCOME_OF[reason]
        span_ends = at.window_began + self._length
        finished = at.last_row if how is Closing.BY_ENDS else span_ends
        at.was_undecided = False
        at.kept_until = max(at.kept_until, time + self.patience)
        if reason == Reason.STEP_UP:
            at.step = ASKED
            at.asked_until = finished + self._step_up_wait
        elif outcome == ACCEPT:
            at.accept = window
            if how is Closing.BY_TIME:
                at.awaited_until = span_ends
        elif outcome == REJECT or reason == Reason.OVERFLOW:
            at.next_window = finished + self._cooldown
        else:
            at.was_undecided = True
            # A slow sensor's row may be just what the window lacked, whenever it was captured.
            at.next_window = LONG_AGO if how is Closing.BY_TIME else finished + ROUNDING

    def voided(self, at: Presence) -> None:
        """Its window was closed from outside. The rest of its rows must not decide on their own."""
        at.next_window = at.window_began + self._length + self._cooldown

    def take_back(self, at: Presence, window: int) -> None:
        """That window's accept opened no door, so its visit may have another."""
        if at.earlier_accept == window:
            at.earlier_accept = NO_ACCEPT
        elif at.accept == window:
            at.accept = NO_ACCEPT
            at.next_window = at.last_row + self._cooldown

    def _needs_a_turn(
        self, at: Presence, row: Row, sign: Sign, due: int | None, before: Row
    ) -> bool:
        # With no window open, the presence may have lapsed meanwhile.
        if row.arrived >= (before.arrived + self.patience if due is None else due):
            return True
        if sign is not SAME:
            return sign is not ELSEWHOSE
        if due is None:
            return self._may_open_again(at, row)
        return (
            self._is_past_span(at, row)
            or self._resumes(at, row)
            or row.captured - at.last_row >= SILENCE
            or row.kind == SWIPE
            or (row.end and at.doubt > 0)
        )

    def _is_past_span(self, at: Presence, row: Row) -> bool:
        ends = at.asked_until if at.step == ASKED else at.window_began + self._length
        return row.captured >= ends

    def _resumes(self, at: Presence, row: Row) -> bool:
        return at.step == ASKED and row.kind != EMPTY and bool(self._later >> row.expert & 1)

    def _note_step(self, at: Presence, row: Row) -> int:
        """Rule 6. Returns the row's fate."""
        is_later = self._later >> row.expert & 1
        if at.step != FIRST:
            return 0 if is_later or row.kind == SHADOW else IGNORED
        if is_later:
            at.step = WHOLE
            at.unended |= self._later
        return 0

    def _may_open_again(self, at: Presence, row: Row) -> bool:
        """Rule 3."""
        return at.accept == NO_ACCEPT and row.captured >= at.next_window and row.kind < SHADOW

    def _open_again(self, at: Presence, row: Row) -> Turn:
        if not self._may_open_again(at, row):
            return Turn.GO_ON
        # For somebody who is still waiting, that nothing could be decided is still the answer.
        if not at.was_undecided or row.captured - at.last_row >= SILENCE:
            at.first_window = row.number
        if not at.was_undecided:
            self._leave_cooldown(at, row)
        return self._open(at, row, excused=0)

    def _leave_cooldown(self, at: Presence, row: Row) -> None:
        """The next try may have begun during it."""
        at.unproven = max(at.unproven, _frames_owed(at, row))
        if row.expert in at.ends:
            return
        # A sensor that had the last word on the rejected try is still to give its verdict on this
        # one. The next verdict of a sensor that speaks first is on somebody else.
        rejected_at = at.next_window - self._cooldown
        at.ends = {expert: time for expert, time in at.ends.items() if time != rejected_at}

    def _open(self, at: Presence, row: Row, excused: int) -> Turn:
        at.window_began = row.captured
        at.step = FIRST if self._later else WHOLE
        at.excused = excused & ~self._later
        at.unended = self.awaited & ~excused & ~self._later
        return Turn.OPEN

    def _excused(self, at: Presence, row: Row) -> int:
        """A sensor with nothing to say may send its `end` a moment before the others begin."""
        if row.captured - at.last_row < SILENCE:
            return 0
        others = (e for e, time in at.ends.items() if abs(row.captured - time) <= UNBROKEN)
        return bits_at(expert for expert in others if expert != row.expert)

    def _begin(self, at: Presence, row: Row, sign: Sign) -> None:
        """Rules 2 and 4."""
        captured = row.captured
        was_claimed = row.claim in (NOBODY, row.leader)
        goes_on = (
            row.kind == GOOD
            and row.leader == at.person != UNNAMED
            and captured - max(at.last_shown, at.awaited_until) < self._length
        )
        if was_claimed and goes_on:
            visit, accept = at.visit, at.accept
        elif (
            was_claimed and self._signs.is_back(at, row) and (row.leader != UNNAMED or not at.ends)
        ):
            visit, accept = at.earlier_visit, at.earlier_accept
        else:
            visit = at.visit if sign is Sign.RECOGNISED else row.number
            accept = NO_ACCEPT
        if at.witnesses and visit != at.visit:
            at.earlier_visit = at.visit
            at.earlier_person = at.person
            at.earlier_accept = at.accept
            at.earlier_shown = at.last_shown
        if row.kind == SWIPE:
            at.ignored_before = max(at.ignored_before, captured - SAME_MOMENT)
            if row.claim == at.earlier_person:
                at.earlier_person = NOBODY
        else:
            # A slow verdict on the person before may have been captured just after their frames.
            trailing = min((captured - at.last_frame) // 2, SAME_MOMENT)
            at.ignored_before = min(at.last_frame + max(trailing, ROUNDING), captured - ROUNDING)
        if at.last_row != LONG_AGO:
            at.streams_ignored_before = captured - BESIDE_A_FRAME
        at.owing = self._liveness & ~bits_at(at.ends)
        at.owed_before = min(at.last_frame + BESIDE_A_TAKE, captured - BESIDE_A_FRAME)
        if sign in (Sign.OTHER_LEADER, Sign.RECOGNISED):
            at.unproven = _FRAMES_OF_PROOF
        else:
            at.unproven = _frames_owed(at, row) if sign is Sign.AFTER_END else 0
        at.balance = at.doubt = at.lapses = 0
        at.visit = visit
        at.accept = accept
        if accept == NO_ACCEPT:
            at.began = captured
        at.last_row = captured
        at.person = at.claim = at.poor_leader = NOBODY
        at.witnesses = at.doubters = 0
        at.last_frame = at.last_shown = at.awaited_until = at.next_window = LONG_AGO
        at.ends = {}

    def _note(self, at: Presence, row: Row, is_open: bool) -> None:
        kind = row.kind
        captured = row.captured
        if kind == ASIDE or row.end:
            _note_stream(at, row)
        if kind <= ASIDE:
            if row.claim:
                self._note_claim(at, row)
            if kind <= GATED:
                self._note_frame(at, row)
            if kind <= GATED and captured > at.last_frame:
                at.last_frame = captured
            if captured > at.last_row:
                at.last_row = captured
            if at.earlier_person and captured - at.earlier_shown >= self._length:
                at.earlier_person = NOBODY
            if at.ends and captured > at.ends.get(row.expert, captured) + ROUNDING:
                del at.ends[row.expert]
        if row.end:
            at.unended &= ~(1 << row.expert)
            if kind != SWIPE:
                at.ends[row.expert] = captured
            # With its `end`, a sensor vouches that all of its frames were of one person.
            if is_open and at.doubt and (at.witnesses | at.doubters) >> row.expert & 1:
                at.doubt = 0

    def _note_claim(self, at: Presence, row: Row) -> None:
        if at.claim and row.claim != at.claim:
            at.doubt = GONE
            return
        at.claim = at.person = row.claim
        at.claimed_at = row.captured

    def _note_frame(self, at: Presence, row: Row) -> None:
        """Rule 5."""
        expert = 1 << row.expert
        shows = row.kind == GOOD and (row.leader == at.person or may_show(at, row))
        # Every posterior has a leader, and the first frame's is often wrong.
        is_outvoted = self._has_posteriors and at.balance < 0 and not at.claim
        if (
            not shows
            and row.kind == GOOD
            and is_outvoted
            and row.captured - at.began < 2 * UNBROKEN
        ):
            shows = True
            at.person = NOBODY
            at.balance = 0
        # A posterior with another leader begins no visit, so it has to prove this one.
        if at.unproven and (shows or (row.kind == GOOD and self._has_posteriors)):
            at.unproven -= 1
        if shows:
            if at.person in (NOBODY, UNNAMED):
                at.person = row.leader
            if row.captured > at.last_shown:
                at.last_shown = row.captured
            if at.balance < _HIGHEST_BALANCE:
                at.balance += 1
            if at.balance > 0:
                at.witnesses |= expert
                at.lapses += at.doubt > 0
                at.doubt = 0
            return
        if row.kind != GATED:
            at.doubters |= expert
            at.poor_leader = row.leader
            at.balance = max(at.balance - 1, LOWEST_BALANCE)
        if at.witnesses & expert and row.captured > at.last_frame:
            is_telling = row.kind == GOOD or row.captured - at.last_row >= SILENCE
            most = IN_DOUBT if is_telling else _MOST_DOUBT_OF_A_FRAME
            covered = min(row.captured - at.last_frame, most)
            # From a matcher that keeps losing and finding them, a poor frame says less.
            if at.lapses >= _LAPSES_OF_NOISE and not is_telling:
                covered //= 2
            at.doubt = min(at.doubt + covered, GONE)


def _frames_owed(at: Presence, row: Row) -> int:
    """A window that opens in mid-stream lacks the poor frames that would outweigh a lucky one."""
    if row.kind != GOOD or row.captured - at.last_frame > UNBROKEN or at.balance > 0:
        return 0
    return min(1 - at.balance, _FRAMES_OF_PROOF)


def _note_company(at: Presence, row: Row) -> None:
    if row.kind != GOOD or row.captured < at.ignored_before:
        return
    if row.leader == at.earlier_person:
        at.earlier_shown = max(at.earlier_shown, row.captured)
    else:
        at.crowded_at = row.captured


def _note_stream(at: Presence, row: Row) -> None:
    if row.end:
        at.streaming &= ~(1 << row.expert)
    elif row.kind == ASIDE:
        at.streaming |= 1 << row.expert
