"""What is compared in a search: each matcher alone, and the policy."""

from dataclasses import dataclass, replace

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.columns.decisions import ACCEPT, UNDECIDED, Reason, Verdicts
from fusiond.engine.offline import rows_at
from fusiond.evaluation.looks import accepted_at_any_moment
from fusiond.evaluation.systems import System
from fusiond.evaluation.tasks.base import Run
from fusiond.evaluation.truth import GENUINE, IMPOSTOR
from fusiond.evaluation.visitors import Visitors, with_directions
from fusiond.fusion.claims import claims_of
from fusiond.fusion.judge import judge
from fusiond.fusion.pooling import pool
from fusiond.fusion.search.evidence import Entries, Pairs, evidence_of
from fusiond.fusion.search.lists import Lists
from fusiond.fusion.search.trained import pooled_lists
from fusiond.policy.rules import TIE, exceeds

# The evidence was weighed, whatever came of it.
_BY_SCORE = [
    Reason.ABOVE_THRESHOLD,
    Reason.BELOW_THRESHOLD,
    Reason.EARLY_ACCEPT,
    Reason.UNKNOWN_PERSON,
    Reason.AMBIGUOUS,
    Reason.NOT_TRAINED,
    Reason.SAME_VISIT,
]


@dataclass(frozen=True)
class Windows:
    """Which windows each rate is measured on."""

    visitors: Visitors
    claim: Ints  # index into the rows' names, or -1
    members: Bools  # searches by a member who is named
    strangers: Bools  # searches by a stranger; if there are none, the members' again
    struck: bool  # whether those are members who stand in for strangers

    @classmethod
    def of(cls, run: Run) -> "Windows":
        label = run.windows.label
        visitors = Visitors.of(run.policy, run.table, run.windows)
        claims = claims_of(run.policy, run.windows.rows)
        claim = claims.code
        if not run.policy.claimers.any() and run.windows.rows.claim is not None:
            claim = np.full(len(label), -1)
            np.maximum.at(claim, run.windows.rows.window, run.windows.rows.claim)
        searching = (claim < 0) & ~claims.conflict
        members = searching & (label == GENUINE) & visitors.members
        strangers = searching & (label == IMPOSTOR)
        if strangers.any():
            return cls(visitors, claim, members, strangers, struck=False)
        return cls(visitors, claim, members, members, struck=True)


@dataclass(frozen=True, kw_only=True)
class Searcher(System):
    """Its `measure` is that of the claimed person, or else of the best."""

    windows: Windows
    right: Bools  # its best person is the visitor
    rank: Floats  # the visitor's, from 1, with ties against them; inf if they have none
    deepest: int  # the last rank that it can tell
    for_strangers: System  # itself, or itself on struck lists


def matchers_alone(run: Run) -> list[System]:
    """Each on a person's mean score, in its own units."""
    windows = Windows.of(run)
    visitors = windows.visitors
    unsure = [
        name
        for name, expert in run.policy.experts.items()
        if expert.role == "shadow" and expert.input == "similarity"
    ]
    policy = with_directions(run.policy, unsure, run.windows.rows, visitors)
    rows = rows_at(policy, run.table.batch, run.windows.index, run.windows.decisions.rows)
    everyone = np.ones(len(policy.names), bool)
    sent = pooled_lists(policy, pool(policy, rows), everyone)
    struck = pooled_lists(policy, pool(policy, visitors.struck(policy, rows)), everyone)

    systems: list[System] = []
    for place, (name, expert) in enumerate(policy.experts.items()):
        own = sent[(sent.expert == place) & (sent.length > 0)]
        if not len(own):
            continue
        direction = -1 if expert.input == "distance" else 1
        cut = None if expert.threshold is None else direction * expert.threshold
        plain, pairs = _alone(name, own, windows.claim, cut)
        for_strangers = plain
        if windows.struck:
            others = struck[(struck.expert == place) & (struck.length > 0)]
            for_strangers, _ = _alone(name, others, windows.claim, cut)
        rank = _ranks(pairs, visitors)
        searcher = Searcher(
            **vars(replace(plain, direction=direction)),
            windows=windows,
            right=rank == 1,
            rank=rank,
            deepest=int(own.length.max()),
            for_strangers=for_strangers,
        )
        systems.append(searcher)
    return systems


def _alone(name: str, lists: Lists, claim: Ints, cut: float | None) -> tuple[System, Pairs]:
    """On a list that lacks them, a person counts as its last."""
    frames = lists.per_window
    share = 1 / frames[lists.window]
    last = np.fmin.reduce(lists.score, axis=1)
    pairs = Pairs.of(Entries.of(lists, (lists.score - last[:, None]) * share[:, None]))
    mean = pairs.gain + np.bincount(lists.window, last * share, lists.windows)[pairs.window]
    judged = (claim[pairs.window] < 0) | (claim[pairs.window] == pairs.person)
    measure = np.full(lists.windows, -np.inf)
    np.maximum.at(measure, pairs.window[judged], mean[judged])
    accepted = None if cut is None else exceeds(measure, cut)
    return System(name, "expert", measure, frames == 0, frames, accepted, threshold=cut), pairs


def _ranks(pairs: Pairs, visitors: Visitors) -> Floats:
    windows = len(visitors.subject)
    own = visitors.identity[pairs.person] == visitors.subject[pairs.window]
    standing = np.full(windows, np.inf)
    standing[pairs.window[own]] = pairs.standing[own]
    as_good = pairs.standing >= standing[pairs.window] - TIE
    rank = np.bincount(pairs.window[as_good], minlength=windows)
    return np.where(rank > 0, rank, np.inf)


def the_policy(kind: str, verdicts: Verdicts, run: Run) -> System:
    policy = run.policy
    rows = run.windows.rows
    windows = Windows.of(run)
    visitors = windows.visitors
    plain = _of_verdicts(kind, verdicts)
    for_strangers = plain
    if windows.struck:
        struck = visitors.struck(policy, rows)
        whole = _of_verdicts(kind, judge(policy, struck))
        for_strangers = replace(whole, accepted=accepted_at_any_moment(run.served, struck))

    assert rows.claims is not None and verdicts.person is not None
    identity_of = dict(zip(rows.claims.tolist(), visitors.identity.tolist(), strict=True))
    winner = np.array([identity_of[name] for name in verdicts.person.tolist()])
    right = (winner == visitors.subject) & (winner >= 0)
    # Vendors' thresholds give a winner, and no order among the rest.
    rank: Floats = np.where(right, 1.0, np.inf)
    deepest = 1
    if model := policy.search_model:
        entries = evidence_of(policy, pooled_lists(policy, run.pooled, policy.modelled)).entries
        rank = _ranks(Pairs.of(entries), visitors)
        deepest = max(scale.depth for scale in model.scales.values())
    return Searcher(
        **vars(plain),
        windows=windows,
        right=right,
        rank=rank,
        deepest=deepest,
        for_strangers=for_strangers,
    )


def _of_verdicts(kind: str, verdicts: Verdicts) -> System:
    by_score = np.isin(verdicts.reason, _BY_SCORE, kind="table")
    measure = np.where(np.isnan(verdicts.llr), verdicts.score, verdicts.llr)
    thresholds = verdicts.threshold[by_score & ~np.isnan(verdicts.threshold)]
    # Somebody who is still at the door after their accept has not been missed.
    repeated = verdicts.reason == Reason.SAME_VISIT
    return System(
        kind,
        kind,
        measure=np.where(by_score, measure, -np.inf),
        undecided=(verdicts.outcome == UNDECIDED) & ~repeated,
        frames=verdicts.observations,
        accepted=(verdicts.outcome == ACCEPT) | repeated,
        threshold=float(np.median(thresholds)) if len(thresholds) else None,
    )
