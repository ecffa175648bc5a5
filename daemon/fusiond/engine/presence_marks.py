"""A `Presence` as it is stored among an entry's marks."""

from collections.abc import Iterable

import msgspec
import numpy as np

from fusiond.engine.presence import NOBODY, Presence, person_digest, spelling_digest
from fusiond.engine.windows import Marks

_encode_presence = msgspec.msgpack.Encoder().encode
unpacked = msgspec.msgpack.Decoder(Presence).decode


def packed(presence: Presence | None) -> bytes | None:
    return None if presence is None else _encode_presence(presence)


def without_person(marks: Marks, name: str, spellings: Iterable[str] = ()) -> Marks | None:
    """Stored marks that no longer remember this person. None if they never did.

    Older stores know them by each of the `spellings` that were sent.
    """
    person = person_digest(name)
    digests = {person, *map(spelling_digest, spellings)}
    changed = {
        mark: np.where(np.isin(marks[mark], list(digests)), NOBODY, marks[mark])
        for mark in marks.keys() & {"claimed", "visitor"}
        if not digests.isdisjoint(marks[mark].tolist())
    }
    packed_person = _encode_presence(person)
    for place, stored in enumerate(marks.get("presence", ())):
        if stored and packed_person in stored:
            presence = unpacked(stored)
            presence.forget_person(person)
            changed.setdefault("presence", marks["presence"].copy())[place] = packed(presence)
    return marks | changed if changed else None
