"""Records how each expert's scores were spread, for the daemon to tell when they drift."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats
from fusiond.evaluation.people import People
from fusiond.fusion.rows import Rows
from fusiond.fusion.watching import watched_scores
from fusiond.policy.profile import Profile
from fusiond.policy.schema import Policy

_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)  # of each kind, which part the bands

Kind = tuple[Rows, Bools]  # all the windows, and which of them are of this kind


def with_profiles(policy: Policy, people: People, kinds: Sequence[Kind]) -> Policy:
    """Healthy traffic is any mix of the `kinds`. `people` has an item for each window."""
    # A window that stands for two kinds is still only one trial.
    uses = int(np.sum([chosen for _, chosen in kinds], axis=0).max())
    profiles = {}
    for expert in policy.modelled.nonzero()[0].tolist():
        samples = [_first_scores(policy, expert, kind, people) for kind in kinds]
        samples = [(scores, who) for scores, who in samples if len(scores)]
        if samples:
            profiles[policy.names[expert]] = _profile(samples, uses)
    if policy.search_model:
        return replace(policy, search_model=replace(policy.search_model, profiles=profiles))
    assert policy.model
    return replace(policy, model=replace(policy.model, profiles=profiles))


def _first_scores(policy: Policy, expert: int, kind: Kind, people: People) -> tuple[Floats, People]:
    """One from each window, as the daemon takes them, since its frames are much alike."""
    rows, chosen = kind
    scores = watched_scores(policy, rows)
    own = ((rows.expert == expert) & chosen[rows.window] & ~np.isnan(scores)).nonzero()[0]
    windows, first = np.unique(rows.window[own], return_index=True)
    return scores[own[first]], people[windows]


def _profile(samples: list[tuple[Floats, People]], uses: int) -> Profile:
    edges = np.unique([np.quantile(scores, _QUANTILES, method="lower") for scores, _ in samples])
    shares = []
    trials = []
    for scores, people in samples:
        counts = np.bincount(edges.searchsorted(scores), minlength=len(edges) + 1)
        shares.append(tuple((counts / len(scores)).round(6).tolist()))
        alike = float(np.mean([people.windows_per_trial(scores > edge, 0.95) for edge in edges]))
        trials.append(round(len(scores) / alike / uses, 3))
    return Profile(tuple(edges.tolist()), tuple(shares), tuple(trials))
