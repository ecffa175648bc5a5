"""Who came to the door in each window of a search, and how a stranger's lists would have looked.

A member's visit is a stranger's too, once they are struck from their own lists: the other people
scored just what they would have, had the visitor never enrolled.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from msgspec import structs

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.evaluation.measures import lean
from fusiond.evaluation.people import People
from fusiond.evaluation.truth import (
    GENUINE,
    IMPOSTOR,
    LABELS,
    UNKNOWN,
    Labelled,
    meant,
    plain_id,
)
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from fusiond_client.labels import label_of, means_nobody
from fusiond_client.names import name_key

_NO_LABELS = "a table of candidates needs a subject column, which says who each visitor was"


def with_names_as_subjects(table: Table) -> Table:
    """A label column that names the people on the lists says who each visitor was."""
    words = table.facts.get("label")
    if words is None or "subject" in table.facts:
        return table
    if not any(_is_listed(table, [word for word in words.names if label_of(word) is None])):
        return table
    facts = {name: column for name, column in table.facts.items() if name != "label"}
    return replace(table, facts=facts | {"subject": words})


def with_candidates_spelt_alike(table: Table) -> Table:
    """The engine joins forms of a name window by window. A false claim is made across windows."""
    listed = table.batch.candidate
    if listed is None:
        return table
    spelling: dict[str, str] = {}
    respelt = listed.renamed([spelling.setdefault(name_key(name), name) for name in listed.names])
    if len(respelt.names) == len(listed.names):
        return table
    in_order = np.sort(respelt.codes, axis=1)
    if ((in_order[:, 1:] == in_order[:, :-1]) & (in_order[:, 1:] >= 0)).any():
        return table  # one gallery holds two forms, which the engine keeps apart
    return replace(table, batch=replace(table.batch, candidate=respelt))


def search_labels(table: Table) -> Ints:
    """For each row. With no label, a visitor is enrolled if their name is on any list."""
    words = table.facts.get("label")
    subject = table.facts.get("subject")
    if words is None and subject is None:
        raise InputError(_NO_LABELS)
    labels: Ints = np.full(len(table.batch), UNKNOWN, np.int16)
    if words is not None:
        labels = meant(table, words, [label_of(word) for word in words.names], LABELS)
    if subject is None:
        return labels
    inferred = np.append(np.where(_is_listed(table, subject.names), GENUINE, IMPOSTOR), [UNKNOWN])
    # A label on any row of an attempt speaks for its other rows.
    attempt = table.batch.attempt
    has_label = np.bincount(attempt.codes[labels >= 0], minlength=len(attempt.names)) > 0
    return np.where(has_label[attempt.codes], labels, inferred[subject.codes]).astype(np.int16)


def _is_listed(table: Table, names: list[str]) -> list[bool]:
    listed = table.batch.candidate.names if table.batch.candidate else []
    known = {plain_id(name) for name in listed if not means_nobody(name)}
    return [plain_id(name) in known for name in names]


@dataclass(frozen=True)
class Visitors:
    """An item for each window. People are numbered as `identity` numbers them."""

    identity: Ints  # of each of the rows' names, whose last is -1. Spellings of one id share it
    subject: Ints  # who it was, or -1 if the table does not say
    enrolled: Bools
    stranger: Bools  # known not to be enrolled
    visit: Ints  # windows that follow each other while one person stands there share a number
    person: Ints  # the subject, or else a number for the visit alone

    @classmethod
    def of(cls, policy: Policy, table: Table, windows: Labelled) -> Self:
        rows = windows.rows
        assert rows.claims is not None
        nobody = Coded([], np.full(len(windows.label), -1))
        stated = windows.facts.get("subject", nobody)
        claim = windows.facts.get("claim", nobody)
        groups = [rows.claims[:-1].tolist(), stated.names, claim.names]
        everyone = Coded.of([plain_id(name) for names in groups for name in names])
        numbers = np.split(everyone.codes, np.cumsum([len(names) for names in groups[:-1]]))
        identity, of_subject, of_claim = (np.append(own, [-1]) for own in numbers)

        genuine = windows.label == GENUINE
        impostor = windows.label == IMPOSTOR
        subject = of_subject[stated.codes]
        subject = np.where(genuine & (subject < 0), of_claim[claim.codes], subject)
        listed = np.zeros(len(subject), bool)
        listed[rows.window[_own_places(rows, identity, subject).any(1)]] = True
        unclaimed = claim.codes < 0
        _refuse_listed_strangers(table, windows, impostor & unclaimed & listed)

        # A false claim may be a member's. Their own name on the lists is the only sign of that.
        stranger = impostor & ~listed & (unclaimed | (subject >= 0))
        visit = _visits(policy, windows, subject)
        person = np.where(subject >= 0, subject, len(everyone.names) + visit)
        return cls(identity, subject, genuine | (impostor & listed), stranger, visit, person)

    @property
    def members(self) -> Bools:
        """Enrolled, and known by name."""
        members: Bools = self.enrolled & (self.subject >= 0)
        return members

    @property
    def people(self) -> People:
        """For intervals. Errors cluster by who came, and by visit."""
        return People(self.person, self.person, self.visit)

    def struck(self, policy: Policy, rows: Rows) -> Rows:
        """The rows as they would be if each window's visitor were not enrolled, with no claims."""
        if rows.candidate is None or rows.candidate_score is None or rows.gallery is None:
            return replace(rows, claim=None)
        own = _own_places(rows, self.identity, self.subject)
        closed_up = own.argsort(axis=1, kind="stable")
        candidate = np.take_along_axis(np.where(own, -1, rows.candidate), closed_up, axis=1)
        scores = np.take_along_axis(np.where(own, np.nan, rows.candidate_score), closed_up, axis=1)
        fewer = np.maximum(rows.gallery - 1, np.count_nonzero(candidate >= 0, axis=1))
        best = np.where(candidate[:, 0] >= 0, scores[:, 0], policy.neutral[rows.expert])
        return replace(
            rows,
            claim=None,
            score=np.where(own[:, 0], best, rows.score),
            gallery=np.where(self.enrolled[rows.window], fewer, rows.gallery),
            candidate=candidate,
            candidate_score=scores,
        )


def with_directions(policy: Policy, unsure: list[str], rows: Rows, visitors: Visitors) -> Policy:
    """Each of the `unsure` experts gives distances if visitors score lower than others do."""
    if rows.candidate is None or rows.candidate_score is None:
        return policy
    own = _own_places(rows, visitors.identity, visitors.subject)
    experts = dict(policy.experts)
    for name in unsure:
        sent = (rows.expert == policy.names.index(name))[:, None] & (rows.candidate >= 0)
        if lean(rows.candidate_score[sent & own], rows.candidate_score[sent & ~own]) < 0:
            experts[name] = structs.replace(experts[name], input="distance")
    return structs.replace(policy, experts=experts)


def _own_places(rows: Rows, identity: Ints, subject: Ints) -> Bools:
    """Rows by places: where the visitor is."""
    if rows.candidate is None:
        return np.zeros((len(rows.expert), 1), bool)
    visitor = subject[rows.window, None]
    own: Bools = (rows.candidate >= 0) & (identity[rows.candidate] == visitor)
    return own


def _refuse_listed_strangers(table: Table, windows: Labelled, wrong: Bools) -> None:
    if wrong.any():
        where = table.where_stated("label", int(windows.decisions.window[wrong.argmax()]))
        raise InputError(
            f"{where}: the label says that this visitor is a stranger, but they are on "
            f"their own list, as in {wrong.sum():,} windows in all. In a search, genuine means "
            "enrolled: correct it, or --ignore label"
        )


def _visits(policy: Policy, windows: Labelled, subject: Ints) -> Ints:
    """A door's name is the attempt of all its visitors, so a visit ends with a pause too."""
    start = windows.decisions.start
    order = np.lexsort((start, windows.attempt))
    pause = 2 * (policy.window.seconds + policy.window.cooldown_seconds)
    begins = np.ones(len(order), bool)
    begins[1:] = np.diff(windows.attempt[order]) != 0
    begins[1:] |= np.diff(start[order]) > pause
    # A sliding window that spans two people has no subject, and is no visit of its own.
    begins[1:] |= (np.diff(subject[order]) != 0) & (subject[order][1:] >= 0)
    visit = np.empty(len(order), np.intp)
    visit[order] = begins.cumsum() - 1
    return visit
