"""The ledger as an auditor reads it, and as `forget` leaves it."""

from collections import Counter
from collections.abc import Iterator, Set

from msgspec import Struct
from msgspec.structs import replace

from fusiond.backend.ledger import Event, Ledger, StoredLabel
from fusiond.history.traces import Person
from fusiond_client.names import name_key


class Line(Struct, frozen=True):
    time: float
    action: str
    by: str
    person: str | None  # None too once they are forgotten
    detail: str | None
    labels: dict[int, str]  # by decision


def audit_lines(ledger: Ledger) -> Iterator[Line]:
    """Oldest first."""
    locked_at: dict[float | None, str | None] = {}
    for _, event in ledger.events():
        if event.action == "lock":
            locked_at[event.time] = event.person
        person = event.person or locked_at.get(event.lifts)
        labels: dict[int, str] = {label.decision: label.truth for label in event.labels}
        yield Line(event.time, event.action, event.by, person, event.detail, labels)


def summary_of(labels: dict[int, str]) -> str:
    if len(labels) == 1:
        ((decision, truth),) = labels.items()
        return f"decision {decision} is {truth}"
    return ", ".join(f"{count:,} {truth}" for truth, count in Counter(labels.values()).items())


def is_named(name: str, given: str | None) -> bool:
    return given is not None and name_key(given) == name_key(name)


class Unnaming:
    """Takes one person out of events."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._person = Person(name)
        self.erased: set[int] = set()  # the decisions whose labels went

    def of(self, event: Event, their_decisions: Set[int] = frozenset()) -> Event:
        kept = []
        for label in event.labels:
            if label.decision in their_decisions or self._is_theirs(label):
                self.erased.add(label.decision)
            elif is_named(self._name, label.subject) or _names_nobody(label):
                # They posed as somebody else, or it was a stranger: the mistake still counts.
                attempt = self._person.out_of(label.attempt)
                kept.append(replace(label, subject=None, attempt=attempt))
            else:
                kept.append(label)
        person = None if is_named(self._name, event.person) else event.person
        return replace(event, person=person, labels=tuple(kept))

    def _is_theirs(self, label: StoredLabel) -> bool:
        names = (label.claim, label.admitted, label.subject if label.truth == "genuine" else None)
        if any(is_named(self._name, name) for name in names):
            return True
        is_unnamed_member = label.truth == "genuine" and _names_nobody(label)
        return is_unnamed_member and bool(self._person.in_attempt.search(label.attempt))


def _names_nobody(label: StoredLabel) -> bool:
    return not (label.claim or label.admitted or label.subject)
