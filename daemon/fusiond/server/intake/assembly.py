"""Turns messages into the columns of one batch, and remembers which message each row came in.

This is the hot path. Messages are only put on a list, and become columns a *run* at a time, while
they are still in the processor's cache. A run holds messages of one type.
"""

import struct
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from itertools import chain, count
from operator import iconcat, itemgetter
from types import NoneType
from typing import Any

import numpy as np
from msgspec.structs import astuple

from fusiond.backend.senders import sender_name
from fusiond.columns.arrays import Bools, Column, Floats, Ints, starts_of
from fusiond.columns.batch import Batch, Coded
from fusiond.server.protocol.messages import (
    ENVELOPE_FIELDS,
    LIST_FIELDS,
    NAME_FIELDS,
    Many,
    Peer,
    Single,
    Source,
    UsualSingle,
)
from fusiond.server.protocol.packed_lists import PackedLists
from fusiond.server.protocol.ragged import ABSENT, Ragged
from fusiond.server.protocol.widths import FLOAT_BYTES
from fusiond_client.wire import MAX_BATCH_LENGTH

_CODED_COLUMNS = (*NAME_FIELDS, "key")
_FLAG_COLUMNS = ("end",)
_RUN_ROWS = 1_500


@dataclass(frozen=True, slots=True)
class Received:
    """Rows before admission: a batch, and the columns that are checked but not stored."""

    batch: Batch  # as yet with no posteriors and no candidates
    captured: Floats | None  # the wire's `time`
    classes: Coded | None  # each of its names is a tuple of class names
    posterior: Ragged | None
    candidate: Ragged | None  # of codes for `people`
    candidate_score: Ragged | None
    people: list[str]

    def part(self, rows: Ints, attempt: Coded) -> "Received":
        """Those rows, whose `attempt` column the caller has made already."""
        columns = {name: c[rows] for name, c in self.batch.columns().items() if name != "attempt"}
        others = {name: c[rows] for name in _BESIDE_BATCH if (c := getattr(self, name)) is not None}
        return replace(self, batch=Batch(attempt, **columns), **others)


_BESIDE_BATCH = [field.name for field in fields(Received) if field.name not in ("batch", "people")]


@dataclass(frozen=True, slots=True)
class _Run:
    """Some messages as columns, or the good rows of one batch that was taken apart."""

    columns: dict[str, Column]
    length: int
    sources: list[Source]  # one for each message, like `seqs` and `sizes`
    seqs: list[int | None]
    sizes: list[int] | None = None  # None for singles
    places: list[int] | None = None  # of the rows in their batch, if some are left out

    def whereabouts(self) -> tuple[Ints, Ints]:
        """Each row's message, and its place in that."""
        sizes = np.array(self.sizes) if self.sizes else np.ones(self.length, np.intp)
        message = np.arange(len(sizes)).repeat(sizes)
        if self.places:
            return message, np.array(self.places)
        return message, np.arange(self.length) - starts_of(sizes)[message]


class _Interner:
    """Numbers names as they come. Doing so while a message is still in the cache is quickest."""

    def __init__(self) -> None:
        self._code_of: defaultdict[Hashable, int] = defaultdict(count().__next__)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._code_of

    def codes(self, names: Sequence[Hashable]) -> Ints:
        if len(names) < 2:
            return np.array([self._code_of[name] for name in names], np.int32)
        # These two calls are the quickest way from many keys to an array of their values.
        codes = itemgetter(*names)(self._code_of)
        return np.frombuffer(struct.pack(f"{len(names)}i", *codes), np.int32)

    @property
    def names(self) -> list[Any]:
        return list(self._code_of)

    def coded(self, codes: Ints) -> Coded:
        """None was numbered like any name. Here it becomes -1."""
        names = self.names
        none = self._code_of.get(None)
        if none is not None:
            del names[none]
            closed_up = np.where(codes > none, codes - 1, codes)
            codes = np.where(codes == none, -1, closed_up)
        return Coded(names, codes)


class Assembler:
    """Builds one batch from the messages between two commits, in their order of arrival."""

    def __init__(self) -> None:
        # The open run. To add a single observation, append to these two lists. If batches or
        # another type of single came before it, call `end_run` first.
        self.singles: list[UsualSingle] = []
        self.sources: list[Source] = []
        # Of all but the singles in the open run.
        self.ends = 0  # rows with `end`
        self.experts: set[str] = set()
        self._batches: list[Many] = []
        self._latest_batch: Many | None = None
        self._sizes: list[int] = []
        self._batched_rows = 0
        self._runs: list[_Run] = []
        self._interners: defaultdict[str, _Interner] = defaultdict(_Interner)
        # The column of one of LIST_FIELDS holds only each row's length. The items are here.
        self._posteriors: list[Floats] = []
        self._people = _Interner()
        self._candidates: list[Ints] = []
        self._candidate_scores: list[Floats] = []

    @property
    def latest(self) -> UsualSingle | Many | None:
        """The message that was added last."""
        return self.singles[-1] if self.singles else self._latest_batch

    def has_rows_of(self, attempt: str) -> bool:
        self.end_run()
        return attempt in self._interners["attempt"]

    def add_batch(self, source: Source, message: Many, length: int) -> None:
        """A batch whose lists are all of this length."""
        # All of a run has keys, or none of it.
        if self.singles or (self.sources and bool(self.sources[0].peer[0]) != bool(source.peer[0])):
            self.end_run()
        if message.end:
            self.ends += length if message.end is True else message.end.count(True)
        self.experts.add(message.expert)
        self._batches.append(message)
        self._latest_batch = message
        self._sizes.append(length)
        self.sources.append(source)
        self._batched_rows += length
        if self._batched_rows >= _RUN_ROWS:
            self.end_run()

    def add_rows(self, source: Source, seq: int | None, rows: dict[int, Single]) -> None:
        """The good rows of a batch that had to be taken apart, by their places in it."""
        self.end_run()
        if rows:
            columns = self._of_singles(list(rows.values()), [source] * len(rows))
            self._runs.append(_Run(columns, len(rows), [source], [seq], [len(rows)], list(rows)))

    def end_run(self) -> None:
        """Turn the messages so far into columns."""
        if not self.sources:
            return
        sources = self.sources.copy()
        seqs = [message.seq for message in self.singles or self._batches]
        if self.singles:
            run = _Run(self._of_singles(self.singles, sources), len(sources), sources, seqs)
        else:
            columns = self._of_batches(self._batches, sources, self._sizes)
            run = _Run(columns, self._batched_rows, sources, seqs, self._sizes)
        self._runs.append(run)
        self.singles.clear()
        self.sources.clear()
        self._batches = []
        self._sizes = []
        self._batched_rows = 0

    def finish(self) -> Received | None:
        """All the rows, or None if there are none."""
        self.end_run()
        if not self._runs:
            return None
        lengths = [run.length for run in self._runs]
        columns: dict[str, Any] = {}
        for name in {"score"}.union(*(run.columns for run in self._runs)):
            column = _join(name, [run.columns.get(name) for run in self._runs], lengths)
            is_coded = name in _CODED_COLUMNS
            columns[name] = self._interners[name].coded(column) if is_coded else column
        posterior_lengths = columns.pop("posterior", None)
        list_lengths = columns.pop("candidates", None)
        return Received(
            captured=columns.pop("time", None),
            classes=columns.pop("classes", None),
            posterior=_ragged(posterior_lengths, self._posteriors),
            candidate=_ragged(list_lengths, self._candidates),
            candidate_score=_ragged(list_lengths, self._candidate_scores),
            people=self._people.names,
            batch=Batch(**columns),
        )

    def peers(self) -> set[Peer]:
        sources = chain(self.sources, *(run.sources for run in self._runs))
        return {source.peer for source in sources}

    def connections(self) -> Ints:
        """For each row, a number for the connection that it came on."""
        interner = _Interner()
        of_runs = []
        for run in self._runs:
            of_messages = interner.codes([source.peer for source in run.sources])
            of_runs.append(of_messages.repeat(run.sizes or 1))
        return np.concatenate(of_runs)

    def messages_of(self, rows: Bools) -> Iterator[tuple[Source, int | None, list[int]]]:
        """The source and seq of each message with some of these rows, and their places in it."""
        start = 0
        for run in self._runs:
            own = rows[start : start + run.length]
            start += run.length
            if not own.any():
                continue
            messages, places = run.whereabouts()
            places_in = defaultdict(list)
            for message, place in zip(messages[own].tolist(), places[own].tolist(), strict=True):
                places_in[message].append(place)
            for message, listed in places_in.items():
                yield run.sources[message], run.seqs[message], listed if run.sizes else []

    def senders_of_rows(self) -> Iterator[tuple[Source, int]]:
        """Each row's source and seq, or 0 for none."""
        for run in self._runs:
            for message in run.whereabouts()[0].tolist():
                yield run.sources[message], run.seqs[message] or 0

    def provenance(self, rows: Ints) -> tuple[Coded, Ints]:
        """For these rows: key and sender, and a number that rises through that sender's rows."""
        senders, numbers = self._provenance
        return senders[rows], numbers[rows]

    @cached_property
    def _provenance(self) -> tuple[Coded, Ints]:
        interner = _Interner()
        senders = []
        numbers = []
        for run in self._runs:
            name_of = {source: _sender_name(source) for source in set(run.sources)}
            message, place = run.whereabouts()
            senders.append(interner.codes(list(map(name_of.__getitem__, run.sources)))[message])
            seqs = np.array([seq or 0 for seq in run.seqs])
            numbers.append(seqs[message] * MAX_BATCH_LENGTH + place)
        return interner.coded(np.concatenate(senders)), np.concatenate(numbers)

    def _of_singles(
        self, singles: Sequence[UsualSingle], sources: list[Source]
    ) -> dict[str, Column]:
        columns = {name: self._column(name, values) for name, values in _fields(singles, sources)}
        self.ends += int(np.count_nonzero(columns.get("end", ())))
        self.experts.update(self._interners["expert"].names)
        return columns

    def _of_batches(
        self, batches: list[Many], sources: list[Source], sizes: list[int]
    ) -> dict[str, Column]:
        """In each batch a field is packed bytes, a list, or one value for all its rows."""
        columns: dict[str, Column] = {}
        for name, values in _fields(batches, sources):
            kinds = set(map(type, values))
            if name in LIST_FIELDS:
                parts = list(map(partial(self._lists_of_batch, name), values, sizes))
                columns[name] = _join(name, parts, sizes)
            elif kinds == {bytes}:
                columns[name] = _unpacked(b"".join(values))
            elif kinds == {bytes, NoneType}:
                parts = [None if value is None else _unpacked(value) for value in values]
                columns[name] = _join(name, parts, sizes)
            elif kinds.isdisjoint((bytes, list)):
                columns[name] = self._column(name, values).repeat(sizes)
            else:
                columns[name] = self._column(name, _row_by_row(values, sizes))
        return columns

    def _lists_of_batch(
        self, name: str, value: bytes | PackedLists | list[Any] | None, size: int
    ) -> Column | None:
        if isinstance(value, bytes):
            self._posteriors.append(_unpacked(value))
            return np.full(size, len(value) // FLOAT_BYTES // size)
        if isinstance(value, PackedLists):
            self._candidates.append(self._people.codes(value.names)[value.place_column()])
            self._candidate_scores.append(_without_nan(value.score_column()))
            return value.length_column()
        return None if value is None else self._column(name, value)

    def _column(self, name: str, values: Sequence[Any]) -> Column:
        """From a field's value for each row."""
        if name in _CODED_COLUMNS:
            return self._interners[name].codes(values)
        if name in _FLAG_COLUMNS:
            return np.array(values, bool)
        if name not in LIST_FIELDS:
            return _numbers(values)
        given = list(filter(None, values))
        if name == "posterior":
            self._posteriors.append(_end_to_end(given))
        else:
            self._candidates.append(self._people.codes(list(chain.from_iterable(given))))
            self._candidate_scores.append(_end_to_end(map(dict.values, given)))
        if len(given) == len(values):
            return np.fromiter(map(len, given), np.intp, len(given))
        return np.array([ABSENT if row is None else len(row) for row in values])


def _join(name: str, parts: Sequence[Column | None], sizes: list[int]) -> Column:
    """End to end. The rows of a part that is None do not give this field."""
    absent: np.generic = np.float64("nan")
    if name in _CODED_COLUMNS:
        absent = np.int32(-1)
    elif name in _FLAG_COLUMNS:
        absent = np.False_
    elif name in LIST_FIELDS:
        absent = np.intp(ABSENT)
    filled = [
        np.full(size, absent) if part is None else part
        for part, size in zip(parts, sizes, strict=True)
    ]
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


def _ragged(lengths: Ints | None, items: Sequence[Column]) -> Ragged | None:
    return None if lengths is None else Ragged(lengths, np.concatenate(items))


def _end_to_end(lists: Iterable[Iterable[float]]) -> Floats:
    return _without_nan(np.fromiter(chain.from_iterable(lists), float))


def _fields(
    messages: Sequence[UsualSingle | Many], sources: list[Source]
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Each field that any message has, with its value in every message."""
    names = messages[0].__struct_fields__
    # Slicing one long list is the quickest way to turn many rows into columns.
    end_to_end: list[Any] = reduce(iconcat, map(astuple, messages), [])
    for place, name in enumerate(names):
        if name in ENVELOPE_FIELDS:
            continue
        values = end_to_end[place :: len(names)]
        if values[0] is not None or values.count(None) < len(values):
            yield name, values
    # All of a run has keys, or none of it.
    if sources[0].peer[0]:
        yield "key", [source.peer[0] for source in sources]


def _row_by_row(values: Sequence[Any], sizes: list[int]) -> list[Any]:
    rows: list[Any] = []
    for value, size in zip(values, sizes, strict=True):
        if type(value) is list:
            rows += value
        elif type(value) is bytes:
            rows += np.frombuffer(value, "<f8").tolist()
        else:
            rows += [value] * size
    return rows


def _without_nan(numbers: Floats) -> Floats:
    """NaN will mean "not given", so a NaN that was sent becomes infinity, which is refused."""
    nan = np.isnan(numbers)
    return np.where(nan, np.inf, numbers) if nan.any() else numbers


def _unpacked(packed: bytes) -> Floats:
    return _without_nan(np.frombuffer(packed, "<f8"))


def _numbers(values: Sequence[float | None]) -> Floats:
    numbers = np.array(values, float)
    if np.isnan(numbers).any():
        given = np.array([value is not None for value in values])
        numbers[given] = _without_nan(numbers[given])
    return numbers


def _sender_name(source: Source) -> str | None:
    return None if source.sender is None else sender_name((source.peer[0], source.sender))
