from pathlib import Path

import click

from fusiond.cli.options import connection_options, endpoint_of, policy_option, table_options
from fusiond.tables.request import TableFiles


@click.command("send")
@table_options
@connection_options
@policy_option
@click.option("--fast", is_flag=True, help="Ignore the time column, and send at once.")
def command(
    files: TableFiles,
    config_path: Path | None,
    policy_name: str | None,
    endpoint: str | None,
    credentials: Path | None,
    fast: bool,
) -> None:
    """Stream a table to a running daemon, at the pace of its time column if it has one."""
    from fusiond.cli.sending import send_table
    from fusiond.cli.sources import chosen_settings, load_scores, stated_policy
    from fusiond.config import read_settings
    from fusiond.text import printable

    settings = (
        chosen_settings(config_path, policy_name) if policy_name else read_settings(config_path)
    )
    # A table may feed several policies at once. Then only the daemon checks it.
    policy = None if settings.file.policies else stated_policy(settings, None)
    table = load_scores(files, policy.experts if policy else None, policy_name)
    table = table.fitted_to(policy) if policy else table
    endpoint = endpoint_of(config_path, endpoint, credentials)
    sent, refusals = send_table(table, endpoint, credentials, policy, paced=not fast)
    for cause, count in refusals.items():
        click.echo(printable(f"{count:,} refused: {cause}"), err=True)
    click.echo(f"{sent - refusals.total():,} of {sent:,} observations were stored.")
    if refusals:
        raise SystemExit(1)
