"""Which ticket has had each live accept, in a file, so that a restart cannot give one out twice.

The file is a ring of slots, chosen by the decision's id, and holds only digests. It needs no sync:
what is written outlives the process, and after a reboot every earlier accept counts as expired.
"""

import os
import zlib
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from fusiond.errors import StoreError
from fusiond.limits import REMEMBERED_HAND_OVERS

_FILE_NAME = "handed-over-1"  # the number is the format's version
_DIGEST_BYTES = 8
_SLOT_BYTES = 2 * _DIGEST_BYTES


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


class HandOvers:
    def __init__(self, state_dir: Path) -> None:
        self._file = os.open(state_dir / _FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        # Taking the room now lets doors open when the disk is full.
        with suppress(OSError):
            os.posix_fallocate(self._file, 0, REMEMBERED_HAND_OVERS * _SLOT_BYTES)

    def close(self) -> None:
        os.close(self._file)

    def take(self, store_id: str, key: str, decision_id: int, ticket: str) -> bool:
        """False if another ticket of this key has had the decision."""
        slot = (decision_id + zlib.crc32(key.encode())) % REMEMBERED_HAND_OVERS
        decision = _digest(f"{store_id} {decision_id} {key}")
        record = decision + _digest(ticket)
        try:
            held = os.pread(self._file, _SLOT_BYTES, slot * _SLOT_BYTES)
            if held.startswith(decision):
                return held == record
            os.pwrite(self._file, record, slot * _SLOT_BYTES)
        except OSError as error:
            raise StoreError(f"{_FILE_NAME} cannot be written: {error.strerror}") from None
        return True
