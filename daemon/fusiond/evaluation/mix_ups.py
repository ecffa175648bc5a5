"""Visitors to a search who match somebody else as well as members match themselves.

They are one person under two names, look-alikes, or slips under `subject`. Each passes for a very
good stranger, and raises the threshold for everybody, so they are named. They are never left out:
a real look-alike is just what the threshold is for.

A list's *rival* is its best candidate other than the visitor. The rival's *likeness* is 0 if it
leads the list as rivals usually do, and 1 if it leads as members do. A match is named if it is
nearer to 1 than to 0, and further from 0 than chance would bring it.
"""

import numpy as np
import polars as pl

from fusiond.columns.arrays import Floats, Ints
from fusiond.columns.batch import Coded
from fusiond.evaluation.measures import lean
from fusiond.evaluation.slips import MOST_NAMED, and_more, looks_misspelt
from fusiond.evaluation.truth import plain_id
from fusiond.tables.table import Table
from fusiond_client.labels import means_nobody

_FEWEST_LISTS = 10  # with the visitor on them, to show how members match
_SHORTEST_WITH_A_FLOOR = 4  # the last place of a shorter list may be the visitor's other name
_DEVIATIONS = 5
_DEVIATION_PER_MAD = 1.48


def with_mix_ups_noted(table: Table) -> Table:
    batch = table.batch
    subject = table.facts.get("subject")
    if subject is None or batch.candidate is None or batch.candidate_score is None:
        return table
    names = [*batch.candidate.names, *subject.names]
    ids = Coded.of([None if means_nobody(name) else plain_id(name) for name in names])
    of_candidate, of_subject = np.split(ids.codes, [len(batch.candidate.names)])
    listed = np.append(of_candidate, [-1])[batch.candidate.codes]
    # All who are called "unknown" are strangers, though not one and the same.
    visitor = np.append(np.where(of_subject < 0, len(ids.names), of_subject), [-1])[subject.codes]
    spelling = dict(zip(ids.codes.tolist()[::-1], names[::-1], strict=True))
    enrolled = set(of_candidate.tolist())

    notes: dict[tuple[int, int], str] = {}
    usable = (visitor >= 0) & (listed >= 0).any(1)
    for code, expert in enumerate(batch.expert.names):
        rows = (usable & (batch.expert.codes == code)).nonzero()[0]
        rivals = _rivals(listed[rows], batch.candidate_score[rows], visitor[rows])
        if rivals is None:
            continue
        lists = rivals.with_columns(
            row=rows, visitor=visitor[rows], attempt=batch.attempt.codes[rows]
        )
        for row, rival, is_clear, is_habit in _matches(lists):
            name = subject.names[subject.codes[row]][:64]
            other = spelling[rival][:64]
            is_member = int(visitor[row]) in enrolled
            if is_clear or (not is_member and looks_misspelt(name, other)):
                found = _describe(name, other, expert, is_member, is_habit)
                where = table.where_stated("subject", row)
                notes.setdefault((int(visitor[row]), rival), f"{where}: {found}")
    return table.noting(*list(notes.values())[:MOST_NAMED], *and_more(len(notes)))


def _rivals(listed: Ints, scores: Floats, visitor: Ints) -> pl.DataFrame | None:
    """Each list's rival and likeness. None if these lists do not show how members match."""
    own = listed == visitor[:, None]
    others = (listed >= 0) & ~own
    has_rival = others.any(1)
    if own.sum() < _FEWEST_LISTS or not has_rival.any():
        return None
    leads = scores if lean(scores[own], scores[others]) >= 0 else -scores
    if np.median((listed >= 0).sum(1)) >= _SHORTEST_WITH_A_FLOOR:
        # Good light raises a whole list.
        leads = leads - np.nanmin(leads, axis=1, keepdims=True)
    place = np.where(others, leads, -np.inf).argmax(1)[:, None]
    lead = np.take_along_axis(leads, place, axis=1)[:, 0]
    usual = np.median(lead[has_rival])
    gap = np.median(leads[own]) - usual
    if not gap > 0:
        return None
    rival = np.where(has_rival, np.take_along_axis(listed, place, axis=1)[:, 0], -1)
    return pl.DataFrame({"rival": rival, "likeness": (lead - usual) / gap})


def _matches(lists: pl.DataFrame) -> list[tuple[int, int, bool, bool]]:
    """Rivals who lead most lists of a visitor (a habit), and then those of a single visit.

    Each has its first row, the rival, whether the match is clear, and whether it is a habit.
    """
    # A door's name may be the attempt of all its visitors, so a visit also ends with the next one.
    turn = pl.col("visitor").rle_id().over("attempt")
    lists = lists.with_columns(visit=pl.struct("attempt", turn).rank("dense"))
    lists = lists.with_columns(
        in_visit=pl.len().over("visit"),
        in_all=pl.len().over("visitor"),
    ).filter(pl.col("rival") >= 0)
    deviation = _DEVIATION_PER_MAD * float(np.median(abs(lists["likeness"].to_numpy())))

    def grouped(key: str, total: str, visits: pl.Expr) -> pl.DataFrame:
        chance = _DEVIATIONS * deviation / visits.sqrt()
        found = lists.group_by(key, "rival", maintain_order=True).agg(
            pl.col("row").first(),
            leads=2 * pl.len() > pl.col(total).first(),
            clear=pl.col("likeness").mean() > pl.max_horizontal(chance, 0.5),
            habit=visits > 1,
        )
        return found.filter("leads").select("row", "rival", "clear", "habit")

    habits = grouped("visitor", "in_all", pl.col("visit").n_unique())
    single = grouped("visit", "in_visit", pl.lit(1))
    return habits.rows() + single.filter("clear").rows()


def _describe(name: str, other: str, expert: str, is_member: bool, is_habit: bool) -> str:
    if not is_member:
        return (
            f"subject {name!r} is taken for a stranger, but {expert} takes them for {other!r}: "
            "if that is who it was, correct it"
        )
    if is_habit:
        return (
            f"{expert} takes {name!r} for {other!r} again and again, which raises the threshold "
            "for everybody. If they are one person, enrol them once, and record again"
        )
    return f"{expert} takes {name!r} for {other!r} in this visit: check who it was"
