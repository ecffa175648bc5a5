"""Several files become one table. Rows with one attempt id fall in one window, which is all that
a join takes."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from fusiond.columns.batch import Batch, Coded, join_columns
from fusiond.errors import InputError
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables.table import Table


def joined(parts: list[Table], titles: list[str]) -> Table:
    """`titles` are the files' names, for messages."""
    if len(parts) == 1:
        return parts[0]
    if len({part.batch.time is None for part in parts}) > 1:
        raise InputError("some of the files have a time column and some do not")
    classes = next((p.classes for p in parts if p.batch.posterior is not None), VERIFICATION)
    batches = [_in_class_order(part, classes) for part in parts]
    _check_overlap(batches, titles)

    lengths = list(map(len, batches))
    starts = np.cumsum([0, *lengths])

    def where(row: int) -> str:
        part = int(starts.searchsorted(row, "right")) - 1
        return parts[part].where(row - int(starts[part]))

    batch = Batch.join(batches)
    if batch.claim is not None and any(part.claim is None for part in batches):
        # A file with no claim column does not contradict the others.
        claim_of = np.full(len(batch.attempt.names), -1, np.int32)
        np.maximum.at(claim_of, batch.attempt.codes, batch.claim.codes)
        silent = np.repeat([part.claim is None for part in batches], lengths)
        codes = np.where(silent, claim_of[batch.attempt.codes], batch.claim.codes)
        batch = replace(batch, claim=Coded(batch.claim.names, codes))
    facts = join_columns([part.facts for part in parts], lengths)
    guessed = frozenset(name for part in parts for name in part.guessed)
    return Table(batch, classes, facts, where, guessed=guessed)


def _in_class_order(part: Table, classes: tuple[str, ...]) -> Batch:
    if part.batch.posterior is None:
        return part.batch
    place = {name.lower(): number for number, name in enumerate(part.classes)}
    if place.keys() != {name.lower() for name in classes}:
        raise InputError("the files' posteriors are over different classes")
    order = [place[name.lower()] for name in classes]
    return replace(part.batch, posterior=part.batch.posterior[:, order])


def _check_overlap(batches: list[Batch], titles: list[str]) -> None:
    """Files of different experts must share attempts, and files of one expert must not."""
    experts = [set(batch.expert.names) for batch in batches]
    attempts = [set(batch.attempt.names) for batch in batches]
    linked = set()
    for one, other in combinations(range(len(batches)), 2):
        same_experts = experts[one] & experts[other]
        overlap = not attempts[one].isdisjoint(attempts[other])
        if same_experts and overlap and batches[one].time is None:
            attempt = min(attempts[one] & attempts[other])
            raise InputError(
                f"{titles[one]} and {titles[other]} both have scores from {min(same_experts)} for "
                f"attempt {attempt[:64]!r}, which would be averaged: give each attempt its own id"
            )
        if same_experts or overlap:
            linked |= {one, other}
    for place, title in enumerate(titles):
        if place not in linked:
            raise InputError(f"{title} and {titles[place - 1]} have no attempt in common")
    every_expert = set.union(*experts)
    if len(every_expert) > 1 and all(len(own) == 1 for own in experts):
        shared = len(set.union(*attempts)) < sum(map(len, attempts))
        if not shared:
            raise InputError(f"{', '.join(titles)} have no attempt in common")
