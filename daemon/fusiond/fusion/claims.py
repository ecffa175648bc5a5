"""Whom each window is about. Evidence about two people must never add up to an accept."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fusiond.columns.arrays import Bools, Ints, Objects
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy
from fusiond_client.labels import means_nobody

_NONE = -1
_means_nobody = lru_cache(1 << 16)(means_nobody)


@dataclass(frozen=True, slots=True)
class Claims:
    """An item for each window."""

    code: Ints  # of the claim, or -1
    claim: Objects  # what its experts agree on, or None
    named: Objects  # that, or else whom a liveness expert names
    conflict: Bools
    nobody: Bools  # the name is a word such as "unknown", which a sensor gives to strangers


def claims_of(policy: Policy, rows: Rows) -> Claims:
    """Claims count before gating.

    Where matchers score against the claim, one without it contradicts one that has it. A liveness
    expert need not know who is there, but if it names somebody it must be the same person.
    """
    windows = len(rows.sizes)
    if rows.claim is None or rows.claims is None:
        unclaimed = np.full(windows, None, object)
        never = np.zeros(windows, bool)
        return Claims(np.full(windows, _NONE), unclaimed, unclaimed, never, never)

    has_claim = rows.claim != _NONE
    claim, conflict = _agreed(rows, policy.claimers.take(rows.expert) & has_claim)
    if policy.task.claims_bind_matchers:
        by_matchers = policy.fused.take(rows.expert) & (rows.scored | has_claim)
        conflict |= _agreed(rows, by_matchers)[1]
    named = claim
    if "liveness" in policy.roles:
        by_liveness = policy.has_role["liveness"].take(rows.expert) & has_claim
        seen, seen_conflict = _agreed(rows, by_liveness)
        conflict |= seen_conflict
        conflict |= (seen != _NONE) & (claim != _NONE) & (seen != claim)
        named = np.where(claim == _NONE, seen, claim)
    claim[conflict] = _NONE

    names = rows.claims[named]
    nobody = [name is not None and _means_nobody(name) for name in names.tolist()]
    return Claims(claim, rows.claims[claim], names, conflict, np.array(nobody, bool))


def _agreed(rows: Rows, counted: Bools) -> tuple[Ints, Bools]:
    """The claim of one counted row in each window, and whether any other differs from it."""
    assert rows.claim is not None
    codes = rows.claim
    window = rows.window
    windows = len(rows.sizes)
    if np.count_nonzero(counted) < len(counted):
        codes = codes[counted]
        window = window[counted]
    chosen = np.full(windows, _NONE)
    chosen[window] = codes
    differs = np.zeros(windows, bool)
    differs[window[codes != chosen[window]]] = True
    return chosen, differs
