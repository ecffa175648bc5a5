from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import output_option, selection_options

if TYPE_CHECKING:
    from fusiond.history.export import Selection


@click.command("visits")
@selection_options
@output_option
def command(place: Path | None, selection: "Selection", output: Path | None) -> None:
    """List the recorded visits, for you to say who each was.

    Fill in the subject column, and give the file to `train` or `eval` as --labels. Or fill
    in label too, and store them with `label --file`.
    """
    from fusiond.backends import open_archive
    from fusiond.history.labelling import sheet_to_fill_in
    from fusiond.history.labels import Labels
    from fusiond.history.visits import stored_visits
    from fusiond.tables.write import write_frames

    if output is not None and output.is_file() and output.stat().st_size:
        raise click.BadParameter(
            f"{output} exists, and may hold your labels: name a new file", param_hint="-o"
        )
    with open_archive(place) as archive:
        visits = stored_visits(archive, selection)
        labels = Labels(archive)
    if not visits:
        raise selection.found_nothing()
    sheet = sheet_to_fill_in(visits, labels)
    write_frames([sheet], sheet.columns, output)
    click.echo(f"{len(visits):,} visits. Write who each was in the subject column.", err=True)
