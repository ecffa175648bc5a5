"""The number by which each row is watched for drift, in training and in the daemon alike."""

import numpy as np

from fusiond.columns.arrays import Floats
from fusiond.fusion.pooling import past_floors
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import SearchModel

_WATCHED_PLACE = 4  # from 1, on a list from a gallery of the size that training saw


def watched_scores(policy: Policy, rows: Rows) -> Floats:
    """NaN for a row that is not watched. A score too good to be believed still is."""
    model = policy.search_model
    scores = _rivals(policy, model, rows) if model else rows.strength
    return np.where(past_floors(policy, rows), scores, np.nan)


def _rivals(policy: Policy, model: SearchModel, rows: Rows) -> Floats:
    """A score from further down each list, which shows how the matcher rates the wrong people.

    The fourth best of 100 is as strong as the eighth of 200, so the place follows the gallery.
    """
    scores = np.full(len(rows.expert), np.nan)
    if rows.candidate_score is None or rows.gallery is None:
        return scores
    for name, scale in model.scales.items():
        place = np.rint(min(_WATCHED_PLACE, scale.depth) * rows.gallery / scale.gallery)
        is_rival = (place > 1) & (place <= rows.candidate_score.shape[1])
        own = (is_rival & (rows.expert == policy.names.index(name))).nonzero()[0]
        scores[own] = rows.candidate_score[own, place[own].astype(np.intp) - 1]
    return scores
