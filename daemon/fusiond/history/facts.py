"""Stored decisions one by one, for the code that sorts them into visits."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
from msgspec import Struct

from fusiond.columns.arrays import objects
from fusiond.columns.decisions import OUTCOMES, Decisions
from fusiond.history.archive import Archive
from fusiond.history.pieces import page_pieces
from fusiond.history.traces import endings, has_known_winner


class Facts(Struct, gc=False):
    id: int
    attempt: str
    window: int
    visit: int
    time: float
    outcome: str
    observations: int
    claim: str | None
    known_winner: str | None  # only if that is a person
    is_ending: bool
    policy_name: str
    has_visits: bool


def facts(group: Decisions) -> Iterator[Facts]:
    legend = group.legend
    is_known = has_known_winner(group) & legend.winner_is_person
    # In the order of the fields.
    columns = (
        group.id,
        group.attempt,
        group.window,
        group.visit,
        group.time,
        objects(list(OUTCOMES))[group.outcome],
        group.observations,
        group.claim,
        np.where(is_known, group.winner_names, np.array(None)),
        endings(group),
    )
    lists = (column.tolist() for column in columns)
    return map(Facts, *lists, repeat(legend.route), repeat(legend.has_visits))


def stored_facts(archive: Archive) -> Iterator[Facts]:
    """In the order of issue."""
    for pages in page_pieces(archive):
        yield from pages.each(facts)
