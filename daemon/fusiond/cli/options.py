"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from fusiond.config import Config

_Command = TypeVar("_Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


def config_option(*, required: bool = False) -> Callable[[_Command], _Command]:
    return click.option(
        "-c",
        "--config",
        "config_path",
        type=FILE,
        required=required,
        envvar="FUSIOND_CONFIG",
        help="The configuration file.",
    )


def connection_options(command: _Command) -> _Command:
    """Adds `config_path`, `endpoint` and `credentials`. Pass the first two to `endpoint_of`."""
    command = click.option("--credentials", type=FILE, help="A key's file, for TCP.")(command)
    command = click.option("--endpoint", help="The daemon's socket, in place of -c.")(command)
    return config_option()(command)


def load(config_path: Path) -> "Config":
    from fusiond.config import load_config

    return load_config(config_path)


def endpoint_of(config_path: Path | None, endpoint: str | None) -> str | None:
    """The socket to use. None leaves it to the credentials file, or to the default."""
    return load(config_path).local_endpoint if config_path and not endpoint else endpoint
