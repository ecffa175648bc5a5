"""Turns published observations into batch messages."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Self

import msgpack

from fusiond_client import values
from fusiond_client.clock import local_now, local_time_of
from fusiond_client.errors import InvalidValueError
from fusiond_client.link import Message
from fusiond_client.values import Column

# Rows lie end to end in one list, which is quick to add to and leaves the collector no work. Each
# is its capture time on the local clock, attempt, score, claim, and a dict of rarer fields or None.
Rows = list[Any]
ROW_ITEMS = 5
ATTEMPT_ITEM = 1
EXTRA_ITEM = 4
_LEAST_ROWS_PACKED = 16  # with fewer, a map for each is as quick to read
_NO_LIST = -1
_NOT_NUMBERS = ("end", "posterior", "candidates")  # among the rarer fields


@dataclass(frozen=True)
class Block:
    """Observations as columns of one length, by their names on the wire."""

    columns: dict[str, Column]
    captured: list[float] | float  # on the local clock
    classes: list[str] | None = None  # the order of every posterior

    @property
    def attempts(self) -> list[str]:
        attempts = self.columns["attempt"]
        assert isinstance(attempts, list)
        return attempts

    def __len__(self) -> int:
        return len(self.attempts)

    @property
    def ends(self) -> bool:
        return any(self.columns.get("end", ()))

    def time_of(self, row: int) -> float:
        return self.captured[row] if isinstance(self.captured, list) else self.captured

    def part(self, start: int, stop: int) -> Self:
        columns: dict[str, Column] = {}
        for name, column in self.columns.items():
            width = len(column) // len(self)
            columns[name] = column[start * width : stop * width]
        captured = self.captured
        if isinstance(captured, list):
            captured = captured[start:stop]
        return type(self)(columns, captured, self.classes)

    def parts(self, length: int) -> list[Self]:
        if len(self) <= length:
            return [self]
        return [self.part(start, start + length) for start in range(0, len(self), length)]

    def message(self, envelope: Message, clock_offset: float) -> bytes:
        """Times are put on the daemon's clock anew for each sending, in case that has stepped."""
        message: Message = envelope | self.columns
        if isinstance(self.captured, list):
            # The times say how many rows there are, so a name that they all share is given once.
            for field in message.keys() & {"attempt", "claim"}:
                names = message[field]
                if names.count(names[0]) == len(names):
                    message[field] = names[0]
        if not self.ends:
            message.pop("end", None)
        if "candidates" in message and len(self) >= _LEAST_ROWS_PACKED:
            message["candidates"] = _packed_lists(message["candidates"])
        if isinstance(self.captured, list):
            message["time"] = values.packed([time + clock_offset for time in self.captured])
        else:
            message["time"] = self.captured + clock_offset
        if self.classes is not None:
            message["classes"] = self.classes
        packed: bytes = msgpack.packb(message, unicode_errors="backslashreplace")
        return packed


def _packed_lists(lists: list[Any]) -> Message:
    """From a map of candidates, or None, for each row. See docs/protocol.md."""
    given = list(filter(None, lists))
    place_of: defaultdict[str, int] = defaultdict(count().__next__)
    places = list(map(place_of.__getitem__, chain.from_iterable(given)))
    lengths = [_NO_LIST if row is None else len(row) for row in lists]
    return {
        "names": list(place_of),
        "lengths": struct.pack(f"{len(lengths)}b", *lengths),
        "places": struct.pack(f"<{len(places)}I", *places),
        "scores": values.packed(list(chain.from_iterable(map(dict.values, given)))),
    }


def blocks_of_rows(rows: Rows) -> Iterator[Block]:
    """A message has one order of classes, so a new block starts where that changes."""
    start = 0
    classes = None
    extras = rows[EXTRA_ITEM::ROW_ITEMS]
    if any(extras):
        for row, extra in enumerate(extras):
            if extra is None or "posterior" not in extra:
                continue
            if classes not in (None, extra["classes"]):
                yield _block(rows[start * ROW_ITEMS : row * ROW_ITEMS], classes)
                start = row
            classes = extra["classes"]
    if rows:
        yield _block(rows[start * ROW_ITEMS :] if start else rows, classes)


def _block(rows: Rows, classes: list[str] | None) -> Block:
    captured, attempts, scores, claims, extras = (rows[n::ROW_ITEMS] for n in range(ROW_ITEMS))
    columns: dict[str, Column] = {"attempt": attempts, "score": values.packed(scores)}
    if claims.count(None) < len(claims):
        columns["claim"] = claims
    names = {name for extra in filter(None, extras) for name in extra}
    for name in names - {"classes"}:
        column = [None if extra is None else extra.get(name) for extra in extras]
        columns[name] = column if name in _NOT_NUMBERS else values.packed(column)
    return Block(columns, captured, classes)


def block_of_columns(
    attempt: Any,
    claim: Any,
    end: Any,
    numbers: Mapping[str, Any],
    posterior: Any,
    classes: Any,
    time: Any,
    candidates: Any,
    gallery: Any,
) -> Block:
    """From the arguments of `publish_many`. Each is a column, one value for all rows, or None."""
    columns: dict[str, Column] = {}
    lengths: dict[str, int] = {}
    repeated: dict[str, object] = {}

    def take(name: str, value: Any, plain_type: type, convert: Callable[[str, Any], Any]) -> None:
        items = values.listed(name, value)
        if items is None:
            repeated[name] = convert(name, value)
            return
        if not set(map(type, items)) <= {plain_type}:
            items = [convert(name, item) for item in items]
        columns[name] = items
        lengths[name] = len(items)

    take("attempt", attempt, str, values.text)
    if claim is not None:
        take("claim", claim, str, _optional_text)
    if end is not None:
        take("end", end, bool, values.flag)
    if time is not None:
        take("time", time, float, values.number)
    for name, value in numbers.items():
        if value is None:
            continue
        column = values.number_column(name, value)
        if column is None:
            repeated[name] = values.number(name, value)
        else:
            columns[name], lengths[name] = column
    if posterior is not None:
        columns["posterior"], lengths["posterior"] = values.posterior_column(posterior)
    if hasattr(candidates, "items") and not _is_column_of_lists(candidates):
        repeated["candidates"] = candidates
    elif candidates is not None:
        take("candidates", candidates, dict, _as_given)
    if gallery is not None:
        take("gallery", gallery, int, _as_given)

    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InvalidValueError(f"the columns must be of one length, but {found}")
    length = max(lengths.values(), default=1)
    for name, value in repeated.items():
        columns[name] = [value] * length
    if candidates is not None or gallery is not None:
        columns |= _list_columns(columns.get("candidates"), columns.get("gallery"), length)

    captured: list[float] | float = local_now()
    if time is not None:
        epoch = local_time_of(0.0)
        captured = [epoch + unix_time for unix_time in columns.pop("time")]
    return Block(columns, captured, None if posterior is None else values.class_names(classes))


def _is_column_of_lists(value: Any) -> bool:
    """A pandas Series has items too. It may be one list, or hold a list for each row."""
    return getattr(getattr(value, "dtype", None), "kind", None) == "O"


def _as_given(_: str, value: object) -> object:
    return value


def _list_columns(
    candidates: Column | None, gallery: Column | None, length: int
) -> dict[str, Column]:
    """Checked and copied. A row with no list has no gallery, even if one is given for all."""
    if candidates is None:
        raise InvalidValueError("gallery needs candidates: give {} if nobody matched")
    lists: list[dict[str, float] | None] = []
    sizes: list[int | None] = []
    for given, compared in zip(candidates, gallery or [None] * length, strict=True):
        scores, size = (None, None) if given is None else values.candidate_list(given, compared)
        lists.append(scores)
        sizes.append(size)
    return {"candidates": lists, "gallery": values.packed(sizes)}


def _optional_text(name: str, value: object) -> str | None:
    return None if value is None else values.text(name, value)
