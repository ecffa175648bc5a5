from datetime import datetime
from pathlib import Path

import click

from fusiond.cli.options import echo_json, history_options, since_option
from fusiond.text import clock_time, printable


@click.command("audit")
@history_options
@since_option
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
def command(
    config_path: Path | None, state: Path | None, since: datetime | None, as_json: bool
) -> None:
    """List each lock, unlock, forget, label, confirmation, key change and reload."""
    from fusiond.backends import open_archive
    from fusiond.history.audit import audit_lines, summary_of

    with open_archive(state or config_path) as archive:
        for line in audit_lines(archive):
            if since and line.time < since.timestamp():
                continue
            if as_json:
                echo_json(line)
                continue
            what = ", ".join(filter(None, (line.person, line.detail, summary_of(line.labels))))
            words = f"{line.action:10}  {what or '-'}  (by {line.by})"
            click.echo(f"{clock_time(line.time)}  {printable(words)}")
