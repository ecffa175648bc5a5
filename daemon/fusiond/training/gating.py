"""Gives a policy the gates and polarity that can be read off the data before any fit."""

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.config import Settings
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR, Labelled
from fusiond.policy.model import Scale
from fusiond.policy.schema import Policy
from fusiond.training.starting_policy import FLAT, states_input
from fusiond.training.traits import density_floor, telling_density, traits_of

_BEYOND_RANGE = 0.1  # of the range that training saw


def with_density_gates(policy: Policy, windows: Labelled, genuine: Bools | None) -> Policy:
    """For each expert that always reports a density, and has no gate set.

    Given which windows are `genuine`, a gate also covers densities whose scores tell nothing.
    """
    experts = dict(policy.experts)
    for number in policy.modelled.nonzero()[0].tolist():
        name = policy.names[number]
        if experts[name].min_density is None:
            floor = _min_density(policy, number, windows, genuine)
            experts[name] = replace(experts[name], min_density=floor)
    return replace(policy, experts=experts)


def with_score_gates(policy: Policy, windows: Labelled, settings: Settings) -> Policy:
    """In verification: finds the distances, the failure codes and the scores too good to be so."""
    assert policy.model
    label = windows.label.repeat(windows.rows.sizes)
    has_liveness = (policy.has_role["liveness"] & policy.modelled).any()
    experts = dict(policy.experts)
    scales = {}
    for number in policy.modelled.nonzero()[0].tolist():
        name = policy.names[number]
        expert = experts[name]
        own = _dense_rows(policy, number, windows)
        if not isinstance(windows.index, slice):
            # Overlapping windows repeat a row, and a score that repeats may be a failure code.
            own = own[np.unique(windows.index[own], return_index=True)[1]]
        if has_liveness:
            not_its_concern = IMPOSTOR if expert.role == "liveness" else ATTACK
            own = own[label[own] != not_its_concern]
        stated_sign = None
        if states_input(settings, name) or expert.input == "probability":
            stated_sign = -1 if expert.input == "distance" else 1
        traits = traits_of(name, windows.rows.score[own], label[own] == GENUINE, stated_sign)

        scale = replace(FLAT, failure_codes=traits.failure_codes)
        if traits.sign < 0:
            experts[name] = replace(expert, input="distance")
            scale = replace(scale, lowest=traits.best)
        elif expert.input != "probability":
            scale = replace(scale, highest=traits.best)
        scales[name] = scale
    return replace(policy, experts=experts, model=replace(policy.model, scales=scales))


def with_poor_scores_gated(policy: Policy, windows: Labelled) -> Policy:
    """Where a worse score can raise the result, rubbish at the poor end would open the door."""
    assert policy.model
    scales = dict(policy.model.scales)
    for number in policy.model.not_monotonic_in:
        name = policy.names[number]
        scores = windows.rows.score[_dense_rows(policy, number, windows)]
        scales[name] = _within_range(scales[name], scores, policy.experts[name].input == "distance")
    return replace(policy, model=replace(policy.model, scales=scales))


def _within_range(scale: Scale, scores: Floats, is_distance: bool) -> Scale:
    # Quantiles, so that rubbish in the training data does not widen the gate.
    low, high = np.quantile(scores[scale.believes(scores)], [0.001, 0.999]).tolist()
    slack = _BEYOND_RANGE * (high - low)
    if is_distance:
        return replace(scale, highest=high + slack)
    return replace(scale, lowest=low - slack)


def _labelled_rows(expert: int, windows: Labelled) -> Ints:
    rows = windows.rows
    known = (windows.label >= 0).repeat(rows.sizes)
    own: Ints = ((rows.expert == expert) & rows.scored & known).nonzero()[0]
    return own


def _dense_rows(policy: Policy, expert: int, windows: Labelled) -> Ints:
    """Those of an expert's labelled rows that pass its density gate."""
    own = _labelled_rows(expert, windows)
    floor = policy.experts[policy.names[expert]].min_density
    if floor and windows.rows.density is not None:
        return own[windows.rows.density[own] >= floor]
    return own


def _min_density(
    policy: Policy, expert: int, windows: Labelled, genuine: Bools | None
) -> float | None:
    rows = windows.rows
    own = _labelled_rows(expert, windows)
    if rows.density is None or not len(own):
        return None
    densities = rows.density[own]
    if np.isnan(densities).any():
        return None
    floor = density_floor(densities, len(own) // len(windows.label))
    if genuine is None:
        return floor
    window = rows.window[own]
    wider = telling_density(densities, rows.score[own], genuine[window])
    # A wide gate must not leave many windows short of an expert that they cannot do without.
    optional = policy.min_experts < policy.has_role["matcher"].sum() and not policy.required[expert]
    harmless = len(np.unique(window[densities >= wider])) > 0.99 * len(np.unique(window))
    return max(floor, wider) if optional or harmless else floor
