from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import output_option, selection_options

if TYPE_CHECKING:
    import polars as pl

    from fusiond.history.export import Selection
    from fusiond.tables.table import Table


@click.command("export")
@selection_options
@output_option
def command(place: Path | None, selection: "Selection", output: Path | None) -> None:
    """Write the stored observations as a long table."""
    from fusiond.backends import open_archive
    from fusiond.history.export import stored_columns, stored_tables
    from fusiond.tables.write import observations_frame, write_frames

    written = 0

    def frames(tables: Iterable["Table"]) -> Iterator["pl.DataFrame"]:
        nonlocal written
        for table in tables:
            yield observations_frame(table.batch, table.classes, first_frame=written + 1)
            written += len(table.batch)

    with open_archive(place) as archive:
        columns = stored_columns(archive, selection)
        write_frames(frames(stored_tables(archive, selection)), columns, output)
    if selection.policy and not written:
        raise selection.found_nothing()
    click.echo(f"{written:,} observations", err=True)
