"""The rule for a search under a model: the person with the most gain, if theirs alone passes."""

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.fusion.combining import Combined
from fusiond.fusion.floors import raised, under_a_floor
from fusiond.fusion.pooling import Pooled
from fusiond.fusion.search.evidence import (
    Entries,
    Pairs,
    evidence_of,
    gains_needed,
    short_of_guards,
)
from fusiond.fusion.search.lists import Lists
from fusiond.policy.combiners import log_posteriors
from fusiond.policy.rules import TIE, exceeds
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import Finding


def pooled_lists(policy: Policy, pooled: Pooled, experts: Bools) -> Lists:
    """Those experts' lists that passed their gates, in windows where the expert is present."""
    rows = pooled.kept.rows
    row = pooled.kept.places
    expert = rows.expert[row]
    row = row[experts[expert] & pooled.present[expert, pooled.window[row]]]
    return Lists.of(policy, rows, row, pooled.window[row])


def by_search_model(policy: Policy, pooled: Pooled, claim: Ints, early: bool) -> Combined:
    """`claim` is each window's, or -1. With one, only that person is judged."""
    windows = len(claim)
    claimed = claim >= 0
    evidence = evidence_of(policy, pooled_lists(policy, pooled, policy.modelled))
    entries = contenders(evidence.entries, claim)
    pairs = Pairs.of(entries)
    leader, tied = _leaders(pairs, windows)

    leading = pairs.of_entry == leader[entries.window]
    gains = np.zeros_like(evidence.unlisted)
    cells = (entries.expert[leading], entries.window[leading])
    np.add.at(gains, cells, np.maximum(entries.surplus[leading], 0))
    parts = evidence.unlisted + gains
    llr = np.where(evidence.present.any(0), parts.sum(0), np.nan)

    needed = gains_needed(policy, evidence, claimed, early)
    passing = np.bincount(
        pairs.window[exceeds(pairs.gain, needed[pairs.window])], minlength=windows
    )
    best = np.where(tied, -1, np.append(pairs.person, [-1])[leader])
    person = np.where(claimed, claim, best)
    with np.errstate(invalid="ignore"):
        scores = np.exp(log_posteriors(llr[:, None]))
    finding = Finding(
        winner=np.full(windows, -1),
        score=scores[:, 1],
        llr=llr,
        measure=llr,
        person=pooled.kept.rows.named(person),
        contested=tied | (passing > 1),
    )
    shortfall = short_of_guards(policy, evidence, gains, early)
    shortfall = np.maximum(shortfall, np.where(under_a_floor(policy, pooled, person), 0, -np.inf))
    threshold = raised(needed + evidence.unlisted.sum(0), llr, shortfall)
    shown = np.where(policy.modelled[:, None], parts, pooled.value)
    return Combined(scores, finding, threshold, threshold, shown)


def contenders(entries: Entries, claim: Ints) -> Entries:
    """The entries that can matter. Most have no gain, and of those only a list's first can win."""
    wanted = claim[entries.window]
    can_win = (entries.surplus > 0) | (entries.place == 0)
    return entries[np.where(wanted >= 0, entries.person == wanted, can_win)]


def _leaders(pairs: Pairs, windows: int) -> tuple[Ints, Bools]:
    """Each window's best pair, or -1, and whether another is as good."""
    best = np.full(windows, -np.inf)
    np.maximum.at(best, pairs.window, pairs.standing)
    leading = (pairs.standing >= best[pairs.window] - TIE).nonzero()[0]
    leader = np.full(windows, -1)
    leader[pairs.window[leading]] = leading
    return leader, np.bincount(pairs.window[leading], minlength=windows) > 1
