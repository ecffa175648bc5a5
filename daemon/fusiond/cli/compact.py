from pathlib import Path

import click

from fusiond.cli.options import history_options, state_folder_of


@click.command("compact")
@history_options
def command(config_path: Path | None, state: Path | None) -> None:
    """Rewrite the store with small pages and no free space. Stop the daemon first."""
    from fusiond.standalone.compaction import compact
    from fusiond.standalone.database import FILE_NAME, connect
    from fusiond.state_folder import locked

    if_cluster = "a cluster's data is in NATS, which compacts it by itself"
    folder = state_folder_of(config_path, state, if_cluster)
    # Taking the lock would make a state folder of any other.
    connect(folder).close()
    with locked(folder):
        compact(folder)
    click.echo(f"The store now takes {(folder / FILE_NAME).stat().st_size / (1 << 20):,.1f} MB.")
