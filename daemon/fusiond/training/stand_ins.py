"""Best-case scores for experts that were not run on a kind of attempt.

The field scores a spoof detector on genuine and attack probes, and a matcher on genuine and
impostor ones. A policy needs both in every window, so as the table stands it would turn every
impostor away for lacking liveness, and so learn nothing of them. Here each impostor is given the
best liveness score of any genuine window, and each attack the best match. No real score could
help them more, so a ceiling that holds on these holds on the real ones.
"""

from dataclasses import replace

import numpy as np

from fusiond.columns.arrays import Bools, Ints, starts_of
from fusiond.columns.batch import Coded
from fusiond.engine.offline import rows_behind
from fusiond.evaluation.labels import labelled
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR, LABELS, Labelled
from fusiond.fusion.pooling import gate_and_calibrate
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table

_MOSTLY = 0.5  # below this share, missing scores are taken to be the sensor's own failures


def with_stand_ins(
    table: Table, policy: Policy, windows: Labelled
) -> tuple[Table, Labelled, list[str]]:
    """The table and its windows, filled in where that is needed, and a note on each filling."""
    unscored = [(expert, IMPOSTOR) for expert in policy.has_role["liveness"].nonzero()[0].tolist()]
    if unscored:
        unscored += [
            (expert, ATTACK) for expert in policy.has_role["matcher"].nonzero()[0].tolist()
        ]
    notes = []
    for expert, label in unscored:
        frames = _frames(windows, expert)
        kind = windows.label == label
        lacking = kind & (frames == 0)
        if lacking.sum() <= _MOSTLY * kind.sum() or not frames[windows.label == GENUINE].any():
            continue
        table = _filled(table, policy, windows, expert, lacking)
        windows = labelled(table, policy)
        notes.append(
            f"{policy.names[expert]} has no score in {lacking.sum():,} {LABELS[label]} windows. "
            "Each was given its best genuine score, which is the worst case."
        )
    return table, windows, notes


def _frames(windows: Labelled, expert: int) -> Ints:
    """How many scores the expert has in each window."""
    rows = windows.rows
    own = rows.scored & (rows.expert == expert)
    return np.bincount(rows.window[own], minlength=len(rows.sizes))


def _filled(table: Table, policy: Policy, windows: Labelled, expert: int, lacking: Bools) -> Table:
    """Each new row is a copy of one beside it, so it has that row's attempt, time and claim."""
    rows = windows.rows
    frames = _frames(windows, expert)
    usual = np.median(frames[(windows.label == GENUINE) & (frames > 0)])

    # The rows to copy are those of the expert that opened each window.
    window = rows.window
    opener = rows.expert[starts_of(rows.sizes)[window]]
    copied = lacking[window] & (rows.expert == opener)
    in_table = np.arange(len(table.batch))[rows_behind(table.batch, windows.decisions)]
    repeats = np.ones(len(table.batch), np.intp)
    repeats[in_table[copied]] = 1 + np.ceil(usual / np.bincount(window[copied])[window[copied]])
    longer = table[np.arange(len(repeats)).repeat(repeats)]
    # The original stays last, as it may be the row that ends the window.
    is_new = np.ones(len(longer.batch), bool)
    is_new[repeats.cumsum() - 1] = False

    columns = longer.batch.columns()
    best = {"posterior": np.nan, "end": False} | _best_row(policy, windows, expert)
    for name in best.keys() & columns.keys():
        columns[name][is_new] = best[name]
    experts = longer.batch.expert
    codes = np.where(is_new, experts.names.index(policy.names[expert]), experts.codes)
    return replace(longer, batch=replace(longer.batch, expert=Coded(experts.names, codes)))


def _best_row(policy: Policy, windows: Labelled, expert: int) -> dict[str, float]:
    """The best of each field, among the expert's believed genuine rows."""
    rows = windows.rows
    believed, _ = gate_and_calibrate(policy, rows)
    genuine = (windows.label == GENUINE).repeat(rows.sizes)
    own = believed & genuine & (rows.expert == expert)
    is_distance = policy.experts[policy.names[expert]].input == "distance"
    picks = {
        "score": np.fmin if is_distance else np.fmax,
        "density": np.fmax,
        "quality": np.fmax,
        "variance": np.fmin,
    }
    return {
        name: float(pick.reduce(getattr(rows, name)[own], initial=np.nan))
        for name, pick in picks.items()
        if getattr(rows, name) is not None
    }
