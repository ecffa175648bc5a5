"""What single rows say of who is there. That is too little to accept anybody."""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Ints, Objects, objects
from fusiond.fusion.favour import favours, leaders
from fusiond.fusion.pooling import gate_and_calibrate
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy

# The kinds of row. The first three are *frames*: a matcher's opinions.
GOOD = 0  # it favours somebody
POOR = 1
GATED = 2
SWIPE = 3
ASIDE = 4  # any other evidence, such as liveness
SHADOW = 5
EMPTY = 6  # it has no opinion, as when it only says `end`
_BY_FAVOUR = np.array([POOR, GOOD], np.int8)


@dataclass(frozen=True, slots=True)
class Sightings:
    """An item for each row. A name is None where the row gives none."""

    kind: Ints
    claim: Objects
    leader: Objects  # who comes first on its list or posterior, or else its claim
    runner_up: Objects  # who comes second on its list, if with a good score too


def kinds_of(policy: Policy, rows: Rows) -> Ints:
    believed, scores = gate_and_calibrate(policy, rows)
    kind = _BY_FAVOUR.take(favours(policy, rows, scores))
    kind[~believed] = GATED
    if policy.roles != {"matcher"}:
        kind[~policy.has_role["matcher"][rows.expert]] = ASIDE
    # Where everything is only being recorded, the shadows are all there is to go by.
    if "shadow" in policy.roles and len(policy.roles) > 1:
        kind[policy.has_role["shadow"][rows.expert]] = SHADOW
    kind[np.isnan(rows.score)] = EMPTY
    if "claim" in policy.roles and rows.claim is not None:
        kind[policy.has_role["claim"][rows.expert] & (rows.claim >= 0)] = SWIPE
    return kind


def claims_made(policy: Policy, rows: Rows) -> Ints:
    """Each row's claim, or -1. A shadow's does not count."""
    if rows.claim is None:
        return np.full(len(rows.expert), -1)
    if "shadow" not in policy.roles:
        return rows.claim
    return np.where(policy.has_role["shadow"].take(rows.expert), -1, rows.claim)


def sightings(policy: Policy, rows: Rows) -> Sightings:
    claim = claims_made(policy, rows)
    if policy.task.needs_posteriors and rows.posterior is not None:
        leader = objects(list(policy.task.classes))[leaders(rows)]
    else:
        leader = rows.named(claim if rows.candidate is None else leaders(rows))
    runner_up = np.full(len(claim), -1)
    if rows.candidate is not None and rows.candidate.shape[1] > 1:
        runner_up = np.where(_second_passes(policy, rows), rows.candidate[:, 1], -1)
    return Sightings(kinds_of(policy, rows), rows.named(claim), leader, rows.named(runner_up))


def _second_passes(policy: Policy, rows: Rows) -> Bools:
    assert rows.candidate_score is not None
    lean = rows.candidate_score[:, 1] - policy.neutral[rows.expert]
    passes: Bools = lean * policy.direction[rows.expert] > 0
    return passes & policy.on_vendor_threshold[rows.expert]
