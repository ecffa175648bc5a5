"""The figures as text, which the terminal and the report share."""

from collections.abc import Iterator

from fusiond.evaluation.comparison import comparison_lines, comparison_table
from fusiond.evaluation.groups import worst_groups_table
from fusiond.evaluation.results import Figures, TextTable
from fusiond.evaluation.tasks import evaluator_for
from fusiond.evaluation.tasks.cells import with_interval
from fusiond.terminal import percent

_PEOPLE = {
    "claimed": "claimed",
    "subjects": "present",
    "genuine": "with genuine attempts",
    "impostors": "as impostors",
}


def headlines(figures: Figures) -> Iterator[str]:
    if "comparison" in figures:
        yield from comparison_lines(figures["comparison"])
    for role in ("old_model", "model"):
        if figures.get(role):
            yield f"{role.replace('_', ' ').capitalize()}: {_described(figures[role])}"
    windows = sum(figures["windows"].values())
    kinds = evaluator_for(figures["task"]).describe_windows(figures)
    line = f"{windows:,} windows ({kinds}) in {figures['attempts']:,} attempts"
    line += f", under policy {figures['policy']}"
    if figures["far_asked"]:
        line += f", for a FAR of {percent(figures['far_asked'])}"
    if figures["unlabelled"]:
        line += f"; {figures['unlabelled']:,} more have no single label"
    yield line
    people = [f"{count:,} {_PEOPLE[kind]}" for kind, count in figures["people"].items() if count]
    if people:
        yield f"People: {', '.join(people)}"
    else:
        yield "The table names no people, so the intervals take each attempt for a new person"


def text_tables(figures: Figures) -> Iterator[TextTable]:
    if "comparison" in figures:
        yield comparison_table(figures["comparison"])
    yield from evaluator_for(figures["task"]).text_tables(figures)
    if figures["stolen"]:
        rows = [
            (", ".join(own["factor"]), {"accepted": with_interval(own, "accepted")})
            for own in figures["stolen"]
        ]
        yield TextTable.of("Impostors with one factor of a member's, with 95% intervals", rows)
    if figures.get("worst_groups"):
        yield worst_groups_table(figures["worst_groups"])


def _described(model: Figures) -> str:
    line = f"{model['file']}, with checksum {model['sha256']}"
    if model["release"]:
        line += f", trained by fusiond {model['release']} on data {model['data_sha256'][:16]}"
    return line
