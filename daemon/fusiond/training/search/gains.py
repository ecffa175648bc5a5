"""What strangers gain on their lists, as trials to set a threshold on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, ranks_within
from fusiond.fusion.search.evidence import Entries, Pairs, by_matcher
from fusiond.fusion.search.lists import Lists
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import first_places, references
from fusiond.training.search.ceiling import Trials


@dataclass(frozen=True)
class StrangersGains:
    """What every enrolled person gains in the windows of strangers."""

    window: Ints  # of each person who is listed, as are the next two
    person: Ints
    gain: Floats
    rest: Floats  # of each window: the gain of everybody else
    gallery: Floats  # of each window, or 0 if it takes no part

    @classmethod
    def of(cls, entries: Entries, gallery: Floats, rest: Floats | None = None) -> "StrangersGains":
        """The entries' gains are on top of `rest`."""
        pairs = Pairs.of(entries)
        rest = np.zeros(len(gallery)) if rest is None else rest
        return cls(pairs.window, pairs.person, pairs.gain + rest[pairs.window], rest, gallery)

    @classmethod
    def at_best(cls, moments: Sequence["StrangersGains"]) -> "StrangersGains":
        """Each person's highest gain. A stranger is in if any moment of their window passes."""
        if len(moments) == 1:
            return moments[0]
        window = np.concatenate([moment.window for moment in moments]).astype(np.int64)
        person = np.concatenate([moment.person for moment in moments])
        names = int(person.max(initial=0)) + 1
        keys, pair = np.unique(window * names + person, return_inverse=True)
        rest = np.max([moment.rest for moment in moments], axis=0)
        gain = rest[keys // names]
        np.maximum.at(gain, pair, np.concatenate([moment.gain for moment in moments]))
        gallery = np.max([moment.gallery for moment in moments], axis=0)
        return cls(keys // names, keys % names, gain, rest, gallery)

    def less(self, amount: Floats | float) -> "StrangersGains":
        """By how much they pass that amount. A window whose amount is NaN takes no part."""
        amounts = np.broadcast_to(amount, len(self.gallery))
        judged: Bools = ~np.isnan(amounts)
        kept = judged[self.window]
        return replace(
            self,
            window=self.window[kept],
            person=self.person[kept],
            gain=(self.gain - amounts[self.window])[kept],
            rest=np.where(judged, self.rest - amounts, -np.inf),
            gallery=np.where(judged, self.gallery, 0),
        )

    @property
    def best(self) -> Floats:
        """Of each window."""
        best = self.rest.copy()
        np.maximum.at(best, self.window, self.gain)
        return best

    def as_claims(self) -> Trials:
        unlisted = self.gallery - np.bincount(self.window, minlength=len(self.gallery))
        bulk = ((unlisted > 0) & (self.rest > 0)).nonzero()[0]
        return Trials(
            per_window=self.gallery.astype(np.int64),
            gain=np.concatenate([self.gain, self.rest[bulk]]),
            window=np.concatenate([self.window, bulk]),
            named=np.concatenate([self.person, np.full(len(bulk), -1)]),
            count=np.concatenate([np.ones(len(self.gain)), unlisted[bulk]]),
        )

    def as_searches(self) -> Trials:
        best = self.best
        leading = self.gain == best[self.window]
        winner = np.full(len(best), -1)
        winner[self.window[leading]] = self.person[leading]
        window = self.gallery.nonzero()[0]
        return Trials(
            per_window=np.where(self.gallery > 0, 1, 0),
            gain=best[window],
            window=window,
            named=winner[window],
            count=np.ones(len(window)),
        )


def first_lists(policy: Policy, lists: Lists, frames: dict[str, int]) -> Lists:
    """So many of each of those matchers' lists, in the windows that have them all."""
    wanted = np.array([frames.get(name, 0) for name in policy.names])
    cells = lists.window * len(wanted) + lists.expert
    count = np.bincount(cells, minlength=lists.windows * len(wanted)).reshape(-1, len(wanted))
    has_all = (count < wanted).sum(1) == 0
    return lists[has_all[lists.window] & (ranks_within(cells, count.size) < wanted[lists.expert])]


def plain_gains(policy: Policy, lists: Lists) -> StrangersGains:
    """The most that better conditions could give, so that it holds for them all.

    Each list is raised until its rivals are as strong as usual, past which no rise helps.
    """
    parts = []
    for _, scale, own in by_matcher(policy, lists):
        if scale.rise_proof:
            scores = first_places(own.score, scale.depth)
            leads = scores - references(scores, np.full(len(own), scale.depth))
            ratios = scale.ratios_at(scale.usual + leads, scale.usual)
        else:
            gallery = np.full(len(own), scale.gallery)
            ratios = scale.ratios(own.score, gallery, np.zeros(len(own), bool))
        parts.append(Entries.of(own, scale.surplus(ratios, own.per_window[own.window])))
    return StrangersGains.of(Entries.join(parts), lists.largest_gallery)


def cautious_gains(policy: Policy, lists: Lists) -> StrangersGains:
    """The most that any smaller gallery or shorter list could give, so that it holds for them all.

    No rival is stronger than usual, and whoever is unlisted scored as much as the list's last.
    """
    parts = []
    rest = np.zeros(lists.windows)
    for _, scale, own in by_matcher(policy, lists):
        ratios = scale.ratios_at(first_places(own.score, scale.depth), scale.usual)
        gains = np.maximum(scale.surplus(ratios, own.per_window[own.window]), 0)
        last = np.nan_to_num(np.fmin.reduce(gains, axis=1))
        rest += np.bincount(own.window, last, lists.windows)
        parts.append(Entries.of(own, gains - last[:, None]))
    return StrangersGains.of(Entries.join(parts), lists.largest_gallery, rest)
