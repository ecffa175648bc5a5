"""Whether an attempt's rows show that somebody new has come since a decision: rule 3 of tickets."""

import math
from typing import NamedTuple

from fusiond.policy.schema import Window
from fusiond.server.reading.recent_rows import VISIT_GAP_SECONDS, Row


class Decided(NamedTuple):
    """Times are on the daemon's steady clock."""

    opened: float
    time: float
    accept: bool
    person: str | None


def is_superseded(window: Window, decided: Decided, rows: list[Row]) -> bool:
    """`rows` are the attempt's, from the window's opening on."""
    if window.kind == "sliding":
        return any((row.scored or row.badge) and row.arrived > decided.time for row in rows)
    return _changed_hands(decided, rows) or _began_again(window, decided, rows)


def _changed_hands(decided: Decided, rows: list[Row]) -> bool:
    """By another claim, or by a score that follows its expert's `end`."""
    ended: set[str] = set()
    claims: set[str] = set()
    for row in rows:
        after = row.arrived > decided.time
        if after and not claims and decided.person is not None:
            claims.add(decided.person)
        other_claim = bool(claims) and row.claim is not None and row.claim not in claims
        newcomer = (row.scored or row.badge) and other_claim
        newcomer |= row.scored and row.expert in ended
        # Two people in one window may share its refusal, but not its accept.
        if newcomer and (after or decided.accept):
            return True
        if row.end:
            ended.add(row.expert)
        if row.claim is not None:
            claims.add(row.claim)
    return False


def _began_again(window: Window, decided: Decided, rows: list[Row]) -> bool:
    """Frames that merely trail a decision come at once, and before the next window can open."""
    next_window = decided.opened + window.seconds + window.cooldown_seconds
    last_arrived = decided.time
    last_captured = -math.inf if rows and rows[0].arrived <= decided.time else decided.time
    for row in rows:
        if (row.scored or row.badge) and row.arrived > decided.time:
            # Frames that lingered at their sensor arrived during the silence that followed them.
            silence = max(row.arrived - last_arrived, row.captured - last_captured)
            if silence > VISIT_GAP_SECONDS:
                return True
            shown, person = row.sighting() if decided.accept and window.visits else (False, None)
            if shown and decided.person is not None and person not in (None, decided.person):
                return True
            if shown:
                next_window = max(next_window, row.arrived + window.cooldown_seconds)
            elif row.arrived >= next_window:
                return True
        last_arrived = row.arrived
        last_captured = max(last_captured, row.captured)
    return False
