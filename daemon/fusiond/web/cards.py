"""A visit as the page shows it, with the answers that it offers to "who was it?"."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fusiond.columns.records import Record
from fusiond.history.labels import kind_of
from fusiond.policy.schema import Policy
from fusiond.web.visits import Visit
from fusiond_client.labels import means_nobody
from fusiond_client.names import name_key

_MEMBERS_WITH_BUTTONS = 6  # in a larger gallery, a name is typed
_JUDGED_A_STRANGER = ("below_threshold", "early_reject", "unknown_person", "wrong_identity")


class Answer(NamedTuple):
    text: str
    truth: str
    subject: str | None
    keys: str  # each character is a key that gives it

    @property
    def value(self) -> str:
        return f"{self.truth}:{self.subject or ''}"


@dataclass(frozen=True)
class Card:
    visit: Visit
    decision: Record  # the one that the visit stands on
    policy: Policy
    sentence: str
    has_picture: bool
    members: list[str]  # of the visit's policy

    @property
    def guess(self) -> str | None:
        """Who was claimed, or else came nearest, even if they fell short."""
        nearest = self.decision.winner if self.policy.task.winner_is_person else None
        name = self.visit.taken_for or nearest
        return None if name is None or means_nobody(name) else name

    @property
    def who(self) -> str | None:
        """The label has the last word."""
        if self.visit.label is None:
            return self.visit.taken_for
        return self.visit.subject

    @property
    def asks_which_member(self) -> bool:
        """If not, the only question is whether the claim was true."""
        return self.policy.task.winner_is_person and not self.decision.claim

    @property
    def mistake(self) -> str | None:
        """What the label shows that the door got wrong."""
        label = self.visit.label
        if label is None:
            return None
        kind = kind_of(label)
        if kind == "misidentified":
            return "Accepted under another name"
        if self.visit.outcome == "accept":
            return None if kind == "genuine" else "Should have been refused"
        is_shut_out = self.decision.reason in ("locked", "locked_out")
        return "A member was kept out" if kind == "genuine" and not is_shut_out else None

    @property
    def answers(self) -> list[Answer]:
        """The key `y` agrees with the door. Members are in one order on every card."""
        if self.asks_which_member:
            few = self.members if len(self.members) <= _MEMBERS_WITH_BUTTONS else []
            names = {name_key(name): name for name in filter(None, [*few, self.guess])}
            offered = [
                Answer(name, "genuine", name, str(digit))
                for digit, name in enumerate(names.values(), 1)
            ]
            offered.append(Answer("A stranger", "impostor", None, "s"))
        else:
            offered = [
                Answer(self.guess or "The right person", "genuine", None, "1"),
                Answer("Somebody else", "impostor", None, "s"),
            ]
        offered.append(Answer("A fake", "attack", None, "f"))
        return [a._replace(keys=f"{a.keys}y") if self._agrees(a) else a for a in offered]

    def _agrees(self, answer: Answer) -> bool:
        if self.visit.outcome == "accept":
            return answer.truth == "genuine" and _names(answer, self.visit.taken_for)
        return answer.truth == "impostor" and self.decision.reason in _JUDGED_A_STRANGER

    def is_given(self, answer: Answer) -> bool:
        label = self.visit.label
        return bool(label and label.truth == answer.truth and _names(answer, self.visit.subject))


def _names(answer: Answer, person: str | None) -> bool:
    """An answer with no name of its own fits anybody."""
    return not answer.subject or name_key(answer.subject) == name_key(person or "")


def members_among(visits: Iterable[Visit]) -> dict[str, list[str]]:
    """By policy, in alphabetical order: who has been let in, or labelled as a member."""
    names = Counter((visit.policy_name, _member_in(visit)) for visit in visits)
    found: dict[str, dict[str, str]] = {}
    for (policy_name, name), _ in names.most_common():
        if name:
            found.setdefault(policy_name, {}).setdefault(name_key(name), name)
    return {policy: [own[key] for key in sorted(own)] for policy, own in found.items()}


def _member_in(visit: Visit) -> str | None:
    if visit.label and visit.label.truth == "genuine":
        return visit.subject
    return visit.taken_for if visit.outcome == "accept" else None
