"""Trains closed-set identification, where a false accept is an accept of the wrong class."""

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.decisions import ACCEPT, UNDECIDED, Decisions
from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.people import People
from fusiond.evaluation.truth import Labelled
from fusiond.policy.combiners import log_posteriors
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import VERIFICATION, Identification
from fusiond.tables.table import Table
from fusiond.terminal import percent
from fusiond.training import checks
from fusiond.training.ceiling import attempts_needed, ceiling
from fusiond.training.certify import Bounds, Criterion, certified, decisions_on, with_thresholds
from fusiond.training.fitted import Fitted, assembled
from fusiond.training.folds import Folds
from fusiond.training.gating import with_density_gates
from fusiond.training.levels import with_levels
from fusiond.training.logistic import log_odds
from fusiond.training.options import Options
from fusiond.training.profiles import with_profiles
from fusiond.training.selection import Progress, select
from fusiond.training.starting_policy import classes_of, model_file, starting_policy
from fusiond.training.summary import common_notes, listings
from fusiond.training.tasks.base import Trainer
from fusiond.training.trained import Trained
from fusiond.training.training_set import TrainingSet


class IdentificationTrainer(Trainer):
    """For posteriors over named classes. Without a rate, the threshold is the configuration's."""

    def suits(self, table: Table, settings: Settings) -> bool:
        return classes_of(table, settings) != VERIFICATION

    def train(
        self, table: Table, settings: Settings, options: Options, progress: Progress
    ) -> Trained:
        if options.factors:
            raise InputError("--factor is for verification and searches, which know of impostors")
        if options.early:
            raise InputError("--early is for verification with attempt windows")
        if options.stay_far:
            raise InputError("--stay-far is for verification with sliding windows")
        progress("cutting windows")
        policy = starting_policy(table, settings, options, calibrates=False, has_attacks=False)
        table = table.fitted_to(policy)
        data = _training_set(policy, labelled(table, policy), options)
        sets = data.expert_sets(lambda labels: len(np.unique(labels)) > 1)
        selection = select(data, sets, settings, options, progress)
        fits = selection.fits

        progress("setting thresholds")
        least = settings.file.fusion.threshold
        thresholds = np.full((len(fits), len(data.model.levels)), least)
        if options.far:
            safe = _safe_thresholds(fits, table, options.far, options.confidence, least)
            thresholds = np.maximum(safe, least)
        policy = assembled(fits)
        assert policy.model
        model = replace(policy.model, far=options.far, confidence=options.confidence)
        policy = replace(policy, model=with_thresholds(model, thresholds))

        members = data.known & ~_is_nobody(policy)[data.label]
        outcome = decisions_on(policy, table.batch, data.windows, members).outcome
        checks.check_can_accept(outcome == ACCEPT, outcome != UNDECIDED, options.far)
        return Trained(
            model_file(policy, table, settings),
            listings(policy, selection, "held-out error", _misidentified),
            [*_notes(options), *common_notes(selection)],
        )


def _training_set(policy: Policy, windows: Labelled, options: Options) -> TrainingSet:
    people = People.of(windows)
    known = windows.label >= 0
    classes = policy.fusion.classes
    checks.check_several_classes(windows, classes)
    found = set(windows.label.tolist())
    absent = [name for number, name in enumerate(classes) if number not in found]
    if absent:
        raise InputError(f"no attempt is labelled {', '.join(absent[:10])}")
    needed = 0
    if options.far:
        hint = checks.reused_ids_hint(policy, people)
        attempts = people[known].attempts
        checks.check_rate_is_supported(options.far, options.confidence, attempts, "labelled", hint)
        needed = attempts_needed(options.far, options.confidence)
    checks.check_liveness_points_up(policy, windows, live=known)

    policy = with_density_gates(policy, windows, genuine=None)
    policy = with_profiles(policy, people, [(windows.rows, known)])
    policy = with_levels(policy, windows, known, needed)
    # The people are the classes, and every fold needs them all. So attempts are dealt instead.
    folds = Folds.dealt(people.attempt, people.attempt, windows.label)
    return TrainingSet(policy, windows, people, windows.label, folds)


def _is_nobody(policy: Policy) -> Bools:
    assert isinstance(policy.task, Identification)
    return np.array([name in policy.task.nobody for name in policy.task.classes])


def _safe_thresholds(
    fits: list[Fitted], table: Table, far: float, confidence: float, least: float
) -> Floats:
    """Posteriors, stages by levels."""
    data = fits[0].data
    is_nobody = _is_nobody(data.policy)

    def safe(odds: Floats, windows: Ints | Bools) -> float:
        return ceiling(odds, data.people[windows], far, confidence, new_people=False)

    thresholds = np.empty((len(fits), len(data.model.levels)))
    for stage, level in np.ndindex(thresholds.shape):
        fitted = fits[stage]
        windows = data.having(fitted.experts, level).nonzero()[0]
        posterior = np.exp(log_posteriors(fitted.held_out(windows, level)))
        winner = posterior.argmax(1)
        wrong = (winner != data.label[windows]) & ~is_nobody[winner]
        odds = np.where(wrong, log_odds(posterior.max(1)), -np.inf)
        thresholds[stage, level] = safe(odds, windows)

    criterion = Criterion(_bounded, _margins, lambda all_: safe(all_[data.known], data.known))
    bounds = Bounds(np.maximum(thresholds, log_odds(np.array(least))))
    posteriors: Floats = expit(certified(bounds, fits, table.batch, criterion).thresholds)
    return posteriors


def _bounded(policy: Policy, bounds: Bounds) -> Policy:
    assert policy.model
    return replace(policy, model=with_thresholds(policy.model, expit(bounds.thresholds)))


def _margins(decisions: Decisions, label: Ints) -> Floats:
    margin = log_odds(decisions.score) - log_odds(decisions.threshold)
    wrong = (decisions.winner != label) & (decisions.winner >= 0)
    return np.where(wrong, margin, -np.inf)


def _misidentified(fitted: Fitted, threshold: float) -> Bools:
    windows = fitted.data.having(fitted.experts, -1).nonzero()[0]
    wrong: Bools = fitted.held_out(windows).argmax(1) != fitted.data.label[windows]
    return wrong


def _notes(options: Options) -> list[str]:
    notes = []
    if options.far:
        notes.append(
            f"At most {percent(options.far)} of the windows of these people accept the wrong one "
            f"of them, at {percent(options.confidence)} confidence."
        )
    notes.append(
        "This is a closed set, so the model cannot turn away strangers: it takes each for the "
        "nearest class. Where strangers come, train on candidate lists, which have a candidate "
        "column: see docs/door.md."
    )
    return notes
