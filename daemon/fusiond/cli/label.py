from pathlib import Path

import click

from fusiond.cli.options import FILE, attempt_option, history_options
from fusiond.errors import InputError


@click.command("label")
@click.argument("id_", metavar="[ID", required=False)
@click.argument("truth", metavar="genuine|impostor|attack]", required=False)
@click.option("--subject", metavar="NAME", help="Who it really was. A search needs it.")
@attempt_option
@click.option("--file", type=FILE, help="Many: columns decision or attempt, label and subject.")
@history_options
def command(
    id_: str | None,
    truth: str | None,
    subject: str | None,
    is_attempt: bool,
    file: Path | None,
    config_path: Path | None,
    state: Path | None,
) -> None:
    """Record what a decision really was. A later label replaces an earlier one.

    ID is a decision's id. An attempt's or a visit's id labels every decision of that visit.
    """
    from fusiond.backends import open_archive
    from fusiond.history.labels import BadStatementError, Statement, decision_id, put_labels

    places: list[str] = []
    if file and id_ is None and subject is None:
        from fusiond.history.labelling import statements_in

        statements, places = statements_in(file)
    elif id_ is not None and truth is not None and not file:
        number = None if is_attempt else decision_id(id_)
        statements = [Statement(id_ if number is None else number, truth, subject)]
    else:
        raise click.UsageError("Give an ID and its label, or else --file.")
    with open_archive(state or config_path) as archive:
        try:
            count = put_labels(archive, statements)
        except BadStatementError as error:
            place = f"{places[error.index]}: " if places else ""
            raise InputError(f"nothing was labelled: {place}{error}") from None
    click.echo(f"Labelled {count:,} decision{'' if count == 1 else 's'}.")
