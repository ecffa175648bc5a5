"""What a few values of --stay-far would trade: owners locked out against an intruder's time."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Floats
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.sessions import session_cells, sessions_of
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.training.certify import with_thresholds
from fusiond.training.trained import Listing

_TIMES_THE_FAR = (3, 10, 30)
_LOOSEST = 0.5  # that --stay-far takes


def staying_trade(
    policy: Policy, table: Table, asked: float | None, thresholds_for: Callable[[float], Floats]
) -> Listing:
    """`policy` stays at the rate `asked`. Thresholds are stages by levels."""
    model = policy.model
    assert model
    assert model.far
    accept = np.array([stage.thresholds for stage in model.stages], float)
    chosen = asked or model.far
    looser = (min(float(f"{times * model.far:.2g}"), _LOOSEST) for times in _TIMES_THE_FAR)
    rows = []
    for rate in sorted({model.far, chosen, *looser}):
        tried = policy
        if rate != chosen:
            stay = np.minimum(thresholds_for(rate), accept) if rate > model.far else None
            tried = replace(policy, model=with_thresholds(model, accept, stay))
        cells = session_cells(sessions_of(table, tried, labelled(table, tried)))
        rows.append([f"{rate:g}", *cells.values(), "chosen" if rate == chosen else ""])
    return Listing("Staying accepted, on this table's sessions", ["--stay-far", *cells, ""], rows)
