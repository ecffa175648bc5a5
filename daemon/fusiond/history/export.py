"""Stored observations as a table."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

import numpy as np

from fusiond.columns.batch import Batch, Coded
from fusiond.engine.engine import Engine
from fusiond.errors import InputError
from fusiond.history.archive import Archive
from fusiond.history.pieces import entry_pieces
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables.table import Table
from fusiond.timeline.entries import Entry

_WELL_CLEAR_SECONDS = 7 * 86_400.0
_LEADING_COLUMNS = ("attempt", "time", "claim", "expert", "frame", "candidate", "score", "gallery")
_ALWAYS_WRITTEN = {"attempt", "time", "expert", "score"}

Rewrite = Callable[[list[Entry], Table], Table]  # is given some entries, and the table of them


class NothingStoredError(InputError):
    pass


@dataclass(frozen=True)
class Selection:
    """Which of the stored observations are meant."""

    since: float = 0.0  # Unix time
    policy: str | None = None  # the name of the one that they ran under, or None for any
    ignored: Collection[str] = ()  # experts and columns, where another policy is tried

    def takes(self, entry: Entry) -> bool:
        return entry.now + entry.wall_offset >= self.since and self.policy in (None, entry.route)

    def found_nothing(self) -> InputError:
        under = f" under a policy named {self.policy!r}" if self.policy else ""
        since = " since then" if self.since else ""
        return NothingStoredError(f"no observations are stored{under}{since}")


EVERYTHING = Selection()


def observed_entries(archive: Archive, partition: int, selection: Selection) -> Iterator[Entry]:
    """Those with rows."""
    for entry in archive.entries(partition):
        if len(entry.batch) and selection.takes(entry):
            yield entry


def alike_pieces(archive: Archive, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The policies of one piece's entries agree in all that a table takes from them."""

    @cache
    def shape_under(hash_: str) -> object:
        policy = archive.policy(hash_)
        return policy.task.needs_lists, policy.fusion.classes, _required_versions(policy)

    for _, alike in groupby(entries, lambda entry: shape_under(entry.policy)):
        yield from entry_pieces(alike)


def _required_versions(policy: Policy) -> dict[str, str]:
    return {name: expert.version for name, expert in policy.experts.items() if expert.version}


def table_of(archive: Archive, piece: list[Entry], times: list[float]) -> Table:
    """`times` has one for each entry."""
    batch = Batch.join([entry.batch for entry in piece])
    time = np.round(times, 6).repeat([len(entry.batch) for entry in piece])
    policy = archive.policy(piece[0].policy)
    batch = replace(batch, time=time, version=_versions(batch, policy))
    return Table(batch, policy.fusion.classes)


def _versions(batch: Batch, policy: Policy) -> Coded | None:
    """Older stores hold none, but a row was only taken if it had the one that its policy named."""
    required = list(map(_required_versions(policy).get, batch.expert.names))
    if not any(required):
        return batch.version
    implied = batch.expert.renamed(required)
    if batch.version is None:
        return implied
    both = Coded.join([batch.version, implied])
    stated, implied_codes = np.split(both.codes, 2)
    return Coded(both.names, np.where(stated >= 0, stated, implied_codes))


@dataclass
class _Stretch:
    """Some of a table's time, in which rows have been placed."""

    first: float
    last: float


class _TableClock:
    """Unix time, except that no step of the wall clock may split or merge windows.

    So it takes up a step only in a pause longer than the engine's memory, and never goes back in
    among rows that it has placed. It does go back to a time well clear of them all. Otherwise one
    boot with the clock years ahead would misdate every later row.
    """

    def __init__(self) -> None:
        self._offset = 0.0
        self._last_arrival = -math.inf
        self._stretches: list[_Stretch] = []  # in the order of their times
        self._current = _Stretch(0.0, 0.0)

    def time_of(self, entry: Entry, memory_seconds: float) -> float:
        if entry.now - self._last_arrival > memory_seconds:
            self._move_to(entry, memory_seconds)
        self._last_arrival = entry.now
        self._current.last = entry.now + self._offset
        return self._current.last

    def _move_to(self, entry: Entry, memory_seconds: float) -> None:
        time = entry.now + entry.wall_offset
        self._offset = entry.wall_offset
        joined = None
        for stretch in self._stretches:
            if not stretch.first - _WELL_CLEAR_SECONDS < time < stretch.last + _WELL_CLEAR_SECONDS:
                continue
            joined = stretch
            if time < stretch.last + memory_seconds:
                time = stretch.last + memory_seconds
                self._offset = time - entry.now
        if joined is None:
            joined = _Stretch(time, time)
            insort(self._stretches, joined, key=lambda stretch: stretch.first)
        self._current = joined


def stored_tables(
    archive: Archive, selection: Selection, rewrite: Rewrite | None = None
) -> Iterator[Table]:
    """In pieces, partition after partition."""
    memory_under = cache(lambda hash_: Engine(archive.policy(hash_)).memory_seconds)
    for partition in range(archive.partitions):
        # Policies have no attempts in common, so each can have a clock of its own.
        clocks: defaultdict[str, _TableClock] = defaultdict(_TableClock)
        for piece in alike_pieces(archive, observed_entries(archive, partition, selection)):
            times = [clocks[own.route].time_of(own, memory_under(own.policy)) for own in piece]
            table = table_of(archive, piece, times)
            if rewrite:
                table = rewrite(piece, table)
            if len(table.batch):
                yield table


def stored_table(
    archive: Archive, selection: Selection = EVERYTHING, rewrite: Rewrite | None = None
) -> Table:
    """All of it at once, to train or evaluate on."""
    tables = list(stored_tables(archive, selection, rewrite))
    if not tables:
        raise selection.found_nothing()
    classes = {table.classes for table in tables if table.batch.posterior is not None}
    if len(classes) > 1:
        raise InputError("the classes changed over this history: export it with --since")
    batch = Batch.join([table.batch for table in tables])
    whole = Table(batch, classes.pop() if classes else VERIFICATION, where="observation {}".format)
    return whole.in_arrival_order()


def stored_columns(archive: Archive, selection: Selection) -> list[str]:
    """Those that any observation uses, in the order to write them."""
    used = set(_ALWAYS_WRITTEN)
    has_posteriors: dict[str, bool] = {}  # by policy
    for partition in range(archive.partitions):
        for entry in observed_entries(archive, partition, selection):
            used.update(entry.batch.columns())
            if not has_posteriors.get(entry.policy):
                has_posteriors[entry.policy] = entry.batch.posterior is not None
    classes: dict[str, None] = {}
    for hash_, needs_classes in has_posteriors.items():
        policy = archive.policy(hash_)
        if _required_versions(policy):
            used.add("version")
        if needs_classes:
            classes.update(dict.fromkeys(policy.fusion.classes))
    if "gallery" in used:
        used |= {"frame", "candidate"}
    leading = [name for name in _LEADING_COLUMNS if name in used]
    others = sorted(used - {*leading, "posterior", "candidate_score", "confirms"})
    return leading + others + [f"posterior:{name}" for name in classes]


def one_policy(archive: Archive, name: str | None) -> Selection:
    if name is None:
        partitions = (observed_entries(archive, n, EVERYTHING) for n in range(archive.partitions))
        refuse_several_policies({entry.route for entries in partitions for entry in entries})
    return Selection(policy=name)


def refuse_several_policies(names: set[str]) -> None:
    """Different policies may give an expert's name to different sensors, so they are not mixed."""
    if len(names) > 1:
        choice = " or ".join(sorted(names))
        raise InputError(f"this history is of several policies: give --policy {choice}")
