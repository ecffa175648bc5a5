"""The one choice between a standalone daemon and a cluster.

The cluster is imported only when chosen, since it needs nats-py, which is an extra.
"""

from contextlib import closing
from pathlib import Path
from typing import Protocol

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend
from fusiond.backend.ledger import Event
from fusiond.backend.locking import Locking
from fusiond.config import Config, Site, read_settings
from fusiond.history.archive import Archive
from fusiond.standalone.archive import FolderArchive, record_in_folder
from fusiond.standalone.backend import StandaloneBackend
from fusiond_client.wire import default_state_dir, local_endpoint


def open_backend(config: Config, clock: Clock) -> Backend:
    if config.cluster is None:
        return StandaloneBackend(config, clock)
    from fusiond.cluster.backend import ClusterBackend

    return ClusterBackend(config, clock)


class Store(Archive, Locking, Protocol):
    """A store as the commands see it, from outside its daemon."""


def open_archive(place: Path | None) -> closing[Archive]:
    """`place` is a state folder or a configuration file."""
    return closing(_open_store(place))


def open_locks(place: Path | None) -> closing[Locking]:
    return closing(_open_store(place))


def _open_store(place: Path | None) -> Store:
    if place is None or place.is_dir():
        folder = (place or default_state_dir()).absolute()
        return FolderArchive(folder, local_endpoint(folder))
    return archive_of(read_settings(place).site())


def record_at(site: Site, event: Event) -> None:
    """Even before any daemon has run."""
    if site.cluster is None:
        record_in_folder(site.state_dir, site.local_endpoint, event)
        return
    with closing(archive_of(site)) as archive:
        archive.record(event)


def archive_of(site: Site) -> Store:
    if site.cluster:
        from fusiond.cluster.archive import ClusterArchive

        return ClusterArchive(site.cluster)
    return FolderArchive(site.state_dir, site.local_endpoint)
