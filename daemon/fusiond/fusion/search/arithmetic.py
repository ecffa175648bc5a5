"""The working behind one window of a search, as plain data for `fusiond explain`."""

from typing import Any

import numpy as np

from fusiond.columns.arrays import Floats, Ints
from fusiond.fusion.claims import claims_of
from fusiond.fusion.judge import combined_for
from fusiond.fusion.pooling import Pooled
from fusiond.fusion.search.evidence import Pairs, evidence_of
from fusiond.fusion.search.trained import contenders, pooled_lists
from fusiond.policy.schema import Policy

_PEOPLE_SHOWN = 5


def arithmetic(policy: Policy, pooled: Pooled, look: int | None) -> dict[str, Any]:
    """`pooled` holds one window. NaN stands for a number that there is not."""
    claims = claims_of(policy, pooled.kept.rows)
    combined = combined_for(policy, pooled, claims, look)
    assert combined.pooled is not None and combined.finding.person is not None
    found = {
        "combiner": "search model" if policy.search_model else "vendor thresholds",
        "person": combined.finding.person[0],
        "pooled": _by_name(policy, np.where(pooled.present, combined.pooled, np.nan)[:, 0]),
        "llr": float(combined.llr[0]),
        "threshold": float(combined.threshold[0]),
    }
    if policy.search_model:
        found |= _under_a_model(policy, pooled, claims.code)
    return found


def _under_a_model(policy: Policy, pooled: Pooled, claim: Ints) -> dict[str, Any]:
    evidence = evidence_of(policy, pooled_lists(policy, pooled, policy.modelled))
    entries = contenders(evidence.entries, claim)
    pairs = Pairs.of(entries)
    names = pooled.kept.rows.named(pairs.person)
    people = []
    for pair in (-pairs.standing).argsort(kind="stable")[:_PEOPLE_SHOWN]:
        own = entries[pairs.of_entry == pair]
        gains = np.bincount(own.expert, np.maximum(own.surplus, 0), len(policy.names))
        parts = gains + evidence.unlisted[:, 0]
        shown = _by_name(policy, np.where(evidence.present[:, 0], parts, np.nan))
        people.append({"name": names[pair], "llr": float(parts.sum()), "parts": shown})
    return {
        "gallery": int(evidence.gallery[0]),
        "cautious": bool(evidence.cautious[0]),
        "brief": bool(evidence.brief[0]),
        "people": people,
    }


def _by_name(policy: Policy, values: Floats) -> dict[str, float]:
    named = zip(policy.names, values.tolist(), strict=True)
    return {name: value for name, value in named if not np.isnan(value)}
