from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusiond.cli.options import (
    FILE,
    RATE,
    config_option,
    echo_json,
    json_option,
    policy_option,
    since_option,
    table_options,
    unix_time,
)
from fusiond.tables.request import TableFiles

if TYPE_CHECKING:
    from fusiond.history.export import Selection

_SHARE = click.FloatRange(1e-9, 1, max_open=True)
_COST = click.FloatRange(1e-9, 1e9)
_TRAINED_ON_THESE = (
    "The model was trained on these very attempts, so its figures flatter it: evaluate on others."
)


@click.command("eval", context_settings={"show_default": True})
@table_options
@config_option()
@policy_option
@since_option
@click.option(
    "--model",
    "models",
    type=FILE,
    multiple=True,
    help="A trained model, in place of the rule. Give the old and then the new to compare two.",
)
@click.option("--issued", is_flag=True, help="Grade the labelled decisions that were really made.")
@json_option
@click.option("--by", metavar="COLUMN", help="Break the figures down by this column.")
@click.option("--report", "report_path", type=FILE, help="Write an HTML page with plots.")
@click.option("--far", type=RATE, help="A rate to give thresholds for.  [default: the model's]")
@click.option("--llr", is_flag=True, help="The scores are natural-log likelihood ratios.")
@click.option("--p-target", type=_SHARE, default=0.01, help="DCF: the share that is genuine.")
@click.option("--c-miss", type=_COST, default=1.0, help="DCF: the cost of a false reject.")
@click.option("--c-fa", type=_COST, default=1.0, help="DCF: the cost of a false accept.")
def command(
    files: TableFiles,
    config_path: Path | None,
    policy_name: str | None,
    since: datetime | None,
    models: tuple[Path, ...],
    issued: bool,
    as_json: bool,
    by: str | None,
    report_path: Path | None,
    far: float | None,
    llr: bool,
    p_target: float,
    c_miss: float,
    c_fa: float,
) -> None:
    """Measure error rates on labelled scores: of each expert, each rule and the policy.

    TABLE is a CSV or Parquet file, - for standard input, NAME=FILE for each of several matchers,
    or a history with stored labels or --labels.
    """
    from fusiond.cli.sources import (
        chosen_settings,
        echo_notes,
        is_history,
        load_labelled,
        policies_to_try,
        policy_to_measure,
    )
    from fusiond.evaluation.comparison import compared
    from fusiond.evaluation.display import headlines, text_tables
    from fusiond.evaluation.evaluate import evaluate
    from fusiond.evaluation.grades import grades_of_genuine_only
    from fusiond.evaluation.measures import Costs
    from fusiond.evaluation.results import Questions
    from fusiond.history.export import NothingStoredError, Selection
    from fusiond.terminal import console, table, text
    from fusiond.training.provenance import data_digest

    if len(models) > 2:
        raise click.UsageError("Give --model once, or twice: the old and then the new.")
    settings = chosen_settings(config_path, policy_name)
    selection = Selection(unix_time(since), policy_name)
    wants_more = bool(by or report_path or len(models) > 1)
    may_grade_issued = is_history(files.names) and not (wants_more or models or files.labels)
    if issued:
        if not may_grade_issued:
            raise click.UsageError(
                "--issued takes a history: no --labels, --model, --by or --report."
            )
        _grade_issued(Path(files.names[0]), selection, as_json)
        return
    try:
        policies = policies_to_try(files, settings, policy_name, models)
        experts = policies[-1].experts if policies else None
        scores = load_labelled(files, experts, by, policy_name, since)
    except NothingStoredError:
        if not may_grade_issued or config_path:
            raise
        echo_notes(["No observations are left to judge again, so this is as with --issued."])
        _grade_issued(Path(files.names[0]), selection, as_json)
        return
    policy = policies[-1] if policies else policy_to_measure(scores, settings, llr)
    if not wants_more and (graded := grades_of_genuine_only(scores, policy)):
        _show_grades(
            [graded], "Every label is genuine, so false accepts are not measured.", as_json
        )
        return
    evaluation = evaluate(scores, policy, Questions(by, far, Costs(p_target, c_miss, c_fa), llr))
    figures = evaluation.figures
    figures["model"] = _about(models[-1] if models else settings.model)
    if figures["model"] and figures["model"]["data_sha256"] == data_digest(scores):
        figures["notes"] = [*figures["notes"], _TRAINED_ON_THESE]
    if len(models) > 1:
        figures["old_model"] = _about(models[0])
        figures["comparison"] = compared(evaluate(scores, policies[0]), evaluation)
    echo_notes(note for note in figures["notes"] if note not in scores.notes)
    if report_path:
        from fusiond.evaluation.report import report

        source = ", ".join(Path(name).name for name in files.names)
        report_path.write_text(report(evaluation, source, datetime.now().astimezone()), "utf-8")
    if as_json:
        echo_json(figures)
    else:
        tables = (table(*found) for found in text_tables(figures))
        console().print(*map(text, headlines(figures)), text(""), *tables, sep="\n")


def _grade_issued(place: Path, selection: "Selection", as_json: bool) -> None:
    from fusiond.backends import open_archive
    from fusiond.history.issued import issued_grades

    with open_archive(place) as archive:
        graded = issued_grades(archive, selection)
    _show_grades(graded, "These are the decisions as issued, locks and lockouts included.", as_json)


def _show_grades(graded: list[dict[str, Any]], note: str, as_json: bool) -> None:
    from fusiond.evaluation.grades import grades_table
    from fusiond.history.labels import NOT_A_SAMPLE
    from fusiond.terminal import console, table, text

    notes = [note, NOT_A_SAMPLE]
    if as_json:
        echo_json({"grades": graded, "notes": notes})
    else:
        console().print(*(table(*grades_table(own)) for own in graded), *map(text, notes), sep="\n")


def _about(path: Path | None) -> dict[str, str | None] | None:
    from fusiond.policy.model_file import read_model

    if path is None:
        return None
    model = read_model(path)
    made = {"release": model.release, "data_sha256": model.data_sha256}
    return {"file": path.name, "sha256": model.sha256} | made
