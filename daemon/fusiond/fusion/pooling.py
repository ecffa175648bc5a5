"""The first half of judging: gate, calibrate and pool each expert's rows.

Arrays over experts and windows have the experts first, which keeps numpy's inner loops long.
"""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, grouping_order, ranks_within
from fusiond.fusion.favour import favours
from fusiond.fusion.moments import of_one_moment, since_the_swipe, vouching_in_time
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.evidence import believed_lists, best_ratios
from fusiond.policy.combiners import evidence_of
from fusiond.policy.pools import POOLS
from fusiond.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class Kept:
    """The rows that are pooled, each in the cell of its expert and window."""

    rows: Rows
    index: Ints | slice
    cells: Ints
    count: Ints  # experts by windows

    @property
    def places(self) -> Ints:
        """`index`, as numbers."""
        return np.arange(len(self.rows.expert)) if isinstance(self.index, slice) else self.index

    def column(self, name: str) -> Floats:
        column: Floats | None = getattr(self.rows, name)
        return np.full(len(self.cells), np.nan) if column is None else column[self.index]


@dataclass(frozen=True, slots=True)
class Pooled:
    """One value for each expert in each window."""

    kept: Kept
    gated: Ints  # experts by windows, as are the next two
    present: Bools
    value: Floats  # a probability, a raw score, or on a model's scale a log-likelihood ratio
    posterior: Floats | None  # in identification: experts by windows by classes

    @property
    def window(self) -> Ints:
        """Of each row."""
        return self.kept.rows.window

    @property
    def evidence(self) -> Floats:
        """What a trained combiner takes."""
        return self.value[:, :, None] if self.posterior is None else evidence_of(self.posterior)

    def value_for(self, winner: Ints) -> Floats:
        """What to report of each expert: its value, or its posterior for the window's winner."""
        if self.posterior is None:
            return self.value
        of_winner = self.posterior[:, np.arange(len(winner)), winner]
        of_winner = np.where(winner >= 0, of_winner, np.nan)
        gave_none = np.isnan(self.posterior[:, :, 0])
        return np.where(gave_none, self.value, of_winner)


def gate_and_calibrate(policy: Policy, rows: Rows) -> tuple[Bools, Floats]:
    """Which rows may be believed (eq. 10), and their scores, calibrated where there is a scale."""
    believed, scores = _to_pool(policy, rows)
    return believed, _calibrated(policy, rows, scores)


def _calibrated(policy: Policy, rows: Rows, to_pool: Floats) -> Floats:
    """Lists are pooled as they are, and weighed later, person by person."""
    return best_ratios(policy, rows) if policy.search_model else to_pool


def _to_pool(policy: Policy, rows: Rows) -> tuple[Bools, Floats]:
    """Which rows may be believed, and a number for every row."""
    passed = past_floors(policy, rows)
    together = of_one_moment(policy, rows)
    if together is not None:
        passed &= together
    if policy.search_model:
        return passed & believed_lists(policy, rows), rows.score
    if not policy.model or not policy.model.scales:
        return passed, rows.score
    scores = rows.score.copy()
    experts = len(policy.names)
    stops = np.bincount(rows.expert, minlength=experts).cumsum()
    rows_by_expert = np.split(grouping_order(rows.expert, experts), stops[:-1])
    for name, own in zip(policy.names, rows_by_expert, strict=True):
        if scale := policy.model.scales.get(name):
            raw = scores[own]
            passed[own[~scale.believes(raw)]] = False
            quality = None if rows.quality is None else rows.quality[own]
            scores[own] = scale(raw, quality)
    return passed, scores


def past_floors(policy: Policy, rows: Rows) -> Bools:
    """Which rows have a score, and the density and quality that their expert needs."""
    passed = rows.scored
    for name, needed in policy.needs.items():
        exempt = ~needed[rows.expert]
        column = getattr(rows, name)
        if column is None:
            # A field can be absent from rows taken under an earlier policy. They fail closed.
            passed &= exempt
        else:
            passed &= exempt | (column >= policy.floors[name][rows.expert])
    return passed


def _of_whoever_is_there(
    policy: Policy, rows: Rows, believed: Bools, scores: Floats, is_early: bool
) -> Bools:
    """Which believed rows are evidence on the window's person, where windows follow people."""
    has_companions = policy.window.visits and policy.roles & {"liveness", "claim"}
    if rows.time is None or not (has_companions or is_early):
        return believed
    good = believed & favours(policy, rows, _calibrated(policy, rows, scores))
    theirs = believed.copy()
    if has_companions and "claim" in policy.roles:
        theirs &= since_the_swipe(policy, rows)
    if is_early:
        theirs &= ~_lead_in(policy, rows, good & theirs)
    if has_companions and "liveness" in policy.roles:
        theirs &= vouching_in_time(policy, rows, theirs, good)
    return theirs


def _lead_in(policy: Policy, rows: Rows, good: Bools) -> Bools:
    """Each matcher's frames before its first good one, as of somebody walking up."""
    first_good = np.full(len(policy.names) * len(rows.sizes), len(good))
    np.minimum.at(first_good, rows.cell[good], good.nonzero()[0])
    own = first_good[rows.cell]
    is_before_one = (own < len(good)) & (np.arange(len(good)) < own)
    lead_in: Bools = is_before_one & policy.has_role["matcher"][rows.expert]
    return lead_in


def pool_at(policy: Policy, rows: Rows, look: int | None) -> Pooled:
    """For early look number `look`, or for the final judgement."""
    if look is None:
        return pool(policy, rows)
    if policy.model:
        return pool(policy, rows, policy.model.looks[look].level)
    return pool(policy, rows, by_margin=policy.looks_by_margin)


def pool(policy: Policy, rows: Rows, level: int = -1, *, by_margin: bool = False) -> Pooled:
    """Under a model, no more frames are pooled than it has at that level."""
    experts = len(policy.experts)
    windows = len(rows.sizes)
    cells = rows.cell

    def tally(some: Ints) -> Ints:
        return np.bincount(some, minlength=experts * windows).reshape(experts, windows)

    believed, scores = _to_pool(policy, rows)
    passed = _of_whoever_is_there(policy, rows, believed, scores, by_margin)
    if np.count_nonzero(passed) == len(passed):
        kept = Kept(rows, slice(None), cells, tally(cells))
        gated: Ints = np.zeros(kept.count.shape, np.intp)
    else:
        index = passed.nonzero()[0]
        kept = Kept(rows, index, cells[index], tally(cells[index]))
        gated = tally(cells[rows.scored & ~passed])
    if model := policy.model:
        most = np.where(model.uses, model.frames[level], len(cells))
        kept = _at_most(kept, most, newest=policy.window.kind == "sliding")

    with np.errstate(divide="ignore", invalid="ignore"):
        value = pool_scores(policy, kept, scores[kept.index])
        posterior = _posteriors(policy, kept) if policy.task.needs_posteriors else None
    present = ~np.isnan(value) & (kept.count >= policy.min_counts[:, None])
    if posterior is not None:
        present &= ~(policy.fused[:, None] & np.isnan(posterior[:, :, 0]))
    if "claim" in policy.roles and rows.claim is not None:
        badge = policy.has_role["claim"]
        present[badge] = tally(cells[rows.claim >= 0])[badge] > 0
    return Pooled(kept, gated, present, value, posterior)


def _at_most(kept: Kept, most: Ints, newest: bool) -> Kept:
    count = np.minimum(kept.count, most[:, None])
    if (count == kept.count).all():
        return kept
    rank = ranks_within(kept.cells, count.size)
    if newest:
        rank = kept.count.ravel()[kept.cells] - 1 - rank
    within = (rank < count.ravel()[kept.cells]).nonzero()[0]
    return Kept(kept.rows, kept.places[within], kept.cells[within], count)


def pool_scores(policy: Policy, kept: Kept, scores: Floats) -> Floats:
    """A score for each kept row becomes a value for each cell, in the shape of `kept.count`."""
    if not np.count_nonzero(policy.direction < 0):
        return _pool(policy, kept, scores)
    # A pool takes higher for more genuine, so distances go through it with their sign turned.
    turned = scores * policy.direction.take(kept.rows.expert[kept.index])
    return _pool(policy, kept, turned) * policy.direction[:, None]


def _pool(policy: Policy, kept: Kept, values: Floats) -> Floats:
    """Each expert's own pool of the values: experts by windows, and by classes for posteriors."""
    cells = kept.cells
    counts = kept.count.ravel()
    width = values.shape[1] if values.ndim > 1 else 1
    if width > 1:
        cells = (cells[:, None] * width + np.arange(width)).ravel()
        counts = counts.repeat(width)
    shape = kept.count.shape + values.shape[1:]

    def of_everyone(name: str) -> Floats:
        """Running over every expert's rows is quicker than picking out its users' first."""
        kind = POOLS[name]
        weights = kept.column(kind.field).repeat(width) if kind.field else None
        return kind.function(values.ravel(), cells, counts, weights).reshape(shape)

    first, *others = dict.fromkeys(policy.pools)
    pooled = of_everyone(first)
    for name in others:
        users = [pool_name == name for pool_name in policy.pools]
        pooled[users] = of_everyone(name)[users]
    return pooled


def _posteriors(policy: Policy, kept: Kept) -> Floats:
    """NaN for an expert that gave none."""
    if kept.rows.posterior is None:
        return np.full((*kept.count.shape, len(policy.fusion.classes)), np.nan)
    posterior = _pool(policy, kept, kept.column("posterior"))
    posterior /= posterior.sum(2, keepdims=True)
    return posterior
