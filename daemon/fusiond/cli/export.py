import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import echo_json, output_option, selection_options

if TYPE_CHECKING:
    import polars as pl

    from fusiond.history.export import Selection
    from fusiond.tables.table import Table


@click.command("export")
@selection_options
@output_option
@click.option("--person", metavar="NAME", help="Give all that is held on them instead, as JSON.")
def command(
    place: Path | None, selection: "Selection", output: Path | None, person: str | None
) -> None:
    """Write the stored observations as a long table."""
    from fusiond.backends import open_archive
    from fusiond.history.export import stored_columns, stored_tables
    from fusiond.tables.write import observations_frame, write_frames

    if person is not None:
        if not person.strip() or selection.since or selection.policy:
            raise click.UsageError("--person takes a name, and neither --since nor --policy.")
        _export_person(place, person, output)
        return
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


def _export_person(place: Path | None, name: str, output: Path | None) -> None:
    from fusiond.backends import open_archive, open_locks
    from fusiond.history.audit import is_named
    from fusiond.history.dossier import dossier

    with open_archive(place) as archive:
        found = dossier(archive, name)
    with open_locks(place) as locks:
        people = (shut for shut in locks.shut_out() if shut.kind == "person")
        found["shut_out"] = [shut for shut in people if is_named(name, shut.name)]
    if output is None:
        echo_json(found)
    else:
        with open(output, "w", opener=partial(os.open, mode=0o600)) as file:
            echo_json(found, file)
    counts = (f"{len(items):,} {part.replace('_', ' ')}" for part, items in found.items())
    click.echo(", ".join(counts), err=True)
