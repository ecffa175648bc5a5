"""Turns published rows into batch messages."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgpack

from fusiond_client.link import Message
from fusiond_client.wire import MAX_MESSAGE_BYTES

# Rows lie end to end in one list, which is quick to add to and leaves the collector no work. Each
# is its capture time on the local clock, attempt, score, claim, and a dict of rarer fields or None.
Rows = list[Any]
ROW_ITEMS = 5
_ENVELOPE_BYTES = 1_000


def _plain(value: object) -> object:
    """numpy values become numbers. The daemon refuses the row of any other, and names the field."""
    return value.tolist() if hasattr(value, "tolist") else msgpack.ExtType(0, b"")


def _pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_plain, unicode_errors="backslashreplace")
    return packed


@dataclass(frozen=True, slots=True)
class Parcel:
    """A batch, packed but for its sender and seq."""

    attempts: Sequence[str]
    body: bytes

    @property
    def fits(self) -> bool:
        return len(self.body) <= MAX_MESSAGE_BYTES - _ENVELOPE_BYTES

    def message(self, sender: str, seq: int) -> bytes:
        # A map of under 16 fields has their number in its first byte.
        envelope = _pack({"sender": sender, "seq": seq})
        return bytes([self.body[0] + 2]) + self.body[1:] + envelope[1:]


def _numbers(values: Sequence[Any]) -> object:
    with suppress(struct.error, OverflowError):
        return struct.pack(f"<{len(values)}d", *values)
    return values


def parcels(shared: Message, rows: Rows, clock_offset: float) -> Iterator[Parcel]:
    captured, attempts, scores, claims, extras = (rows[n::ROW_ITEMS] for n in range(ROW_ITEMS))
    batch = shared | {"attempt": attempts, "score": _numbers(scores)}
    batch["time"] = _numbers([time + clock_offset for time in captured])
    if [claim for claim in claims if claim is not None]:
        batch["claim"] = claims
    for name in {name for extra in filter(None, extras) for name in extra}:
        values = [extra and extra.get(name) for extra in extras]
        batch[name] = values if name in ("end", "posterior") else _numbers(values)
    parcel, half = Parcel(attempts, _pack(batch)), len(attempts) // 2 * ROW_ITEMS
    if parcel.fits or not half:
        yield parcel
    else:
        yield from parcels(shared, rows[:half], clock_offset)
        yield from parcels(shared, rows[half:], clock_offset)
