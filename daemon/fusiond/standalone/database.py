"""The SQLite file: its schema, and opening it without ever harming a damaged one."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fusiond.backend.interface import new_store_id
from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.errors import InputError, StoreError
from fusiond.limits import WRITE_AHEAD_LOG_BYTES
from fusiond.state_folder import sync_folder

FILE_NAME = "fusiond.db"
UNFINISHED_BACKUP = f"{FILE_NAME}.partial"
RESTORED = "backup"  # in place of a boot id: the original may have issued later decisions
# A commit rewrites each page that it touches, however little of it has changed.
PAGE_BYTES = 4_096
_DAMAGE_NOTE = "found-damaged"  # while it exists, each start checks the whole file
_SIDE_FILES_BYTES = 64 << 10
_APPLICATION_ID = int.from_bytes(b"fusd")

# Times are on the arrival clock. `entries` and `pages` hold blobs (see timeline/codec.py). A row
# of `pages` is a group of decisions, and has the id of the last. `lockouts.claim` is a lockout key.
_SCHEMA = """
CREATE TABLE head (
    store_id TEXT NOT NULL,
    now REAL NOT NULL DEFAULT 0,
    until REAL NOT NULL DEFAULT 0,
    wall_offset REAL NOT NULL DEFAULT 0,
    boot_id TEXT NOT NULL DEFAULT '',
    boot_offset REAL NOT NULL DEFAULT 0,
    policy TEXT NOT NULL DEFAULT '',
    next_row INTEGER NOT NULL DEFAULT 0,
    next_id INTEGER NOT NULL DEFAULT 1,
    pruned_id INTEGER NOT NULL DEFAULT 0,
    entries_bytes INTEGER NOT NULL DEFAULT 0,
    pages_bytes INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE policies (hash TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE senders (
    key TEXT, sender TEXT, seq INTEGER NOT NULL, seen REAL NOT NULL, PRIMARY KEY (key, sender)
) WITHOUT ROWID;
CREATE TABLE lockouts (claim TEXT PRIMARY KEY, failures INTEGER NOT NULL, time REAL NOT NULL)
WITHOUT ROWID;
"""
_LOG_SCHEMA = """
CREATE TABLE {0} (id INTEGER PRIMARY KEY, now REAL NOT NULL, body BLOB NOT NULL);
CREATE TRIGGER {0}_added AFTER INSERT ON {0}
BEGIN UPDATE head SET {0}_bytes = {0}_bytes + length(new.body); END;
CREATE TRIGGER {0}_removed BEFORE DELETE ON {0}
BEGIN UPDATE head SET {0}_bytes = {0}_bytes - (SELECT length(body) FROM {0} WHERE id = old.id); END;
CREATE TRIGGER {0}_changed AFTER UPDATE OF body ON {0}
BEGIN UPDATE head SET {0}_bytes = {0}_bytes + length(new.body) - length(old.body); END;
"""

# The schema above is format 1. Each of these makes the next format, of a new file or an old one.
# `routes` are those of the last commit, in place of `head.policy`. `locks.name` is a lockout key.
# `head.moved_senders` is newer than the table of senders: see positions.py.
_MIGRATIONS = [
    f"""
    CREATE TABLE routes (name TEXT NOT NULL, prefix TEXT NOT NULL, policy TEXT NOT NULL);
    INSERT INTO routes SELECT '{DEFAULT_ROUTE}', '', policy FROM head WHERE policy != '';
    CREATE TABLE locks (name TEXT PRIMARY KEY, since REAL NOT NULL) WITHOUT ROWID;
    ALTER TABLE lockouts ADD COLUMN route TEXT NOT NULL DEFAULT '{DEFAULT_ROUTE}';
    ALTER TABLE head ADD COLUMN moved_senders BLOB;
    """,
    # Entries say who is at each door, which an earlier release could not read.
    # `ledger` holds blobs: see backend/ledger.py.
    """
    CREATE TABLE ledger (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    ALTER TABLE lockouts ADD COLUMN step_up INTEGER NOT NULL DEFAULT 0;
    """,
]
FORMAT_VERSION = len(_MIGRATIONS) + 1


class DamagedStoreError(StoreError):
    """SQLite finds the file itself malformed. Unlike a full disk, that never passes."""


@contextmanager
def store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        # With no room for its side files, SQLite reports only an I/O error.
        cause = "the disk is full" if _is_full(path.parent) else str(error)
        raise StoreError(f"{path}: {cause}") from error
    except sqlite3.DatabaseError as error:
        raise DamagedStoreError(_damaged(path, str(error))) from error


def note_damage(state_dir: Path) -> None:
    """A restart reads only the newest pages, and so might not come upon the damage again."""
    with suppress(OSError):
        (state_dir / _DAMAGE_NOTE).touch(0o600)


def _refuse_if_still_damaged(path: Path) -> None:
    note = path.with_name(_DAMAGE_NOTE)
    if not note.exists():
        return
    with closing(_read_only(path)) as connection:
        (finding,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if finding != "ok":
        raise DamagedStoreError(_damaged(path, finding.splitlines()[-1]))
    note.unlink()


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _SIDE_FILES_BYTES
    return False


def _damaged(path: Path, cause: str) -> str:
    return f"{path} is damaged ({cause}). It was left as it is: restore a backup, or move it away"


def connect(state_dir: Path, *, create: bool = False) -> sqlite3.Connection:
    """Only the holder of the folder's lock may `create`, which also migrates an older format."""
    path = state_dir / FILE_NAME
    if not path.exists():
        if (state_dir / UNFINISHED_BACKUP).exists():
            raise StoreError(f"{state_dir} is a backup that was never finished: restore another")
        if not create:
            raise InputError(f"{state_dir} is not a state folder: it has no {FILE_NAME}")
        if Path(f"{path}-wal").exists():
            raise StoreError(_damaged(path, "it is gone, but its write-ahead log is not"))
        _create(path)
    if create:
        _refuse_a_stray_log(path)
    with store_errors(path):
        _roll_back_a_rewrite(path)
        version = _checked_format(path)
        if create:
            _refuse_if_still_damaged(path)
        connection = sqlite3.connect(path, isolation_level=None, timeout=2.0)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
            f"PRAGMA journal_size_limit = {WRITE_AHEAD_LOG_BYTES};"
        )
        (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
        log_pages = WRITE_AHEAD_LOG_BYTES // 2 // page_bytes
        connection.executescript(f"PRAGMA wal_autocheckpoint = {log_pages};")
        if create:
            # A rewrite that was cut short leaves the file without a write-ahead log.
            connection.executescript("PRAGMA journal_mode = WAL;")
            _migrate(connection, version)
    return connection


def _read_only(path: Path) -> sqlite3.Connection:
    """Closing a connection that may write folds the log into the file."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def _roll_back_a_rewrite(path: Path) -> None:
    """One that compaction.py did not finish. Any connection that may write does so as it reads."""
    if Path(f"{path}-journal").exists():
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version")


def _refuse_a_stray_log(path: Path) -> None:
    """SQLite would lay the log of the store that crashed over the backup that has replaced it."""
    log = Path(f"{path}-wal")
    if not log.exists() or not log.stat().st_size:
        return
    without_log = f"{path.absolute().as_uri()}?immutable=1"
    # A crash in a checkpoint leaves a file that cannot be read without its log.
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(without_log, uri=True)) as alone:
        if alone.execute("SELECT boot_id FROM head").fetchone() == (RESTORED,):
            raise StoreError(
                f"{path} is a backup, and {log.name} is left from another store: move the whole "
                "folder away, and restore the backup to an empty one"
            )


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    if version < FORMAT_VERSION:
        steps = "".join(_MIGRATIONS[version - 1 :])
        connection.executescript(
            f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
        )


def _checked_format(path: Path) -> int:
    if not path.stat().st_size:
        raise StoreError(_damaged(path, "it is empty"))
    with closing(_read_only(path)) as connection:
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
    if application != _APPLICATION_ID:
        raise StoreError(_damaged(path, "it is not a fusiond store"))
    if not 1 <= version <= FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this fusiond reads format {FORMAT_VERSION}: upgrade"
        )
    return int(version)


def _create(path: Path) -> None:
    """Built aside and renamed, so that a file with the real name is always whole."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch(0o600)
    with store_errors(path), closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.executescript(
            f"PRAGMA page_size = {PAGE_BYTES}; BEGIN; {_SCHEMA}"
            f"{_LOG_SCHEMA.format('entries')}{_LOG_SCHEMA.format('pages')}"
            f"INSERT INTO head (store_id) VALUES ('{new_store_id()}');"
            f"PRAGMA application_id = {_APPLICATION_ID}; COMMIT;"
        )
        _migrate(connection, 1)
        connection.executescript("PRAGMA journal_mode = WAL;")
    draft.rename(path)
    sync_folder(path.parent)
