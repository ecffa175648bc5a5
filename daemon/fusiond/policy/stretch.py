"""Scores that rise in proportion lengthen every lead, a stranger's too. This takes that back.

Two signs show such a stretch: the rivals lie higher than in training, and further apart. The first
is precise, but an equal rise gives it too, and must not cost members their lead. The second is
rough, as it rests on a few scores. So the smaller of the two counts.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from fusiond.columns.arrays import Floats
from fusiond.policy.combiners import UNBOUNDED, Finite
from fusiond.policy.strict import Section

_WIDTH_MARGIN = 1.25  # by chance, a stretched list often looks narrower than it is

_Positive = Annotated[float, Meta(gt=0, le=UNBOUNDED)]


def widths(scores: Floats) -> Floats:
    """How far the places between a list's first and last lie above the last, on average.

    >>> widths(np.array([[9.0, 4.0, 2.0, 1.0], [9.0, 4.0, np.nan, np.nan]])).tolist()
    [2.0, nan]
    """
    between = np.count_nonzero(~np.isnan(scores), axis=1) - 2
    last = np.fmin.reduce(scores, axis=1)
    total = np.nansum(scores[:, 1:] - last[:, None], axis=1)
    found: Floats = total / np.where(between > 0, between, np.nan)
    return found


class Stretch(Section, frozen=True):
    """What strangers' lists were like in training, to tell by how much a list is stretched."""

    onset: Finite  # up to this reference, a list is ordinary
    height: _Positive  # of the usual reference over the gallery's mean
    width: _Positive | None = None  # the mean, if the lists showed one

    def undone(self, scores: Floats, reference: Floats, usual: float) -> Floats:
        """Lists by places, with each lead over its reference divided by the stretch.

        No score goes up, so thresholds that were set without this still hold.
        """
        beyond = np.maximum(reference - self.onset, 0)
        # The rise from the usual reference to the onset comes in gradually, so that nothing jumps.
        rise = beyond + np.minimum(beyond, self.onset - usual)
        stretch = 1 + rise / self.height
        if self.width is not None:
            by_width = np.maximum(_WIDTH_MARGIN * widths(scores) / self.width, 1)
            stretch = np.fmin(stretch, by_width[:, None])
        lead = np.maximum(scores - reference, 0)
        shortened: Floats = scores - lead * (1 - 1 / stretch)
        return shortened
