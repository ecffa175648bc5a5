"""The flat form of a batch's `candidates`, which spares the daemon a map for each row."""

from itertools import islice

import numpy as np
from msgspec import Struct

from fusiond.columns.arrays import Floats, Ints
from fusiond.server.protocol.ragged import ABSENT
from fusiond_client.wire import MAX_CANDIDATES

_PLACE = np.dtype("<u4")
_SCORE = np.dtype("<f8")


class PackedLists(Struct, forbid_unknown_fields=True, gc=False):
    """All the lists end to end. A mistake in their layout is one of the whole message."""

    names: list[str]
    lengths: bytes  # a signed byte for each row
    places: bytes  # of each candidate, in `names`
    scores: bytes

    def mistake(self) -> str | None:
        lengths = self.length_column()
        if ((lengths < ABSENT) | (lengths > MAX_CANDIDATES)).any():
            return f"candidates.lengths must be from {ABSENT} to {MAX_CANDIDATES}"
        total = int(lengths.clip(min=0).sum())
        sizes = (len(self.places), len(self.scores))
        if sizes != (total * _PLACE.itemsize, total * _SCORE.itemsize):
            return f"candidates.lengths add up to {total}: give that many places and scores"
        if (self.place_column() >= len(self.names)).any():
            return "candidates.places must each be less than the number of names"
        return None

    def length_column(self) -> Ints:
        return np.frombuffer(self.lengths, np.int8).astype(np.intp)

    def place_column(self) -> Ints:
        return np.frombuffer(self.places, _PLACE)

    def score_column(self) -> Floats:
        return np.frombuffer(self.scores, _SCORE)

    def as_maps(self) -> list[dict[str, float] | None]:
        names = map(self.names.__getitem__, self.place_column().tolist())
        entries = zip(names, self.score_column().tolist(), strict=True)
        lengths = self.length_column().tolist()
        return [None if length == ABSENT else dict(islice(entries, length)) for length in lengths]
