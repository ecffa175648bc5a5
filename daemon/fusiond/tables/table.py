"""Observations, with what is known about each beside what the engine sees."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fusiond.columns.arrays import Bools, Ints, grouping_order
from fusiond.columns.batch import QUALIFIERS, Batch, Coded
from fusiond.errors import InputError
from fusiond.fusion.validity import faults
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import VERIFICATION

_OPTIONAL = (*QUALIFIERS, "age", "claim", "version")


@dataclass(frozen=True)
class Table:
    """A batch from files, a history or arrays, with its labels and its rows' places."""

    batch: Batch
    classes: tuple[str, ...] = VERIFICATION  # the order of its posteriors
    facts: dict[str, Coded] = field(default_factory=dict)  # label, subject and groups, by row
    where: Callable[[int], str] = "row {}".format  # a row's place in its file
    notes: tuple[str, ...] = ()  # what was left out of it and why, for the user
    guessed: frozenset[str] = frozenset()  # experts, and `label`, known only by what they hold
    where_keyed: dict[str, Callable[[int], str]] = field(default_factory=dict)  # facts from a key

    def __getitem__(self, rows: Ints | Bools) -> Self:
        length = len(self.batch)

        def moved(where: Callable[[int], str]) -> Callable[[int], str]:
            return lambda row: where(int(np.arange(length)[rows][row]))

        return replace(
            self,
            batch=self.batch[rows],
            facts={name: column[rows] for name, column in self.facts.items()},
            where=moved(self.where),
            where_keyed={fact: moved(where) for fact, where in self.where_keyed.items()},
        )

    def where_stated(self, fact: str, row: int) -> str:
        """The place to correct a row's fact, which may be in the file of --labels."""
        return self.where_keyed.get(fact, self.where)(row)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def without(self, ignored: Collection[str]) -> Self:
        """As --ignore asks: less these experts' rows, and these columns of the batch."""
        names = {name.lower() for name in ignored}
        dropped = dict.fromkeys(names.intersection(_OPTIONAL), None)
        table = replace(self, batch=replace(self.batch, **dropped))  # type: ignore[arg-type]
        expert = self.batch.expert
        is_kept = np.array([name.lower() not in names for name in expert.names], bool)
        return table if is_kept.all() else table[is_kept[expert.codes]]

    def in_arrival_order(self) -> Self:
        time = self.batch.time
        if time is None or (time[1:] >= time[:-1]).all():
            return self
        return self[time.argsort(kind="stable")]

    def by_attempt(self) -> Self:
        attempt = self.batch.attempt
        return self[grouping_order(attempt.codes, len(attempt.names))]

    def fitted_to(self, policy: Policy) -> "Table":
        """With the policy's spelling of experts and order of classes, checked as on the wire."""
        batch = self.batch
        names = _as_spelt(batch.expert.names, policy.names)
        if names != batch.expert.names:
            batch = replace(batch, expert=batch.expert.renamed(names))
        if batch.posterior is not None and policy.task.classes != self.classes:
            batch = replace(batch, posterior=batch.posterior[:, self._class_order(policy)])
        for fault in faults(policy, batch):
            row = int(fault.rows.argmax())
            expert = batch.expert.names[batch.expert.codes[row]]
            raise InputError(f"{self.where(row)}, {expert[:64]}: {fault.message}")
        if policy.window.kind == "sliding" and batch.time is None:
            raise InputError("a sliding window needs a time column")
        return replace(self, batch=batch, classes=policy.task.classes)

    def _class_order(self, policy: Policy) -> list[int]:
        classes = policy.task.classes
        try:
            return policy.task.class_order(_as_spelt(list(self.classes), classes))
        except InputError:
            raise InputError(
                f"the table has posteriors for {', '.join(self.classes[:20])}, "
                f"but the policy's classes are {', '.join(classes[:20])}"
            ) from None


def _as_spelt(names: list[str], known: tuple[str, ...]) -> list[str]:
    """Each name in the letter case that it has among the known ones."""
    spelling = {name.lower(): name for name in known}
    exact = set(known)
    return [name if name in exact else spelling.get(name.lower(), name) for name in names]
