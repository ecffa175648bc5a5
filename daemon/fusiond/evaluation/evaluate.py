"""Runs a labelled table through the engine, and works out each system's figures."""

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import Decisions
from fusiond.engine.offline import decide
from fusiond.errors import InputError
from fusiond.evaluation.groups import groups_by, worst_groups
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.people import People
from fusiond.evaluation.results import Evaluation, Figures, Questions, Sample
from fusiond.evaluation.stolen import stolen_factors
from fusiond.evaluation.tasks import Run, evaluator_for
from fusiond.evaluation.truth import LABELS, Labelled
from fusiond.fusion.pooling import pool
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table


def evaluate(table: Table, policy: Policy, questions: Questions | None = None) -> Evaluation:
    """Windows are judged before lockout, since the rates are per window."""
    questions = questions or Questions()
    evaluator = evaluator_for(policy.task.name)
    table = table.fitted_to(policy)
    whole = _with_whole_windows(policy)
    windows = labelled(table, whole)
    known = windows.label >= 0
    names = evaluator.label_names(policy)
    counts = np.bincount(windows.label[known], minlength=len(names))
    evaluator.check_counts(counts)

    far = questions.far or (policy.trained.far if policy.trained else None)
    people = People.of(windows)
    run = Run(table, whole, policy, windows, people, pool(whole, windows.rows), questions, far)
    systems = evaluator.baselines(run)
    if policy.has_role["matcher"].any():
        kind = "model" if policy.trained else "policy"
        systems.append(evaluator.of_policy(kind, _decisions(table, policy, windows), run))
    if not systems:
        raise InputError("no expert has a score that can be measured")
    errors = evaluator.errors(systems[-1], run)

    def measured(chosen: Bools) -> list[Figures]:
        sample = Sample(windows, people, chosen)
        return [
            {"name": system.name, "kind": system.kind} | evaluator.measure(system, sample, run)
            for system in systems
        ]

    figures: Figures = {
        "task": policy.task.name,
        "policy": policy.hash,
        "far_asked": far,
        "windows": dict(zip(names, counts.tolist(), strict=True)),
        "unlabelled": int((~known).sum()),
        "attempts": people[known].attempts,
        "people": evaluator.people(windows),
        "notes": [*table.notes, *_unlabelled_notes(run), *evaluator.notes(systems, run)],
        "systems": measured(known),
    }
    if questions.by is not None:
        groups = groups_by(questions.by, table, windows)
        groups = {name: own & known for name, own in groups.items() if (own & known).any()}
        figures["groups"] = {name: measured(own) for name, own in groups.items()}
        figures["group_counts"] = {name: _counts(run, names, own) for name, own in groups.items()}
        figures["worst_groups"] = worst_groups(groups, errors)
    cast = evaluator.cast(run)
    figures["stolen"] = stolen_factors(policy, cast) if cast else []
    figures |= evaluator.overall(systems, run)
    return Evaluation(policy, windows.label, systems, figures, windows.decisions, errors)


def _counts(run: Run, labels: tuple[str, ...], group: Bools) -> Figures:
    windows = run.windows
    # A group of those claimed may meet every impostor, and the reverse. The fewer are its own.
    named = (windows.count_of(fact, group) for fact in ("claim", "subject"))
    people = min(filter(None, named), default=None)
    counts: Figures = {"people": people, "windows": int(group.sum())}
    if labels == LABELS:
        present = np.unique(windows.label[windows.label >= 0]).tolist()
        counts |= {LABELS[n]: int((windows.label[group] == n).sum()) for n in present}
    return counts


def _with_whole_windows(policy: Policy) -> Policy:
    """It decides every window, and none early, so that all systems are given the same rows."""
    return replace(policy, window=replace(policy.window, changes_only=False, early=False))


def _decisions(table: Table, policy: Policy, windows: Labelled) -> Decisions:
    """The policy's own, early ones included, in the order of the windows.

    A window that an early accept would have spared keeps its decision as a whole one.
    """
    whole = windows.decisions
    if not len(policy.looks) and not policy.looks_by_margin:
        return whole
    early = decide(policy, table.batch)
    _, own, same = np.intersect1d(early.window, whole.window, return_indices=True)
    chosen = len(early) + np.arange(len(whole))
    chosen[same] = own
    return Decisions.join([early, whole])[chosen]


def _unlabelled_notes(run: Run) -> list[str]:
    """Sliding windows lack a label whenever the person changes, which is not worth a word."""
    unlabelled = run.windows.label < 0
    if not unlabelled.any() or run.policy.window.kind == "sliding":
        return []
    first_row = int(run.windows.decisions.window[unlabelled.argmax()])
    return [
        f"{run.table.where(first_row)}: windows with no label are left out, "
        f"{unlabelled.sum():,} in all"
    ]
