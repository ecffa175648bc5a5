"""Attempt windows that follow people. visits.py has the rules, and this applies them to batches.

Where an attempt's next window opens depends on how its last was decided. So a batch is taken in
rounds: in each, every attempt gets as far as its next `Turn`. Nothing is remembered across a long
pause, so the parts of a door's day go through the rounds side by side, as attempts do.

steady.py spares most bulk work all of that.

A stored batch is not followed again. Its `Placing` says what the rules made of it, which stays
true when the rows around it have been pruned or forgotten.
"""

from itertools import repeat

import numpy as np

from fusiond.columns.arrays import Bools, Ints, Objects, objects, ranges, ranks_within, starts_of
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import ACCEPT, Decisions, Reason
from fusiond.engine.feed import Arrival, Feed
from fusiond.engine.presence import (
    ASKED,
    FIRST,
    NO_ACCEPT,
    NOBODY,
    UNNAMED,
    WHOLE,
    Presence,
    Row,
    person_digest,
)
from fusiond.engine.presence_marks import packed, unpacked
from fusiond.engine.steady import SteadyWindows
from fusiond.engine.taking import Taking
from fusiond.engine.visits import Follower, Turn, awaited_at_each_step
from fusiond.engine.windows import NEVER, Closing, Judged, Marks, Placing
from fusiond.fusion.rows import DOUBTED, REPEATED, Columns, capture_times, has_fate, without_ignored
from fusiond.fusion.sightings import sightings
from fusiond.policy.schema import Policy


def _digests(names: Objects) -> list[int]:
    if not np.count_nonzero(names):
        return [NOBODY] * len(names)
    return list(map(person_digest, names.tolist()))


def _slots_before(attempts: list[str], slots: Ints, found: Ints) -> Ints:
    """For each stretch, the slot of its attempt's stretch before, or else the one `found`."""
    codes = Coded.of(attempts).codes
    order = codes.argsort(kind="stable")
    follows = np.diff(codes[order]) == 0
    before = found.copy()
    before[order[1:][follows]] = slots[order[:-1][follows]]
    return before


class VisitWindows(SteadyWindows):
    """Besides its window, each slot knows who is at its attempt.

    Without `window.visits` these are plain attempt windows. It is one class either way, so that
    open windows carry over when the setting changes.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.presence = self._column("presence", None, object)
        self.step = self._column("step", WHOLE, np.int8)

    def adopt(self, policy: Policy) -> None:
        super().adopt(policy)
        self.follower = Follower(policy)
        if not policy.window.visits:
            self.presence[:] = None
            self.followed[:] = False

    @property
    def memory(self) -> int:
        # A visit outlasts its window, and a stall may hold up its last frames.
        if self.policy.window.visits:
            return self.span + self.longest - self.length + self.follower.patience
        return self.span

    def take(
        self, feed: Feed, columns: Columns, placing: Placing | None, late_before: int
    ) -> tuple[list[Judged], Placing]:
        if not self.policy.window.visits:
            taken = super().take(feed, columns, placing, late_before)
            self._notice_late_rows(feed, columns)
            return taken
        if placing:
            return self._take_again(feed, columns, placing, late_before), placing
        feed, resumed = feed.cut_at_pauses(self.memory)
        taking = Taking(feed, columns)
        latest = self.slots_of(feed.attempt.names)
        latest[resumed] = 0
        attempts = np.arange(len(latest))
        first = feed.starts
        while len(attempts):
            slots = latest[attempts]
            taking.judged += self._judge_overdue(slots, feed.time[first], late_before)
            stop = self._take_round(taking, attempts, slots, first)
            latest[attempts] = slots
            left = stop < feed.stops[attempts]
            attempts = attempts[left]
            first = stop[left]
        if len(resumed):
            # An attempt's last part need not be the last to open a window.
            self.slot_of.update(zip(feed.attempt.names, latest.tolist(), strict=True))
        return taking.judged, taking.placing()

    def _take_round(self, taking: Taking, attempts: Ints, slots: Ints, first: Ints) -> Ints:
        """Returns each attempt's next place. `slots` is kept up to date."""
        feed = taking.feed
        time = feed.time[first]
        due = self.due[slots]
        is_closed = due == NEVER
        slots[is_closed & (self._needed_until(slots) <= time)] = 0
        opens = slots == 0
        is_steady = (opens | ~is_closed) & ~self.followed[slots] & self.may_be_steady
        steady = is_steady.nonzero()[0]
        stop = first.copy()
        is_over = np.zeros(len(slots), bool)
        traits = None
        if len(steady):
            until = np.where(opens, time + self.length, due)[steady]
            arrival = feed.arrival(
                slots[steady], first[steady], feed.first_from(attempts[steady], until)
            )
            traits = self.traits(arrival, taking.columns)
            steady_rows = self.steady_rows(arrival, taking.columns, traits)
            stop[steady] += steady_rows
            if traits and not steady_rows.all():
                is_over[steady] = self.is_past_span(arrival, traits)[arrival.starts]
                # Had these rows not waited, its deadline would have closed it, and left it steady.
                self._end_at_row(taking, slots[is_over], first[is_over], is_short=False)
        followed = ((stop == first) & ~is_over).nonzero()[0]
        presences: list[Presence] = []
        if len(followed):
            own = slots[followed]
            presences = self._presences(own)
            opens[followed], stop[followed] = self._follow(
                taking, presences, attempts[followed], own, first[followed]
            )
        # Rows that open nothing still need a slot, to be stored under.
        new = (opens | (slots == 0)).nonzero()[0]
        if len(new):
            slots[new] = self.open(feed, taking.columns, first[new], time[new])
            self.due[slots[new[~opens[new]]]] = NEVER
        if len(followed):
            self._attach(slots[followed], presences)
        if traits:
            self.take_note(slots[steady], arrival, traits, steady_rows)

        some = (stop > first).nonzero()[0]
        if feed.at_one_instant and len(some):
            marks = self.marks(slots[some])
            taking.stretches.append((attempts[some], first[some], stop[some], marks))
        taking.judged += self.receive(feed.arrival(slots, first, stop), taking.columns)
        return stop

    def _follow(
        self, taking: Taking, presences: list[Presence], attempts: Ints, slots: Ints, first: Ints
    ) -> tuple[list[bool], list[int]]:
        """For each attempt: whether it opens a window, and where its rows of this round stop."""
        self._look_at_rows(taking, attempts, first)
        follower = self.follower
        fates: dict[int, int] = {}
        opens = []
        stops = []
        ending: dict[Turn, list[int]] = {Turn.CLOSE: [], Turn.CUT_SHORT: []}
        most = self.policy.window.max_observations
        columns = (attempts, first, self.due[slots], most - self.arena.size[slots])
        each = zip(presences, *(column.tolist() for column in columns), strict=True)
        for index, (presence, attempt, place, due, room) in enumerate(each):
            offset, rows = taking.rows[attempt]
            row = rows[place - offset]
            turn = follower.turn(presence, row, due < NEVER)
            opens.append(turn is Turn.OPEN)
            if turn in ending:
                ending[turn].append(index)
                stops.append(place)
                continue
            if turn is Turn.OPEN:
                due = row.arrived + self.length
                room = most
            elif turn is Turn.RESUME:
                due = self.due[slots[index]] = row.arrived + self.length
                self.next_due = min(self.next_due, due)
            open_until = due if due < NEVER else None
            taken = follower.take(presence, rows, place - offset, room, open_until, fates)
            stops.append(offset + taken)
        taking.note_fates(fates)

        for turn, chosen in ending.items():
            if chosen:
                self._attach(slots[chosen], [presences[index] for index in chosen])
                self._end_at_row(taking, slots[chosen], first[chosen], turn is Turn.CUT_SHORT)
        return opens, stops

    def _end_at_row(self, taking: Taking, slots: Ints, places: Ints, is_short: bool) -> None:
        """Decide windows that the rows at these places end without joining."""
        if not len(slots):
            return
        feed = taking.feed
        taking.interrupted |= dict.fromkeys(self._spans(slots), is_short)
        decisions = self._interrupt(slots, feed.time[places], is_short)
        taking.judged.append(Judged(decisions, feed.first_row + feed.order[places]))

    def _spans(self, slots: Ints) -> list[int]:
        """The keys of `Placing.interrupted`. A window of two steps can be interrupted twice."""
        serial = self.serial[slots]
        spans: list[int] = np.where(self.step[slots] == FIRST, ~serial, serial).tolist()
        return spans

    def _look_at_rows(self, taking: Taking, attempts: Ints, first: Ints) -> None:
        """Make all of these attempts' further rows ready to be followed."""
        new = np.array([attempt not in taking.rows for attempt in attempts.tolist()])
        if not new.any():
            return
        feed = taking.feed
        attempts = attempts[new]
        first = first[new]
        sizes = feed.stops[attempts] - first
        places = ranges(first, sizes)
        index = feed.order[places]
        rows = self._as_rows(taking.columns, index, feed.first_row + index, feed.time[places])
        spans = np.column_stack([attempts, first, starts_of(sizes), sizes]).tolist()
        for attempt, place, start, size in spans:
            taking.rows[attempt] = place, rows[start : start + size]

    def _as_rows(self, columns: Columns, index: Ints, numbers: Ints, arrived: Ints) -> list[Row]:
        loose = self.loose_rows(columns, index)
        seen = sightings(self.policy, loose)
        fields = (
            numbers.tolist(),
            arrived.tolist(),
            capture_times(arrived, loose.age).tolist(),
            loose.expert.tolist(),
            seen.kind.tolist(),
            _digests(seen.claim),
            [digest or UNNAMED for digest in _digests(seen.leader)],
            _digests(seen.runner_up),
            repeat(False) if loose.end is None else loose.end.tolist(),
        )
        return list(map(Row, *fields))

    def _presences(self, slots: Ints) -> list[Presence]:
        """A slot of 0 stands for an attempt of which nothing is known."""
        presences: list[Presence] = self.presence[slots].tolist()
        unknown = (~self.followed[slots]).nonzero()[0]
        is_open = self.due[slots[unknown]] < NEVER
        for index in unknown[~is_open].tolist():
            slot = int(slots[index])
            presences[index] = self.presence_after(slot) if slot else Presence()
        if is_open.any():
            own = slots[unknown[is_open]]
            sizes = self.arena.size[own]
            columns = self._read(own, 0, sizes, self.arena.columns)
            arrived = columns.pop("time")
            numbers = self.serial[own].repeat(sizes)
            rows = self._as_rows(columns, np.arange(len(arrived)), numbers, arrived)
            spans = np.column_stack([unknown[is_open], starts_of(sizes), sizes]).tolist()
            for index, start, size in spans:
                presences[index] = self.follower.catch_up(rows[start : start + size])
        return presences

    def _attach(self, slots: Ints, presences: list[Presence]) -> None:
        self.presence[slots] = objects(presences)
        self.followed[slots] = True
        self.kept_until[slots] = [presence.kept_until for presence in presences]
        self.visit[slots] = [presence.visit for presence in presences]
        self.first_window[slots] = [presence.first_window for presence in presences]
        self.in_doubt[slots] = [presence.in_doubt for presence in presences]
        if self.policy.second_step:
            self.step[slots] = [presence.step for presence in presences]
        fresh = (self.arena.size[slots] == 0) & (self.due[slots] < NEVER)
        experts = range(len(self.policy.names))
        for index in fresh.nonzero()[0].tolist():
            if excused := presences[index].excused:
                self.has_ended[slots[index]] = [excused >> expert & 1 for expert in experts]

    def marks(self, slots: Ints) -> Marks:
        marks = super().marks(slots)
        if self.followed[slots].any():
            marks["presence"] = objects(list(map(packed, self.presence[slots].tolist())))
        if self.policy.second_step:
            marks["step"] = self.step[slots]
        return marks

    def restore(self, slots: Ints, marks: Marks) -> None:
        super().restore(slots, marks)
        if "presence" in marks:
            given = marks["presence"].astype(bool)
            self._attach(slots[given], list(map(unpacked, marks["presence"][given])))

    def _take_again(
        self, feed: Feed, columns: Columns, placing: Placing, late_before: int
    ) -> list[Judged]:
        """Each of the batch's names is a stretch. A round takes one stretch of every window."""
        if placing.fates is not None:
            columns["fate"] = placing.fates
        time = feed.time[feed.starts]
        row = feed.first_row + feed.order[feed.starts]
        serial = placing.marks["serial"]
        _, first, window = np.unique(serial, return_index=True, return_inverse=True)
        found = self.slots_of(feed.attempt.names)
        new = np.sort(first)
        new = new[(found[new] == 0) | (self.serial[found[new]] != serial[new])]
        slots = found.copy()
        if len(new):
            slots[new] = self.open(feed, columns, feed.starts[new], placing.marks["opened"][new])
            self.due[slots[new]] = NEVER  # until its marks say otherwise
        slots = slots[first[window]]

        judged: list[Judged] = []
        rounds = ranks_within(window, len(first))
        for number in range(int(rounds.max()) + 1):
            own = (rounds == number).nonzero()[0]
            marks = {name: column[own] for name, column in placing.marks.items()}
            judged += self._bring_to(slots[own], marks, time[own], row[own], placing, late_before)
            self.restore(slots[own], marks)
            arrival = feed.arrival(slots[own], feed.starts[own], feed.stops[own])
            self.note_stored_rows(arrival, columns)
            judged += self.receive(arrival, columns)

        # A window is over once its attempt has opened the next.
        left = _slots_before(feed.attempt.names, slots, found)[new]
        over = {"due": np.full(len(new), NEVER), "step": np.full(len(new), WHOLE)}
        judged += self._bring_to(left, over, time[new], row[new], placing, late_before)
        # Recovery leaves out the rows of windows that are over, the closing row included.
        self.close(left[self.due[left] < NEVER])
        return judged

    def _bring_to(
        self, slots: Ints, marks: Marks, time: Ints, row: Ints, placing: Placing, late_before: int
    ) -> list[Judged]:
        """Make the decisions that came before these windows were marked so, at these rows."""
        judged = self._judge_overdue(slots, time, late_before)
        over = marks["due"] == NEVER
        if "step" in marks:
            moved = (self.step[slots] == FIRST) & (over | (marks["step"] != FIRST))
            judged += self._interrupt_again(slots[moved], placing, time[moved], row[moved])
        return judged + self._interrupt_again(slots[over], placing, time[over], row[over])

    def interrupt_as_stored(self, placing: Placing, now: int) -> list[Judged]:
        """Close the windows that were interrupted by rows which have since been forgotten."""
        numbers = [max(span, ~span) for span in placing.interrupted]
        slots = np.isin(self.serial, numbers).nonzero()[0]
        time = np.full(len(slots), now)
        steps = range(2 if self.policy.second_step else 1)
        row = self.serial[slots]  # for want of the one that closed it
        return [own for _ in steps for own in self._interrupt_again(slots, placing, time, row)]

    def _interrupt_again(
        self, slots: Ints, placing: Placing, time: Ints, row: Ints
    ) -> list[Judged]:
        if not placing.interrupted:
            return []
        ways = list(map(placing.interrupted.get, self._spans(slots)))
        judged = []
        for is_short in (False, True):
            own = np.array([way is is_short for way in ways], bool) & (self.due[slots] < NEVER)
            if own.any():
                judged.append(Judged(self._interrupt(slots[own], time[own], is_short), row[own]))
        return judged

    def _judge_overdue(self, slots: Ints, time: Ints, late_before: int) -> list[Judged]:
        """What becomes of a row depends on the decision before it, so that cannot wait."""
        judged = []
        while len(overdue := slots[self.due[slots] <= time]):
            judged.append(self._judge_due(overdue, int(time.max()), late_before))
        return judged

    def _interrupt(self, slots: Ints, time: Ints, is_short: bool) -> Decisions:
        decisions = self.decide(slots, 0, self.arena.size[slots], time, self.opened[slots])
        if is_short:
            hopeful = (decisions.outcome == ACCEPT) | (decisions.reason == Reason.STEP_UP)
            decisions.reason[hopeful] = Reason.TWO_VISITS
        self.conclude_on_rows(slots, decisions, time, Closing.BY_TIME)
        return decisions

    def _ends_awaited(self, slots: Ints) -> Bools:
        if not self.policy.second_step:
            return super()._ends_awaited(slots)
        return np.array(awaited_at_each_step(self.policy))[self.step[slots]]

    def _kept_columns(self, arrival: Arrival, columns: Columns) -> Columns:
        return without_ignored(super()._kept_columns(arrival, columns))

    def decide(
        self,
        slots: Ints,
        skip: Ints | int,
        sizes: Ints,
        time: Ints | int,
        start: Ints,
        look: int | None = None,
    ) -> Decisions:
        """A window is as its last row found the visit."""
        decisions = super().decide(slots, skip, sizes, time, start, look)
        if self.policy.second_step:
            asked_before = (decisions.reason == Reason.STEP_UP) & (self.step[slots] != FIRST)
            decisions.reason[asked_before] = Reason.ABANDONED
        if np.count_nonzero(mixed := self.mixed[slots]):
            decisions.reason[mixed & (decisions.outcome == ACCEPT)] = Reason.TWO_VISITS
        if self.arena.any_gives(slots, "fate"):
            last = np.maximum(sizes - 1, 0)
            fate = self.arena.read(slots, last, np.ones_like(sizes), ["fate"])["fate"]
            doubted = has_fate(fate, DOUBTED) & (decisions.outcome == ACCEPT)
            decisions.reason[doubted] = Reason.TWO_VISITS
            decisions.reason[has_fate(fate, REPEATED)] = Reason.SAME_VISIT
        return decisions

    def conclude(self, slots: Ints, decisions: Decisions, time: Ints, how: Closing) -> None:
        followed = self.followed[slots]
        if not np.count_nonzero(followed):
            self.remember(slots, decisions, time, how)
        else:
            if not followed.all():
                self.remember(slots[~followed], decisions[~followed], time[~followed], how)
            window, reason = decisions.window[followed], decisions.reason[followed]
            self._tell_follower(slots[followed], window, reason, time[followed], how)
        if self.policy.second_step:
            asks = decisions.reason == Reason.STEP_UP
            self.step[slots[asks]] = ASKED
            self.due[slots[asks]] = time[asks] + self.step_up_wait
            self.next_due = int(self.due[slots].min(initial=self.next_due))
            slots, decisions, time = slots[~asks], decisions[~asks], time[~asks]
        super().conclude(slots, decisions, time, how)

    def _tell_follower(
        self, slots: Ints, window: Ints, reason: Ints, time: Ints, how: Closing
    ) -> None:
        presences = self.presence[slots].tolist()
        for decided in zip(presences, window.tolist(), reason.tolist(), time.tolist(), strict=True):
            self.follower.decided(*decided, how)
        self.kept_until[slots] = [presence.kept_until for presence in presences]
        self.ends[slots] = time

    def void(self, slots: Ints, reason: Reason, now: int) -> Judged:
        for presence in self.presence[slots[self.followed[slots]]].tolist():
            self.follower.voided(presence)
        return super().void(slots, reason, now)

    def _notice_late_rows(self, feed: Feed, columns: Columns) -> None:
        """With no visits, a newcomer's rows may only be late. They still outdate the decision."""
        slots = self.slots_of(feed.attempt.names).repeat(feed.sizes)
        late = (self.due[slots] == NEVER) & (feed.time > self.closed_at[slots])
        if not late.any():
            return
        slots = slots[late]
        rows = self.loose_rows(columns, feed.order[late])
        newcomer = rows.scored & self.has_ended[slots, rows.expert]
        if rows.claim is not None:
            newcomer |= (rows.claim >= 0) & (rows.named(rows.claim) != self.person[slots])
        outdated = slots[newcomer & ~self.policy.has_role["shadow"][rows.expert]]
        self.first_window[outdated] = self.serial[outdated] + 1

    def forget(self, name: str) -> None:
        """Otherwise the next visitor's marks would store that they had been there."""
        person = person_digest(name)
        for presence in self.presence[self.followed].tolist():
            presence.forget_person(person)
        named = self.person.astype(bool).nonzero()[0]
        self.person[named[np.array(_digests(self.person[named]), np.int64) == person]] = None

    def has_accepted(self, slot: int, before: int) -> bool:
        """Whether whoever is there was accepted, on a visit that began before that time."""
        (presence,) = self._presences(np.array([slot]))
        return presence.accept != NO_ACCEPT and presence.began < before

    def take_back(self, slots: Ints) -> None:
        """The accepts of these windows, or of their visits, opened no door."""
        for slot in slots.tolist():
            latest = self.slot_of.get(self.attempt[slot], slot)
            own = np.array([latest])
            (presence,) = self._presences(own)
            window = presence.accept if slot == latest else int(self.serial[slot])
            self.follower.take_back(presence, window)
            self._attach(own, [presence])

    def _needed_until(self, slots: Ints | slice) -> Ints:
        return np.maximum(self.ends[slots], self.kept_until[slots])
