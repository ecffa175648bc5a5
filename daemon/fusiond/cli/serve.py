from functools import partial
from pathlib import Path

import click

from fusiond.cli.options import config_option, load


@click.command("serve")
@config_option(required=True)
def command(config_path: Path) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C. SIGHUP reloads the file."""
    from fusiond.server.run import serve

    serve(partial(load, config_path.absolute()))
