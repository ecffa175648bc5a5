"""Labels that come late: the truth about stored decisions. They are kept in the ledger."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, get_args

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from fusiond.backend.ledger import Event, Ledger, StoredLabel, Truth, this_user
from fusiond.columns.decisions import ACCEPT, OUTCOMES, Decisions, Reason
from fusiond.errors import InputError, suggestion
from fusiond.history.archive import Archive, decision_with
from fusiond.history.pieces import page_groups
from fusiond.history.traces import endings
from fusiond.limits import LABELS_PER_EVENT
from fusiond.timeline.locks import lock_key
from fusiond_client.labels import means_nobody
from fusiond_client.names import name_key
from fusiond_client.wire import MAX_ID_BYTES

TRUTHS: tuple[Truth, ...] = get_args(Truth)
NOT_A_SAMPLE = (
    "Labels that come from complaints and fall-backs are no random sample, and overstate the "
    "errors. For true rates, label every visit of some period, or a random draw."
)
_VISIT_ID = re.compile(r"/visit-\d+$")
FEW_IDS = 16  # more are found sooner in one pass over the history
_IDS_SHOWN = 5


def visit_id(attempt: str, visit: int) -> str:
    """It starts as the attempt does, and so falls under the same policy."""
    return f"{attempt}/visit-{visit}"


def is_visit_id(text: str) -> bool:
    return bool(_VISIT_ID.search(text))


def decision_id(text: str) -> int | None:
    """None unless it is written as one."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


class Statement(Struct, frozen=True, forbid_unknown_fields=True):
    """What somebody says of one decision, or of every decision of one visit."""

    id: int | Annotated[str, Meta(max_length=MAX_ID_BYTES)]  # a decision's; an attempt's or visit's
    label: Annotated[str, Meta(max_length=MAX_ID_BYTES)]
    subject: Annotated[str, Meta(max_length=MAX_ID_BYTES)] | None = None


class BadStatementError(InputError):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index  # among those given


class Labels:
    """The latest label of each decision. `refresh` reads only what has been added since."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._place = 0
        self.by_decision: dict[int, StoredLabel] = {}  # in the order in which they were given
        self.refresh()

    def refresh(self) -> int:
        """Returns a number that changes whenever the labels may have."""
        events = list(self._ledger.events(self._place))
        if self._place and any(event.action == "forget" for _, event in events):
            events = list(self._ledger.events())
            self.by_decision = {}
        for place, event in events:
            self._place = place
            for label in event.labels:
                self.by_decision.pop(label.decision, None)
                self.by_decision[label.decision] = label
        return self._place

    def by_visit(self) -> dict[str, StoredLabel]:
        """The latest of each visit's, by the visit's id."""
        return {visit_id(own.attempt, own.visit): own for own in self.by_decision.values()}


def put_labels(
    archive: Archive, statements: Sequence[Statement], labels: Labels | None = None
) -> int:
    """Store all of them, or raise and store none. Returns how many decisions they cover."""
    labels = labels or Labels(archive)
    found = labels_for(archive, statements, labels)
    for event in label_events(found, labels, this_user(), time.time()):
        archive.record(event)
    return len(found)


def label_events(found: list[StoredLabel], labels: Labels, by: str, now: float) -> list[Event]:
    """Saying the same again adds nothing, so a request is safe to repeat."""
    new = [label for label in found if labels.by_decision.get(label.decision) != label]
    return [
        Event(now, "label", by, labels=tuple(new[first : first + LABELS_PER_EVENT]))
        for first in range(0, len(new), LABELS_PER_EVENT)
    ]


def labels_for(
    archive: Archive,
    statements: Sequence[Statement],
    labels: Labels,
    may_label: Callable[[str], bool] = lambda attempt: True,
) -> list[StoredLabel]:
    """It only reads. Decisions on attempts that fail `may_label` count as not being there."""
    labels.refresh()
    meant = _decisions_meant(archive, {statement.id for statement in statements}, labels)
    found: dict[int, StoredLabel] = {}
    for index, statement in enumerate(statements):
        try:
            decisions = [own for own in meant[statement.id].values() if may_label(own.attempt)]
            for label in _labelled(archive, decisions, statement):
                found[label.decision] = label
        except InputError as error:
            raise BadStatementError(index, str(error)) from None
    return list(found.values())


def _decisions_meant(
    archive: Archive, ids: set[int | str], labels: Labels
) -> dict[int | str, dict[int, StoredLabel]]:
    """Each in the form of a label whose truth has yet to be filled in."""
    attempts = {id_ for id_ in ids if isinstance(id_, str)}
    attempts |= {_VISIT_ID.sub("", attempt) for attempt in attempts}
    meant: defaultdict[int | str, dict[int, StoredLabel]] = defaultdict(dict)

    def note(decisions: Iterable[StoredLabel]) -> None:
        for own in decisions:
            for id_ in ids & {own.decision, own.attempt, visit_id(own.attempt, own.visit)}:
                meant[id_][own.decision] = own

    # A label can still be corrected once its decision is pruned.
    known = labels.by_decision
    note(
        known.values() if attempts else (known[n] for n in ids if isinstance(n, int) and n in known)
    )
    for page in _pages_to_search(archive, ids):
        pairs = zip(page.id.tolist(), page.attempt.tolist(), strict=True)
        wanted = np.array([id_ in ids or attempt in attempts for id_, attempt in pairs])
        if wanted.any():
            # A confirmation was not the model's doing, and must not count for or against it.
            judged = ~endings(page) & (page.reason != Reason.CONFIRMED)
            note(_unlabelled(page[wanted & judged]))
    return meant


def _pages_to_search(archive: Archive, ids: set[int | str]) -> Iterator[Decisions]:
    numbers = [id_ for id_ in ids if isinstance(id_, int)]
    if len(numbers) < len(ids) or len(numbers) > FEW_IDS:
        yield from page_groups(archive)
        return
    for number in numbers:
        decision = decision_with(archive, number)
        if decision is not None:
            yield decision


def _unlabelled(page: Decisions) -> Iterator[StoredLabel]:
    admitted = (page.outcome == ACCEPT) & page.legend.winner_is_person
    winners = page.winner_names
    for row, outcome in enumerate(page.outcome.tolist()):
        yield StoredLabel(
            decision=int(page.id[row]),
            truth="impostor",
            time=float(page.time[row]),
            attempt=page.attempt[row],
            visit=int(page.visit[row]),
            window=int(page.window[row]),
            start=float(page.start[row]),
            outcome=OUTCOMES[outcome],
            policy=page.legend.policy,
            policy_name=page.legend.route,
            claim=page.claim[row],
            admitted=winners[row] if admitted[row] else None,
        )


def _labelled(
    archive: Archive, decisions: list[StoredLabel], statement: Statement
) -> list[StoredLabel]:
    """The messages name nobody, since a key may have the right to label and not to read."""
    truth = statement.label
    if truth not in TRUTHS:
        raise InputError(f"unknown label {truth[:64]!r}: {suggestion(truth, TRUTHS)}")
    if not decisions:
        raise InputError(
            f"no decision is stored for {statement.id!r}: it may have been pruned or forgotten, "
            "or be a confirmation"
        )
    _refuse_several_visits(decisions, statement)
    subject = statement.subject
    if subject is not None:
        lock_key(subject)
        if means_nobody(subject):
            subject = None
    claims = {name_key(own.claim) for own in decisions if own.claim}
    policy = archive.policy(decisions[-1].policy)
    if truth == "genuine" and subject is None:
        if statement.subject is not None:
            raise InputError("the subject stands for nobody, so the label cannot be genuine")
        if policy.task.winner_is_person and not claims:
            raise InputError("nobody was claimed, so genuine needs a subject: who was it?")
    if truth == "genuine" and len(claims) > 1:
        raise InputError("several people were claimed: label each decision by its own id")
    if subject is not None:
        _check_subject(truth, name_key(subject), claims, decisions)
        is_closed_set = policy.task.winner_is_person and not policy.task.needs_lists
        if truth == "genuine" and is_closed_set and subject not in policy.fusion.classes:
            raise InputError("the subject is not one of the policy's classes")
    if policy.window.kind != "sliding":
        decisions = _verdicts(decisions)
    return [replace(own, truth=truth, subject=subject) for own in decisions]


def _verdicts(decisions: list[StoredLabel]) -> list[StoredLabel]:
    """A step-up that was answered is no refusal, and nor is anything undecided after an accept."""
    last_of_window = {own.window: own for own in sorted(decisions, key=lambda own: own.decision)}
    verdicts = []
    accepted = False
    for own in last_of_window.values():
        if not accepted or own.outcome != "undecided":
            verdicts.append(own)
        accepted |= own.outcome == "accept"
    return verdicts


def _refuse_several_visits(decisions: list[StoredLabel], statement: Statement) -> None:
    latest = {own.visit: own.decision for own in sorted(decisions, key=lambda own: own.time)}
    if len(latest) > 1:
        ids = ", ".join(map(str, list(latest.values())[-_IDS_SHOWN:]))
        raise InputError(
            f"{statement.id!r} has had {len(latest):,} visits: give a visit's id, or a decision's. "
            f"The latest decisions are {ids}"
        )


def _check_subject(
    truth: str, subject: str, claims: set[str], decisions: list[StoredLabel]
) -> None:
    if truth == "genuine" and claims and subject not in claims:
        raise InputError("the subject is not who was claimed, so the label cannot be genuine")
    taken_for = claims or {name_key(own.admitted) for own in decisions if own.admitted}
    if truth == "impostor" and subject in taken_for:
        raise InputError("the subject is who they were taken for, so they were no impostor")


def subject_of(label: StoredLabel) -> str | None:
    """Who it says that they really were."""
    return label.subject or (label.claim if label.truth == "genuine" else None)


def kind_of(label: StoredLabel) -> str:
    """Its truth, unless a member was let in under another member's name."""
    if label.truth != "genuine" or not label.subject or not label.admitted:
        return label.truth
    return "genuine" if name_key(label.subject) == name_key(label.admitted) else "misidentified"
