"""Gathers one turn's observations into a batch, and remembers which message each row came in.

This is the hot path. Single observations are only put on a list, and become columns together.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fusiond.engine.arrays import Bools, Column, Floats, Ints, ranges, starts_of
from fusiond.engine.batch import Batch, Coded
from fusiond.service.messages import NUMBER_FIELDS, Many, Single
from fusiond_client.wire import MAX_BATCH_LENGTH

Peer = tuple[str, bytes]  # key id, or "" on a local socket, and ZeroMQ's routing id

_TEXT_FIELDS = ("attempt", "expert", "claim", "version", "key")
_ABSENT: dict[str, Any] = dict.fromkeys(_TEXT_FIELDS, np.int32(-1)) | {"end": np.False_}


class Origin(NamedTuple):
    peer: Peer
    sender: str | None
    seq: int | None
    message: int  # tells apart messages that have no seq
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
        self.single_peers: list[Peer] = []
        self._taken_apart: dict[int, tuple[int, int]] = {}  # single: its message, and its row
        # Each batch: how many singles came before it, its length, and its origin.
        self._batches: list[tuple[int, int, Origin]] = []
        self._pieces: list[dict[str, Any]] = []
        self._interners = {name: _Interner() for name in _TEXT_FIELDS}
        self._order: Ints | None = None

    def add_rows(self, peer: Peer, rows: dict[int, Single]) -> None:
        """The good rows of a batch that had to be taken apart."""
        message = len(self.singles)
        for row, single in rows.items():
            self._taken_apart[len(self.singles)] = message, row
            self.singles.append(single)
            self.single_peers.append(peer)

    def add_batch(self, peer: Peer, message: Many, length: int) -> None:
        """A batch whose lists are all of this length."""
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
        origin = Origin(peer, message.sender, message.seq, -1 - len(self._batches), 0)
        self._batches.append((len(self.singles), length, origin))
        self._pieces.append(piece)

    def finish(self) -> Collected | None:
        pieces, sizes = self._pieces, [length for _, length, _ in self._batches]
        if self.singles:
            pieces, sizes = [*pieces, self._singles_piece()], [*sizes, len(self.singles)]
            self._order = self._arrival_order()
        if not pieces:
            return None
        columns: dict[str, Any] = {}
        for name in {"score"}.union(*pieces):
            column = self._join(name, [piece.get(name) for piece in pieces], sizes)
            column = column if self._order is None else column[self._order]
            columns[name] = self._interners[name].coded(column) if name in _TEXT_FIELDS else column
        extra = [columns.pop(name, None) for name in ("time", "version", "misshapen")]
        return Collected(Batch(**columns), *extra)

    def peers(self) -> set[Peer]:
        return {*self.single_peers, *(origin.peer for _, _, origin in self._batches)}

    def origins(self, rows: Ints) -> list[Origin]:
        """Where these rows of the finished batch came from."""
        rows = rows if self._order is None else self._order[rows]
        starts = np.cumsum([0, *(length for _, length, _ in self._batches)])
        pieces = starts.searchsorted(rows, "right") - 1
        origins = []
        for piece, row in zip(pieces.tolist(), (rows - starts[pieces]).tolist(), strict=True):
            if piece < len(self._batches):
                origins.append(self._batches[piece][2]._replace(row=row))
            else:
                single, place = self.singles[row], self._taken_apart.get(row, (row, None))
                origins.append(Origin(self.single_peers[row], single.sender, single.seq, *place))
        return origins

    def provenance(self, rows: Bools) -> tuple[Coded, Ints]:
        """For these rows of the finished batch: key and sender, and the place in its stream."""
        origins = [(origin.peer, origin.sender, origin.seq) for _, _, origin in self._batches]
        origins += [
            (p, m.sender, m.seq) for p, m in zip(self.single_peers, self.singles, strict=True)
        ]
        sizes = np.array([length for _, length, _ in self._batches] + [1] * len(self.singles))
        senders = Coded.of(
            [f"{peer[0]}/{sender}" if seq else None for peer, sender, seq in origins]
        )
        first = np.array([seq or 0 for _, _, seq in origins]) * MAX_BATCH_LENGTH
        for single, (_, row) in self._taken_apart.items():
            first[len(self._batches) + single] += row
        index = rows if self._order is None else self._order[rows]
        return Coded(senders.names, senders.codes.repeat(sizes)[index]), ranges(first, sizes)[index]

    def _singles_piece(self) -> dict[str, Any]:
        singles = self.singles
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
            "key": [peer[0] or None for peer in self.single_peers],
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

    def _arrival_order(self) -> Ints | None:
        """The singles are joined on after the batches. This puts them back in between."""
        if not self._batches:
            return None
        singles_before, lengths = np.array([batch[:2] for batch in self._batches]).T
        runs = np.diff(singles_before, prepend=0, append=len(self.singles))
        sizes, starts = np.empty((2, 2 * len(lengths) + 1), np.intp)
        sizes[::2], sizes[1::2] = runs, lengths
        starts[::2], starts[1::2] = lengths.sum() + starts_of(runs), starts_of(lengths)
        return ranges(starts, sizes)
