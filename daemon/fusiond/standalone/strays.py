"""Kept frames that arrive after their window has closed.

Left alone they would open the next window, and could accept there without the rest of their visit,
or vouch for whoever came next. So they are stored as too old, and any window that takes one is
`late`. A sliding window needs none of this, since its later hops are where they belong.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fusiond.backend.interface import RoutedRows
from fusiond.backend.senders import SenderId, sender_name
from fusiond.columns.batch import Batch
from fusiond.policy.schema import Window

_JUST_TOO_OLD = 1.001  # times `max_age_seconds`


def with_strays_too_old(
    part: RoutedRows, window: Window, closed_seconds_ago: Mapping[SenderId, float]
) -> Batch:
    """For each sender whose window has closed, its frames from before then are strays."""
    batch = part.batch
    if window.kind != "attempt" or batch.age is None or part.provenance is None:
        return batch
    senders, _ = part.provenance()
    by_name = {sender_name(sender): seconds for sender, seconds in closed_seconds_ago.items()}
    least_age = np.array([*(by_name.get(name, np.inf) for name in senders.names), np.inf])
    is_stray = batch.age >= least_age[senders.codes]
    too_old = np.float32(window.max_age_seconds * _JUST_TOO_OLD)
    return replace(batch, age=np.where(is_stray, too_old, batch.age))
