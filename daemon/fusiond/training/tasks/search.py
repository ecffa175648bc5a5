"""Trains a search, where a false accept is an accept of a stranger or of a false claim."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import ACCEPT, UNDECIDED
from fusiond.config import Settings
from fusiond.engine.offline import rows_at
from fusiond.errors import InputError
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.visitors import Visitors, with_directions
from fusiond.fusion.judge import judge
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.evidence import model_of
from fusiond.policy.factors import Factors
from fusiond.policy.schema import Expert, Policy
from fusiond.tables.table import Table
from fusiond.training import checks
from fusiond.training.ceiling import FEW_PEOPLE, attempts_needed, headcount
from fusiond.training.factors import (
    check_guard_is_of_use,
    check_stolen_rate_is_supported,
    factors_asked_for,
    notes_on_factors,
)
from fusiond.training.kinship import kinships_of_lists, unnamed_matchers, with_kin_joined
from fusiond.training.options import DEFAULT_FAR, Options
from fusiond.training.profiles import with_profiles
from fusiond.training.search import summary
from fusiond.training.search.ceiling import FEWEST_PEOPLE, FEWEST_VISITS
from fusiond.training.search.certify import certified
from fusiond.training.search.examples import Examples, examples_from, one_visitor_each
from fusiond.training.search.guards import with_guards
from fusiond.training.search.limits import all_limits
from fusiond.training.search.looks import early_looks
from fusiond.training.search.scales import fitted_scale
from fusiond.training.search.starting_policy import starting_policy, unsure_of
from fusiond.training.selection import Progress
from fusiond.training.starting_policy import model_file
from fusiond.training.tasks.base import Trainer
from fusiond.training.thresholds import Promise
from fusiond.training.trained import Trained


class SearchTrainer(Trainer):
    """For a table of candidate lists, labelled with who each visitor was."""

    def suits(self, table: Table, settings: Settings) -> bool:
        return table.batch.gallery is not None

    def train(
        self, table: Table, settings: Settings, options: Options, progress: Progress
    ) -> Trained:
        promise = Promise(options.far or DEFAULT_FAR, options.confidence)
        _check_options(options)
        progress("cutting windows")
        policy = starting_policy(table, settings, options, promise)
        factors = factors_asked_for(policy, options)
        table_as_given = table
        table = one_visitor_each(policy, table.fitted_to(policy))
        windows = labelled(table, policy)
        visitors = Visitors.of(policy, table, windows)
        if not visitors.members.any():
            raise InputError(
                "no visitor is known to be a member: the table needs a subject column that spells "
                "each as the sensors spell that candidate"
            )
        checks.check_liveness_points_up(policy, windows, live=visitors.members)
        policy = with_directions(policy, unsure_of(policy, settings), windows.rows, visitors)
        rows = rows_at(policy, table.batch, windows.index, windows.decisions.rows)

        progress("fitting")
        examples = examples_from(policy, rows, visitors, options.steady)
        matchers = policy.modelled.nonzero()[0].tolist()
        scales = {
            policy.names[place]: fitted_scale(policy, examples, place, options.steady)
            for place in matchers
        }
        policy = replace(policy, search_model=replace(model_of(policy), scales=scales))
        search_far = _lowest_search_rate(examples, promise, factors)

        progress("setting thresholds")
        if _looks_early(policy, table):
            looks = early_looks(policy, examples.strangers)
            policy = replace(policy, search_model=replace(model_of(policy), looks=looks))
        limits = all_limits(policy, examples)
        policy = replace(policy, search_model=replace(model_of(policy), limits=limits))
        progress("certifying")
        policy = certified(policy, examples)
        policy = _with_profiles(policy, rows, visitors)

        unguarded, decided = _members_outcomes(policy, rows, visitors)
        if unguarded.mean() <= checks.LEAST_ACCEPTED and not options.steady:
            self._check_rise_is_not_the_cause(table_as_given, settings, options)
        _check_can_accept(unguarded, decided, examples, promise)
        progress("guarding each factor")
        unnamed = unnamed_matchers(factors, options.factors)
        kinships = kinships_of_lists(policy, examples.strangers, unnamed)
        factors, kin_notes = with_kin_joined(factors, kinships)
        policy = with_guards(policy, factors, examples)
        accepted, _ = _members_outcomes(policy, rows, visitors)
        check_guard_is_of_use(factors, unguarded, accepted)
        return Trained(
            model_file(replace(policy, lockout=None), table, settings),
            summary.listings(policy),
            [
                *summary.notes(policy, windows, examples, 1 - accepted.mean(), search_far),
                *notes_on_factors(policy, factors, unguarded, accepted),
                *kin_notes,
            ],
        )

    def _check_rise_is_not_the_cause(
        self, table: Table, settings: Settings, options: Options
    ) -> None:
        steady = dataclasses.replace(options, steady=True, stolen_far=None)
        try:
            self.train(table, settings, steady, lambda _: None)
        except InputError:
            return
        raise InputError(
            "strangers lead their rivals by as much as members do, so no threshold that lets "
            "members in would hold if better conditions raised every score, and no model was "
            "written. Record more people, or give --steady if scores can never be higher than these"
        )


def _check_options(options: Options) -> None:
    if options.early:
        raise InputError("--early is not for a search, which looks early if its visits have times")
    unusable = {
        "--stay-far": options.stay_far,
        "--combiner": options.combiner,
        "--pool": options.pool,
    }
    for name, given in unusable.items():
        if given:
            raise InputError(f"{name} is not for a table of candidates")


def _looks_early(policy: Policy, table: Table) -> bool:
    """Without times, nothing says that a visit's frames are in the order in which they came."""
    return table.batch.time is not None and policy.window.early is True


def _with_profiles(policy: Policy, rows: Rows, visitors: Visitors) -> Policy:
    strangers = visitors.struck(policy, rows)
    kinds = [(rows, visitors.members), (strangers, visitors.members | visitors.stranger)]
    return with_profiles(policy, visitors.people, kinds)


def _lowest_search_rate(examples: Examples, promise: Promise, factors: Factors | None) -> float:
    """Raises InputError unless the visits are enough for the promise, at least with claims."""
    gallery = examples.strangers.largest_gallery
    used = gallery > 0
    people = headcount(examples.visitors.person[used])
    visits = headcount(examples.visitors.visit[used])
    if people < FEWEST_PEOPLE or visits < FEWEST_VISITS:
        advice = "Record more, by guests as well as members"
        if headcount(examples.visitors.person) < FEWEST_PEOPLE:
            advice = checks.HOUSEHOLD_ADVICE
        elif people < FEWEST_PEOPLE:
            advice = "Each visit needs a subject, and lists of three or more candidates"
        raise InputError(
            f"the table has {visits} usable visits by {people} people, and a search needs "
            f"{FEWEST_VISITS} by {FEWEST_PEOPLE}. {advice}"
        )
    comparisons = int(visits * gallery[used].mean())
    # A search must cover the gallery with the visitor back in it.
    searches = comparisons / math.ceil(gallery[used].mean() + 1)
    search_far = checks.advised_rate(searches, promise.confidence)
    if comparisons < attempts_needed(promise.far, promise.confidence):
        for_claims = checks.advised_rate(comparisons, promise.confidence)
        raise InputError(
            f"{visits:,} visits cannot show a rate of {promise.far:g}: the lowest they support is "
            f"--far {search_far:.2g} for searches, and --far {for_claims:.2g} for claims alone"
        )
    check_stolen_rate_is_supported(factors, promise.confidence, comparisons)
    return search_far


def _check_can_accept(
    accepted: Bools, decided: Bools, examples: Examples, promise: Promise
) -> None:
    people = headcount(examples.visitors.person[examples.strangers.per_window > 0])
    if people < FEW_PEOPLE and not accepted.any():
        raise InputError(
            f"{people} people say too little about strangers to keep --far {promise.far:g} and let "
            f"any member in, so no model was written. {checks.HOUSEHOLD_ADVICE}. Or lower "
            "--confidence, or raise --far"
        )
    checks.check_can_accept(accepted, decided, promise.far)


def _members_outcomes(policy: Policy, rows: Rows, visitors: Visitors) -> tuple[Bools, Bools]:
    """For each member's window: whether the engine accepts them as who they are, and decides it.

    They search if that is trained, and else claim their own name. Only matchers have a say.
    """
    assert rows.claims is not None
    code_of = np.full(visitors.person.max() + len(visitors.identity), -1)
    code_of[visitors.identity[:-1]] = np.arange(len(visitors.identity) - 1)
    own_code = code_of[visitors.person]
    claim = None if policy.largest_gallery else own_code.repeat(rows.sizes)
    experts = {
        name: expert if expert.role == "matcher" else Expert("shadow", expert.input)
        for name, expert in policy.experts.items()
    }
    verdicts = judge(replace(policy, experts=experts), dataclasses.replace(rows, claim=claim))
    accepted = (verdicts.outcome == ACCEPT) & (verdicts.person == rows.claims[own_code])
    decided = verdicts.outcome != UNDECIDED
    return accepted[visitors.members], decided[visitors.members]
