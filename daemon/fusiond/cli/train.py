from datetime import datetime
from pathlib import Path
from typing import Any

import click

from fusiond.cli.options import (
    FILE,
    RATE,
    config_option,
    policy_option,
    since_option,
    table_options,
)
from fusiond.tables.request import TableFiles
from fusiond.text import printable


def _rate_or_off(context: click.Context, option: click.Parameter, value: Any) -> float | None:
    return None if value.lower() == "off" else RATE.convert(value, option, context)


def _lists(_: click.Context, __: click.Parameter, values: list[str]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(name.strip() for name in value.split(",")) for value in values)


@click.command("train")
@table_options
@config_option()
@policy_option
@since_option
@click.option("-o", "--output", type=FILE, required=True, help="The model file to write.")
@click.option("--far", type=RATE, help="The false-accept rate to stay under.  [default: 0.001]")
@click.option(
    "--stolen-far",
    default="0.1",
    show_default=True,
    metavar="RATE|off",
    callback=_rate_or_off,
    help="The rate for somebody who has one factor of a member's.",
)
@click.option(
    "--factor",
    "factors",
    multiple=True,
    metavar="EXPERT,EXPERT",
    callback=_lists,
    help="Matchers of one trait.  [default: each is a factor, unless it echoes another]",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0.6, 0.999),
    default=0.95,
    show_default=True,
    help="That it holds.",
)
@click.option("--min-experts", type=click.IntRange(1), help="Matchers needed.  [default: all]")
@click.option("--liveness", multiple=True, metavar="EXPERT", help="An expert that detects attacks.")
@click.option(
    "--shadow", "shadows", multiple=True, metavar="EXPERT", help="One to record, not fuse."
)
@click.option("--early", is_flag=True, help="Decide as soon as the evidence is decisive.")
@click.option(
    "--first",
    multiple=True,
    metavar="EXPERT",
    help="Ask for the others only if this is not enough.",
)
@click.option("--steady", is_flag=True, help="Search: conditions will never be better than these.")
@click.option("--stay-far", type=RATE, help="Sliding: a looser rate for staying accepted.")
@click.option("--combiner", help="By name.  [default: chosen by cross-validation]")
@click.option("--pool", help="By name.  [default: chosen by cross-validation]")
def command(
    files: TableFiles,
    config_path: Path | None,
    policy_name: str | None,
    since: datetime | None,
    output: Path,
    **options: Any,
) -> None:
    """Learn a model from labelled scores.

    TABLE is a CSV file, NAME=FILE for each of several matchers, or a history with stored labels
    or --labels. A table with a candidate column trains a search.
    """
    from fusiond.cli.sources import chosen_settings, load_labelled
    from fusiond.policy.model_file import write_model
    from fusiond.terminal import console, working
    from fusiond.training.options import Options
    from fusiond.training.summary import summary
    from fusiond.training.train import train

    settings = chosen_settings(config_path, policy_name)
    with working("reading") as progress:
        table = load_labelled(files, settings.file.experts, policy_name=policy_name, since=since)
        trained = train(table, settings, Options(**options), progress)
    write_model(trained.file, output)
    console().print(summary(trained))
    click.echo(f"Wrote {printable(str(output))}. To serve it, set model under [fusion].")
