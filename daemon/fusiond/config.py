"""Reads the configuration file. `serve`, `check` and every other command share this loader."""

import os
import re
import tomllib
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from fusiond.engine.policy import Expert, Fusion, Lockout, Policy, Section, Window
from fusiond.errors import InputError, suggestion
from fusiond.limits import MAX_CONFIG_BYTES, Limits
from fusiond_client.wire import default_state_dir, local_endpoint

_MAX_SOCKET_PATH_BYTES = 107
_Positive = Annotated[float, Meta(gt=0)]
_S = TypeVar("_S", bound=Struct)


class DaemonSection(Section, frozen=True):
    state_dir: str | None = None
    endpoint: str | tuple[str, ...] = ()
    metrics: str = "127.0.0.1:9747"


class Retention(Section, frozen=True):
    observation_days: _Positive = 30.0
    observation_megabytes: _Positive = 4_096.0
    decision_days: _Positive = 90.0
    decision_megabytes: _Positive = 1_024.0


class _File(Section, frozen=True):
    daemon: DaemonSection = field(default_factory=DaemonSection)
    retention: Retention = field(default_factory=Retention)
    limits: Limits = field(default_factory=Limits)
    window: Window = field(default_factory=Window)
    fusion: Fusion = field(default_factory=Fusion)
    lockout: Lockout | None = None
    experts: dict[str, Expert] = field(default_factory=dict)


@dataclass(frozen=True)
class Config:
    policy: Policy
    state_dir: Path
    endpoints: tuple[str, ...]  # always with a local one, for the command line
    metrics: tuple[str, int] | None
    retention: Retention
    limits: Limits

    @property
    def local_endpoint(self) -> str:
        return next(endpoint for endpoint in self.endpoints if endpoint.startswith("ipc://"))


def load_config(path: Path) -> Config:
    try:
        return _build(read_toml(path), path.absolute().parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"larger than {MAX_CONFIG_BYTES} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(error.strerror) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML in UTF-8: {error}") from None


def convert(raw: object, kind: type[_S], where: str = "") -> _S:
    """Build a section from TOML, with errors that name the key as the user wrote it."""
    if isinstance(raw, dict):
        raw = dict(raw)
        hints = {f.name: f.type for f in msgspec.structs.fields(kind)}
        for key, value in raw.items():
            if key not in hints:
                raise InputError(f"unknown key {where}{key}: {suggestion(key, hints)}")
            raw[key] = _convert_nested(value, hints[key], f"{where}{key}.")
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        key = (where + place.rstrip("`")).rstrip(".")
        raise InputError(f"{key}: {cause}" if key else cause) from None


def _convert_nested(value: object, hint: Any, where: str) -> object:
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is dict and isinstance(value, dict):
        return {k: _convert_nested(v, arguments[1], f"{where}{k}.") for k, v in value.items()}
    for option in (hint, *arguments):
        if isinstance(value, dict) and isinstance(option, type) and issubclass(option, Struct):
            return convert(value, option, where)
    if typing.get_origin(hint) is typing.Literal and value not in arguments:
        raise InputError(f"{where[:-1]}: unknown {value!r}: {suggestion(str(value), arguments)}")
    return value


def _build(raw: dict[str, Any], folder: Path) -> Config:
    file = convert(raw, _File)
    if not file.experts:
        raise InputError("no experts: add a section such as [experts.face]")
    parts = {name: getattr(file, name) for name in ("experts", "window", "fusion", "lockout")}
    policy = convert(parts, Policy)

    given = file.daemon.state_dir
    state_dir = default_state_dir() if given is None else folder / Path(given).expanduser()
    listed = file.daemon.endpoint
    endpoints = [listed] if isinstance(listed, str) else list(listed)
    if not any(endpoint.startswith("ipc://") for endpoint in endpoints):
        endpoints.append(local_endpoint(state_dir))
    return Config(
        policy=policy,
        state_dir=state_dir,
        endpoints=tuple(dict.fromkeys(_endpoint(endpoint, folder) for endpoint in endpoints)),
        metrics=_metrics_address(file.daemon.metrics),
        retention=file.retention,
        limits=file.limits,
    )


def _endpoint(endpoint: str, folder: Path) -> str:
    if endpoint.startswith("tcp://") and _host_and_port(endpoint.removeprefix("tcp://")):
        return endpoint
    # An abstract socket (@name) has no file mode, so that any user could connect to it.
    if not re.fullmatch(r"ipc://[^@*\0][^\0]*", endpoint):
        raise InputError(f"daemon.endpoint: {endpoint!r} is not ipc://PATH or tcp://HOST:PORT")
    path = os.path.normpath(folder / Path(endpoint.removeprefix("ipc://")).expanduser())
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
