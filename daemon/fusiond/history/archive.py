"""The interface to stored history, and its implementation on a state folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Protocol

from fusiond.config import Config
from fusiond.engine.decisions import Decisions
from fusiond.engine.policy import Policy
from fusiond.engine.timeline import Entry
from fusiond.errors import StoreError
from fusiond.service.clock import Clock
from fusiond.service.keys import Keyring
from fusiond.service.local import LocalLedger
from fusiond.store import codec
from fusiond.store.folder import FolderInUseError, locked
from fusiond.store.sqlite import SqliteStore
from fusiond_client import request

_CHECKPOINT_SECONDS = 60


class Archive(Protocol):
    """Each partition is one engine's timeline. A decision's is its id modulo their number."""

    @property
    def partitions(self) -> int: ...

    def policy(self, hash_: str) -> Policy: ...

    def entries(self, partition: int, since: float = 0.0) -> Iterator[Entry]:
        """From this time on the arrival clock."""

    def pages(self, near: int | None = None) -> Iterator[Decisions]:
        """In the order of issue. Those that cannot hold the id `near` may be left out."""

    def close_windows(self, claim: str) -> None:
        """Have the engine let go of a claim, and wait until that is stored."""

    def rewrite_entries(self, partition: int, change: Callable[[Entry], Entry | None]) -> None:
        """None leaves one as it is."""

    def rewrite_pages(self, change: Callable[[Decisions], Decisions | None]) -> None:
        """Also wipes whatever copies the rewriting left behind."""

    def close(self) -> None: ...


class FolderArchive:
    partitions = 1

    def __init__(self, state_dir: Path, endpoint: str) -> None:
        self._state_dir, self._endpoint = state_dir, endpoint
        self._store = SqliteStore(state_dir)
        self.policy = self._store.policy

    def close(self) -> None:
        self._store.close()

    def entries(self, partition: int, since: float = 0.0) -> Iterator[Entry]:
        # A running daemon adds more all the time, and a reader has to end somewhere.
        last = self._store.head().now
        for entry in self._store.entries(since):
            if entry.now > last:
                return
            yield entry

    def pages(self, near: int | None = None) -> Iterator[Decisions]:
        last = self._store.head().next_id - 1 if near is None else near
        for page in self._store.pages(0 if near is None else near - 1):
            if page.id[0] > last:
                return
            yield page

    def close_windows(self, claim: str) -> None:
        try:
            with locked(self._state_dir):
                self._close_windows_offline(claim)
        except FolderInUseError:
            request({"forget": claim}, self._endpoint)

    def _close_windows_offline(self, claim: str) -> None:
        if not (last_policy := self._store.head().policy):
            return
        config = Config(self._state_dir, (), policy=self.policy(last_policy))
        keyring = Keyring(self._state_dir)
        keyring.refresh()
        with closing(LocalLedger(config, Clock())) as ledger:
            ledger.retain_keys(set(keyring.keys))
            ledger.forget(claim)

    def rewrite_entries(self, partition: int, change: Callable[[Entry], Entry | None]) -> None:
        for row, body in self._store.blobs("entries", until_now=True):
            if entry := change(codec.decode_entry(body)):
                self._store.replace("entries", row, codec.encode_entry(entry))

    def rewrite_pages(self, change: Callable[[Decisions], Decisions | None]) -> None:
        for row, body in self._store.blobs("pages", until_now=True):
            if (page := change(codec.decode_decisions(body, self.policy))) is not None:
                self._store.replace(
                    "pages", row, codec.encode_decisions(page) if len(page) else None
                )
        deadline = time.monotonic() + _CHECKPOINT_SECONDS
        while not self._store.empty_log():
            if time.monotonic() > deadline:
                raise StoreError("another program holds the write-ahead log open: run this again")
            time.sleep(0.05)
