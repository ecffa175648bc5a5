"""A copy of a state folder, taken while its daemon runs."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from fusiond.errors import InputError
from fusiond.keys import FILE_NAME as KEYS_FILE
from fusiond.standalone.database import (
    FILE_NAME,
    RESTORED,
    UNFINISHED_BACKUP,
    connect,
    store_errors,
)
from fusiond.state_folder import make_private, sync_folder


def back_up(state_dir: Path, target: Path) -> None:
    """The copy gets its real name last. Until then, a daemon refuses the folder."""
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{target} is not empty, and will not be overwritten")
    draft = target / UNFINISHED_BACKUP
    with closing(connect(state_dir)) as source, store_errors(draft):
        make_private(target)
        draft.touch(0o600)
        sync_folder(target)
        with closing(sqlite3.connect(draft)) as copy:
            # In one step, which is one snapshot: the daemon goes on writing to its log meanwhile.
            source.backup(copy)
            with copy:
                copy.execute("UPDATE head SET boot_id = ?", (RESTORED,))
            # Closing would do this too, but would keep quiet about a full disk.
            copy.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if (state_dir / KEYS_FILE).exists():
        shutil.copy2(state_dir / KEYS_FILE, target)
        with (target / KEYS_FILE).open("rb") as keys:
            os.fsync(keys.fileno())
    draft.rename(target / FILE_NAME)
    sync_folder(target)
