"""Senders' positions, stored so that a commit touches no page for their sake.

Every commit rewrites the one row of `head`. So the positions that have moved lately are kept in
that row, and are *filed* in the table of senders only when they would outgrow its page.
"""

import sqlite3
from collections.abc import Mapping

import msgspec

from fusiond.backend.senders import SenderId
from fusiond.standalone.database import PAGE_BYTES
from fusiond.timeline import codec

_Moved = dict[str, dict[str, tuple[int, float]]]  # by key and sender: its seq, and when
_decode = msgspec.msgpack.Decoder(_Moved).decode
_ROOM_IN_HEAD_BYTES = PAGE_BYTES - 512


class Moved:
    """Remembers what it last stored, which spares each commit decoding that again."""

    def __init__(self) -> None:
        self._sealed: bytes | None = None
        self._moved: _Moved = {}

    def advanced(
        self, db: sqlite3.Connection, positions: Mapping[SenderId, int], now: float
    ) -> bytes | None:
        """The next value of `head.moved_senders`, which the caller stores in this transaction."""
        stored = _read_sealed(db)
        # They differ after a failed commit, and after `drop`.
        moved = self._moved if stored == self._sealed else _unsealed(stored)
        for (key, sender), seq in positions.items():
            moved.setdefault(key, {})[sender] = seq, now
        self._moved = moved
        self._sealed = codec.seal(moved)
        if len(self._sealed) > _ROOM_IN_HEAD_BYTES:
            _file(db, moved)
            self._moved = {}
            self._sealed = None
        return self._sealed


def read_all(db: sqlite3.Connection) -> list[tuple[str, str, int, float]]:
    """Key, sender, seq and when it was seen, longest idle first."""
    rows = db.execute("SELECT key, sender, seq, seen FROM senders").fetchall()
    latest = {row[:2]: row for row in rows + _rows(_read_moved(db))}
    return sorted(latest.values(), key=lambda row: row[-1])


def drop(db: sqlite3.Connection, senders: list[SenderId]) -> None:
    _file(db, _read_moved(db))
    db.execute("UPDATE head SET moved_senders = NULL")
    db.executemany("DELETE FROM senders WHERE key = ? AND sender = ?", senders)


def _read_moved(db: sqlite3.Connection) -> _Moved:
    return _unsealed(_read_sealed(db))


def _read_sealed(db: sqlite3.Connection) -> bytes | None:
    sealed: bytes | None = db.execute("SELECT moved_senders FROM head").fetchall()[0][0]
    return sealed


def _unsealed(sealed: bytes | None) -> _Moved:
    return {} if sealed is None else _decode(codec.checked(sealed))


def _rows(moved: _Moved) -> list[tuple[str, str, int, float]]:
    return [(key, sender, *last) for key, own in moved.items() for sender, last in own.items()]


def _file(db: sqlite3.Connection, moved: _Moved) -> None:
    db.executemany("INSERT OR REPLACE INTO senders VALUES (?, ?, ?, ?)", _rows(moved))
