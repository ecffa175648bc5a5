"""The little that must be known of a message to tell whether it can wait. See holding.py.

Nothing here validates. A message that makes no sense is not held, and `intake` refuses it.
"""

import math
from array import array
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from fusiond.server.decoding import UNDECODABLE
from fusiond.server.reads import Read
from fusiond_client.wire import MAX_LINGERING_ROWS

_NIL = Raw(msgspec.msgpack.encode(None))
_NO_END = (_NIL, Raw(msgspec.msgpack.encode(False)))


class Glance(Struct, gc=False):
    """The fields that may be long lists stay undecoded until they are needed."""

    expert: str | None = None
    attempt: Raw = _NIL
    end: Raw = _NIL
    time: Raw = _NIL
    sender: str | None = None
    seq: int | None = None
    may_wait: bool | None = None
    permit: str | None = None
    ping: int | None = None
    read: Read | None = None

    @property
    def is_urgent(self) -> bool:
        """Whether it is an observation that does not ask to wait."""
        return self.expert is not None and self.ping is None and not self.may_wait

    @property
    def may_end(self) -> bool:
        """Whether any of its rows may have `end`."""
        return self.end not in _NO_END

    def attempts_among(self, known: Collection[str]) -> set[str]:
        """Those that it may have rows of. Numbered names are not looked up, so could be any."""
        with suppress(*UNDECODABLE, TypeError, OverflowError):
            value = msgspec.msgpack.decode(self.attempt)
            if type(value) is dict:
                return set(known)
            listed = value if type(value) is list else [value]
            return {attempt for attempt in listed if type(attempt) is str and attempt in known}
        return set()

    def patient_rows(self) -> "PatientRows | None":
        """None unless it says `may_wait`, and has the shape that docs/protocol.md asks for then."""
        if not self.may_wait or self.expert is None or self.sender is None or self.seq is None:
            return None
        try:
            attempt = _decode_text(self.attempt)
            times = array("d", _decode_bytes(self.time))
        except (*UNDECODABLE, ValueError):
            return None
        if not 0 < len(times) <= MAX_LINGERING_ROWS or not math.isfinite(sum(times)):
            return None
        return PatientRows(
            attempt=attempt,
            expert=self.expert,
            sender=self.sender,
            seq=self.seq,
            count=len(times),
            captured=min(times),
            ends=self.may_end,
            permit=self.permit,
        )


class PatientRows(Struct, gc=False):
    """A few rows of one attempt, whose sender is in no hurry for the ack."""

    attempt: str
    expert: str
    sender: str
    seq: int
    count: int
    captured: float  # the earliest, in Unix time
    ends: bool
    permit: str | None


_decode = msgspec.msgpack.Decoder(Glance).decode
_decode_text = msgspec.msgpack.Decoder(str).decode
_decode_bytes = msgspec.msgpack.Decoder(bytes).decode


def glance_at(frame: bytes) -> Glance:
    try:
        return _decode(frame)
    except UNDECODABLE:
        return Glance()
