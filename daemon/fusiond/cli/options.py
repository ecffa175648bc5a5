"""Options that several commands share."""

import functools
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from fusiond.tables.request import TableFiles
from fusiond_client.wire import default_state_dir

if TYPE_CHECKING:
    from fusiond.config import Config, Site

_Command = TypeVar("_Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
output_option = click.option("-o", "--output", type=FILE, help="[default: standard output]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
stranger_option = click.option(
    "--stranger-seconds",
    type=click.FloatRange(0, 600),
    default=4.0,
    show_default=True,
    help="How long to wait for a name before reporting a stranger.",
)
endpoint_option = click.option("--endpoint", help="The daemon's socket, in place of -c.")
RATE = click.FloatRange(0, 0.5, min_open=True)
model_option = click.option("--model", type=FILE, help="A trained model, in place of the rule.")
policy_option = click.option(
    "--policy", "policy_name", metavar="NAME", help="Which [policies.NAME] is meant, or default."
)
attempt_option = click.option(
    "--attempt", "is_attempt", is_flag=True, help="ID is an attempt's, though it is a number."
)
since_option = click.option(
    "--since", type=click.DateTime(), help="Only from this local date or time on."
)


def unix_time(since: datetime | None) -> float:
    return since.timestamp() if since else 0.0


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
    """Adds `config_path`, `endpoint` and `credentials`. Pass them to `endpoint_of`."""
    command = click.option("--credentials", type=FILE, help="A key's file, for TCP.")(command)
    return config_option()(endpoint_option(command))


def load(config_path: Path) -> "Config":
    from fusiond.config import load_config

    return load_config(config_path)


def site_in(config_path: Path) -> "Site":
    """For a command that must work even while the file's policies do not."""
    from fusiond.config import read_settings

    return read_settings(config_path).site()


def endpoint_of(
    config_path: Path | None, endpoint: str | None, credentials: Path | None = None
) -> str | None:
    """The socket to use. None leaves it to the credentials file, or to the default."""
    if endpoint or credentials or not config_path:
        return endpoint
    return site_in(config_path).local_endpoint


def state_folder_of(config_path: Path | None, state: Path | None, if_cluster: str) -> Path:
    """`if_cluster` is the error for a configuration whose data is not in a folder."""
    if state or not config_path:
        return state or default_state_dir()
    site = site_in(config_path)
    if site.cluster:
        raise click.ClickException(if_cluster)
    return site.state_dir


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """`a=1,b=2`, given once or several times, as a dictionary in lower case."""
    pairs: dict[str, str] = {}
    for text in given:
        for pair in text.lower().split(","):
            left, _equals, right = map(str.strip, pair.partition("="))
            if not left or not right:
                raise click.BadParameter(f"{pair!r} is not of the form A=B")
            if left in pairs:
                raise click.BadParameter(f"{left!r} is given twice")
            pairs[left] = right
    return pairs


_LIST_LABELS = ("genuine", "impostor", "attack")
_TABLE_OPTIONS = (
    click.argument("sources", nargs=-1, metavar="TABLE..."),
    *(
        click.option(
            f"--{label}", multiple=True, metavar="[NAME=]FILE", help=f"A list of {label} scores."
        )
        for label in _LIST_LABELS
    ),
    click.option("--labels", type=FILE, help="A second file that labels attempts: a trial key."),
    click.option(
        "--columns",
        multiple=True,
        callback=_pairs,
        metavar="NAME=COLUMN,...",
        help="Which column of TABLE holds what, by its header or its number from 1.",
    ),
    click.option(
        "--label-columns",
        multiple=True,
        callback=_pairs,
        metavar="NAME=COLUMN,...",
        help="The same, for the file of --labels.",
    ),
    click.option(
        "--label-words",
        multiple=True,
        callback=_pairs,
        metavar="WORD=LABEL,...",
        help="What the files' labels mean, as in human=genuine.",
    ),
    click.option(
        "--ignore", multiple=True, metavar="NAME", help="A column or an expert to leave out."
    ),
    click.option("--keep-duplicates", is_flag=True, help="Count rows that are copies of others."),
)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say which table to read and how. The command gets them as `files`."""

    @functools.wraps(command)
    def with_files(**given: Any) -> None:
        files = TableFiles(
            sources=given.pop("sources"),
            lists=[(label, source) for label in _LIST_LABELS for source in given.pop(label)],
            labels=given.pop("labels"),
            columns=given.pop("columns"),
            label_columns=given.pop("label_columns"),
            label_words=given.pop("label_words"),
            ignored=given.pop("ignore"),
            keep_duplicates=given.pop("keep_duplicates"),
        )
        if not files.names:
            raise click.UsageError("Give a TABLE, or lists with --genuine and --impostor.")
        command(files=files, **given)

    decorated: Callable[..., None] = with_files
    for option in reversed(_TABLE_OPTIONS):
        decorated = option(decorated)
    return decorated


def history_options(command: _Command) -> _Command:
    """Adds `config_path` and `state`: two ways to say whose history is meant."""
    return config_option()(
        click.option("--state", type=FOLDER, help="A state folder, in place of -c.")(command)
    )


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `place`, whose history is meant, and `selection`, which part of it."""

    @history_options
    @policy_option
    @since_option
    @functools.wraps(command)
    def with_selection(
        config_path: Path | None,
        state: Path | None,
        policy_name: str | None,
        since: datetime | None,
        **others: Any,
    ) -> None:
        from fusiond.history.export import Selection

        selection = Selection(unix_time(since), policy_name)
        command(place=state or config_path, selection=selection, **others)

    return with_selection


def echo_json(value: object, file: TextIO | None = None) -> None:
    """NaN becomes null. Only ASCII is written, so that no text can drive a terminal."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(value))), file)
