"""Verification is measured by false accepts and false rejects, with attacks counted apart."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import expit

from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.decisions import ACCEPT, Reason
from fusiond.errors import InputError
from fusiond.evaluation import plots
from fusiond.evaluation.measures import CLEAR_LEAN, Curve, strongest_lean
from fusiond.evaluation.results import Errors, Evaluation, Figures, Sample, TextTable
from fusiond.evaluation.sessions import sessions_of
from fusiond.evaluation.stolen import Cast
from fusiond.evaluation.systems import System, each_alone, fixed_rules, log_odds
from fusiond.evaluation.tasks import verification_tables
from fusiond.evaluation.tasks.base import Evaluator, Run
from fusiond.evaluation.tasks.verification_figures import errors_of, figures_of
from fusiond.evaluation.truth import (
    ATTACK,
    GENUINE,
    IMPOSTOR,
    LABELS,
    Labelled,
    verification_labels,
)
from fusiond.fusion.pooling import Pooled
from fusiond.fusion.steps import OF_FIRST_STEP
from fusiond.policy.rules import exceeds
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table


class VerificationEvaluator(Evaluator):
    """A label is genuine, impostor or attack. An undecided window counts as not accepted."""

    def row_labels(self, table: Table, policy: Policy) -> Ints:
        return verification_labels(table)

    def check_counts(self, counts: Ints) -> None:
        if not counts[GENUINE] or counts[GENUINE] == counts.sum():
            found = " or ".join(name for name, n in zip(LABELS, counts, strict=True) if n)
            raise InputError(f"the table has one class only: every label is {found}")

    def baselines(self, run: Run) -> list[System]:
        policy = run.policy
        experts = [_expert(place, own, run) for place, own in each_alone(policy, run.pooled)]
        pooled = run.pooled
        if policy.model:
            # Rules take probabilities, and a model's scales give log-likelihood ratios.
            value = np.where(policy.calibrated[:, None], expit(pooled.value), pooled.value)
            pooled = dataclasses.replace(pooled, value=value)
        return [*experts, *fixed_rules(policy, pooled)]

    def errors(self, system: System, run: Run) -> dict[str, Errors]:
        return errors_of(system, run)

    def measure(self, system: System, sample: Sample, run: Run) -> Figures:
        return figures_of(system, sample, run)

    def overall(self, systems: list[System], run: Run) -> Figures:
        figures: Figures = {
            "costs": dataclasses.asdict(run.questions.costs),
            "worth": _worth(systems, run.windows.label),
            "model_threshold": _model_threshold(systems, run.policy),
        }
        if run.policy.window.kind == "sliding":
            figures["sessions"] = sessions_of(run.table, run.policy, run.windows)
        if run.policy.second_step:
            figures["steps"] = _steps(run.windows)
        return figures

    def people(self, windows: Labelled) -> Figures:
        genuine = windows.label == GENUINE
        members = windows.count_of("claim", genuine) or windows.count_of("subject", genuine)
        impostors = windows.count_of("subject", windows.label == IMPOSTOR)
        return super().people(windows) | {"genuine": members, "impostors": impostors}

    def cast(self, run: Run) -> Cast:
        rows = run.windows.rows
        label = run.windows.label
        return Cast(label == IMPOSTOR, rows, label == GENUINE, rows, run.people)

    def notes(self, systems: list[System], run: Run) -> list[str]:
        notes = []
        for system in systems:
            if system.kind != "expert":
                continue
            expert = run.policy.experts[system.name]
            if system.direction < 0 and expert.input != "distance":
                note = f"{system.name}: lower is more genuine, so it is measured as a distance"
                if not {"claim", "subject"} <= run.windows.facts.keys():
                    note += ". If it is none, the labels are the wrong way round"
                notes.append(note)
            elif _lean(system.measure, run.windows.label) < -CLEAR_LEAN:
                notes.append(
                    f"{system.name} runs the wrong way for a {expert.input}: check the labels, "
                    "and whether its input is a similarity or a distance"
                )
        return notes

    def text_tables(self, figures: Figures) -> Iterator[TextTable]:
        return verification_tables.text_tables(figures)

    def plots(self, evaluation: Evaluation) -> Iterator[plots.Plot]:
        label = evaluation.label
        last = evaluation.systems[-1]
        sides = {name: label == number for number, name in enumerate(LABELS)}
        experts = plots.shown_experts(evaluation.systems)
        sums = [s for s in evaluation.systems if s.kind == "rule" and s.name == "sum"]
        compared = [*experts, *sums] if last.kind == "expert" else [*experts, *sums, last]

        def scores(system: System) -> plots.Plot:
            unit = "log-likelihood ratio" if system.kind == "model" else "score"
            return f"Scores: {system.name}", partial(plots.distribution, system, sides, unit)

        for name in ("impostor", "attack"):
            # An expert that never scored such a window has nothing to show against them.
            shown = [s for s in compared if not s.undecided[sides[name]].all()]
            far = evaluation.figures["far_asked"]
            if shown:
                draw = partial(plots.det, shown, sides["genuine"], sides[name], far)
                yield f"DET curves, against {name}s", draw
        if last.kind != "expert" and last.llr is not None:
            yield scores(last)
            judged = np.isfinite(last.measure) & (label >= 0)
            genuine = sides["genuine"][judged]
            weight = 1 / np.bincount(genuine, minlength=2)[genuine.astype(int)]
            unit = "share genuine, classes weighted equally"
            draw = partial(plots.calibration, expit(last.llr[judged]), genuine, weight, unit)
            yield f"Calibration: {last.name}", draw
        if evaluation.figures["worth"]:
            yield "Each expert's worth", partial(plots.worth, evaluation.figures["worth"], "EER")
        yield from map(scores, experts)


def _steps(windows: Labelled) -> Figures:
    """The shares of the genuine windows that are accepted, and refused, at each step."""
    members = windows.decisions[windows.label == GENUINE]
    at_first = np.isin(members.reason, OF_FIRST_STEP) | (members.reason == Reason.ABANDONED)
    accepted = members.outcome == ACCEPT
    return {
        step: {
            "accepted": float((own & accepted).mean()),
            "refused": float((own & ~accepted).mean()),
        }
        for step, own in (("first", at_first), ("second", ~at_first))
    }


def _lean(scores: Floats, label: Ints) -> float:
    scored = np.isfinite(scores)
    return strongest_lean(*(scores[scored & (label == s)] for s in (GENUINE, IMPOSTOR, ATTACK)))


def _expert(place: int, pooled: Pooled, run: Run) -> System:
    """A probability is cut at even odds or the policy's threshold, and a raw score only if told."""
    name = run.policy.names[place]
    expert = run.policy.experts[name]
    here = pooled.present[place]
    value = np.where(here, pooled.value[place], np.nan)
    direction = -1 if expert.input == "distance" else 1
    threshold = expert.threshold
    llr = None
    if expert.input == "probability":
        llr = log_odds(value)
        threshold = 0.5 if threshold is None else threshold
    elif run.questions.raw_is_llr:
        llr = direction * value
        threshold = 0.0 if threshold is None else threshold
    elif expert.role == "shadow" and expert.input == "similarity" and threshold is None:
        # Nothing has said which way this one runs, so the labels do.
        direction = -1 if _lean(value, run.windows.label) < 0 else 1

    measure = np.where(here, direction * value, -np.inf)
    cut = None if threshold is None else direction * threshold
    return System(
        name,
        "expert",
        measure,
        undecided=~here,
        frames=pooled.kept.count[place],
        accepted=None if cut is None else exceeds(measure, cut),
        llr=None if llr is None else np.where(here, llr, 0.0),
        threshold=cut,
        direction=direction,
    )


def _worth(systems: list[System], label: Ints) -> Figures:
    """The EER of a plain average of the experts: of them all, and with each left out in turn.

    Impostors and attacks count together here, or a spoof detector would be worth nothing.
    """
    alone = [system for system in systems if system.kind == "expert"]
    if len(alone) < 2:
        return {}

    def opinion(system: System) -> Floats:
        values = system.measure[~system.undecided]
        centred = np.where(system.undecided, 0.0, system.measure - values.mean())
        # Probabilities and ratios share a scale already.
        spread = values.std() if system.llr is None else 1.0
        return centred / (spread or 1.0)

    def error(total: Floats) -> float:
        return Curve.of(total[label == GENUINE], total[(label >= 0) & (label != GENUINE)]).eer

    total = np.sum([opinion(system) for system in alone], axis=0)
    return {"all": error(total), "without": {s.name: error(total - opinion(s)) for s in alone}}


def _model_threshold(systems: list[System], policy: Policy) -> Figures | None:
    """For a model of one matcher: the score that parts its accepts from its rejects, if one does.

    None does where the number of frames or their quality moves the threshold.
    """
    model = systems[-1]
    if policy.modelled.sum() != 1 or model.accepted is None:
        return None
    name = policy.names[int(policy.modelled.argmax())]
    expert = next((s for s in systems if s.kind == "expert" and s.name == name), None)
    refused = np.isfinite(model.measure) & ~model.accepted
    if expert is None or not refused.any() or not model.accepted.any():
        return None
    best_refused = float(expert.measure[refused].max())
    if best_refused >= expert.measure[model.accepted].min():
        return None
    return {"expert": name, "threshold": expert.direction * best_refused}
