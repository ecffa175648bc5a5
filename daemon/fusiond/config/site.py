"""The settings that change no decision: where a daemon is, and how much it holds."""

import dataclasses
import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol

import msgspec
from msgspec import Meta

from fusiond.errors import InputError
from fusiond.limits import Limits
from fusiond.policy.strict import Section, require
from fusiond_client.wire import default_state_dir, local_endpoint

_MAX_SOCKET_PATH_BYTES = 107
_Positive = Annotated[float, Meta(gt=0)]


class DaemonSection(Section, frozen=True):
    state_dir: str | None = None
    endpoint: str | tuple[str, ...] = ()
    metrics: str = "127.0.0.1:9747"


class Retention(Section, frozen=True):
    observation_days: _Positive = 30.0
    observation_megabytes: _Positive = 4_096.0
    decision_days: _Positive = 90.0
    decision_megabytes: _Positive = 1_024.0


class Cluster(Section, frozen=True):
    servers: Annotated[tuple[str, ...], Meta(min_length=1)]
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9-]{1,32}\Z")] = "fusiond"
    partitions: Annotated[int, Meta(ge=1, le=1_024)] = 6
    replicas: Annotated[int, Meta(ge=1, le=5)] = 3
    user: str | None = None
    password_file: str | None = None
    credentials_file: str | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        for server in self.servers:
            scheme, _, rest = server.partition("://")
            address = _host_and_port(rest) if "@" not in rest else None
            require(
                address and scheme in ("nats", "tls"),
                "a server is tls://HOST:PORT or nats://HOST:PORT; a password goes in password_file",
            )
            require(
                scheme == "tls" or (address and is_loopback(address[0])),
                f"{server} would be plain text beyond loopback: use tls://",
            )
        require(bool(self.user) == bool(self.password_file), "user and password_file go together")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class SiteSections(Protocol):
    @property
    def daemon(self) -> DaemonSection: ...

    @property
    def retention(self) -> Retention: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def cluster(self) -> Cluster | None: ...


@dataclass(frozen=True)
class Site:
    """Where a daemon is, and how much it holds: all that changes no decision."""

    state_dir: Path
    endpoints: tuple[str, ...]  # always with a local one, for the command line
    metrics: tuple[str, int] | None = None
    retention: Retention = dataclasses.field(default_factory=Retention)
    limits: Limits = dataclasses.field(default_factory=Limits)
    cluster: Cluster | None = None

    @property
    def local_endpoint(self) -> str:
        return next(endpoint for endpoint in self.endpoints if endpoint.startswith("ipc://"))


def path_from(folder: Path, written: str) -> Path:
    """A relative path starts at `folder`, and `~` is a home folder."""
    require("\0" not in written, f"{written!r} is not a path")
    try:
        return folder / Path(written).expanduser()
    except RuntimeError:
        raise InputError(f"{written!r} starts in the home of a user who is not known") from None


def site_of(file: SiteSections, folder: Path) -> Site:
    given = file.daemon.state_dir
    state_dir = default_state_dir() if given is None else path_from(folder, given)
    listed = file.daemon.endpoint
    endpoints = [listed] if isinstance(listed, str) else list(listed)
    if not any(endpoint.startswith("ipc://") for endpoint in endpoints):
        endpoints.append(local_endpoint(state_dir))
    return Site(
        state_dir=state_dir,
        endpoints=tuple(dict.fromkeys(_endpoint(endpoint, folder) for endpoint in endpoints)),
        metrics=_metrics_address(file.daemon.metrics),
        retention=file.retention,
        limits=file.limits,
        cluster=file.cluster and _with_paths(file.cluster, folder),
    )


def _with_paths(cluster: Cluster, folder: Path) -> Cluster:
    files = {n: p for n, p in msgspec.structs.asdict(cluster).items() if n.endswith("_file") and p}
    return msgspec.structs.replace(
        cluster, **{name: str(path_from(folder, path)) for name, path in files.items()}
    )


def _endpoint(endpoint: str, folder: Path) -> str:
    if endpoint.startswith("tcp://") and _host_and_port(endpoint.removeprefix("tcp://")):
        return endpoint
    # An abstract socket (@name) has no file mode, so that any user could connect to it.
    if not re.fullmatch(r"ipc://[^@*\0][^\0]*", endpoint):
        raise InputError(f"daemon.endpoint: {endpoint!r} is not ipc://PATH or tcp://HOST:PORT")
    path = os.path.normpath(path_from(folder, endpoint.removeprefix("ipc://")))
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
        raise InputError(
            f"daemon.endpoint: the socket path {path} is over {_MAX_SOCKET_PATH_BYTES} bytes; "
            "name a shorter ipc:// path"
        )
    return f"ipc://{path}"


def _metrics_address(address: str) -> tuple[str, int] | None:
    parsed = _host_and_port(address)
    if address and not parsed:
        raise InputError(f'daemon.metrics: {address!r} is not HOST:PORT, or "" for none')
    return parsed


def _host_and_port(address: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"(\S+):([0-9]{1,5})", address)
    return (match[1].strip("[]"), int(match[2])) if match and int(match[2]) < 1 << 16 else None
