"""The rule for a search before there is a model: every matcher's own threshold must be passed.

A person passes a matcher if they are on more than half of its lists, and their pooled score is
past its threshold. On a list that lacks them, they count as its last entry or as the threshold,
whichever is worse. Without the majority, one lucky frame on lists of one would be enough.
"""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, ranges, starts_of
from fusiond.fusion.combining import Combined
from fusiond.fusion.pooling import Kept, Pooled, pool_scores
from fusiond.fusion.search.listings import Listings, listings
from fusiond.policy.rules import TIE
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import Finding

_YES_OR_NO = 0.5  # the score is 1 or 0


def by_vendor_thresholds(policy: Policy, pooled: Pooled, claim: Ints) -> Combined:
    rows = pooled.kept.rows
    windows = len(rows.sizes)
    found = listings(policy, pooled, claim)
    majority = _on_most_lists(policy, pooled, found)
    pairs = _shortlist(found, majority, claim)
    window = found.window[pairs]

    value = _pooled_scores(policy, pooled, found, pairs)
    voting = pooled.present[:, window] & policy.has_role["matcher"][:, None]
    margin = (value - policy.neutral[:, None]) * policy.direction[:, None]
    votes = (voting & majority[:, pairs] & (margin > TIE)).sum(0)
    passes = (votes > 0) & (votes == voting.sum(0))

    best = _best_alone(window, votes, np.where(voting, margin, 0.0).sum(0))
    person = np.full(windows, -1)
    person[window[best]] = found.person[pairs[best]]
    of_best = np.where(policy.has_role["matcher"][:, None], np.nan, pooled.value)
    matchers = policy.has_role["matcher"].nonzero()[0][:, None]
    of_best[matchers, window[best]] = value[matchers, best]

    passing = np.bincount(window[passes], minlength=windows)
    score = (passing > 0).astype(float)
    finding = Finding(
        winner=np.full(windows, -1),
        score=score,
        llr=np.full(windows, np.nan),
        measure=score,
        person=rows.named(person),
        contested=passing > 1,
    )
    threshold = np.full(windows, _YES_OR_NO)
    return Combined(np.column_stack([1 - score, score]), finding, threshold, threshold, of_best)


def _best_alone(window: Ints, votes: Ints, margin: Floats) -> Ints:
    """The pair that leads in each window, by votes and then by margin. A tie has no leader."""
    order = np.lexsort((-margin, -votes, window))
    same_window = window[order][1:] == window[order][:-1]
    tied = same_window & (np.diff(votes[order]) == 0) & (abs(np.diff(margin[order])) <= TIE)
    leads = np.ones(len(order), bool)
    leads[1:] = ~same_window
    leads[:-1] &= ~tied
    best: Ints = order[leads]
    return best


def _on_most_lists(policy: Policy, pooled: Pooled, found: Listings) -> Bools:
    """Experts by pairs."""
    pairs = len(found.window)
    expert = pooled.kept.rows.expert[found.row[found.frame]].astype(np.intp)
    listed = np.bincount(expert * pairs + found.pair, minlength=len(policy.names) * pairs)
    majority: Bools = (
        2 * listed.reshape(len(policy.names), pairs) > pooled.kept.count[:, found.window]
    )
    return majority


def _shortlist(found: Listings, majority: Bools, claim: Ints) -> Ints:
    """The pairs that could pass, and in each window at least one, to name as its best."""
    wanted = majority.any(0) | (claim[found.window] >= 0)
    _, first_listings = np.unique(found.window[found.pair], return_index=True)
    wanted[found.pair[first_listings]] = True
    pairs: Ints = wanted.nonzero()[0]
    return pairs


def _pooled_scores(policy: Policy, pooled: Pooled, found: Listings, pairs: Ints) -> Floats:
    """Experts by those pairs: each pair's scores on all of its window's frames, pooled."""
    rows = pooled.kept.rows
    frames_in = np.bincount(pooled.window[found.row], minlength=len(rows.sizes))
    first_frame = starts_of(frames_in)[found.window[pairs]]
    sizes = frames_in[found.window[pairs]]
    frame = ranges(first_frame, sizes)
    scores = _if_unlisted(policy, pooled, found.row)[frame]

    if rows.candidate_score is not None:
        place_of = np.full(len(found.window), -1)
        place_of[pairs] = np.arange(len(pairs))
        own = (place_of[found.pair] >= 0).nonzero()[0]
        place = place_of[found.pair[own]]
        at = starts_of(sizes)[place] + found.frame[own] - first_frame[place]
        scores[at] = rows.candidate_score[found.row[found.frame[own]], found.rank[own]]

    row = found.row[frame]
    cells = rows.expert[row].astype(np.intp) * len(pairs) + np.arange(len(pairs)).repeat(sizes)
    shape = (len(policy.names), len(pairs))
    count = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        return pool_scores(policy, Kept(rows, row, cells, count), scores)


def _if_unlisted(policy: Policy, pooled: Pooled, row: Ints) -> Floats:
    rows = pooled.kept.rows
    direction = policy.direction[rows.expert[row]]
    worst = policy.neutral[rows.expert[row]] * direction
    if rows.candidate_score is not None:
        turned = rows.candidate_score.take(row, axis=0) * direction[:, None]
        worst = np.fmin(worst, np.fmin.reduce(turned, axis=1, initial=np.inf))
    return worst * direction
