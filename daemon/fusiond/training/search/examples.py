"""What a search learns from: members' lists as they were sent, and everybody's as a stranger's.

Impostors who are left on their own lists would not do: their own high score is a rival that no real
stranger has.
"""

from dataclasses import dataclass, replace

import numpy as np

from fusiond.columns.arrays import Ints, grouping_order
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.evaluation.truth import one_spelling_each
from fusiond.evaluation.visitors import Visitors
from fusiond.fusion.pooling import pool
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.lists import Lists
from fusiond.fusion.search.trained import pooled_lists
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table

_SHORT_LISTS = 0.1  # the share of a matcher's lists that may be too short to learn from


@dataclass(frozen=True)
class Examples:
    """All the lists have passed their gates, and name people by `visitors.identity`."""

    visitors: Visitors
    depth: Ints  # for each expert, how many places of a list the model uses
    members: Lists
    strangers: Lists
    strangers_rows: Rows  # the same, for the engine to judge


def one_visitor_each(policy: Policy, table: Table) -> Table:
    """With an attempt for each subject at a door that several came to.

    In a queue, the daemon tells people apart by their scores. Before there is a model, only the
    table can say where one ends. A row that names nobody stays with the row before it.
    """
    subject = table.facts.get("subject")
    batch = table.batch
    if subject is None or batch.time is None or policy.window.kind != "attempt":
        return table
    attempts = batch.attempt
    order = grouping_order(attempts.codes, len(attempts.names))
    door = attempts.codes[order].astype(np.int64)
    stated = one_spelling_each({"subject": subject})["subject"].codes[order]
    last_stated = np.maximum.accumulate(np.where(stated >= 0, np.arange(len(order)), 0))
    person = np.where(door[last_stated] == door, stated[last_stated], -1)
    # The first person at a door keeps its name, and with it any rows that came before theirs.
    first_person = np.full(len(attempts.names), -1)
    named_doors, first = np.unique(door[person >= 0], return_index=True)
    first_person[named_doors] = person[person >= 0][first]
    follows = (person >= 0) & (person != first_person[door])
    pairs, pair = np.unique(np.c_[door, person][follows], axis=0, return_inverse=True)
    codes = attempts.codes.copy()
    codes[order[follows]] = len(attempts.names) + pair
    names = [
        *attempts.names,
        *(f"{attempts.names[at]} (visitor {who})" for at, who in pairs.tolist()),
    ]
    return replace(table, batch=replace(batch, attempt=Coded(names, codes)))


def examples_from(policy: Policy, rows: Rows, visitors: Visitors, steady: bool) -> Examples:
    def lists_in(some: Rows) -> Lists:
        lists = pooled_lists(policy, pool(policy, some), policy.modelled)
        return replace(lists, person=visitors.identity[lists.person])

    sent = lists_in(rows)
    sent = sent[(visitors.members | visitors.stranger)[sent.window]]
    # A rise in every score shows only in a rival.
    depth = np.maximum(_depths(policy, sent), 1 if steady else 2)

    # A member's list must still be full once they are struck from it. Whether they are on it
    # must not decide that, or only the frames that failed to find them would be kept.
    assert rows.candidate is not None
    is_long = np.count_nonzero(rows.candidate >= 0, axis=1) > depth[rows.expert]
    usable = visitors.stranger.repeat(rows.sizes) | (visitors.members.repeat(rows.sizes) & is_long)
    struck = visitors.struck(policy, rows)
    struck = replace(struck, score=np.where(usable, struck.score, np.nan))
    strangers = lists_in(struck)
    members = sent[visitors.members[sent.window]]
    return Examples(visitors, depth, members, strangers[strangers.gallery > 0], struck)


def _depths(policy: Policy, sent: Lists) -> Ints:
    """One place fewer than was sent, so that a struck list is as long as any that is judged."""
    depth = np.ones(len(policy.names), np.intp)
    length = sent.length
    for expert in policy.modelled.nonzero()[0]:
        own = length[(sent.expert == expert) & (length > 0)]
        if not len(own):
            raise InputError(
                f"no labelled visit has a candidate from {policy.names[expert]} that passes its "
                "gates: correct them, or leave it out with --shadow"
            )
        depth[expert] = np.quantile(own, _SHORT_LISTS, method="lower") - 1
    return depth
