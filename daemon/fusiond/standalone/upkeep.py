"""The store's housework between commits: pruning, checkpoints, and keeping off a full disk.

Each of them writes whole pages and syncs, so each waits until it is worth that.
"""

import math

from fusiond import limits
from fusiond.errors import StoreError
from fusiond.standalone.disk import room_to_grow
from fusiond.standalone.store import Pruning, SqliteStore

_NOTE_TIME_SECONDS = 600.0  # of idleness; a power cut takes at most this from the arrival clock
_QUIET_SECONDS = 0.1


class Upkeep:
    """Times are on the arrival clock."""

    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._pruned_at_once = limits.ROUND_PRUNED_BYTES
        self._checkpoint_at = math.inf
        self._last_written = -math.inf
        self._log_is_spent = False  # it holds commits, and all are in the file too

    def wrote(self, now: float) -> None:
        self._last_written = now
        self._log_is_spent = False
        self._checkpoint_at = min(self._checkpoint_at, now + limits.CHECKPOINT_SECONDS)

    def limit_growth(self) -> int:
        """Returns the bytes that the store still has room for."""
        return self._store.limit_growth(room_to_grow(self._store.path.parent))

    def prune(self, entries: Pruning, pages: Pruning) -> bool:
        """A little. Returns whether there is more."""
        at_once = self._pruned_at_once
        try:
            more = self._store.prune("entries", entries, at_once)
            more |= self._store.prune("pages", pages, at_once)
        except StoreError:
            # What is deleted is overwritten through the log, and there may be room for less.
            self._pruned_at_once = at_once // 4
            raise
        if not more:
            self._pruned_at_once = limits.ROUND_PRUNED_BYTES
        return more

    def tend_log(self, now: float) -> None:
        """Fold the write-ahead log into the file, if that is due."""
        if now > self._last_written + _NOTE_TIME_SECONDS:
            self._store.note_time(now)
            self.wrote(now)
        if self._checkpoint_is_due(now):
            self.limit_growth()
            self._store.checkpoint()
            self._checkpoint_at = math.inf
            self._log_is_spent = True
        if self._log_is_spent and now > self._last_written + _QUIET_SECONDS:
            # A spent log stays valid until the next write. Were it damaged meanwhile, SQLite would
            # lay its first part over the newer file, and ruin it.
            self._store.note_time(now)
            self._log_is_spent = False

    @property
    def has_bulk_to_checkpoint(self) -> bool:
        return self._store.logged_bulk_bytes >= limits.BULK_CHECKPOINT_BYTES

    def _checkpoint_is_due(self, now: float) -> bool:
        if self._store.logged_bytes >= limits.CHECKPOINT_BYTES:
            return True
        if self.has_bulk_to_checkpoint:
            return True
        # A commit that is only in the log would be lost with it, so a quiet store keeps none there.
        is_quiet = now >= self._last_written + limits.CHECKPOINT_QUIET_SECONDS
        return now >= self._checkpoint_at or (is_quiet and self._checkpoint_at < math.inf)
