"""What one row says of who is at the door: rule 1 of visits.py. Nothing here changes anything."""

from enum import Enum, auto

from fusiond.engine.presence import (
    FIRST,
    GONE,
    LONG_AGO,
    NO_ACCEPT,
    NOBODY,
    ROUNDING,
    SECOND,
    SILENCE,
    UNNAMED,
    Presence,
    Row,
    bits_of,
)
from fusiond.fusion.moments import SAME_MOMENT, UNBROKEN
from fusiond.fusion.sightings import ASIDE, EMPTY, GATED, GOOD, SHADOW, SWIPE
from fusiond.policy.schema import Policy


class Sign(Enum):
    """What a row says of who is there."""

    SAME = auto()
    ELSEWHOSE = auto()
    NEWCOMER = auto()
    AFTER_END = auto()  # a newcomer, by the sensor's own word
    OTHER_LEADER = auto()  # a newcomer, or else one lucky frame
    RECOGNISED = auto()  # a newcomer, or else somebody whose earlier frames were all poor


# Looking these up in their class would take a tenth of the time that a row costs.
SAME = Sign.SAME
ELSEWHOSE = Sign.ELSEWHOSE


class Signs:
    """Under one policy."""

    def __init__(self, policy: Policy) -> None:
        self._length = round(policy.window.seconds * 1e6)
        self._has_lists = policy.task.needs_lists
        self._later = bits_of(policy.later)

    def of(self, at: Presence, row: Row, is_open: bool) -> Sign:
        """The first test that applies settles it."""
        kind = row.kind
        captured = row.captured
        if kind == SWIPE:
            return self._of_swipe(at, row, is_open)
        # A slow sensor may have recognised them before the others did.
        is_theirs = kind == GOOD and row.leader == at.person != UNNAMED and not at.claim
        if captured < at.ignored_before and not is_theirs:
            return ELSEWHOSE
        # Left alone in the newcomer's window, a stream's last row would pass for a lone verdict.
        is_streamed = kind == ASIDE and at.streaming >> row.expert & 1
        if is_streamed and captured < at.streams_ignored_before:
            return ELSEWHOSE
        # A verdict that names nobody, and could be on either of two people, vouches for neither.
        if captured < at.owed_before and at.owing >> row.expert & 1 and not row.claim:
            return ELSEWHOSE
        if is_open and at.step:
            is_later = self._later >> row.expert & 1
            if is_later and kind == EMPTY and at.step != SECOND:
                return ELSEWHOSE  # it cannot finish a step that has not begun
            if at.step != FIRST and (is_later or kind == SHADOW):
                return SAME
        if kind == EMPTY:
            return ELSEWHOSE if row.claim and at.claim not in (NOBODY, row.claim) else SAME
        # Liveness may run on an empty scene, so it does not bridge a pause between frames.
        heard = at.last_frame if kind <= GATED and at.last_frame != LONG_AGO else at.last_row
        if captured - heard >= self._length and captured - at.awaited_until >= self._length:
            return Sign.NEWCOMER
        if kind == SHADOW or captured < at.last_shown - SAME_MOMENT:
            return SAME
        if row.claim and row.claim != at.claim:
            return self._of_claim(at, row)
        shows = kind == GOOD and (row.leader == at.person or may_show(at, row))
        if at.ends and self._follows_its_end(at, row, shows):
            return Sign.AFTER_END
        if shows:
            return SAME if at.person else self._of_first_sight(at, row)
        if kind == GOOD and self._has_lists and not row.claim:
            return self._of_other_leader(at, row)
        return self._of_poor_row(at, row, is_open)

    def _follows_its_end(self, at: Presence, row: Row, shows: bool) -> bool:
        """A sensor may put `end` on every frame. That makes no visit of each, and no free tries."""
        since_end = row.captured - at.ends.get(row.expert, row.captured)
        if since_end <= ROUNDING:
            return False
        if row.captured < at.next_window:
            has_new_name = self._has_lists and row.kind == GOOD and row.leader != at.poor_leader
            return has_new_name and (since_end > UNBROKEN or at.poor_leader == UNNAMED)
        is_alike = row.kind > GATED or shows == (at.balance > 0)
        return since_end > UNBROKEN or not is_alike

    def _of_swipe(self, at: Presence, row: Row, is_open: bool) -> Sign:
        # A reader may repeat a card for as long as it is held there.
        is_held = row.claim == at.claim and abs(row.captured - at.claimed_at) <= UNBROKEN
        if is_held:
            return SAME
        # It was held up until its owner had gone.
        if row.captured < at.ignored_before - 2 * UNBROKEN:
            return ELSEWHOSE
        came_with_frames = row.captured - at.began <= UNBROKEN
        came_after_frames = row.captured < at.last_frame - SAME_MOMENT
        joins = is_open and not at.claim and (came_with_frames or came_after_frames)
        return SAME if joins else Sign.NEWCOMER

    def _of_claim(self, at: Presence, row: Row) -> Sign:
        # Sensors that disagree from the start are at fault. Their window says so.
        if at.unended and row.captured - at.began <= SAME_MOMENT:
            return SAME
        is_first = not at.claim and (at.last_frame == LONG_AGO or at.person == row.claim)
        if is_first and at.unended:
            return SAME
        return ELSEWHOSE if _is_company(at, row) else Sign.NEWCOMER

    def _of_first_sight(self, at: Presence, row: Row) -> Sign:
        follows_poor_frames = at.doubters >> row.expert & 1
        if self.is_back(at, row):
            # What showed them before may have been one lucky frame as well.
            if follows_poor_frames:
                return Sign.OTHER_LEADER
            # Without an accept to go back to, a cut would only cost them this window's rows.
            if at.earlier_accept != NO_ACCEPT:
                return Sign.NEWCOMER
        if not self._has_lists or not follows_poor_frames:
            return SAME
        if row.captured - at.last_row >= SILENCE:
            return Sign.OTHER_LEADER
        # A stranger's best frames are mostly led by the same name as the rest, and stay with them.
        return SAME if row.leader == at.poor_leader else Sign.RECOGNISED

    def _of_other_leader(self, at: Presence, row: Row) -> Sign:
        # Whoever stands there after a claim is judged on it, whomever they look like.
        if at.claim and not at.witnesses and row.captured - at.claimed_at < self._length:
            return SAME
        if _is_company(at, row):
            return ELSEWHOSE
        # One matcher that contradicts another, which still sees the person, is only evidence.
        if not at.witnesses >> row.expert & 1 and row.captured - at.last_shown <= UNBROKEN:
            return SAME
        return Sign.OTHER_LEADER

    def _of_poor_row(self, at: Presence, row: Row, is_open: bool) -> Sign:
        is_witness = at.witnesses >> row.expert & 1
        # In an open window it may be a slow sensor's next frame, and only brings doubt.
        after_silence = not is_open and row.captured - at.last_row >= SILENCE
        if after_silence and (is_witness or at.accept != NO_ACCEPT):
            return Sign.NEWCOMER
        if not is_witness or at.doubt < GONE or row.kind == GATED:
            return SAME
        # Under their own name, poor frames are of somebody who has turned away.
        is_theirs = row.claim or (row.leader == at.person != UNNAMED)
        return SAME if is_theirs else Sign.NEWCOMER

    def is_back(self, at: Presence, row: Row) -> bool:
        """Rule 4."""
        is_earlier = row.kind == GOOD and row.leader == at.earlier_person
        return is_earlier and row.captured - at.earlier_shown < self._length


def may_show(at: Presence, row: Row) -> bool:
    """Whether a good frame can be of the visit's person."""
    return at.person in (NOBODY, UNNAMED, row.leader, row.runner_up) or row.leader == UNNAMED


def _is_company(at: Presence, row: Row) -> bool:
    """Rule 4: whether a good frame is of somebody who stands beside the visit's person."""
    if row.kind != GOOD or row.captured - at.last_frame > UNBROKEN:
        return False
    if row.leader == at.earlier_person and row.captured - at.earlier_shown < SILENCE:
        return True
    # In a crowd, each newcomer would otherwise cut the last one short.
    is_being_shown = row.captured - at.last_shown <= UNBROKEN
    return is_being_shown and (at.unproven > 0 or row.captured - at.crowded_at < SILENCE)
