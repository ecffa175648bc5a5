"""The daemon's life as a list of entries.

A *route* is one of a site's policies, under its name, and has an engine of its own. An entry holds
all that one commit fed to one route's engine. Running live, recovering after a restart and
replaying a state folder all apply entries with the same code, which is why they agree.

Rows are numbered from 0 through the life of a store, whatever their route, and a window has the
number of the row that opened it. Decisions are numbered from 1. An entry says where both counts
stood, so it can be applied again without any that came before.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.batch import NOTHING, Batch
from fusiond.columns.decisions import DEFAULT_ROUTE, Decisions, Reason
from fusiond.engine.engine import Engine
from fusiond.engine.windows import Marks, Placing
from fusiond.policy.schema import Policy

Voids = list[tuple[Reason, list[int]]]
"""Windows to close as undecided, by their numbers, and why.

With the reason `SAME_VISIT` nothing is closed: the visits of those windows may accept again.
"""


@dataclass(slots=True)
class Entry:
    """One route's part in one commit.

    Recovery reads only the last few seconds of entries, but a window can be far older: a sliding
    one lasts as long as rows keep coming. So `marks` records, for each attempt in the batch, the
    state of its window that recent rows do not give: when it opened, its number, when it is due.

    Once the entry is applied, its batch names an attempt once for each window that its rows went
    to. So each of the batch's names has one window, and one item in each mark.
    """

    now: float  # on the arrival clock
    until: float  # deadlines up to here were judged
    wall_offset: float  # Unix time minus arrival time
    policy: str  # its hash
    first_row: int  # the number of the batch's first row
    first_id: int  # of the first decision made
    batch: Batch = NOTHING
    marks: Marks = field(default_factory=dict)  # filled in when first applied
    voids: Voids = field(default_factory=list)  # windows to close first
    delay: float = 0.0  # how long after `now` it was applied, in a cluster that had fallen behind
    route: str = DEFAULT_ROUTE
    retires: bool = False  # the route is gone, so its windows close and its engine is dropped
    fates: Ints | None = None  # see `Placing`, for this and the next
    interrupted: dict[int, bool] = field(default_factory=dict)

    @property
    def windows(self) -> Ints:
        """The window of each row, once the entry has been applied."""
        return self.marks["serial"][self.batch.attempt.codes]

    def only(self, rows: Bools) -> "Entry":
        """With those of its rows, each still in its window."""
        if not rows.any():
            return replace(self, batch=NOTHING, marks={}, fates=None)
        left = np.unique(self.batch.attempt.codes[rows])
        marks = {name: column[left] for name, column in self.marks.items()}
        fates = None if self.fates is None else self.fates[rows]
        return replace(self, batch=self.batch[rows], marks=marks, fates=fates)

    @property
    def fate_of_each(self) -> Ints:
        return np.full(len(self.batch), -1, np.int8) if self.fates is None else self.fates


def public_ids(ids: Ints, partition: int, partitions: int) -> Ints:
    """Each partition counts its own decisions. This keeps their ids apart."""
    return ids * partitions + partition


@dataclass(frozen=True, slots=True)
class Applied:
    decisions: list[Decisions]  # with ids, and with `time` in Unix seconds
    late_rows: int


class Timeline:
    """An engine for each route, fed by entries. Locks and lockout come after it."""

    def __init__(self, policies: Callable[[str], Policy]) -> None:
        self._policies = policies
        self.engines: dict[str, Engine] = {}

    def apply(self, entry: Entry) -> Applied:
        if entry.route not in self.engines:
            self.engines[entry.route] = Engine(self._policies(entry.policy))
        engine = self.engines[entry.route]
        made = []
        if entry.policy != engine.policy.hash:
            made.append(engine.adopt(self._policies(entry.policy), entry.now))
        for reason, windows in entry.voids:
            if reason == Reason.SAME_VISIT:
                engine.end_visits(windows)
            else:
                made.append(engine.void(windows, reason, entry.now))
        if entry.retires:
            made.append(engine.void(list(engine.open_attempts()), Reason.POLICY_CHANGED, entry.now))
            del self.engines[entry.route]
        engine.rows_seen = entry.first_row
        placing = None
        if entry.marks or entry.interrupted:
            placing = Placing(entry.marks, None, entry.fates, entry.interrupted)
        step = engine.step(
            entry.batch, entry.now, until=entry.until, delay=entry.delay, placing=placing
        )
        entry.marks = step.placing.marks
        entry.fates = step.placing.fates
        entry.interrupted = step.placing.interrupted
        if step.placing.attempt is not None:
            entry.batch = replace(entry.batch, attempt=step.placing.attempt)

        issued = [decisions for decisions in (*made, step.decisions) if decisions is not None]
        next_id = entry.first_id
        for decisions in issued:
            decisions.id = np.arange(next_id, next_id + len(decisions))
            next_id += len(decisions)
            decisions.time += entry.wall_offset
            if entry.route != DEFAULT_ROUTE:
                decisions.legend = replace(decisions.legend, route=entry.route)
        return Applied(issued, step.late_rows)
