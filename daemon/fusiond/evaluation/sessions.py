"""What sliding windows cost: owners locked out by mistake, and the time that an intruder gets."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.decisions import ACCEPT
from fusiond.evaluation.results import Figures
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR, Labelled, verification_labels
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond.terminal import number, percent


def sessions_of(table: Table, policy: Policy, windows: Labelled) -> Figures:
    """`windows` must have every hop, and not only the changes."""
    assert policy.window.hop_seconds
    return _owners(windows, policy.window.hop_seconds) | _intruders(table, windows)


def session_cells(sessions: Figures) -> dict[str, str]:
    def seconds(which: str) -> str:
        found = sessions["seconds_to_lock"][which]
        return "-" if found is None else f"{found:.3g} s"

    return {
        "false lock-outs an hour": number(sessions["false_lockouts_per_hour"]),
        "median time to lock out an intruder": seconds("median"),
        "mean": seconds("mean"),
        "longest": seconds("longest"),
        "intruders ever accepted": percent(sessions["ever_accepted"]),
        "owners never accepted": percent(sessions["owners_never_accepted"]),
    }


def _owners(windows: Labelled, hop_seconds: float) -> Figures:
    """A false lock-out is an accept that ends while only the owner is in the window."""
    order = np.lexsort((windows.decisions.time, windows.attempt))
    session = windows.attempt[order]
    accepted = (windows.decisions.outcome == ACCEPT)[order]
    genuine = (windows.label == GENUINE)[order]
    ended = accepted[:-1] & ~accepted[1:] & (session[:-1] == session[1:])
    lockouts = int((ended & genuine[1:]).sum())
    hours = float(genuine.sum()) * hop_seconds / 3600
    owners = len(np.unique(session[genuine]))
    never = owners - len(np.unique(session[genuine & accepted]))
    return {
        "owner_sessions": owners,
        "owner_hours": hours,
        "false_lockouts": lockouts,
        "false_lockouts_per_hour": lockouts / hours if owners else None,
        "owners_never_accepted": never / owners if owners else None,
    }


def _intruders(table: Table, windows: Labelled) -> Figures:
    """Their time runs from their first row, which may follow an owner's."""
    intruding = np.isin(verification_labels(table), (IMPOSTOR, ATTACK))
    began = _first_times(table, intruding)
    sessions = np.isfinite(began)

    decisions = windows.decisions
    accepted = decisions.outcome == ACCEPT
    # With no owner before them, they are timed as if they had found the session open.
    alone = began <= _first_times(table, ~intruding)
    kept = accepted | (decisions.holds & alone[windows.attempt])
    shut = ~kept & (decisions.time > began[windows.attempt])
    locked = np.full(len(began), np.inf)
    np.minimum.at(locked, windows.attempt[shut], decisions.time[shut])
    seconds = locked[sessions] - began[sessions]

    # A window that they share with the owner has no label, yet its accept serves them.
    theirs = windows.rows.window[intruding[windows.index]]
    served = len(np.unique(windows.attempt[theirs[accepted[theirs]]]))
    count = len(seconds)
    return {
        "impostor_sessions": count,
        "ever_accepted": served / count if count else None,
        "seconds_to_lock": {
            "median": float(np.median(seconds)) if count else None,
            "mean": float(seconds.mean()) if count else None,
            "longest": float(seconds.max()) if count else None,
        },
    }


def _first_times(table: Table, rows: Bools) -> Floats:
    """For each session, the time of the first of these rows, or infinity."""
    batch = table.batch
    assert batch.time is not None
    first = np.full(len(batch.attempt.names), np.inf)
    np.minimum.at(first, batch.attempt.codes[rows], batch.time[rows])
    return first
