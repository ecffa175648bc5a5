"""What both kinds of replay share: decisions as frames that can be matched with stored ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from fusiond.columns.arrays import Column, Ints, microseconds
from fusiond.columns.decisions import OUTCOMES, REASON_NAMES, Decisions, Reason
from fusiond.history.archive import Archive
from fusiond.history.pieces import page_pieces
from fusiond.tables.write import decisions_frame, text_column


@dataclass(frozen=True)
class Comparison:
    """Replayed decisions, with the columns `was` and `was_reason` from the stored ones.

    The frames are made as they are asked for, so the archive must stay open meanwhile. A frame
    may hold columns besides `columns`, and may lack those of experts that its policy lacks.
    """

    columns: list[str]
    frames: Iterator[pl.DataFrame]
    upgraded: float = -math.inf  # up to this Unix time, an earlier release made the stored ones


def keyed_frame(decisions: Decisions) -> pl.DataFrame:
    """As they are written, and with the columns to match them on."""
    route = pl.lit(decisions.legend.route)
    return decisions_frame(decisions).with_columns(policy_name=route, **_keys(decisions))


def _keys(decisions: Decisions) -> dict[str, Column]:
    return {
        "window": decisions.window,
        "instant": microseconds(decisions.time),
        "start": microseconds(decisions.start),
        "asks": decisions.reason == Reason.STEP_UP,  # its window has a second decision
        "step": _steps(decisions),
    }


def _steps(decisions: Decisions) -> Ints:
    """Tells apart a window's two decisions of one instant, even if a lockout overruled them."""
    if not decisions.legend.second_step:
        return np.zeros(len(decisions), np.int64)
    steps: Ints = decisions.rows.astype(np.int64) + (decisions.reason == Reason.ABANDONED)
    return steps


def stored_frame(decisions: Decisions) -> pl.DataFrame:
    was = {
        "attempt": text_column(decisions.attempt.tolist()),
        "was_id": decisions.id,
        "was": pl.Series(OUTCOMES).gather(decisions.outcome),
        "was_reason": pl.Series(REASON_NAMES[decisions.reason].tolist(), dtype=pl.String),
    }
    return pl.DataFrame(_keys(decisions) | was)


def stored_frames(archive: Archive) -> Iterator[pl.DataFrame]:
    """In the order of issue."""
    for pages in page_pieces(archive):
        yield pl.concat(map(stored_frame, pages.groups))[pages.order]
