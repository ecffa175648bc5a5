"""A state folder's history and locks, for the commands."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path

import msgspec

from fusiond.backend.clock import Clock
from fusiond.backend.ledger import Event, EventChange, decode_event, encode_event, this_user
from fusiond.backend.locking import ShutOut
from fusiond.columns.decisions import Decisions
from fusiond.config import Config
from fusiond.errors import StoreError
from fusiond.history.archive import EntryChange, PageChange
from fusiond.keys import Keyring
from fusiond.standalone.backend import StandaloneBackend
from fusiond.standalone.database import FILE_NAME
from fusiond.standalone.store import Log, SqliteStore
from fusiond.state_folder import FolderInUseError, give_to_owner, locked
from fusiond.timeline import codec
from fusiond.timeline.entries import Entry
from fusiond.timeline.locks import lock_key
from fusiond_client import request

_CHECKPOINT_SECONDS = 60


def record_in_folder(state_dir: Path, endpoint: str, event: Event) -> None:
    """Through the daemon, if one runs. A folder that has no store yet is given one."""
    try:
        with locked(state_dir), closing(SqliteStore(state_dir, create=True)) as store:
            store.record(event)
            give_to_owner(state_dir, "lock", FILE_NAME)
    except FolderInUseError:
        request({"record": msgspec.to_builtins(event)}, endpoint)


class FolderArchive:
    """`Archive` and `Locking` on SQLite. A record's place is its row id."""

    partitions = 1

    def __init__(self, state_dir: Path, endpoint: str) -> None:
        self._state_dir = state_dir
        self._endpoint = endpoint
        self._store = SqliteStore(state_dir)
        self.policy = self._store.policy
        self.events = self._store.events

    def close(self) -> None:
        self._store.close()

    def entries(self, partition: int, since: float = 0.0) -> Iterator[Entry]:
        last = self._store.head().now
        for entry in self._store.entries(since):
            if entry.now > last:
                return
            yield entry

    def pages_near(self, id_: int) -> Iterator[Decisions]:
        return islice(self._store.decisions(id_ - 1), 1)

    def placed_entries(self, partition: int) -> Iterator[tuple[int, Entry]]:
        for place, body in self._store.blobs("entries", until_now=True):
            yield place, codec.decode_entry(body)

    def page_bodies(self, after: int = 0) -> Iterator[tuple[int, bytes]]:
        return self._store.blobs("pages", after, until_now=True)

    def close_windows(self, person: str) -> None:
        with self._backend_if_stopped() as backend:
            if backend is None:
                request({"forget": person}, self._endpoint)
            else:
                backend.forget(person)

    def lock(self, name: str) -> bool:
        lock_key(name)
        by = this_user()
        with self._backend_if_stopped() as backend:
            if backend is None:
                return bool(request({"lock": name, "by": by}, self._endpoint)["changed"])
            return backend.lock(name, by)[0]

    def unlock(self, name: str) -> bool:
        lock_key(name)
        by = this_user()
        with self._backend_if_stopped() as backend:
            if backend is None:
                return bool(request({"unlock": name, "by": by}, self._endpoint)["changed"])
            return backend.unlock(name, by)[0]

    def record(self, event: Event) -> None:
        record_in_folder(self._state_dir, self._endpoint, event)

    def amend_events(self, change: EventChange, then: Event | None = None) -> None:
        # Each is read just before it is written, since another `forget` may be amending it.
        for place, body in self._bodies("ledger", (place for place, _ in self.events())):
            event = decode_event(body)
            amended = change(event)
            if amended != event:
                self._store.replace("ledger", place, encode_event(amended))
        if then:
            self._store.record(then)

    def is_locked(self, name: str) -> bool:
        return name in self._store.locks()

    def shut_out(self) -> list[ShutOut]:
        with self._backend_if_stopped() as backend:
            if backend is None:
                reply = request({"shut_out": True}, self._endpoint)
                return msgspec.convert(reply["shut_out"], list[ShutOut])
            return backend.shut_out()

    @contextmanager
    def _backend_if_stopped(self) -> Iterator[StandaloneBackend | None]:
        """One that stands in for the daemon, under its last routes. None if a daemon runs."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._state_dir))
            except FolderInUseError:
                backend = None
            else:
                backend = stack.enter_context(closing(self._stand_in()))
            yield backend

    def _stand_in(self) -> StandaloneBackend:
        with closing(SqliteStore(self._state_dir, create=True)) as migrated:
            routes = migrated.routes()
        keyring = Keyring(self._state_dir)
        keyring.refresh()
        config = Config(self._state_dir, (), routes=routes)
        backend = StandaloneBackend(config, Clock(), stands_in=True)
        backend.retain_keys(set(keyring.keys))
        return backend

    def _bodies(self, log: Log, places: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        """Of those that retention has not pruned meanwhile."""
        for place in places:
            found = next(self._store.blobs(log, after=place - 1), None)
            if found is not None and found[0] == place:
                yield found

    def amend_entries(self, partition: int, places: Iterable[int], change: EntryChange) -> None:
        for place, body in self._bodies("entries", places):
            entry = change(codec.decode_entry(body))
            if entry is not None:
                self._store.replace("entries", place, codec.encode_entry(entry))

    def amend_pages(self, places: Iterable[int], change: PageChange) -> None:
        for place, body in self._bodies("pages", places):
            page = change(codec.decode_decisions(body, self.policy))
            if page is not None:
                amended = codec.encode_decisions(page) if len(page) else None
                self._store.replace("pages", place, amended)

    def wipe_copies(self, person: str) -> None:
        deadline = time.monotonic() + _CHECKPOINT_SECONDS
        while not self._store.empty_log():
            if time.monotonic() > deadline:
                raise StoreError("another program holds the write-ahead log open: run this again")
            time.sleep(0.05)
