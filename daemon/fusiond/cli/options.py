"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from fusiond.config import Config

_Command = TypeVar("_Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
output_option = click.option("-o", "--output", type=FILE, help="[default: standard output]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
endpoint_option = click.option("--endpoint", help="The daemon's socket, in place of -c.")
RATE = click.FloatRange(0, 0.5, min_open=True)
sources_argument = click.argument("sources", nargs=-1, required=True, metavar="TABLE...")
model_option = click.option("--model", type=FILE, help="A trained model, in place of the rule.")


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
    return config_option()(endpoint_option(command))


def load(config_path: Path) -> "Config":
    from fusiond.config import load_config

    return load_config(config_path)


def endpoint_of(config_path: Path | None, endpoint: str | None) -> str | None:
    """The socket to use. None leaves it to the credentials file, or to the default."""
    if endpoint or not config_path:
        return endpoint
    from fusiond.config import read_settings

    return read_settings(config_path).site().local_endpoint


def labelled_table_options(command: _Command) -> _Command:
    """Adds `sources`, `labels` and `ignored`."""
    ignore = click.option(
        "--ignore",
        "ignored",
        multiple=True,
        metavar="COLUMN",
        help="A numeric column that is no expert.",
    )
    labels = click.option(
        "--labels", type=FILE, help="A second file, with attempt and label columns."
    )
    return sources_argument(labels(ignore(command)))


def history_options(command: _Command) -> _Command:
    """Adds `config_path` and `state`: two ways to say whose history is meant."""
    return config_option()(
        click.option("--state", type=FOLDER, help="A state folder, in place of -c.")(command)
    )


def echo_json(value: object) -> None:
    """NaN becomes null. Only ASCII is written, so that no text can drive a terminal."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(value))))
