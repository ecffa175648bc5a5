from datetime import datetime
from pathlib import Path

import click

from fusiond.cli.options import (
    FILE,
    RATE,
    config_option,
    echo_json,
    json_option,
    policy_option,
    table_options,
)
from fusiond.tables.request import TableFiles

_SHARE = click.FloatRange(1e-9, 1, max_open=True)
_COST = click.FloatRange(1e-9, 1e9)


@click.command("eval", context_settings={"show_default": True})
@table_options
@config_option()
@policy_option
@click.option(
    "--model",
    "models",
    type=FILE,
    multiple=True,
    help="A trained model, in place of the rule. Give the old and then the new to compare two.",
)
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
    models: tuple[Path, ...],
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
    or a state folder with --labels.
    """
    from fusiond.cli.sources import (
        chosen_settings,
        echo_notes,
        load_labelled,
        policies_to_try,
        policy_to_measure,
    )
    from fusiond.evaluation.comparison import compared
    from fusiond.evaluation.display import headlines, text_tables
    from fusiond.evaluation.evaluate import evaluate
    from fusiond.evaluation.measures import Costs
    from fusiond.evaluation.results import Questions
    from fusiond.terminal import console, table, text

    if len(models) > 2:
        raise click.UsageError("Give --model once, or twice: the old and then the new.")
    settings = chosen_settings(config_path, policy_name)
    policies = policies_to_try(files, settings, policy_name, models)
    scores = load_labelled(files, policies[-1].experts if policies else None, by, policy_name)
    policy = policies[-1] if policies else policy_to_measure(scores, settings, llr)
    evaluation = evaluate(scores, policy, Questions(by, far, Costs(p_target, c_miss, c_fa), llr))
    figures = evaluation.figures
    figures["model"] = _about(models[-1] if models else settings.model)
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


def _about(path: Path | None) -> dict[str, str | None] | None:
    from fusiond.policy.model_file import read_model

    if path is None:
        return None
    model = read_model(path)
    made = {"release": model.release, "data_sha256": model.data_sha256}
    return {"file": path.name, "sha256": model.sha256} | made
