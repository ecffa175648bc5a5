"""What single rows say of who is there. That is too little to accept anybody."""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Ints, Objects, objects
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

_ODDS_OF_A_SIGHTING = 10  # under a search model, with the size of the gallery allowed for


@dataclass(frozen=True, slots=True)
class Sightings:
    """An item for each row. A name is None where the row gives none."""

    kind: Ints
    claim: Objects
    leader: Objects  # who comes first on its list or posterior, or else its claim
    runner_up: Objects  # who comes second on its list, if with a good score too


def sightings(policy: Policy, rows: Rows) -> Sightings:
    is_shadow = policy.has_role["shadow"][rows.expert]
    is_matcher = policy.has_role["matcher"][rows.expert]
    nobody = np.full(len(rows.expert), -1)
    claim = nobody if rows.claim is None else np.where(is_shadow, -1, rows.claim)
    believed, scores = gate_and_calibrate(policy, rows)

    leader = rows.named(claim if rows.candidate is None else rows.candidate[:, 0])
    favours = (scores - policy.neutral[rows.expert]) * policy.direction[rows.expert] > 0
    if policy.search_model and rows.gallery is not None:
        # A stranger's best of many often has a ratio above 1, and it is another name each time.
        favours = scores > np.log(_ODDS_OF_A_SIGHTING * np.fmax(rows.gallery, 1))
    if policy.task.needs_posteriors and rows.posterior is not None:
        leader = objects(list(policy.task.classes))[np.nan_to_num(rows.posterior).argmax(1)]
        favours = believed

    kind = np.where(is_matcher, np.where(believed, np.where(favours, GOOD, POOR), GATED), ASIDE)
    # Where everything is only being recorded, the shadows are all there is to go by.
    if not policy.has_role["shadow"].all():
        kind[is_shadow] = SHADOW
    kind[~rows.scored] = EMPTY
    kind[policy.has_role["claim"][rows.expert] & (claim >= 0)] = SWIPE
    runner_up = nobody
    if rows.candidate is not None and rows.candidate.shape[1] > 1:
        runner_up = np.where(_second_passes(policy, rows), rows.candidate[:, 1], -1)
    return Sightings(kind, rows.named(claim), leader, rows.named(runner_up))


def _second_passes(policy: Policy, rows: Rows) -> Bools:
    assert rows.candidate_score is not None
    lean = rows.candidate_score[:, 1] - policy.neutral[rows.expert]
    passes: Bools = lean * policy.direction[rows.expert] > 0
    return passes & policy.on_vendor_threshold[rows.expert]
