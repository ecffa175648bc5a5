"""Gathers one turn's observations into a batch, and remembers which message each row came in.

This is the hot path. Single observations are only put on a list, and become columns a run at a
time, while they are still in the processor's cache.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fusiond.engine.arrays import Bools, Column, Floats, Ints, starts_of
from fusiond.engine.batch import Batch, Coded
from fusiond.service.messages import NUMBER_FIELDS, Many, Single
from fusiond_client.wire import MAX_BATCH_LENGTH

Peer = tuple[str, bytes]  # key id, or "" on a local socket, and ZeroMQ's routing id

_TEXT_FIELDS = ("attempt", "expert", "claim", "version", "key")
_ABSENT: dict[str, Any] = dict.fromkeys(_TEXT_FIELDS, np.int32(-1)) | {"end": np.False_}


class Source(NamedTuple):
    peer: Peer
    sender: str | None


@dataclass(frozen=True, slots=True)
class _Piece:
    """A batch, the good rows of one that was taken apart, or a run of single observations."""

    columns: dict[str, Any]  # each a column, or one value for all the rows
    length: int
    sources: list[Source]  # like `seqs`: one for a batch, and for a run one for each row
    seqs: Ints  # 0 for none
    places: Sequence[int] | None  # of the rows in their batch


class Origin(NamedTuple):
    peer: Peer
    seq: int | None
    message: object  # tells apart messages that have no seq
    row: int | None  # its place in a batch


@dataclass(frozen=True, slots=True)
class Collected:
    batch: Batch
    captured: Floats | None
    version: Coded | None
    misshapen: Bools | None  # rows whose posterior had the wrong length, and was left out


class _Interner:
    """Numbers texts as they come. Doing so while a message is still in the cache is quickest."""

    def __init__(self) -> None:
        self.code_of: defaultdict[str | None, int] = defaultdict(count().__next__)

    def codes(self, texts: Sequence[str | None]) -> Ints:
        if len(texts) == 1:
            return np.array([self.code_of[texts[0]]], np.int32)
        return np.frombuffer(struct.pack(f"{len(texts)}i", *itemgetter(*texts)(self.code_of)), "i")

    def coded(self, codes: Ints) -> Coded:
        names: list[Any] = list(self.code_of)
        if (none := self.code_of.get(None)) is not None:
            del names[none]
            codes = np.where(codes == none, -1, codes - (codes > none))
        return Coded(names, codes)


def _numbers(values: bytes | list[Any]) -> Floats:
    """NaN will mean "not given", so a NaN that was sent becomes infinity, which is refused."""
    numbers = np.frombuffer(values, "<f8") if isinstance(values, bytes) else np.array(values, float)
    if not (nan := np.isnan(numbers)).any():
        return numbers
    if isinstance(values, list) and numbers.ndim == 1:
        nan &= np.array([value is not None for value in values])
    return np.where(nan, np.inf, numbers)


class Collector:
    def __init__(self, classes: int) -> None:
        self._classes = classes
        self.singles: list[Single] = []
        self.single_sources: list[Source] = []
        self._pieces: list[_Piece] = []
        self._interners = {name: _Interner() for name in _TEXT_FIELDS}

    def end_run(self) -> None:
        """Turn the singles so far into columns."""
        if singles := self.singles:
            sources, seqs = self.single_sources.copy(), np.array([m.seq or 0 for m in singles])
            self._pieces.append(
                _Piece(self._columns(singles, sources), len(singles), sources, seqs, None)
            )
            singles.clear()
            self.single_sources.clear()

    def add_rows(self, source: Source, seq: int | None, rows: dict[int, Single]) -> None:
        """The good rows of a batch that had to be taken apart."""
        self.end_run()
        if rows:
            columns = self._columns(list(rows.values()), [source] * len(rows))
            self._pieces.append(
                _Piece(columns, len(rows), [source], np.array([seq or 0]), list(rows))
            )

    def add_batch(self, peer: Peer, message: Many, length: int) -> None:
        """A batch whose lists are all of this length."""
        self.end_run()
        piece: dict[str, Any] = {"key": self._interners["key"].code_of[peer[0]]} if peer[0] else {}
        for name in ("attempt", "expert", "claim", "version"):
            if (text := getattr(message, name)) is not None:
                interner = self._interners[name]
                piece[name] = interner.code_of[text] if type(text) is str else interner.codes(text)
        for name in NUMBER_FIELDS:
            if type(number := getattr(message, name)) is float:
                piece[name] = number if number == number else np.inf
            elif number is not None:
                piece[name] = _numbers(number)
        if message.end:
            piece["end"] = np.array(message.end, bool)
        if isinstance(message.posterior, bytes):
            piece["posterior"] = _numbers(message.posterior).reshape(length, self._classes)
        elif message.posterior is not None:
            piece |= self._posteriors(message.posterior)
        source, seq = Source(peer, message.sender), np.array([message.seq or 0])
        self._pieces.append(_Piece(piece, length, [source], seq, range(length)))

    def finish(self) -> Collected | None:
        self.end_run()
        if not self._pieces:
            return None
        pieces, sizes = [p.columns for p in self._pieces], [p.length for p in self._pieces]
        columns: dict[str, Any] = {}
        for name in {"score"}.union(*pieces):
            column = self._join(name, [piece.get(name) for piece in pieces], sizes)
            columns[name] = self._interners[name].coded(column) if name in _TEXT_FIELDS else column
        extra = [columns.pop(name, None) for name in ("time", "version", "misshapen")]
        return Collected(Batch(**columns), *extra)

    def peers(self) -> set[Peer]:
        return {source.peer for piece in self._pieces for source in piece.sources}

    def origins(self, rows: Ints) -> Iterator[Origin]:
        """Where these rows of the finished batch came from."""
        starts = starts_of(np.array([piece.length for piece in self._pieces]))
        numbers = starts.searchsorted(rows, "right") - 1
        for number, row in zip(numbers.tolist(), (rows - starts[numbers]).tolist(), strict=True):
            piece = self._pieces[number]
            message, place = (row, None) if piece.places is None else (0, piece.places[row])
            yield Origin(
                piece.sources[message].peer,
                int(piece.seqs[message]) or None,
                (number, message),
                place,
            )

    def provenance(self, rows: Bools) -> tuple[Coded, Ints]:
        """For these rows of the finished batch: key and sender, and the place in its stream."""
        interner, senders, places = _Interner(), [], []
        for piece in self._pieces:
            names = {
                s: None if s.sender is None else f"{s.peer[0]}/{s.sender}"
                for s in set(piece.sources)
            }
            codes = interner.codes(list(map(names.__getitem__, piece.sources)))
            senders.append(np.broadcast_to(codes, piece.length))
            within = (
                np.arange(piece.length)
                if type(piece.places) is range
                else np.array(piece.places or 0)
            )
            places.append(piece.seqs * MAX_BATCH_LENGTH + within)
        return interner.coded(np.concatenate(senders)[rows]), np.concatenate(places)[rows]

    def _columns(self, singles: list[Single], sources: list[Source]) -> dict[str, Any]:
        # Spelled out, since a comprehension reads an attribute twice as fast as `attrgetter`.
        lists: dict[str, list[Any]] = {
            "attempt": [m.attempt for m in singles],
            "expert": [m.expert for m in singles],
            "claim": [m.claim for m in singles],
            "version": [m.version for m in singles],
            "score": [m.score for m in singles],
            "density": [m.density for m in singles],
            "quality": [m.quality for m in singles],
            "variance": [m.variance for m in singles],
            "time": [m.time for m in singles],
            "end": [m.end for m in singles],
            "posterior": [m.posterior for m in singles],
            # A run comes from one socket, so all of it has keys or none.
            "key": [source.peer[0] for source in sources] if sources[0].peer[0] else [None],
        }
        piece: dict[str, Any] = {}
        for name, values in lists.items():
            if values[0] is None and values.count(None) == len(values):
                continue
            if name in _TEXT_FIELDS:
                piece[name] = self._interners[name].codes(values)
            elif name == "posterior":
                piece |= self._posteriors(values)
            else:
                piece[name] = np.array(values, bool) if name == "end" else _numbers(values)
        return piece

    def _posteriors(self, lists: list[list[float] | None]) -> dict[str, Column]:
        lengths = np.array([-1 if values is None else len(values) for values in lists])
        fit = lengths == self._classes
        posterior = np.full((len(lists), self._classes), np.nan)
        if fit.any():
            posterior[fit] = _numbers([lists[row] for row in fit.nonzero()[0].tolist()])
        return {"posterior": posterior, "misshapen": ~fit & (lengths >= 0)}

    def _join(self, name: str, parts: list[Any], sizes: list[int]) -> Column:
        """Each part is a column, a value for all of its rows, or None."""
        absent = np.False_ if name == "misshapen" else _ABSENT.get(name, np.float64("nan"))
        parts = [absent if part is None else part for part in parts]
        whole = [type(part) is np.ndarray and part.ndim > 0 for part in parts]
        if not any(whole):
            return np.array(parts, absent.dtype).repeat(sizes)
        tail = (self._classes,) if name == "posterior" else ()
        return np.concatenate(
            [
                part if is_column else np.full((size, *tail), part, absent.dtype)
                for part, is_column, size in zip(parts, whole, sizes, strict=True)
            ]
        )
