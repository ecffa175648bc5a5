"""The `verify` message, and the rows that each of its logins stands for."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fusiond.keys import Key
from fusiond.limits import MAX_EXPERTS
from fusiond.policy.schema import Policy
from fusiond.server.protocol.messages import Seq, Single
from fusiond_client.wire import MAX_LOGINS_IN_A_MESSAGE


class Opinion(Struct, forbid_unknown_fields=True, gc=False):
    """One frame, with the fields of an observation."""

    score: float | None = None
    density: float | None = None
    quality: float | None = None
    variance: float | None = None
    posterior: list[float] | None = None
    classes: tuple[str, ...] | None = None
    version: str | None = None


Frame = float | Opinion
Scores = dict[str, Frame | list[Frame]]


class Login(Struct, forbid_unknown_fields=True, gc=False):
    attempt: str
    claim: str
    scores: Scores
    unique: bool = False  # the attempt id is random, and was made for this login

    @property
    def frames(self) -> int:
        return sum(len(own) if isinstance(own, list) else 1 for own in self.scores.values())

    @property
    def most_rows(self) -> int:
        return self.frames + MAX_EXPERTS


class Verify(Struct, forbid_unknown_fields=True, gc=False):
    verify: Annotated[list[Login], Meta(max_length=MAX_LOGINS_IN_A_MESSAGE)]
    sender: str
    seq: Seq
    time: float
    tag: int | None = None
    protocol: Literal[1] | None = None


def rows_of(login: Login, time: float, policy: Policy, key: Key | None) -> list[Single]:
    """All are captured at one moment, so they are one person's, and every expert has ended.

    A look may decide before the last row. So the matchers come after whatever can veto them, and
    take turns as they do live. Those of a second step lead, so that nobody is asked for what they
    have given.
    """
    ranked: list[tuple[int, bool, int, Single]] = []
    for expert, given in login.scores.items():
        frames = given if isinstance(given, list) else [given]
        for turn, frame in enumerate(frames, 1):
            row = Single(expert, login.attempt, claim=login.claim, time=time)
            row.end = turn == len(frames)
            if isinstance(frame, Opinion):
                for field in frame.__struct_fields__:
                    setattr(row, field, getattr(frame, field))
            else:
                row.score = frame
            is_first_step = expert_of(row, policy) not in policy.second_step
            ranked.append((turn if is_matcher(row, policy) else 0, is_first_step, len(ranked), row))
    rows = [row for *_, row in sorted(ranked)]
    heard = {expert_of(row, policy) for row in rows}
    return rows + list(_excuses(login.attempt, time, heard, policy, key))


def expert_of(row: Single, policy: Policy) -> str:
    """Its name in the policy. See policy/versioned.py."""
    if row.version is not None and (versioned := f"{row.expert}@{row.version}") in policy.experts:
        return versioned
    return row.expert


def is_matcher(row: Single, policy: Policy) -> bool:
    expert = policy.experts.get(expert_of(row, policy))
    return expert is not None and expert.role == "matcher"


def _excuses(
    attempt: str, time: float, heard: set[str], policy: Policy, key: Key | None
) -> Iterator[Single]:
    """A lone `end` for each expert that would be waited for. A key excuses only its own."""
    for name, is_awaited in zip(policy.names, policy.ends_awaited.tolist(), strict=True):
        if name in heard or not is_awaited:
            continue
        sent_as, _, version = name.partition("@")
        if key is None or sent_as in key.experts:
            wanted = version or policy.experts[name].version
            yield Single(sent_as, attempt, end=True, time=time, version=wanted)
