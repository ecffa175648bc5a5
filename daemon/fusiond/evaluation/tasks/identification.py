"""Closed-set identification is measured by how often the right class wins."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fusiond.columns.arrays import Floats, Ints
from fusiond.evaluation import plots
from fusiond.evaluation.results import Errors, Evaluation, Figures, Sample, TextTable, rate, rates
from fusiond.evaluation.systems import System, each_alone, fixed_rules
from fusiond.evaluation.tasks.base import Evaluator, Run
from fusiond.evaluation.tasks.cells import by_group, effort, title, with_interval
from fusiond.evaluation.truth import class_labels
from fusiond.policy.schema import Policy
from fusiond.policy.tasks.base import leader
from fusiond.tables.table import Table

_LARGEST_MATRIX = 30


class IdentificationEvaluator(Evaluator):
    """A label is a class. A tie for first place is an error, and so is an undecided window."""

    def label_names(self, policy: Policy) -> tuple[str, ...]:
        return policy.task.classes

    def row_labels(self, table: Table, policy: Policy) -> Ints:
        return class_labels(table, policy.task.classes)

    def check_counts(self, counts: Ints) -> None:
        """Accuracy has a meaning even on one class."""

    def baselines(self, run: Run) -> list[System]:
        systems = []
        for place, pooled in each_alone(run.policy, run.pooled):
            assert pooled.posterior is not None
            posterior = pooled.posterior[place]
            here = pooled.present[place] & ~np.isnan(posterior[:, 0])
            if here.any():
                alone = System(
                    run.policy.names[place],
                    "expert",
                    measure=posterior.max(1),
                    undecided=~here,
                    frames=pooled.kept.count[place],
                    winner=np.where(here, leader(posterior), -1),
                )
                systems.append(alone)
        return [*systems, *fixed_rules(run.policy, run.pooled)]

    def errors(self, system: System, run: Run) -> dict[str, Errors]:
        known = run.windows.label >= 0
        wrong = np.asarray(system.winner != run.windows.label)
        errors = {"error": Errors(known, wrong, run.people)}
        if system.accepted is not None:
            errors["far"] = Errors(known, system.accepted & wrong, run.people)
        return errors

    def measure(self, system: System, sample: Sample, run: Run) -> Figures:
        assert system.winner is not None
        right = system.winner[sample.index] == sample.label
        return {
            **rate("accuracy", right, sample.people),
            **rates(["far"], self.errors(system, run), sample),
            "undecided": float(system.undecided[sample.index].mean()),
            "frames": {"all": float(system.frames[sample.index].mean())},
        }

    def overall(self, systems: list[System], run: Run) -> Figures:
        return {"worth": _worth(systems, run), "confusion": _confusion(systems[-1], run)}

    def describe_windows(self, figures: Figures) -> str:
        return f"{len(figures['windows'])} classes"

    def text_tables(self, figures: Figures) -> Iterator[TextTable]:
        systems = figures["systems"]
        rows = [(title(system), _cells(system)) for system in systems]
        yield TextTable.of("At each one's threshold, with 95% intervals", rows)
        if figures.get("groups"):
            yield by_group("By group", figures, _cells)
        classes = figures["confusion"]["classes"]
        if len(classes) <= _LARGEST_MATRIX:
            named = zip(classes, figures["confusion"]["counts"], strict=True)
            cells = [[name, *(str(count or ".") for count in counts)] for name, counts in named]
            yield TextTable("Who it was, by who won", ["", *classes, "nobody"], cells)

    def plots(self, evaluation: Evaluation) -> Iterator[plots.Plot]:
        known = evaluation.label >= 0

        def scores(system: System) -> plots.Plot:
            right = system.winner == evaluation.label
            sides = {"wrong": known & ~right, "right": known & right}
            return f"Scores: {system.name}", partial(plots.distribution, system, sides, "score")

        last = evaluation.systems[-1]
        if last.kind != "expert":
            yield scores(last)
            shown = known & np.isfinite(last.measure)
            right = np.asarray(last.winner == evaluation.label)[shown]
            draw = partial(plots.calibration, last.measure[shown], right, None, "share right")
            yield f"Calibration: {last.name}", draw
        if evaluation.figures["worth"]:
            yield "Each expert's worth", partial(plots.worth, evaluation.figures["worth"], "error")
        yield from map(scores, plots.shown_experts(evaluation.systems))


def _cells(system: Figures) -> dict[str, str]:
    rates = {"accuracy": with_interval(system, "accuracy"), "FAR": with_interval(system, "far")}
    return rates | effort(system)


def _worth(systems: list[System], run: Run) -> Figures:
    """The error of the experts' mean posterior: of them all, and with each left out in turn."""
    alone = [system for system in systems if system.kind == "expert"]
    if len(alone) < 2:
        return {}
    label = run.windows.label

    def opinion(system: System) -> Floats:
        assert run.pooled.posterior is not None
        posterior = run.pooled.posterior[run.policy.names.index(system.name)]
        return np.where(system.undecided[:, None], 0.0, np.nan_to_num(posterior))

    def error(total: Floats) -> float:
        return float((total.argmax(1) != label)[label >= 0].mean())

    total = np.sum([opinion(system) for system in alone], axis=0)
    return {"all": error(total), "without": {s.name: error(total - opinion(s)) for s in alone}}


def _confusion(system: System, run: Run) -> Figures:
    """A row for each true class, and a column for each winner, with a last one for none."""
    assert system.winner is not None
    classes = run.policy.task.classes
    known = run.windows.label >= 0
    columns = len(classes) + 1
    winner = np.where(system.winner < 0, len(classes), system.winner)
    cells = run.windows.label[known] * columns + winner[known]
    counts = np.bincount(cells, minlength=len(classes) * columns).reshape(-1, columns)
    return {"classes": list(classes), "counts": counts.tolist()}
