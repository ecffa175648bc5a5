"""The keys that may connect over TCP, and what each may do. Kept in the state folder."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import zmq
from msgspec import Struct

from fusiond.errors import InputError, suggestion
from fusiond.state_folder import make_private, sync_folder
from fusiond_client.wire import CREDENTIALS_VERSION

FILE_NAME = "keys.json"
# Blank, and as large as the key file. The next one is written over it, so that a key can be removed
# on a full disk.
_SPARE_NAME = "keys.spare"


def covers(prefixes: tuple[str, ...], attempt: str) -> bool:
    """As with a policy's prefix, `lab/` also covers the same door's bare name, `lab`."""
    return f"{attempt}/".startswith(prefixes)


class Key(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    public_key: str
    experts: tuple[str, ...]  # that it may speak as
    write: tuple[str, ...]  # attempt prefixes
    read: tuple[str, ...]
    label: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """Stored with its observations. A new key under an old name has another."""
        return f"{self.name}@{hashlib.sha256(self.public_key.encode()).hexdigest()[:8]}"


class KeyFile(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    public_key: str  # the daemon's own pair
    secret_key: str
    keys: list[Key]


def read_keys(state_dir: Path) -> KeyFile | None:
    path = state_dir / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=KeyFile)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


@contextmanager
def _removed_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _as_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _write_secret(path: Path, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with _removed_on_failure(path), os.fdopen(descriptor, "wb") as file:
        file.write(_as_json(value))
        file.flush()
        os.fsync(descriptor)


def _overwrite_spare(state_dir: Path, content: bytes) -> None:
    spare = state_dir / _SPARE_NAME
    descriptor = os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        if os.fstat(descriptor).st_nlink > 1:
            raise InputError(f"{spare} is a link to another file, and was removed: try again")
        os.fchmod(descriptor, 0o600)
        if os.geteuid() == 0:
            # Under sudo, the file must still belong to the daemon's user.
            owner = state_dir.stat()
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
        file.write(content)
        file.truncate()
        os.fsync(descriptor)


def _keep_a_spare(state_dir: Path) -> None:
    """If there is room. The caller holds the folder's lock."""
    spare = state_dir / _SPARE_NAME
    if not spare.exists():
        with suppress(OSError), _removed_on_failure(spare):
            _overwrite_spare(state_dir, b" " * (state_dir / FILE_NAME).stat().st_size)


@contextmanager
def _folder_locked(state_dir: Path, flags: int = 0) -> Iterator[None]:
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(folder)


def install_keys(state_dir: Path, keys: KeyFile) -> None:
    """Replace the whole file, as a cluster's nodes do to follow the shared one."""
    with _editing(state_dir) as own:
        own.public_key = keys.public_key
        own.secret_key = keys.secret_key
        own.keys = keys.keys


@contextmanager
def _editing(state_dir: Path) -> Iterator[KeyFile]:
    make_private(state_dir)
    with _folder_locked(state_dir):
        keys = read_keys(state_dir) or KeyFile(1, *_new_pair(), [])
        yield keys
        try:
            with _removed_on_failure(state_dir / _SPARE_NAME):
                _overwrite_spare(state_dir, _as_json(keys))
                (state_dir / _SPARE_NAME).rename(state_dir / FILE_NAME)
        finally:
            _keep_a_spare(state_dir)
        sync_folder(state_dir)


def add_key(
    state_dir: Path,
    name: str,
    credentials: Path,
    *,
    endpoints: tuple[str, ...],
    experts: tuple[str, ...] = (),
    write: tuple[str, ...] = (),
    read: tuple[str, ...] = (),
    label: tuple[str, ...] = (),
    confirm: tuple[str, ...] = (),
) -> Key:
    """Admit a new key. Its secret half goes to the credentials file and nowhere else.

    If the key cannot be stored, no credentials file is left.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise InputError(f"key name {name!r}: use up to 64 letters, digits, _, . and -")
    with ExitStack() as undo, _editing(state_dir) as keys:
        if any(key.name == name for key in keys.keys):
            raise InputError(f"there is already a key named {name!r}: remove it first")
        if credentials.exists():
            raise InputError(f"{credentials} exists already, and will not be overwritten")
        public, secret = _new_pair()
        content = {"version": CREDENTIALS_VERSION, "name": name, "endpoints": endpoints}
        content |= {"server_key": keys.public_key, "public_key": public, "secret_key": secret}
        _write_secret(credentials, content)
        undo.enter_context(_removed_on_failure(credentials))
        keys.keys.append(Key(name, public, experts, write, read, label, confirm))
    return keys.keys[-1]


def remove_key(state_dir: Path, name: str) -> None:
    with _editing(state_dir) as keys:
        names = [key.name for key in keys.keys]
        if name not in names:
            hint = suggestion(name, names) if names else "there are none"
            raise InputError(f"no key is named {name!r}: {hint}")
        del keys.keys[names.index(name)]


class Keyring:
    """The daemon's view of the key file, which may change while it runs."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._stamp: object = ()
        self.server_secret: str | None = None
        self.id_of: dict[str, str] = {}  # by public key
        self.keys: dict[str, Key] = {}  # by id

    def refresh(self) -> bool:
        """Read the file if it has changed, and say so. If it is unreadable, no key is valid."""
        try:
            status = (self._state_dir / FILE_NAME).stat()
            stamp: object = status.st_ino, status.st_ctime_ns, status.st_size
        except OSError:
            stamp = None
        if stamp == self._stamp:
            return False
        self.id_of = {}
        self.keys = {}
        # The stamp is kept only after a good read, so that a passing error passes.
        self._stamp = ()
        file = read_keys(self._state_dir)
        self._stamp = stamp
        if file:
            with suppress(OSError), _folder_locked(self._state_dir, fcntl.LOCK_NB):
                _keep_a_spare(self._state_dir)
            self.server_secret = file.secret_key
            self.keys = {key.id: key for key in file.keys}
            self.id_of = {key.public_key: key_id for key_id, key in self.keys.items()}
        return True
