"""Finds matchers that measure one trait though nobody said so. They would vouch for each other.

Two face networks favour many of the same impostors, and a face and a voice only by chance. A pair's
*kinship* is how far their favourites agree, from 0 for chance to 1 for all of them.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from scipy.stats import binom

from fusiond.columns.arrays import Floats, Ints
from fusiond.evaluation.truth import IMPOSTOR, Labelled
from fusiond.fusion.pooling import gate_and_calibrate
from fusiond.fusion.search.lists import Lists
from fusiond.policy.factors import Factors
from fusiond.policy.schema import Policy
from fusiond.training.search.gains import first_lists

Kinships = dict[tuple[str, str], float]
_Groups = tuple[tuple[str, ...], ...]

_FAVOURED = 0.1  # the share of impostors
_BY_CHANCE = 1e-4
# Conditions that two sensors share, such as a visitor's distance, can give some kinship too.
_LIKELY = 0.12
_SURE = 0.4


def kinships_of_scores(policy: Policy, windows: Labelled, matchers: list[str]) -> Kinships:
    """In verification. `policy` has its gates, and knows which scores are distances."""
    rows = windows.rows
    believed, _ = gate_and_calibrate(policy, rows)
    means = {}
    for name in matchers:
        own = believed & (rows.expert == policy.names.index(name))
        sign = -1 if policy.experts[name].input == "distance" else 1
        total = np.bincount(rows.window[own], sign * rows.score[own], len(rows.sizes))
        with np.errstate(invalid="ignore"):
            means[name] = total / np.bincount(rows.window[own], minlength=len(rows.sizes))

    def kinship(one: Floats, other: Floats) -> float:
        both = ~np.isnan(one) & ~np.isnan(other)
        if _is_cut_from(one[both], other[both]) or _is_cut_from(other[both], one[both]):
            return 1.0
        trials = both & (windows.label == IMPOSTOR)
        if not trials.any():
            return 0.0
        return _kinship(_favourites(one[trials]), _favourites(other[trials]), int(trials.sum()))

    return {(a, b): kinship(means[a], means[b]) for a, b in combinations(matchers, 2)}


def _favourites(scores: Floats) -> Ints:
    return (scores > np.quantile(scores, 1 - _FAVOURED)).nonzero()[0]


def _is_cut_from(verdicts: Floats, scores: Floats) -> bool:
    """As a vendor's yes or no is. It favours too few impostors to show its kinship by them."""
    values = np.unique(verdicts)
    if len(values) != 2:
        return False
    return bool(scores[verdicts == values[0]].max() < scores[verdicts == values[1]].min())


def kinships_of_lists(policy: Policy, strangers: Lists, matchers: list[str]) -> Kinships:
    """In a search, by the top of each matcher's first list of each stranger."""

    def kinship(pair: tuple[str, str]) -> float:
        lists = first_lists(policy, strangers, dict.fromkeys(pair, 1))
        places = np.arange(lists.person.shape[1])
        favoured = (places < _FAVOURED * lists.gallery[:, None]) & (lists.person >= 0)
        trial = lists.window.astype(np.int64)[:, None] * (lists.person.max(initial=0) + 1)
        trial = trial + lists.person
        one, other = (
            trial[favoured & (lists.expert == policy.names.index(name))[:, None]] for name in pair
        )
        return _kinship(one, other, int(lists.largest_gallery.sum()))

    return {pair: kinship(pair) for pair in combinations(matchers, 2)}


def _kinship(one: Ints, other: Ints, trials: int) -> float:
    """Given each matcher's favourites among so many trials."""
    fewer, more = sorted([len(one), len(other)])
    if not fewer:
        return 0.0
    shared = len(np.intersect1d(one, other))
    chance = more / trials
    if binom.sf(shared - 1, fewer, chance) > _BY_CHANCE:
        return 0.0
    return (shared / fewer - chance) / (1 - chance)


def unnamed_matchers(factors: Factors | None, named: _Groups) -> list[str]:
    """Those that are guarded, and that `--factor` says nothing of."""
    if factors is None or factors.stolen_far is None:
        return []
    spoken_for = {name.lower() for factor in named for name in factor}
    return [name for name, *_ in factors.matchers if name.lower() not in spoken_for]


def with_kin_joined(
    factors: Factors | None, kinships: Kinships
) -> tuple[Factors | None, list[str]]:
    """Sure kin become one factor. The notes name those, and likely kin too.

    Where all the matchers are kin, there is no other trait to ask for, and they stay as they are.
    """
    if factors is None:
        return None, []
    likely = _joined(factors.matchers, [pair for pair, k in kinships.items() if k > _LIKELY])
    sure = _joined(factors.matchers, [pair for pair, k in kinships.items() if k > _SURE])
    if len(likely) == 1:
        sure = factors.matchers
    notes = [
        f"{' and '.join(group)} favour the same impostors, so they are guarded as one factor. If "
        "they measure different traits, give each a --factor of its own."
        for group in sure
        if group not in factors.matchers
    ]
    for group in likely:
        if group in sure:
            continue
        advice = "" if len(likely) == 1 else f": give --factor {','.join(group)}"
        notes.append(
            f"{' and '.join(group)} favour many of the same impostors. If they measure one trait, "
            f"no guard stops somebody who has stolen it{advice}."
        )
    return replace(factors, matchers=sure), notes


def _joined(groups: _Groups, pairs: Collection[tuple[str, str]]) -> _Groups:
    """
    >>> _joined((("a",), ("b",), ("c",)), [("a", "c")])
    (('a', 'c'), ('b',))
    """
    for pair in pairs:
        linked = [group for group in groups if set(group) & set(pair)]
        whole = tuple(name for group in linked for name in group)
        groups = tuple(dict.fromkeys(whole if group in linked else group for group in groups))
    return groups
