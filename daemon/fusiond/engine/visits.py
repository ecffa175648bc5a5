"""Who is at the door. This is the one definition of a visit.

Sensors at a door share no id for a visit. They send what they see, under the door's name, for as
long as they see it. `Follower` reads an attempt's rows one at a time, in the order of their
arrival, and goes by when each was captured. So it makes no difference how they were batched.

1. A row shows a *newcomer* if it follows a pause of `window.seconds`, is a swipe, has another
   claim, has another leader with a good score, or follows its expert's `end`. So do poor frames
   that follow good ones, after a silence or once they have gone on for long enough.
2. A newcomer cuts the open window short, and gets the next one at once. What was captured of the
   person before is ignored there.
3. A visit has one accept, and no window after that. After a reject its next window waits for the
   cooldown. After an undecided one it does not.
4. Somebody who is seen again within `window.seconds` goes on with their visit. While they stand
   beside the newcomer, their frames are ignored, so that one of the two can be judged.
5. While the latest frames are poor, it is *in doubt* who is there, and no accept counts.
6. Under a model of two steps, a window waits only for the first experts until a later one scores.
   If it steps up, it stays open with its rows. Whatever the later experts then send joins it, and
   whatever the first ones send is ignored, unless it shows a newcomer, who starts from nothing.

Times are whole microseconds, and people are digests.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct, field

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import ACCEPT, OUTCOME_OF, REJECT, Reason
from fusiond.engine.windows import Closing
from fusiond.fusion.moments import SAME_MOMENT
from fusiond.fusion.rows import DOUBTED, IGNORED, REPEATED
from fusiond.fusion.sightings import ASIDE, EMPTY, GATED, GOOD, POOR, SHADOW, SWIPE
from fusiond.policy.schema import Policy
from fusiond_client.names import name_key

LONG_AGO = -(1 << 62)
NOBODY = 0
UNNAMED = 1  # whom a matcher that gives no name is scoring
NO_ACCEPT = -1
# How far a window has got: it waits for every expert, for the first ones, for the second step to
# begin, or for that to end.
WHOLE, FIRST, ASKED, SECOND = range(4)

_ROUNDING = 10  # of a capture time
_UNBROKEN = 250_000  # nobody can take another's place within this
_SILENCE = 1_000_000  # after this long with no row, anybody may have
# Poor frames add to the doubt by the time that they cover, but a few cannot fill it however slow.
_MOST_DOUBT_OF_A_FRAME = 100_000
_IN_DOUBT = 250_000
_GONE = 450_000
# A matcher's poor frames count only once its good ones have been in the majority. The balance of
# the two is kept within these bounds, so that old frames are outweighed.
_LOWEST_BALANCE = -3
_HIGHEST_BALANCE = 9


@lru_cache(1 << 16)
def person_digest(name: str | None) -> int:
    """Stands for a person in marks, which are stored beside other people's rows."""
    if name is None:
        return NOBODY
    return spelling_digest(name_key(name))


def spelling_digest(name: str) -> int:
    """Of this very spelling, as older stores hold it."""
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest()) + UNNAMED + 1


class Row(Struct, gc=False):
    """See `Sightings`."""

    number: int
    arrived: int
    captured: int
    expert: int
    kind: int
    claim: int
    leader: int
    runner_up: int
    end: bool


class Presence(Struct, array_like=True, gc=False):
    """All that is remembered of one attempt. It is stored as a list, so add fields at the end."""

    visit: int = 0  # the number of its first window
    person: int = NOBODY  # who was claimed, or else first shown
    accept: int = NO_ACCEPT  # the number of the window that accepted them
    began: int = LONG_AGO
    ignored_before: int = LONG_AGO
    claim: int = NOBODY
    claimed_at: int = LONG_AGO

    last_row: int = LONG_AGO
    last_frame: int = LONG_AGO
    last_shown: int = LONG_AGO
    awaited_until: int = LONG_AGO  # whoever is accepted at a deadline may have waited for it
    ends: dict[int, int] = field(default_factory=dict)  # by expert

    # Experts are bits.
    witnesses: int = 0  # those that have shown the person
    doubters: int = 0  # those that have sent a poor frame
    poor_leader: int = NOBODY  # of the last such frame
    balance: int = 0
    doubt: int = 0

    first_window: int = 0  # decisions of earlier windows are not about whoever is there now
    window_began: int = LONG_AGO
    unended: int = 0  # the experts that the window waits for
    excused: int = 0  # those that had ended before it opened
    next_window: int = LONG_AGO
    was_undecided: bool = False

    # Whoever was shown before this visit.
    earlier_visit: int = 0
    earlier_person: int = NOBODY
    earlier_accept: int = NO_ACCEPT
    earlier_shown: int = LONG_AGO

    # On the arrival clock.
    rows_expected_until: int = LONG_AGO
    accept_matters_until: int = LONG_AGO

    step: int = WHOLE  # of its open window
    asked_until: int = LONG_AGO

    @property
    def kept_until(self) -> int:
        """From then on, nothing that is remembered here can make a difference."""
        return max(self.rows_expected_until, self.accept_matters_until)

    @property
    def in_doubt(self) -> bool:
        return self.doubt >= _IN_DOUBT

    def forget_person(self, person: int) -> None:
        for name in ("person", "claim", "poor_leader", "earlier_person"):
            if getattr(self, name) == person:
                setattr(self, name, NOBODY)


class Turn(Enum):
    """What is to happen to the attempt's window before it takes more rows."""

    GO_ON = auto()
    OPEN = auto()
    RESUME = auto()  # its second step begins
    CLOSE = auto()  # its span of capture time is over
    CUT_SHORT = auto()


class _Sign(Enum):
    """What a row says of who is there."""

    SAME = auto()
    ELSEWHOSE = auto()
    NEWCOMER = auto()
    AFTER_END = auto()  # a newcomer, by the sensor's own word
    RECOGNISED = auto()  # a newcomer, or else somebody whose earlier frames were all poor


# Looking these up in their class would take a tenth of the time that a row costs.
_SAME = _Sign.SAME
_ELSEWHOSE = _Sign.ELSEWHOSE


def awaited_at_each_step(policy: Policy) -> list[Bools]:
    """The experts whose `end` a window waits for."""
    return [policy.ends_awaited, policy.ends_awaited & ~policy.later, policy.later, policy.later]


def _bits(experts: Bools) -> int:
    return sum(1 << int(expert) for expert in experts.nonzero()[0])


class Follower:
    """Applies the rules at the top of this file, under one policy."""

    def __init__(self, policy: Policy) -> None:
        window = policy.window
        self._length = round(window.seconds * 1e6)
        self._cooldown = round(window.cooldown_seconds * 1e6)
        self._step_up_wait = round(window.step_up_seconds * 1e6)
        self._max_age = round(window.max_age_seconds * 1e6)
        self._least_patience = min(self._cooldown + _UNBROKEN, self._length + self._max_age)
        self._has_lists = policy.task.needs_lists
        self._has_posteriors = policy.task.needs_posteriors
        self.awaited = _bits(policy.ends_awaited)
        self._later = _bits(policy.later)

    def turn(self, at: Presence, row: Row, is_open: bool) -> Turn:
        """Call it for the first row of each `take`. Once a window is closed, call it again."""
        sign = self._sign(at, row, is_open)
        if sign is _ELSEWHOSE or (row.kind == EMPTY and not is_open):
            return Turn.GO_ON
        if is_open:
            if self._is_past_span(at, row):
                return Turn.CLOSE
            if self._resumes(at, row):
                at.step = SECOND
                at.window_began = row.captured
                at.unended = self._later
                return Turn.RESUME
            return Turn.GO_ON if sign is _SAME else Turn.CUT_SHORT
        if sign is _SAME:
            return self._open_again(at, row)
        excused = self._excused(at, row)
        self._begin(at, row, sign)
        # A sensor that said `end` and began again may be waiting for an answer.
        if at.accept != NO_ACCEPT and sign is not _Sign.AFTER_END:
            return Turn.GO_ON
        at.first_window = row.number
        return self._open(at, row, excused)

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
            sign = self._sign(at, row, is_open)
            if place > first and self._needs_a_turn(at, row, sign, due, rows[place - 1]):
                break
            place += 1
            was_awaiting = at.unended
            fate = repeated
            if sign is _ELSEWHOSE:
                fate |= IGNORED
                if row.leader == at.earlier_person and row.kind == GOOD:
                    at.earlier_shown = max(at.earlier_shown, row.captured)
            else:
                if is_open and at.step:
                    fate |= self._note_step(at, row)
                self._note(at, row, is_open)
            if at.doubt >= _IN_DOUBT:
                fate |= DOUBTED
            if fate and is_open:
                fates[row.number] = fate
            if is_open and was_awaiting and not at.unended:
                break
        # Once every sensor has finished, no frame of theirs can still be on its way.
        patience = self._length + self._max_age if at.unended else self._least_patience
        at.rows_expected_until = rows[place - 1].arrived + patience
        return place

    def decided(self, at: Presence, window: int, reason: int, time: int, how: Closing) -> None:
        outcome = OUTCOME_OF[reason]
        span_ends = at.window_began + self._length
        finished = at.last_row if how is Closing.BY_ENDS else span_ends
        at.was_undecided = False
        if reason == Reason.STEP_UP:
            at.step = ASKED
            at.asked_until = finished + self._step_up_wait
        elif outcome == ACCEPT:
            at.accept = window
            at.accept_matters_until = time + max(self._length, self._max_age)
            if how is Closing.BY_TIME:
                at.awaited_until = span_ends
        elif outcome == REJECT or reason == Reason.OVERFLOW:
            at.next_window = finished + self._cooldown
        else:
            at.was_undecided = True
            # A slow sensor's row may be just what the window lacked, whenever it was captured.
            at.next_window = LONG_AGO if how is Closing.BY_TIME else finished + _ROUNDING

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
        self, at: Presence, row: Row, sign: _Sign, due: int | None, before: Row
    ) -> bool:
        # With no window open, the presence may have lapsed meanwhile.
        if row.arrived >= (before.arrived + self._least_patience if due is None else due):
            return True
        if sign is not _SAME:
            return sign is not _ELSEWHOSE
        if due is None:
            return self._may_open_again(at, row)
        return (
            self._is_past_span(at, row)
            or self._resumes(at, row)
            or row.captured - at.last_row >= _SILENCE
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
        if not at.was_undecided or row.captured - at.last_row >= _SILENCE:
            at.first_window = row.number
        return self._open(at, row, excused=0)

    def _open(self, at: Presence, row: Row, excused: int) -> Turn:
        at.window_began = row.captured
        at.step = FIRST if self._later else WHOLE
        at.excused = excused & ~self._later
        at.unended = self.awaited & ~excused & ~self._later
        return Turn.OPEN

    def _excused(self, at: Presence, row: Row) -> int:
        """A sensor with nothing to say may send its `end` a moment before the others begin."""
        if row.captured - at.last_row < _SILENCE:
            return 0
        others = (e for e, time in at.ends.items() if abs(row.captured - time) <= _UNBROKEN)
        return sum(1 << expert for expert in others if expert != row.expert)

    def _sign(self, at: Presence, row: Row, is_open: bool) -> _Sign:
        """Rule 1."""
        kind = row.kind
        captured = row.captured
        if kind == SWIPE:
            return self._sign_of_swipe(at, row, is_open)
        if captured < at.ignored_before:
            return _ELSEWHOSE
        if is_open and at.step:
            is_later = self._later >> row.expert & 1
            if is_later and kind == EMPTY and at.step != SECOND:
                return _ELSEWHOSE  # it cannot finish a step that has not begun
            if at.step != FIRST and (is_later or kind == SHADOW):
                return _SAME
        if kind == EMPTY:
            return _ELSEWHOSE if row.claim and at.claim not in (NOBODY, row.claim) else _SAME
        # Liveness may run on an empty scene, so it does not bridge a pause between frames.
        heard = at.last_frame if kind <= GATED and at.last_frame != LONG_AGO else at.last_row
        if captured - heard >= self._length and captured - at.awaited_until >= self._length:
            return _Sign.NEWCOMER
        if kind == SHADOW or captured < at.last_shown - SAME_MOMENT:
            return _SAME
        if row.claim and row.claim != at.claim:
            return self._sign_of_claim(at, row)
        shows = kind == GOOD and (row.leader == at.person or _shows(at, row))
        if at.ends and captured > at.ends.get(row.expert, captured) + _ROUNDING:
            # A sensor may put `end` on every frame.
            alike = kind > GATED or shows == (at.balance > 0)
            if not alike or captured - at.ends[row.expert] > _UNBROKEN:
                return _Sign.AFTER_END
        if shows:
            return _SAME if at.person else self._sign_of_first_sight(at, row)
        if kind == GOOD and self._has_lists and not row.claim:
            return self._sign_of_other_leader(at, row)
        return self._sign_of_poor_row(at, row)

    def _sign_of_swipe(self, at: Presence, row: Row, is_open: bool) -> _Sign:
        # A reader may repeat a card for as long as it is held there.
        is_held = row.claim == at.claim and abs(row.captured - at.claimed_at) <= _UNBROKEN
        came_with_frames = is_open and not at.claim and row.captured - at.began <= _UNBROKEN
        return _SAME if is_held or came_with_frames else _Sign.NEWCOMER

    def _sign_of_claim(self, at: Presence, row: Row) -> _Sign:
        # Sensors that disagree from the start are at fault. Their window says so.
        if at.unended and row.captured - at.began <= SAME_MOMENT:
            return _SAME
        is_first = not at.claim and (at.last_frame == LONG_AGO or at.person == row.claim)
        if is_first and at.unended:
            return _SAME
        return _ELSEWHOSE if _is_company(at, row) else _Sign.NEWCOMER

    def _sign_of_first_sight(self, at: Presence, row: Row) -> _Sign:
        if self._is_back(at, row):
            return _Sign.NEWCOMER
        if not self._has_lists or not at.doubters >> row.expert & 1:
            return _SAME
        if row.captured - at.last_row >= _SILENCE:
            return _Sign.NEWCOMER
        # A stranger's best frames are mostly led by the same name as the rest, and stay with them.
        return _SAME if row.leader == at.poor_leader else _Sign.RECOGNISED

    def _sign_of_other_leader(self, at: Presence, row: Row) -> _Sign:
        # Whoever stands there after a claim is judged on it, whomever they look like.
        if at.claim and not at.witnesses and row.captured - at.claimed_at < self._length:
            return _SAME
        if _is_company(at, row):
            return _ELSEWHOSE
        # One matcher that contradicts another, which still sees the person, is only evidence.
        if not at.witnesses >> row.expert & 1 and row.captured - at.last_shown <= _UNBROKEN:
            return _SAME
        return _Sign.NEWCOMER

    def _sign_of_poor_row(self, at: Presence, row: Row) -> _Sign:
        is_witness = at.witnesses >> row.expert & 1
        if row.captured - at.last_row >= _SILENCE and (is_witness or at.accept != NO_ACCEPT):
            return _Sign.NEWCOMER
        if not is_witness or at.doubt < _GONE or row.kind == GATED:
            return _SAME
        # Under their own name, poor frames are of somebody who has turned away.
        is_theirs = row.claim or (row.leader == at.person != UNNAMED)
        return _SAME if is_theirs else _Sign.NEWCOMER

    def _is_back(self, at: Presence, row: Row) -> bool:
        """Rule 4."""
        is_earlier = row.kind == GOOD and row.leader == at.earlier_person
        return is_earlier and row.captured - at.earlier_shown < self._length

    def _begin(self, at: Presence, row: Row, sign: _Sign) -> None:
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
        elif was_claimed and self._is_back(at, row) and (row.leader != UNNAMED or not at.ends):
            visit, accept = at.earlier_visit, at.earlier_accept
        else:
            visit = at.visit if sign is _Sign.RECOGNISED else row.number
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
            at.ignored_before = min(at.last_frame + _ROUNDING, captured - _ROUNDING)
        # A frame or two that stand out from an unbroken run of poor ones may only be luck.
        is_unproven = sign is _Sign.RECOGNISED and captured - at.last_frame <= _UNBROKEN
        at.balance = _LOWEST_BALANCE + 1 if is_unproven else 0
        at.doubt = _IN_DOUBT if is_unproven else 0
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
        if kind <= ASIDE:
            if row.claim:
                self._note_claim(at, row)
            if kind <= POOR:
                self._note_frame(at, row)
            if kind <= GATED and captured > at.last_frame:
                at.last_frame = captured
            if captured > at.last_row:
                at.last_row = captured
            if at.earlier_person and captured - at.earlier_shown >= self._length:
                at.earlier_person = NOBODY
            if at.ends and captured > at.ends.get(row.expert, captured) + _ROUNDING:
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
            at.doubt = _GONE
            return
        at.claim = at.person = row.claim
        at.claimed_at = row.captured

    def _note_frame(self, at: Presence, row: Row) -> None:
        """Rule 5."""
        expert = 1 << row.expert
        shows = row.kind == GOOD and (row.leader == at.person or _shows(at, row))
        # Every posterior has a leader, and the first frame's is often wrong.
        is_outvoted = self._has_posteriors and at.balance < 0 and not at.claim
        if not shows and is_outvoted and row.captured - at.began < _GONE:
            shows = True
            at.person = NOBODY
            at.balance = 0
        if shows:
            if at.person <= UNNAMED:
                at.person = row.leader
            if row.captured > at.last_shown:
                at.last_shown = row.captured
            if at.balance < _HIGHEST_BALANCE:
                at.balance += 1
            if at.balance > 0:
                at.witnesses |= expert
                at.doubt = 0
            return
        at.doubters |= expert
        at.poor_leader = row.leader
        at.balance = max(at.balance - 1, _LOWEST_BALANCE)
        if at.witnesses & expert and row.captured > at.last_frame:
            most = _IN_DOUBT if row.kind == GOOD else _MOST_DOUBT_OF_A_FRAME
            covered = min(row.captured - at.last_frame, most)
            at.doubt = min(at.doubt + covered, _GONE)


def _shows(at: Presence, row: Row) -> bool:
    """Whether a good frame can be of the visit's person."""
    return at.person in (NOBODY, UNNAMED, row.leader, row.runner_up) or row.leader == UNNAMED


def _is_company(at: Presence, row: Row) -> bool:
    """Rule 4: the person before has not left, and nor has this one."""
    return (
        row.kind == GOOD
        and row.leader == at.earlier_person
        and row.captured - at.earlier_shown < _SILENCE
        and row.captured - at.last_frame <= _UNBROKEN
    )
