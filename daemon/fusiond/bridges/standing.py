"""Whether an accept that a bridge has been holding still stands.

A reader learns of a lock only with the decisions that it has yet to fetch. A bridge can hold an
accept for seconds, while the other system is down or slow, and its person may be locked meanwhile.
So an accept that is no longer fresh is read from the daemon again, and goes only if still good.
"""

import logging
from collections.abc import Callable

from fusiond_client import Decision, FusiondError, Reader

log = logging.getLogger("fusiond")
_FRESH_SECONDS = 0.5  # a lock must hold within a second
_ANSWER_SECONDS = 1.0

OpenReader = Callable[..., Reader]
"""`Reader`, for the bridge's daemon and prefix."""


def position_in(cursor: str | None) -> int:
    """0 for a cursor that has none yet."""
    _, _, position = (cursor or "").rpartition("-")
    return int(position) if position.isdecimal() else 0


def cursor_before(decision: Decision) -> str:
    store, _, position = decision.cursor.rpartition("-")
    return f"{store}-{int(position) - 1}"


def holds(accept: Decision, open_reader: OpenReader) -> bool:
    """If not, that is logged."""
    if accept.accepted and not _is_fresh(accept) and not _is_confirmed(accept, open_reader):
        log.warning("the daemon did not confirm a delayed accept, which was left out")
        return False
    if not accept.accepted:
        log.warning("an accept had expired before it could be sent, and was left out")
        return False
    return True


def _is_fresh(accept: Decision) -> bool:
    age = accept.expires - accept.time - accept.seconds_left
    # It comes out below zero after the daemon's clock has stepped back.
    return abs(age) < _FRESH_SECONDS


def _is_confirmed(accept: Decision, open_reader: OpenReader) -> bool:
    try:
        with open_reader(cursor=cursor_before(accept)) as reader:
            found = reader.read(_ANSWER_SECONDS, most=1)
    except FusiondError:
        return False
    return any(again.id == accept.id and again.accepted for again in found)
