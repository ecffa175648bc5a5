"""Which stored rows and decisions are one person's, by the rules of `traces`."""

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.history.archive import Archive
from fusiond.history.lists import leaders
from fusiond.history.traces import PartitionTraces, Person, Trace, claimless
from fusiond.timeline.entries import Entry


def their_decisions(partitions: list[PartitionTraces]) -> set[int]:
    traces = (trace for partition in partitions for trace in partition.windows.values())
    return {own.id for trace in traces for own in trace.decisions if trace.owns(own)}


def traces_in(partition: PartitionTraces, entry: Entry) -> dict[int, Trace]:
    """By the code of their attempt in the entry's batch."""
    if not len(entry.batch):
        return {}
    windows = enumerate(entry.marks["serial"].tolist())
    return {code: partition.windows[n] for code, n in windows if n in partition.windows}


def rows_by_name(person: Person, partition: PartitionTraces, entry: Entry) -> Bools:
    in_their_windows = np.isin(entry.batch.attempt.codes, list(traces_in(partition, entry)))
    named: Bools = person.rows_naming(entry.batch) & in_their_windows
    return named


def rows_by_company(
    archive: Archive, person: Person, partition: PartitionTraces, entry: Entry
) -> Bools:
    """Not lists that came after the decision, and that somebody else leads."""
    traces = traces_in(partition, entry)
    codes = entry.batch.attempt.codes
    owned = [code for code, trace in traces.items() if trace.owns_claimless_rows(entry)]
    late = [code for code, trace in traces.items() if trace.came_late(entry)]
    leader = leaders(archive.policy(entry.policy), entry.batch)
    of_the_next_visitor = leader.astype(bool) & ~person.among(leader) & np.isin(codes, late)
    theirs: Bools = claimless(entry.batch) & np.isin(codes, owned) & ~of_the_next_visitor
    return theirs
