"""Trains verification, where a false accept is an accept of an impostor or an attack."""

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.decisions import ACCEPT, UNDECIDED, Decisions
from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.people import People
from fusiond.evaluation.truth import (
    ATTACK,
    GENUINE,
    IMPOSTOR,
    LABELS,
    Labelled,
    verification_labels,
)
from fusiond.policy.factors import Factors
from fusiond.policy.model import Look
from fusiond.policy.rules import exceeds
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables.table import Table
from fusiond.training import checks, gating
from fusiond.training.ceiling import FEWEST_PEOPLE, attempts_needed, effective_headcount, headcount
from fusiond.training.certify import (
    Bounds,
    Criterion,
    certified,
    decisions_on,
    with_first_step,
    with_thresholds,
)
from fusiond.training.early import early_looks
from fusiond.training.factors import (
    check_guard_is_of_use,
    check_stolen_rate_is_supported,
    factors_asked_for,
    notes_on_factors,
)
from fusiond.training.first_step import first_experts, first_step, notes_on_steps
from fusiond.training.fitted import Fitted, assembled
from fusiond.training.folds import Folds
from fusiond.training.guards import with_guards
from fusiond.training.kinship import kinships_of_scores, unnamed_matchers, with_kin_joined
from fusiond.training.levels import with_levels
from fusiond.training.options import DEFAULT_FAR, Options
from fusiond.training.profiles import with_profiles
from fusiond.training.selection import Progress, select
from fusiond.training.stand_ins import with_stand_ins
from fusiond.training.starting_policy import classes_of, model_file, starting_policy, states_input
from fusiond.training.staying import staying_trade
from fusiond.training.summary import common_notes, listings
from fusiond.training.tasks.base import Trainer
from fusiond.training.tasks.verification_notes import notes_on, notes_on_attacks
from fusiond.training.thresholds import Promise, thresholds_of
from fusiond.training.trained import Listing, Trained
from fusiond.training.training_set import ExpertSet, TrainingSet

_FEWEST_TO_DEAL = 8  # people; with fewer, folds are made of attempts
_SUSPICIOUS_MAJORITY = 2  # genuine windows for each of the others


class VerificationTrainer(Trainer):
    """For a table of scores that are labelled genuine, impostor or attack."""

    def suits(self, table: Table, settings: Settings) -> bool:
        return classes_of(table, settings) == VERIFICATION

    def train(
        self, table: Table, settings: Settings, options: Options, progress: Progress
    ) -> Trained:
        promise = Promise(options.far or DEFAULT_FAR, options.confidence)
        _check_options(settings, options, promise)
        progress("cutting windows")
        has_attacks = bool((verification_labels(table) == ATTACK).any())
        policy = starting_policy(table, settings, options, calibrates=True, has_attacks=has_attacks)
        factors = factors_asked_for(policy, options)
        first = first_experts(policy, options)
        table = table.fitted_to(policy)
        windows = labelled(table, policy)
        _check_labels(policy, windows, promise, factors)

        progress("learning gates")
        genuine = windows.label == GENUINE
        policy = gating.with_density_gates(policy, windows, genuine)
        kinds = [(windows.rows, windows.label == label) for label in (GENUINE, IMPOSTOR, ATTACK)]
        policy = with_profiles(policy, People.of(windows), kinds)
        policy = gating.with_score_gates(policy, windows, settings)
        _check_labels_are_not_swapped(policy, windows, settings)
        unnamed = unnamed_matchers(factors, options.factors)
        factors, kin_notes = with_kin_joined(factors, kinships_of_scores(policy, windows, unnamed))
        table, windows, stand_in_notes = with_stand_ins(table, policy, windows)

        data = _training_set(policy, windows, promise)
        needed = _labels_needed(policy)
        sets = data.expert_sets(lambda labels: np.bincount(labels, minlength=3)[needed].min() >= 2)
        selection = select(data, sets, settings, options, progress)
        policy = _with_bounds(selection.fits, first, table, promise, options, progress)

        def for_members(tried: Policy) -> Decisions:
            return decisions_on(tried, table.batch, windows, data.label == GENUINE)

        members = for_members(policy)
        unguarded = members.outcome == ACCEPT
        checks.check_can_accept(unguarded, members.outcome != UNDECIDED, promise.far)
        progress("guarding each factor")
        policy = with_guards(policy, factors, selection.fits)
        if factors and factors.stolen_far:
            members = for_members(policy)
        guarded = members.outcome == ACCEPT
        check_guard_is_of_use(factors, unguarded, guarded)
        return Trained(
            model_file(policy, table, settings),
            [
                *listings(policy, selection, "held-out FRR", _refused),
                *_staying(policy, selection.fits, table, options, progress),
            ],
            [
                *notes_on(policy, data),
                *notes_on_attacks(policy, table, windows),
                *notes_on_steps(policy, factors, members.reason),
                *notes_on_factors(policy, factors, unguarded, guarded),
                *kin_notes,
                *stand_in_notes,
                *common_notes(selection),
            ],
        )


def _check_options(settings: Settings, options: Options, promise: Promise) -> None:
    sliding = settings.file.window.kind == "sliding"
    if options.early and sliding:
        raise InputError("--early is for verification with attempt windows")
    if options.stay_far and (not sliding or options.stay_far < promise.far):
        raise InputError("--stay-far is for verification with sliding windows, and above --far")


def _labels_needed(policy: Policy) -> list[int]:
    if (policy.has_role["liveness"] & policy.modelled).any():
        return [GENUINE, IMPOSTOR, ATTACK]
    return [GENUINE, IMPOSTOR]


def _check_labels(
    policy: Policy, windows: Labelled, promise: Promise, factors: Factors | None
) -> None:
    people = People.of(windows)
    hint = checks.reused_ids_hint(policy, people)
    checks.check_several_classes(windows, LABELS)
    if not (windows.label == IMPOSTOR).any():
        raise InputError(
            "the table has attacks and 0 impostor attempts, so nothing shows who else a model "
            "would let in. Train a spoof detector beside a matcher, with --liveness. To calibrate "
            "it alone, for a model that admits any live person, give --label-words spoof=impostor"
        )
    for label in _labels_needed(policy):
        count = people[windows.label == label].attempts
        if count < checks.FEWEST_ATTEMPTS:
            raise InputError(
                f"the table has {count} {LABELS[label]} attempts, and needs "
                f"{checks.FEWEST_ATTEMPTS}{hint}"
            )
    impostors = people[windows.label == IMPOSTOR]
    checks.check_rate_is_supported(
        promise.far, promise.confidence, impostors.attempts, "impostor", hint
    )
    check_stolen_rate_is_supported(factors, promise.confidence, impostors.attempts)
    _check_imitators(windows, people)
    checks.check_liveness_points_up(policy, windows, live=windows.label == GENUINE)


def _check_imitators(windows: Labelled, people: People) -> None:
    subject = windows.facts.get("subject")
    if subject is None:
        return
    is_impostor = windows.label == IMPOSTOR
    is_named = is_impostor & (subject.codes >= 0)
    if 2 * is_named.sum() <= is_impostor.sum():
        return
    # A few blanks, or a few attempts by others, do not make up for it.
    imitators = round(effective_headcount(people.real[is_named]))
    if imitators < FEWEST_PEOPLE:
        raise InputError(
            f"the subject column has only {imitators} behind all the impostor attempts, or most of "
            "them. That says nothing of how other people would do: record at least "
            f"{FEWEST_PEOPLE} people about equally, and 20 if you can. Leave subject empty for a "
            "stranger who came once. A household with no guests should stay on fixed thresholds"
        )


def _check_labels_are_not_swapped(policy: Policy, windows: Labelled, settings: Settings) -> None:
    """Swapped labels make every similarity look like a distance, and the model admit impostors.

    True distances look the same, but their tables seldom hold so many more genuine attempts.
    """
    matchers = policy.matchers
    if any(policy.experts[name].input != "distance" for name in matchers):
        return
    if any(states_input(settings, name) for name in matchers):
        return
    genuine = windows.label == GENUINE
    people = People.of(windows)
    ids_agree = (people.claimed != people.real)[~genuine].any()
    if not ids_agree and genuine.sum() > _SUSPICIOUS_MAJORITY * (~genuine).sum():
        raise InputError(
            f"{genuine.mean():.0%} of the labels say genuine, and those have the lower scores from "
            f"{', '.join(matchers)}, so the label column may be the wrong way round: say what it "
            "means with --label-words. If the scores are distances, give claim and subject, or "
            'set input = "distance" in a configuration'
        )


def _training_set(policy: Policy, windows: Labelled, promise: Promise) -> TrainingSet:
    label = windows.label
    people = People.of(windows)
    wrong = (label == IMPOSTOR) | (label == ATTACK)
    policy = with_levels(policy, windows, wrong, attempts_needed(promise.far, promise.confidence))
    claimed = min(headcount(people.claimed[label == side]) for side in (GENUINE, IMPOSTOR))
    if claimed < _FEWEST_TO_DEAL:
        folds = Folds.dealt(people.attempt, people.attempt, label, rarest=GENUINE)
    else:
        folds = Folds.dealt(people.claimed, people.real, label, rarest=GENUINE)
    return TrainingSet(policy, windows, people, (label == GENUINE).astype(np.intp), folds)


def _with_bounds(
    fits: list[Fitted],
    first: ExpertSet,
    table: Table,
    promise: Promise,
    options: Options,
    progress: Progress,
) -> Policy:
    """The finished policy."""
    data = fits[0].data
    bounds = _safe_bounds(fits, table, promise, options.early, progress, first)
    stay = None
    if options.stay_far:
        looser = Promise(options.stay_far, promise.confidence)
        staying = _safe_bounds(fits, table, looser, False, progress)
        stay = np.minimum(staying.thresholds, bounds.thresholds)
    policy = gating.with_poor_scores_gated(assembled(fits), data.windows)
    assert policy.model
    model = with_thresholds(policy.model, bounds.thresholds, stay)
    model = replace(model, looks=bounds.looks, far=promise.far, confidence=promise.confidence)
    return with_first_step(replace(policy, model=model), bounds.head)


def _staying(
    policy: Policy, fits: list[Fitted], table: Table, options: Options, progress: Progress
) -> list[Listing]:
    def thresholds_for(rate: float) -> Floats:
        promise = Promise(rate, options.confidence)
        return _safe_bounds(fits, table, promise, False, lambda _: None).thresholds

    if policy.window.kind != "sliding":
        return []
    progress("trying rates for staying")
    return [staying_trade(policy, table, options.stay_far, thresholds_for)]


def _safe_bounds(
    fits: list[Fitted],
    table: Table,
    promise: Promise,
    early: bool,
    progress: Progress,
    first: ExpertSet = (),
) -> Bounds:
    data = fits[0].data
    matchers = data.policy.has_role["matcher"].sum()
    looks: tuple[Look, ...] = ()
    head = None
    if first:
        progress("sharing the rate between the steps")
        head = first_step(first, fits, promise)
    thresholds = []
    for number, fitted in enumerate(fits, 1):
        progress(f"setting thresholds, {number} of {len(fits)}")
        # A look waits for every expert, so only the stage of them all is ever judged early.
        if early and len(fitted.experts) == matchers:
            looks = early_looks(fitted, promise)
            thresholds.append(thresholds_of(fitted, promise, looks))
        else:
            thresholds.append(thresholds_of(fitted, promise, head=head))

    progress("certifying")
    known = data.known.nonzero()[0]

    def bounded(policy: Policy, bounds: Bounds) -> Policy:
        policy = gating.with_poor_scores_gated(policy, data.windows)
        assert policy.model
        model = with_thresholds(policy.model, bounds.thresholds)
        return replace(policy, model=replace(model, looks=bounds.looks))

    criterion = Criterion(bounded, _margins, lambda all_: promise.ceiling(data, known, all_[known]))
    return certified(Bounds(np.array(thresholds), looks, head), fits, table.batch, criterion)


def _margins(decisions: Decisions, label: Ints) -> Floats:
    return np.where(label == GENUINE, -np.inf, decisions.llr - decisions.threshold)


def _refused(fitted: Fitted, threshold: float) -> Bools:
    data = fitted.data
    windows = (data.having(fitted.experts, -1) & (data.label == GENUINE)).nonzero()[0]
    return ~exceeds(fitted.held_out(windows)[:, 0], threshold)
