"""Decisions and observations as CSV that a spreadsheet shows as text, and that reads back."""

import gzip
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from fusiond.columns.arrays import Column, Ints
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import OUTCOMES, REASON_NAMES, Decisions
from fusiond.text import FORMULA_START, printable

_FORMULA = f"^({FORMULA_START})"
_ROWS_AT_ONCE = 1 << 18
_WIDE = ("posterior", "candidate", "candidate_score")  # these have several values in a row


def text_column(values: Sequence[str | None]) -> pl.Series:
    column = pl.Series(values, dtype=pl.String)
    plain_number = column.str.contains(r"^[-+]\d+(\.\d+)?$").fill_null(True)
    return column.zip_with(plain_number, column.str.replace(_FORMULA, "'$1"))


def _named(names: Sequence[str | None], codes: Ints) -> pl.Series:
    return text_column([*names, None]).gather(np.where(codes < 0, len(names), codes))


def _series(column: Column | Coded) -> pl.Series:
    if isinstance(column, Coded):
        return _named(column.names, column.codes)
    return (
        text_column(column.tolist())
        if column.dtype.hasobject
        else pl.Series(column, nan_to_null=True)
    )


def _winners(decisions: Decisions) -> pl.Series:
    if decisions.person is not None:
        return _series(decisions.person)
    return _named(decisions.legend.classes, decisions.winner)


def decisions_frame(decisions: Decisions) -> pl.DataFrame:
    legend = decisions.legend
    columns = {
        "id": _series(decisions.id),
        "time": _series(decisions.time),
        "expires": _series(decisions.expires),
        "attempt": _series(decisions.attempt),
        "claim": _series(decisions.claim),
        "outcome": _named(OUTCOMES, decisions.outcome.astype(int)),
        "reason": _named(REASON_NAMES.tolist(), decisions.reason.astype(int)),
        "winner": _winners(decisions),
        "score": _series(decisions.score),
        "llr": _series(decisions.llr),
        "threshold": _series(decisions.threshold),
        "observations": _series(decisions.observations),
        "policy": pl.repeat(legend.policy, len(decisions), eager=True),
    }
    for number, expert in enumerate(legend.experts):
        columns[f"{expert}.count"] = _series(decisions.count[:, number])
        columns[f"{expert}.gated"] = _series(decisions.gated[:, number])
        columns[f"{expert}.pooled"] = _series(decisions.pooled[:, number])
    return pl.DataFrame(columns)


def observations_frame(batch: Batch, classes: Sequence[str], first_frame: int = 1) -> pl.DataFrame:
    """The long form. If there are lists, observations are numbered in `frame`."""
    left_out = (*_WIDE, "confirms")
    columns = {name: _series(c) for name, c in batch.columns().items() if name not in left_out}
    if batch.posterior is not None:
        named = zip(classes, batch.posterior.T, strict=True)
        columns |= {f"posterior:{name}": _series(column) for name, column in named}
    frame = pl.DataFrame(columns)
    if batch.gallery is None:
        return frame
    numbers = np.arange(first_frame, first_frame + len(batch))
    frame = frame.with_columns(pl.col("gallery").cast(pl.Int64), frame=numbers)
    return _with_a_row_for_each_candidate(frame, batch)


def _with_a_row_for_each_candidate(frame: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """An observation that lists nobody keeps its one row."""
    if batch.candidate is None or batch.candidate_score is None or not batch.candidate.names:
        return frame.with_columns(candidate=pl.lit(None, pl.String))
    written = batch.candidate.codes >= 0
    written[~written.any(1), 0] = True
    row, rank = written.nonzero()
    person = batch.candidate.codes[row, rank]
    score = np.where(person < 0, batch.score[row], batch.candidate_score[row, rank])
    return frame[row].with_columns(
        candidate=_named(batch.candidate.names, person), score=_series(score)
    )


def write_frames(frames: Iterable[pl.DataFrame], columns: Sequence[str], path: Path | None) -> int:
    """To standard output if there is no path. Returns the number of rows.

    A terminal gets control characters spelled out. A file or a pipe gets them as they are.
    """
    rows = 0
    with ExitStack() as stack:
        file: IO[bytes] | gzip.GzipFile = sys.stdout.buffer
        if path is not None:
            # Scores and claims are personal data.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            file = stack.enter_context(os.fdopen(descriptor, "wb"))
        on_terminal = file.isatty()
        if path is not None and path.suffix.lower() == ".gz":
            file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="wb", compresslevel=3))
        header = pl.DataFrame([list(columns)], orient="row")
        file.write(_csv(header, on_terminal))
        for frame in frames:
            lacking = [pl.lit(None, pl.String).alias(name) for name in columns if name not in frame]
            filled = frame.with_columns(lacking)[list(columns)]
            for part in filled.iter_slices(_ROWS_AT_ONCE):
                file.write(_csv(part, on_terminal))
            rows += len(frame)
    return rows


def _csv(frame: pl.DataFrame, on_terminal: bool) -> bytes:
    if on_terminal:
        frame = frame.with_columns(pl.col(pl.String).map_elements(printable, pl.String))
    return frame.write_csv(include_header=False).encode()
