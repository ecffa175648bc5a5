"""What a search model makes of lists: each listed person's gain, and the total that passes.

Everything is as long as the lists are. Nothing has the size of the gallery.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.lists import Lists
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import Limits, ListScale, SearchModel


@dataclass(frozen=True, slots=True)
class Entries:
    """An item for each name on each list."""

    window: Ints
    expert: Ints
    person: Ints
    place: Ints  # on its list, from 0
    surplus: Floats  # above 0 it is a gain

    @classmethod
    def of(cls, lists: Lists, surplus: Floats) -> Self:
        """`surplus` is lists by places, with NaN for a place that does not count."""
        own, place = (~np.isnan(surplus)).nonzero()
        person = lists.person[own, place]
        return cls(lists.window[own], lists.expert[own], person, place, surplus[own, place])

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.window for part in parts]),
            np.concatenate([part.expert for part in parts]),
            np.concatenate([part.person for part in parts]),
            np.concatenate([part.place for part in parts]),
            np.concatenate([part.surplus for part in parts]),
        )

    def __getitem__(self, chosen: Bools) -> Self:
        index = chosen.nonzero()[0]
        columns = (self.window, self.expert, self.person, self.place)
        window, expert, person, place = (column[index] for column in columns)
        return type(self)(window, expert, person, place, self.surplus[index])


@dataclass(frozen=True, slots=True)
class Pairs:
    """An item for each person in each window, sorted by window."""

    window: Ints
    person: Ints
    gain: Floats
    standing: Floats  # the gain; or, to rank those who have none, their best surplus
    of_entry: Ints  # for each entry, its pair

    @classmethod
    def of(cls, entries: Entries) -> Self:
        names = int(entries.person.max(initial=0)) + 1
        keys = entries.window.astype(np.int64) * names + entries.person
        distinct, pair = np.unique(keys, return_inverse=True)
        gain = np.bincount(pair, np.maximum(entries.surplus, 0), len(distinct)).astype(float)
        best = np.full(len(distinct), -np.inf)
        np.maximum.at(best, pair, entries.surplus)
        return cls(distinct // names, distinct % names, gain, np.where(gain > 0, gain, best), pair)


@dataclass(frozen=True, slots=True)
class Evidence:
    """The entries, and what decides each window's threshold."""

    entries: Entries
    frames: Ints  # experts by windows: how many lists each of the model's matchers has
    cautious: Bools  # of each window, as are the next two
    brief: Bools
    gallery: Floats
    unlisted: Floats  # experts by windows: each one's part in the llr of somebody on no list

    @property
    def present(self) -> Bools:
        return self.frames > 0


def model_of(policy: Policy) -> SearchModel:
    assert policy.search_model is not None
    return policy.search_model


def by_matcher(policy: Policy, lists: Lists) -> Iterator[tuple[int, ListScale, Lists]]:
    """Each of the model's matchers: its place in the policy, its scale and its own lists."""
    for name, scale in model_of(policy).scales.items():
        expert = policy.names.index(name)
        yield expert, scale, lists[(lists.expert == expert).nonzero()[0]].down_to(scale.lowest)


def evidence_of(policy: Policy, lists: Lists) -> Evidence:
    matchers = list(by_matcher(policy, lists))
    cautious = np.zeros(lists.windows, bool)
    for _, scale, own in matchers:
        cautious[own.window[scale.is_shallow(own.gallery, own.length)]] = True

    frames = np.zeros((len(policy.names), lists.windows), np.intp)
    unlisted = np.zeros(frames.shape)
    brief = np.zeros(lists.windows, bool)
    parts = []
    for expert, scale, own in matchers:
        frames[expert] = own.per_window
        present = frames[expert] > 0
        unlisted[expert, present] = scale.absent
        brief |= present & (frames[expert] < scale.few_frames)
        ratios = scale.ratios(own.score, own.gallery, cautious[own.window])
        parts.append(Entries.of(own, scale.surplus(ratios, frames[expert, own.window])))
    return Evidence(Entries.join(parts), frames, cautious, brief, lists.largest_gallery, unlisted)


def _limits_of(policy: Policy, evidence: Evidence, early: bool) -> Iterator[tuple[Limits, Ints]]:
    """Each kind of window, with the windows of that kind."""
    # At a look, its margin allows for the frames being few.
    brief = evidence.brief & (not early)
    bits = np.uint64(1) << np.arange(len(policy.names), dtype=np.uint64)
    sets = bits @ evidence.present
    for found in np.unique(sets).tolist():
        names = {name for place, name in enumerate(policy.names) if found >> place & 1}
        for limits in model_of(policy).limits_for(names):
            alike = (evidence.cautious == limits.cautious) & (brief == limits.brief)
            own = (alike & (sets == found)).nonzero()[0]
            if len(own):
                yield limits, own


def gains_needed(policy: Policy, evidence: Evidence, claimed: Bools, early: bool = False) -> Floats:
    """The total that a person must pass in each window, or NaN if the model has none for it."""
    needed = np.full(len(claimed), np.nan)
    for limits, own in _limits_of(policy, evidence, early):
        needed[own] = limits.thresholds(evidence.gallery[own], claimed[own])
    return needed + _margins(policy, evidence) if early else needed


def short_of_guards(policy: Policy, evidence: Evidence, gains: Floats, early: bool) -> Floats:
    """The most by which one person's gains, experts by windows, fall short of any guard."""
    shortfall = np.full(gains.shape[1], -np.inf)
    for limits, own in _limits_of(policy, evidence, early):
        for guard in limits.guards:
            gain = sum(gains[policy.names.index(name), own] for name in guard.experts)
            shortfall[own] = np.maximum(shortfall[own], guard.threshold - gain)
    return shortfall


def _margins(policy: Policy, evidence: Evidence) -> Floats:
    """Of the last look that each window has the lists for, or NaN. Gated ones do not count."""
    looks = model_of(policy).looks
    reached = np.full(len(evidence.gallery), len(looks))
    for name in model_of(policy).scales:
        frames = evidence.frames[policy.names.index(name)]
        own = np.searchsorted([look.frames[name] for look in looks], frames, "right")
        np.minimum(reached, own, out=reached, where=frames > 0)
    margins: Floats = np.array([np.nan, *(look.margin for look in looks)])[reached]
    return margins


def _lists_sent(policy: Policy, rows: Rows) -> Iterator[tuple[ListScale, Ints, Lists]]:
    """Each of the model's matchers: its scale, its rows, and the lists in them."""
    for name, scale in model_of(policy).scales.items():
        row = (rows.scored & (rows.expert == policy.names.index(name))).nonzero()[0]
        yield scale, row, Lists.of(policy, rows, row, np.zeros_like(row)).down_to(scale.lowest)


def believed_lists(policy: Policy, rows: Rows) -> Bools:
    """Which rows the model can judge.

    Not those far above all that training saw, as a changed matcher's are, nor those with no rival.
    """
    believed = np.ones(len(rows.expert), bool)
    for scale, row, own in _lists_sent(policy, rows):
        lacks_rival = scale.rise_proof & (own.length == 1)
        believed[row[lacks_rival | (own.score[:, 0] > scale.highest)]] = False
    return believed


def best_ratios(policy: Policy, rows: Rows) -> Floats:
    """The rows' scores, with each list's replaced by the llr of its best candidate, on its own."""
    scores = rows.score.copy()
    for scale, row, own in _lists_sent(policy, rows):
        cautious = scale.is_shallow(own.gallery, own.length)
        best = scale.ratios(own.score, own.gallery, cautious)[:, 0]
        scores[row] = np.where(np.isnan(best), scale.absent, best)
    return scores
