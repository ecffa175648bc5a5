"""Gives each person one spelling in each window, so that their evidence adds up.

Two sensors' galleries, or a badge and a gallery, may hold forms of one name: see
`fusiond_client.names`. A window's own rows choose the spelling, never another window's. It is the
claim's if there is one, and else that of the policy's first expert to name the person.

An expert that itself uses two forms in one window has compared with two templates, which may be
two people's. Those forms are left apart, and so conflict or compete as any two names do.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.batch import Coded
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy
from fusiond_client.names import name_key


def are_forms_of(name: str, names: Sequence[str | None]) -> Bools:
    key = name_key(name)
    forms = {other for other in set(names) if other is not None and name_key(other) == key}
    return np.fromiter(map(forms.__contains__, names), bool, len(names))


def with_one_spelling(policy: Policy, rows: Rows) -> Rows:
    if rows.claims is None or (rows.claim is None and rows.candidate is None):
        return rows
    claim = np.full(len(rows.expert), -1) if rows.claim is None else rows.claim
    # A row's claim, and then its list.
    codes = claim[:, None] if rows.candidate is None else np.c_[claim, rows.candidate]
    is_used = np.zeros(len(rows.claims), bool)
    is_used[codes] = True
    used = is_used[:-1].nonzero()[0]
    people = Coded.of(list(map(name_key, rows.claims[used].tolist())))
    if len(people.names) == len(used):
        return rows

    person_of = np.full(len(rows.claims), -1)
    has_forms = np.bincount(people.codes)[people.codes] > 1
    person_of[used[has_forms]] = people.codes[has_forms]
    counts = ~policy.has_role["shadow"][rows.expert]
    row, place = ((person_of[codes] >= 0) & counts[:, None]).nonzero()
    expert = rows.expert[row].astype(np.int64)
    is_claim = (place == 0) & policy.claimers[expert]
    order = np.lexsort((expert, ~is_claim))
    row, place, expert = row[order], place[order], expert[order]

    sent = codes[row, place]
    window = rows.window[row]
    pair, spelling = _first_of_each(window * len(used) + person_of[sent], sent)
    source = 2 * expert + (place > 0)
    _, own_spelling = _first_of_each(pair * 2 * len(policy.names) + source, sent)
    left_apart = np.isin(pair, pair[sent != own_spelling])
    codes = codes.copy()
    codes[row, place] = np.where(left_apart, sent, spelling)
    return replace(
        rows,
        claim=None if rows.claim is None else codes[:, 0],
        candidate=None if rows.candidate is None else codes[:, 1:],
    )


def _first_of_each(keys: Ints, values: Ints) -> tuple[Ints, Ints]:
    """For each item, a small number for its key, and the first value that has that key."""
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return group, values[first][group]
