import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import FILE, config_option, load, site_in
from fusiond.errors import InputError, StoreError, suggestion
from fusiond.text import printable
from fusiond_client import FusiondError

if TYPE_CHECKING:
    from fusiond.backend.ledger import Action
    from fusiond.config import Site


def _current_keys(site: "Site") -> AbstractContextManager[Path]:
    """The folder that holds the key file."""
    if site.cluster is None:
        return nullcontext(site.state_dir)
    from fusiond.cluster.keys import shared_keys

    return shared_keys(site.cluster)


def _record(site: "Site", action: "Action", key: str) -> None:
    """A key must be removable even when the store takes nothing."""
    from fusiond.backend.ledger import Event, this_user
    from fusiond.backends import record_at

    try:
        record_at(site, Event(time.time(), action, this_user(), detail=key))
    except (InputError, StoreError, FusiondError, OSError) as error:
        click.echo(printable(f"This is not in the audit record: {error}"), err=True)


@click.group("keys")
def command() -> None:
    """Add, list and remove the keys that may connect over TCP."""


@command.command()
@click.argument("name")
@config_option(required=True)
@click.option("--expert", "experts", multiple=True, help="An expert that it may speak as.")
@click.option("--write", multiple=True, help="An attempt prefix that it may write; '' for all.")
@click.option("--read", multiple=True, help="An attempt prefix that it may read; '' for all.")
@click.option("--label", multiple=True, help="An attempt prefix that it may label; '' for all.")
@click.option(
    "--confirm", multiple=True, help="An attempt prefix under which it may vouch for a person."
)
@click.option("--endpoint", "endpoints", multiple=True, help="The daemon as the sensor reaches it.")
@click.option("-o", "--output", type=FILE, help="The credentials file.  [default: NAME.key]")
def add(
    name: str,
    config_path: Path,
    experts: tuple[str, ...],
    write: tuple[str, ...],
    read: tuple[str, ...],
    label: tuple[str, ...],
    confirm: tuple[str, ...],
    endpoints: tuple[str, ...],
    output: Path | None,
) -> None:
    """Make a key, and write the credentials file to hand to its sensor or reader.

    A key may do nothing that the options do not name. Each can be given several times.
    """
    from fusiond.keys import add_key

    config = load(config_path)
    for expert in experts:
        if expert not in config.routes.experts:
            hint = suggestion(expert, list(config.routes.experts))
            raise InputError(f"unknown expert {expert!r}: {hint}")
    if bool(experts) != bool(write) or not (write or read or label or confirm):
        raise InputError("give a sensor --expert and --write, and a reader --read")
    endpoints = endpoints or tuple(e for e in config.endpoints if e.startswith("tcp://"))
    unreachable = ("tcp://*:", "tcp://0.0.0.0:", "tcp://[::]:")
    if not endpoints or any(e.startswith(unreachable) or "tcp://" not in e for e in endpoints):
        raise InputError("say where the sensor reaches the daemon: --endpoint tcp://HOST:PORT")
    output = output or Path(f"{name}.key")
    with ExitStack() as undo:
        with _current_keys(config) as folder:
            key = add_key(
                folder,
                name,
                output,
                endpoints=endpoints,
                experts=experts,
                write=write,
                read=read,
                label=label,
                confirm=confirm,
            )
            # A cluster hears of the key only as this block ends, and that too can fail.
            undo.callback(output.unlink)
        undo.pop_all()
    _record(config, "add key", key.id)
    click.echo(f"Added {name}. Move {printable(str(output))} to its machine: it is the only copy.")


@command.command("list")
@config_option(required=True)
def list_keys(config_path: Path) -> None:
    """Show each key and what it may do."""
    from fusiond.keys import read_keys
    from fusiond.terminal import console, table

    with _current_keys(site_in(config_path)) as folder:
        file = read_keys(folder)
    rows = []
    for key in file.keys if file else []:
        rights = (key.write, key.read, key.label, key.confirm)
        prefixes = (", ".join(f"{prefix}*" for prefix in right) for right in rights)
        rows.append([key.id, ", ".join(key.experts), *prefixes])
    console().print(table("", ["key", "experts", "writes", "reads", "labels", "confirms"], rows))


@command.command()
@click.argument("name")
@config_option(required=True)
def remove(name: str, config_path: Path) -> None:
    """Shut a key out. A running daemon follows within a second, and voids the windows it fed."""
    from fusiond.keys import remove_key

    site = site_in(config_path)
    with _current_keys(site) as folder:
        remove_key(folder, name.partition("@")[0])
    _record(site, "remove key", name)
    click.echo(f"Removed {printable(name)}.")
