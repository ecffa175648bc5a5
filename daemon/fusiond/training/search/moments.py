"""Each time at which a window is judged, and what a stranger gains at the best of them."""

import numpy as np

from fusiond.fusion.search.evidence import model_of
from fusiond.fusion.search.lists import Lists
from fusiond.policy.schema import Policy
from fusiond.training.search.gains import StrangersGains, cautious_gains, first_lists, plain_gains

# The lists by then, and the margin that is asked of them.
Moments = list[tuple[Lists, float]]


def moments_of(policy: Policy, lists: Lists, names: tuple[str, ...]) -> Moments:
    """The end and every look, in the windows that have those matchers."""
    lists = _of_windows_with(policy, lists, names)
    moments = [(lists, 0.0)]
    for look in model_of(policy).looks:
        frames = {name: look.frames[name] for name in names}
        moments.append((first_lists(policy, lists, frames), look.margin))
    return moments


def single_frames(policy: Policy, lists: Lists, names: tuple[str, ...]) -> Moments:
    """As if each window ended with one list from each of those matchers."""
    return [(first_lists(policy, lists, dict.fromkeys(names, 1)), 0.0)]


def best_gains(policy: Policy, moments: Moments, cautious: bool) -> StrangersGains:
    """In good conditions a cautious window is judged by its leads too, as a plain one is."""
    ways = (plain_gains, cautious_gains) if cautious else (plain_gains,)
    gains = [way(policy, lists).less(margin) for lists, margin in moments for way in ways]
    return StrangersGains.at_best(gains)


def _of_windows_with(policy: Policy, lists: Lists, names: tuple[str, ...]) -> Lists:
    experts = [policy.names.index(name) for name in names]
    has_all = np.all([lists[lists.expert == expert].per_window > 0 for expert in experts], axis=0)
    return lists[np.isin(lists.expert, experts) & has_all[lists.window]]
