"""Lockout: the one step in which attempts affect each other, and so kept after the engine.

Failures in a row are counted under a *key*: a claim's, or a door's for windows with no claim. The
policy says how long a key must wait after so many. A try inside that wait is rejected whatever its
score, and does not lengthen the wait. An accept clears the count.

A step-up is a failure from the moment it is asked for, or a guesser could leave any number of them
open. Its second step is the same try: it neither waits nor counts, unless another failure has come
in between.

Only a claim is charged with a failure. A search's winner, or a name in its list, never asked to be
let in, and a stranger who resembles them must not shut them out. But a winner who is waiting out a
lockout is not accepted.

All routes share the counts. A key waits as the door that it tries says, or as the door of its last
failure says if that is longer: being locked out at one door must not send a guesser to the next.

Sliding windows count no failures. But scores start no session for somebody who is waiting. One that
began before the wait goes on, or a guesser elsewhere could end it.

`Lockouts.apply` is all that a user of this module needs. A cluster takes its two halves apart,
`judge` and `update`, since a change counts only once it is in the log.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Ints, Objects
from fusiond.columns.decisions import ACCEPT, DEFAULT_ROUTE, OUTCOME_OF, REJECT, Decisions, Reason
from fusiond.limits import MAX_LOCKOUT_CLAIMS, ROUND_PRUNED_ROWS
from fusiond.policy.lockout import Lockout
from fusiond.policy.routes import Routes
from fusiond_client.doors import door_of
from fusiond_client.names import name_key

# It starts with a format character, and `name_key` removes those, so no claim can spell it.
_DOOR = "\N{INVISIBLE SEPARATOR}door:"


class Failures(NamedTuple):
    """Stored as a list, in this order."""

    in_a_row: int
    time: float  # of the last one
    route: str = DEFAULT_ROUTE  # of the last one
    step_up: int = 0  # which window the last one was, if it was a step-up


Changes = dict[str, Failures | None]
"""By key. None stands for a count that is cleared."""

_NO_FAILURES = Failures(0, 0.0)

# By reason.
_IS_ACCEPT = OUTCOME_OF == ACCEPT
_IS_FAILURE = OUTCOME_OF == REJECT
_IS_FAILURE[Reason.OVERFLOW] = True  # it had its early looks, unlike other undecided windows
_IS_FAILURE[Reason.STEP_UP] = True
_IS_FAILURE[Reason.LOCKED] = False


def door_key(attempt: str, policy_prefix: str = "") -> str:
    return _DOOR + door_of(attempt, policy_prefix)


def door_in(key: str) -> str | None:
    return key.removeprefix(_DOOR) if key.startswith(_DOOR) else None


def names(key: str, name: str) -> bool:
    """Whether a key is a form of this name, or a door that has it as its name or a part of that."""
    door = door_in(key)
    if door is None:
        return name_key(key) == name_key(name)
    return name_key(name) in map(name_key, [door, door + "/", *door.split("/")])


def people(decisions: Decisions) -> Objects:
    """Whom each is about: its claim, or else its winner if that is a person, or else None."""
    if not decisions.legend.winner_is_person:
        return decisions.claim
    return np.where(decisions.claim.astype(bool), decisions.claim, decisions.winner_names)


def tries(rule: Lockout | None, decisions: Decisions) -> Ints:
    """The rows that lockout may count, or overrule."""
    if rule is None:
        return np.zeros(0, np.intp)
    charged = _IS_FAILURE[decisions.reason]
    accepted = _IS_ACCEPT[decisions.reason]
    if not rule.doors:
        claimed = decisions.claim.astype(bool)
        charged &= claimed
        if not decisions.legend.winner_is_person:
            accepted &= claimed
    rows: Ints = (charged | accepted).nonzero()[0]
    return rows


def _window_digests(decisions: Decisions, rows: Ints) -> list[int]:
    """Zeros with one step. A window's number alone is not unique in a cluster."""
    if not decisions.legend.second_step:
        return [0] * len(rows)
    windows = zip(decisions.window[rows].tolist(), decisions.attempt[rows].tolist(), strict=True)
    digests = (blake2b(f"{n} {attempt}".encode(), digest_size=7).digest() for n, attempt in windows)
    return list(map(int.from_bytes, digests))


def _wait_ends(count: Failures, rule: Lockout | None) -> float:
    if rule is None or count.in_a_row < rule.failures:
        return -np.inf
    return count.time + rule.wait_after(count.in_a_row)


class Lockouts:
    """The counts of failures.

    A store may hold counts under a claim as it was typed, from before claims were folded. Those
    *spellings* add to their key's count, and are cleared the next time that it changes.
    """

    def __init__(self, stored: Mapping[str, Failures] | None = None) -> None:
        self.failures: OrderedDict[str, Failures] = OrderedDict()  # oldest first
        self._spellings: dict[str, set[str]] = {}
        self._rules: dict[str, Lockout] = {}  # by route
        self._routes = Routes([])
        self.update(stored or {})

    def adopt(self, routes: Routes) -> None:
        self._routes = routes
        self._rules = {route.name: route.policy.lockout for route in routes if route.policy.lockout}

    def apply(
        self, rule: Lockout | None, decisions: Decisions, wall_offset: float = 0.0
    ) -> Changes:
        """Overrule decisions in place, and count them. Call it in the order of their issue."""
        changes = self.judge(rule, decisions, wall_offset)
        return changes | self.update(changes)

    def judge(
        self, rule: Lockout | None, decisions: Decisions, wall_offset: float = 0.0
    ) -> Changes:
        """Overrule decisions in place, and return how the counts would change.

        `wall_offset` is taken from their times, so that no step of a wall clock ends a wait.
        """
        changes: Changes = {}
        if rule is None:
            self._refuse_new_sessions(decisions, wall_offset)
            return changes
        rows = tries(rule, decisions)
        if not len(rows):
            return changes
        route = decisions.legend.route
        own = self._routes.named(route)
        policy_prefix = own.prefix if own else ""
        refused = []
        for row, claim, person, attempt, time, failed, asks, window in zip(
            rows.tolist(),
            decisions.claim[rows].tolist(),
            people(decisions)[rows].tolist(),
            decisions.attempt[rows].tolist(),
            (decisions.time[rows] - wall_offset).round(6).tolist(),
            _IS_FAILURE[decisions.reason[rows]].tolist(),
            (decisions.reason[rows] == Reason.STEP_UP).tolist(),
            _window_digests(decisions, rows),
            strict=True,
        ):
            keys = []
            if person and (claim or not failed):
                keys.append(name_key(person))
            if rule.doors and not claim:
                keys.append(door_key(attempt, policy_prefix))
            counts = []
            must_wait = False
            for key in keys:
                count = (changes[key] or _NO_FAILURES) if key in changes else self._count(key)
                is_counted = bool(window) and count.step_up == window
                if is_counted and failed:
                    continue
                if count.in_a_row and not is_counted:
                    must_wait |= self._must_wait(count, rule, time)
                if count.in_a_row or failed:
                    counts.append((key, count.in_a_row))
            if must_wait:
                refused.append(row)
                continue
            for key, in_a_row in counts:
                if key in self._spellings:
                    changes |= dict.fromkeys(self._spellings[key])
                changes.pop(key, None)  # so that the changes stay in order of time
                step_up = window if asks else 0
                changes[key] = Failures(in_a_row + 1, time, route, step_up) if failed else None
        if refused:
            decisions.reason[refused] = Reason.LOCKED_OUT
        return changes

    def _refuse_new_sessions(self, decisions: Decisions, wall_offset: float) -> None:
        if decisions.accepted_since is None or not self.failures:
            return
        persons = people(decisions)
        for row in (_IS_ACCEPT[decisions.reason] & persons.astype(bool)).nonzero()[0].tolist():
            count = self._count(name_key(persons[row]))
            wait_ends = _wait_ends(count, self._rules.get(count.route))
            is_new = decisions.accepted_since[row] >= count.time
            if is_new and decisions.time[row] - wall_offset < wait_ends:
                decisions.reason[row] = Reason.LOCKED_OUT

    def _must_wait(self, count: Failures, rule: Lockout, time: float) -> bool:
        where_it_failed = self._rules.get(count.route)
        return time < _wait_ends(count, rule) or time < _wait_ends(count, where_it_failed)

    def waiting(self, now: float) -> Iterator[tuple[str, float, float]]:
        """Each key that some door would refuse, its last failure, and when none will any more."""
        every_rule = set(self._rules.values())
        folded = (key if key.startswith(_DOOR) else name_key(key) for key in self.failures)
        for key in dict.fromkeys(folded):
            count = self._count(key)
            door = door_in(key)
            rules = every_rule if door is None else self._rules_of_door(door, count)
            ends = max((_wait_ends(count, rule) for rule in rules), default=-np.inf)
            if now < ends:
                yield key, count.time, ends

    def _rules_of_door(self, door: str, count: Failures) -> set[Lockout]:
        route = self._routes.route_of(door)
        named = (count.route, route.name if route else count.route)
        return {self._rules[name] for name in named if name in self._rules}

    def update(self, changes: Mapping[str, Failures | None]) -> Changes:
        """Take in changes. Returns the counts that were dropped to stay within the limit."""
        for key, failures in changes.items():
            self._drop(key)
            if failures:
                self.failures[key] = failures
                if not key.startswith(_DOOR) and name_key(key) != key:
                    self._spellings.setdefault(name_key(key), set()).add(key)
        excess = max(len(self.failures) - MAX_LOCKOUT_CLAIMS, 0)
        dropped: Changes = dict.fromkeys(islice(self.failures, excess))
        for key in dropped:
            self._drop(key)
        return dropped

    def has_failures(self, name: str) -> bool:
        return any(names(key, name) for key in self.failures)

    def clear(self, name: str) -> Changes:
        """Forget the failures under every key that names this person or door."""
        changes: Changes = dict.fromkeys(key for key in self.failures if names(key, name))
        self.update(changes)
        return changes

    def clear_claim(self, claim: str) -> Changes:
        """Only that person's, and at no cost for each other count. No door is cleared."""
        key = name_key(claim)
        keys = [key, *self._spellings.get(key, ())]
        changes: Changes = dict.fromkeys(own for own in keys if own in self.failures)
        self.update(changes)
        return changes

    def lapsed(self, before: float) -> Changes:
        """Changes that clear some of the counts whose last failure came before this time."""
        old = takewhile(lambda key: self.failures[key].time < before, self.failures)
        return dict.fromkeys(islice(old, ROUND_PRUNED_ROWS))

    def _count(self, key: str) -> Failures:
        own = self.failures.get(key, _NO_FAILURES)
        if key not in self._spellings:
            return own
        counts = [own, *(self.failures[spelling] for spelling in self._spellings[key])]
        last = max(counts, key=lambda count: count.time)
        return last._replace(in_a_row=sum(count.in_a_row for count in counts))

    def _drop(self, key: str) -> None:
        if self.failures.pop(key, None) and self._spellings:
            spellings = self._spellings.get(name_key(key), set())
            spellings.discard(key)
            if not spellings:
                self._spellings.pop(name_key(key), None)
