from pathlib import Path

import click

from fusiond.cli.options import FOLDER, history_options, state_folder_of
from fusiond.text import printable


@click.command("backup")
@click.argument("target", type=FOLDER)
@history_options
def command(target: Path, config_path: Path | None, state: Path | None) -> None:
    """Copy the store and the keys to a new state folder, while the daemon runs."""
    from fusiond.standalone.backup import back_up

    if_cluster = "a cluster's data is in NATS: back up its streams there"
    back_up(state_folder_of(config_path, state, if_cluster), target)
    click.echo(f"Backed up to {printable(str(target))}.")
