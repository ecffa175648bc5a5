from pathlib import Path

import click

from fusiond.cli.options import history_options
from fusiond_client.names import name_key


@click.command("forget")
@click.argument("name")
@history_options
def command(name: str, config_path: Path | None, state: Path | None) -> None:
    """Erase every observation and decision of a person, whether or not the daemon runs."""
    from fusiond.backends import open_archive, open_locks
    from fusiond.history.forget import forget

    if not name_key(name):
        raise click.BadParameter("it is empty", param_hint="NAME")
    with open_archive(state or config_path) as archive:
        erased = forget(archive, name)
    click.echo(f"Erased {erased.observations:,} observations and {erased.decisions:,} decisions.")
    if erased.labels:
        click.echo(f"Erased {erased.labels:,} labels.")
    if erased.lists:
        click.echo(f"Took the name off {erased.lists:,} lists of other people's.")
        click.echo("Remove the person from each sensor's gallery too, or they will be named again.")
    if erased.endings:
        click.echo(
            f"{erased.endings:,} of those stay as blanks, to tell readers that a session ended."
        )
    if erased.endings_with_name:
        click.echo(f"{erased.endings_with_name:,} blanks keep an attempt id that holds the name.")
    click.echo("It cannot reach snapshots or other pictures that a sensor has saved.")
    with open_locks(state or config_path) as locks:
        if locks.is_locked(name):
            click.echo("The name stays in the list of locks until `fusiond unlock`.")
