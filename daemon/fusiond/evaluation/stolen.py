"""How often somebody is accepted who has one factor of a member's, such as their photograph.

No table holds such attempts, so they are put together: an impostor's window, with that factor's
rows from a member's. Liveness and badges come from the member too, which is the worst case.
"""

from dataclasses import dataclass, fields

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints, ranges, starts_of
from fusiond.evaluation.looks import accepted_at_any_moment
from fusiond.evaluation.people import People
from fusiond.evaluation.results import Figures, rate
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy
from fusiond.policy.weaknesses import factors_of

_MOST_THEFTS = 20_000
_OF_ONE_VISIT = ("time", "age", "end")  # they mean nothing between two


@dataclass(frozen=True)
class Cast:
    """Who can play each part. The arrays have an item for each window."""

    thieves: Bools
    as_thieves: Rows  # every window, as its visitor would be if they were not enrolled
    owners: Bools
    as_owners: Rows
    people: People


def stolen_factors(policy: Policy, cast: Cast) -> list[Figures]:
    """The rate for each factor, or nothing unless there are several."""
    factors = factors_of(policy)
    if len(factors) < 2 or not cast.thieves.any() or not cast.owners.any():
        return []
    random = np.random.default_rng(0)
    thief = random.permutation(cast.thieves.nonzero()[0])[:_MOST_THEFTS]
    owner = random.choice(cast.owners.nonzero()[0], len(thief))
    from_another = cast.people.real[thief] != cast.people.real[owner]
    thief = thief[from_another]
    owner = owner[from_another]
    if not len(thief):
        return []

    found = []
    for factor in factors:
        own = policy.has_role["matcher"] & ~np.isin(policy.names, factor)
        accepted = accepted_at_any_moment(policy, _put_together(cast, thief, owner, own))
        found.append({"factor": list(factor)} | rate("accepted", accepted, cast.people[thief]))
    return found


def _put_together(cast: Cast, thief: Ints, owner: Ints, thiefs_own: Bools) -> Rows:
    """Each pair's window has the thief's rows from those experts, and the owner's from the rest."""
    kept, kept_in, kept_at = _rows_of(cast.as_thieves, thief, thiefs_own)
    taken, taken_in, taken_at = _rows_of(cast.as_owners, owner, ~thiefs_own)
    window = np.concatenate([kept_in, taken_in])
    order = np.lexsort((np.concatenate([kept_at, taken_at]), window))

    columns = {}
    for name in {field.name for field in fields(Rows)} - {"sizes", "claims", *_OF_ONE_VISIT}:
        owners = getattr(cast.as_owners, name)
        if owners is not None:
            if name == "claim":
                # A thief claims the owner's name at every sensor. Any other would be a conflict.
                claim = np.full(len(thief), -1)
                np.maximum.at(claim, taken_in, owners[taken])
                theirs = claim[kept_in]
            else:
                theirs = getattr(cast.as_thieves, name)[kept]
            columns[name] = np.concatenate([theirs, owners[taken]])[order]
    return Rows(np.bincount(window, minlength=len(thief)), claims=cast.as_owners.claims, **columns)


def _rows_of(rows: Rows, windows: Ints, experts: Bools) -> tuple[Ints, Ints, Floats]:
    """Those experts' rows in those windows, which of them each is in, and how far through it."""
    sizes = rows.sizes[windows]
    row = ranges(starts_of(rows.sizes)[windows], sizes)
    among = np.arange(len(windows)).repeat(sizes)
    through = ranges(np.zeros_like(sizes), sizes) / sizes[among]
    wanted = experts[rows.expert[row]]
    return row[wanted], among[wanted], through[wanted]
