"""Observations as columns: what the wire, the store and table files all turn into."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from fusiond.columns.arrays import Bools, Column, Floats, Ints, objects, starts_of, widened
from fusiond.limits import MAX_MAGNITUDE

# What an expert may say of an opinion, for gates, pools and rules to use, and the most that each
# may be. None is ever negative. Each is a column of `Batch`, and has this name on the wire and in
# tables.
QUALIFIERS = {"density": 1.0, "quality": MAX_MAGNITUDE, "variance": MAX_MAGNITUDE}


@dataclass(frozen=True, slots=True)
class Coded:
    """A column of text: distinct `names`, and for each row its index there, or -1 for none.

    A column of lists has two dimensions: each row's codes, filled up with -1.
    """

    names: list[str]
    codes: Ints

    @classmethod
    def of(cls, values: list[str] | list[str | None]) -> Self:
        names = [name for name in dict.fromkeys(values) if name is not None]
        index: dict[str | None, int] = {name: code for code, name in enumerate(names)}
        index[None] = -1
        return cls(names, np.fromiter(map(index.__getitem__, values), np.int32, len(values)))

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        """Those rows, with only the names they use."""
        codes = self.codes[rows]
        used = np.zeros(len(self.names) + 1, bool)
        used[codes] = True
        kept = used[:-1].nonzero()[0]
        if len(kept) == len(self.names):
            return type(self)(self.names, codes)
        recode = np.full(len(used), -1, np.int32)
        recode[kept] = np.arange(len(kept))
        return type(self)(list(map(self.names.__getitem__, kept.tolist())), recode[codes])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        listed = cls.of(list(chain.from_iterable(part.names for part in parts)))
        first = starts_of(np.array([len(part.names) for part in parts]))
        codes = _end_to_end([part.codes for part in parts], fill=-1)
        offset = first.repeat([len(part.codes) for part in parts])
        place = np.where(codes < 0, -1, codes + (offset if codes.ndim == 1 else offset[:, None]))
        return cls(listed.names, np.append(listed.codes, np.int32(-1)).take(place))

    def renamed(self, names: Sequence[str | None]) -> "Coded":
        """With a new name, or none, for each of its names. Several may become one."""
        merged = Coded.of(list(names))
        return Coded(merged.names, np.append(merged.codes, np.int32(-1))[self.codes])

    def tolist(self) -> list[Any]:
        values: list[Any] = objects([*self.names, None])[self.codes].tolist()
        return values


@dataclass(frozen=True, slots=True)
class Batch:
    """Observations in arrival order, one a row. A column that no row uses is None.

    NaN stands for a number that a row does not give. A row has a `score`, or in identification a
    `posterior` (rows by classes), or in a search a list; or none, if it only carries `end` or a
    badge's claim. Every name in `attempt` is
    used by some row. `time` is arrival in seconds and never falls; without it, the rows arrive
    together. `age` is how long before its arrival a row was captured, in seconds. `key` is the key
    that a row was sent under, and `version` that of its expert.

    A row has a list if it has a `gallery`. `candidate` and `candidate_score` are rows by the
    longest list, in the order sent, and come together. Both may be None if every list is empty.
    """

    attempt: Coded
    expert: Coded
    score: Floats
    posterior: Floats | None = None
    density: Floats | None = None
    quality: Floats | None = None
    variance: Floats | None = None
    end: Bools | None = None
    claim: Coded | None = None
    key: Coded | None = None
    time: Floats | None = None
    age: Floats | None = None
    gallery: Floats | None = None
    candidate: Coded | None = None
    candidate_score: Floats | None = None
    version: Coded | None = None
    confirms: Bools | None = None  # see engine/confirmations.py; no sensor or table can give it

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Their posteriors must be of one width."""
        return cls(**join_columns([part.columns() for part in parts], list(map(len, parts))))

    def columns(self) -> dict[str, Any]:
        """The columns in use, by name."""
        return {name: c for name in _COLUMNS if (c := getattr(self, name)) is not None}


def join_columns(parts: list[dict[str, Any]], lengths: list[int]) -> dict[str, Any]:
    """End to end. A part that lacks a column gives nothing in it."""
    joined: dict[str, Any] = {}
    for name, like in {name: c for part in parts for name, c in part.items()}.items():
        pieces = [
            part[name] if name in part else _blank(like, length)
            for part, length in zip(parts, lengths, strict=True)
        ]
        joined[name] = (
            Coded.join(pieces) if isinstance(like, Coded) else _end_to_end(pieces, np.nan)
        )
    return joined


def _end_to_end(pieces: list[Column], fill: float) -> Column:
    if pieces[0].ndim == 1:
        return np.concatenate(pieces)
    width = max(piece.shape[1] for piece in pieces)
    return np.concatenate([widened(piece, width, fill) for piece in pieces])


def _blank(like: Coded | Column, length: int) -> Any:
    if isinstance(like, Coded):
        return Coded([], np.full((length, *like.codes.shape[1:]), -1, np.int32))
    return np.full((length, *like.shape[1:]), False if like.dtype == bool else np.nan)


_COLUMNS = tuple(field.name for field in fields(Batch))
NOTHING = Batch(Coded.of([]), Coded.of([]), np.empty(0))
