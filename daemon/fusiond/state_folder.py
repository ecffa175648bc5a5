"""The state folder, and the lock that keeps it to one daemon."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusiond.errors import InputError


class FolderInUseError(InputError):
    pass


def make_private(state_dir: Path) -> None:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        state_dir.chmod(0o700)
    except PermissionError:
        # As on a container's volume. Whoever else can write there could plant a key.
        raise InputError(
            f"{state_dir} belongs to another user, so it cannot be made private. If it is a "
            f"volume, name a new folder inside it instead, such as {state_dir / 'fusiond'}"
        ) from None


@contextmanager
def locked(state_dir: Path) -> Iterator[None]:
    """The kernel lets go of the lock when its holder dies, so it is never stale."""
    make_private(state_dir)
    with (state_dir / "lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(f"another fusiond is already running on {state_dir}") from None
        yield


def give_to_owner(state_dir: Path, *names: str) -> None:
    """What is made under sudo must still belong to the daemon's user."""
    if os.geteuid() == 0:
        owner = state_dir.stat()
        for path in (state_dir / name for name in names):
            if path.lstat().st_nlink == 1:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
