"""A search is measured by strangers admitted (FPIR), members missed (FNIR), and ranks.

Windows with a claim are measured apart, by FAR, FRR and EER.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions
from fusiond.errors import InputError
from fusiond.evaluation import plots
from fusiond.evaluation.measures import Curve
from fusiond.evaluation.results import Errors, Evaluation, Figures, Sample, TextTable, rates
from fusiond.evaluation.stolen import Cast
from fusiond.evaluation.systems import System
from fusiond.evaluation.tasks.base import Evaluator, Run
from fusiond.evaluation.tasks.cells import by_group, effort, title, with_interval
from fusiond.evaluation.tasks.search_systems import Searcher, matchers_alone, the_policy
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR
from fusiond.evaluation.visitors import Visitors, search_labels
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.terminal import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FPIRS = (0.1, 0.01, 0.001)
_RATES = ("fpir", "fnir", "misidentified", "far", "frr", "attacks_accepted")
_RANKS = (1, 2, 5, 10)


class SearchEvaluator(Evaluator):
    """Genuine means enrolled, and that any claim is true. An undecided window is not accepted."""

    def row_labels(self, table: Table, policy: Policy) -> Ints:
        return search_labels(table)

    def window_labels(self, label: Ints, facts: dict[str, Coded]) -> Ints:
        """A badge's claim is on a row of its own, so only a whole window shows it to be false."""
        if "claim" not in facts or "subject" not in facts:
            return label
        claim = facts["claim"].codes
        subject = facts["subject"].codes
        is_false = (claim >= 0) & (subject >= 0) & (claim != subject)
        return np.where(is_false & (label == GENUINE), IMPOSTOR, label)

    def check_counts(self, counts: Ints) -> None:
        if not counts[GENUINE]:
            raise InputError(
                "no visitor is a member: spell each subject as the sensors spell that candidate"
            )

    def baselines(self, run: Run) -> list[System]:
        return matchers_alone(run)

    def of_policy(self, kind: str, decisions: Decisions, run: Run) -> System:
        return the_policy(kind, decisions, run)

    def errors(self, system: System, run: Run) -> dict[str, Errors]:
        assert isinstance(system, Searcher)
        accepted = system.accepted
        admitted = system.for_strangers.accepted
        if accepted is None or admitted is None:
            return {}
        windows = system.windows
        label = run.windows.label
        claimed = windows.claim >= 0
        visitors = windows.visitors.people
        return {
            "fpir": Errors(windows.strangers, admitted, visitors),
            "fnir": Errors(windows.members, ~(accepted & system.right), visitors),
            "misidentified": Errors(windows.members, accepted & ~system.right, visitors),
            "far": Errors(claimed & (label == IMPOSTOR), accepted, run.people),
            "frr": Errors(claimed & (label == GENUINE), ~accepted, run.people),
            "attacks_accepted": Errors(label == ATTACK, accepted, run.people),
        }

    def measure(self, system: System, sample: Sample, run: Run) -> Figures:
        assert isinstance(system, Searcher)
        chosen = sample.chosen
        return {
            **rates(_RATES, self.errors(system, run), sample),
            **_searches(system, chosen, run.far),
            "eer": _claims_eer(system, sample),
            "undecided": float(system.undecided[chosen].mean()),
            "frames": {"all": float(system.frames[chosen].mean())},
        }

    def overall(self, systems: list[System], run: Run) -> Figures:
        assert isinstance(systems[-1], Searcher)
        windows = systems[-1].windows
        return {
            "searches": {
                "members": int(windows.members.sum()),
                "strangers": int(windows.strangers.sum()),
                "strangers_are_struck_members": windows.struck,
            },
            "claims": int(((windows.claim >= 0) & (run.windows.label >= 0)).sum()),
        }

    def cast(self, run: Run) -> Cast:
        rows = run.windows.rows
        visitors = Visitors.of(run.policy, run.table, run.windows)
        thieves = visitors.stranger if visitors.stranger.any() else visitors.members
        owners = visitors.members & (run.windows.label == GENUINE)
        return Cast(thieves, visitors.struck(run.policy, rows), owners, rows, visitors.people)

    def notes(self, systems: list[System], run: Run) -> list[str]:
        assert isinstance(systems[-1], Searcher)
        windows = systems[-1].windows
        notes = [
            f"{system.name}: lower is more alike, so it is measured as a distance"
            for system in systems
            if system.direction < 0 and run.policy.experts[system.name].input != "distance"
        ]
        if windows.struck and windows.members.any():
            notes.append(
                "no stranger is in the table, so FPIR is measured on members struck from their "
                "own lists"
            )
        nameless = (run.windows.label == GENUINE) & (windows.claim < 0) & ~windows.members
        if nameless.any():
            notes.append(f"{nameless.sum():,} genuine searches have no subject, and are left out")
        return notes

    def text_tables(self, figures: Figures) -> Iterator[TextTable]:
        named = [(title(system), system) for system in figures["systems"]]
        tables = []
        if figures["searches"]["members"] or figures["searches"]["strangers"]:
            tables.append(("Searches, with 95% intervals", _search_cells))
            tables.append(("Searches at other thresholds, and members by rank", _curve_cells))
        if figures["claims"]:
            tables.append(("Claims, with 95% intervals", _claim_cells))
        for heading, cells in tables:
            yield TextTable.of(heading, [(name, cells(system)) for name, system in named])
            if figures.get("groups"):
                yield by_group("The same by group", figures, cells)

    def plots(self, evaluation: Evaluation) -> Iterator[plots.Plot]:
        last = evaluation.systems[-1]
        assert isinstance(last, Searcher)
        shown = [*plots.shown_experts(evaluation.systems[:-1]), last]
        far = evaluation.figures["far_asked"]
        if last.windows.members.any():
            yield "Strangers admitted and members missed", partial(_search_det, shown, far)
            figures = evaluation.figures["systems"]
            yield "CMC: members within each rank", partial(_cmc, figures)
        claimed = last.windows.claim >= 0
        true = claimed & (evaluation.label == GENUINE)
        false = claimed & (evaluation.label == IMPOSTOR)
        if true.any() and false.any():
            yield "DET curves, for claims", partial(plots.det, shown, true, false, far)


def _members_measure(system: Searcher) -> Floats:
    """No threshold finds a member if somebody else is the best."""
    return np.where(system.right, system.measure, -np.inf)


def _searches(system: Searcher, chosen: Bools, far: float | None) -> Figures:
    windows = system.windows
    members = windows.members & chosen
    strangers = windows.strangers & chosen
    fnir_at = {}
    if members.any() and strangers.any():
        curve = Curve.of(_members_measure(system)[members], system.for_strangers.measure[strangers])
        # A rate under one in so many strangers cannot be told from none.
        asked = sorted({*_FPIRS, far or _FPIRS[0]}, reverse=True)
        fnir_at = {f"{r:g}": curve.frr_at(r) for r in asked if r * strangers.sum() >= 1}
    ranks = range(1, system.deepest + 1) if members.any() else ()
    return {
        "fnir_at_fpir": fnir_at,
        "cmc": [float((system.rank[members] <= rank).mean()) for rank in ranks],
    }


def _claims_eer(system: Searcher, sample: Sample) -> float | None:
    def claiming(label: int) -> Floats:
        places, _ = sample.side(label)
        return system.measure[places[system.windows.claim[places] >= 0]]

    true = claiming(GENUINE)
    false = claiming(IMPOSTOR)
    return Curve.of(true, false).eer if len(true) and len(false) else None


def _attack_cells(system: Figures) -> dict[str, str]:
    if system["attacks_accepted"] is None:
        return {}
    return {"attacks accepted": with_interval(system, "attacks_accepted")}


def _search_cells(system: Figures) -> dict[str, str]:
    rates = {
        "strangers admitted (FPIR)": with_interval(system, "fpir"),
        "members missed (FNIR)": with_interval(system, "fnir"),
        "taken for another": with_interval(system, "misidentified"),
    }
    return rates | _attack_cells(system) | effort(system)


def _curve_cells(system: Figures) -> dict[str, str]:
    cmc = system["cmc"]
    missed = system["fnir_at_fpir"].items()
    cells = {f"FNIR at FPIR {percent(float(fpir))}": percent(fnir) for fpir, fnir in missed}
    return cells | {f"rank {rank}": percent(cmc[rank - 1]) for rank in _RANKS if rank <= len(cmc)}


def _claim_cells(system: Figures) -> dict[str, str]:
    rates = {
        "FAR": with_interval(system, "far"),
        "FRR": with_interval(system, "frr"),
        "EER": percent(system["eer"]),
    }
    return rates | _attack_cells(system) | effort(system)


def _search_det(systems: list[System], far: float | None, axes: "Axes") -> None:
    """Each system's members and then its strangers, as if they were one table."""
    joined = []
    for system in systems:
        assert isinstance(system, Searcher)
        members = system.windows.members
        strangers = system.windows.strangers
        others = system.for_strangers
        accepted = None
        if system.accepted is not None and others.accepted is not None:
            accepted = np.r_[(system.accepted & system.right)[members], others.accepted[strangers]]
        measure = np.r_[_members_measure(system)[members], others.measure[strangers]]
        joined.append(
            System(system.name, system.kind, measure, system.undecided, system.frames, accepted)
        )
    is_member = np.arange(len(measure)) < members.sum()
    plots.det(joined, is_member, ~is_member, far, axes)
    axes.set(xlabel="strangers admitted (FPIR)", ylabel="members missed (FNIR)")


def _cmc(systems: list[Figures], axes: "Axes") -> None:
    for system in systems:
        shares = 100 * np.array(system["cmc"])
        colour = None if system["kind"] == "expert" else "black"
        label = " " + title(system)  # matplotlib hides a label that starts with _
        axes.plot(np.arange(1, len(shares) + 1), shares, marker=".", color=colour, label=label)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="rank", ylabel="members at this rank or better, %")
    axes.legend(fontsize="small")
