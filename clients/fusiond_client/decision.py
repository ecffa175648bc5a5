"""A decision as a reader gets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from fusiond_client.clock import local_now
from fusiond_client.doors import door_of

Outcome = Literal["accept", "reject", "undecided"]


class ExpertSummary(NamedTuple):
    """One expert's part in a decision."""

    count: int  # type: ignore[assignment]
    gated: int
    pooled: float | None


@dataclass(frozen=True, slots=True)
class Decision:
    """The fields of docs/protocol.md. `decided` is the outcome as it was issued.

    Act on `accepted`, which is worked out when you ask, on a clock that never steps::

        if decision.accepted:
            open_the_door(decision.claim or decision.winner)
    """

    id: int
    time: float
    expires: float = field(compare=False)  # it moves back with the daemon's clock
    attempt: str
    claim: str | None
    reason: str
    winner: str | None
    score: float | None
    llr: float | None
    threshold: float | None
    observations: int
    policy: str
    decided: Outcome
    _fields: dict[str, Any] = field(repr=False, compare=False)  # as they came over the wire
    _valid_until: float = field(repr=False, compare=False)  # by `local_now`
    policy_prefix: str = field(default="", repr=False, compare=False)  # empty for the default one
    cursor: str = field(default="", repr=False, compare=False)  # just after it, if it was followed

    @classmethod
    def of(
        cls,
        fields: dict[str, Any],
        valid_until: float,
        prefixes: Mapping[str, str] | None = None,
        cursor: str = "",
    ) -> Self:
        return cls(
            id=fields["id"],
            time=fields["time"],
            expires=fields["expires"],
            attempt=fields["attempt"],
            claim=fields["claim"],
            reason=fields["reason"],
            winner=fields["winner"],
            score=fields["score"],
            llr=fields["llr"],
            threshold=fields["threshold"],
            observations=fields["observations"],
            policy=fields["policy"],
            decided=fields["outcome"],
            _fields=fields,
            _valid_until=valid_until,
            policy_prefix=(prefixes or {}).get(fields.get("policy_name", ""), ""),
            cursor=cursor,
        )

    @property
    def door(self) -> str:
        return door_of(self.attempt, self.policy_prefix)

    @property
    def seconds_left(self) -> float:
        """For how much longer this may be acted on: 0 once it has expired."""
        return max(self._valid_until - local_now(), 0.0)

    @property
    def outcome(self) -> Outcome | Literal["expired"]:
        """An accept turns into "expired" when its time is up, even while it is being held."""
        if self.decided == "accept" and not self.seconds_left:
            return "expired"
        return self.decided

    @property
    def accepted(self) -> bool:
        """Whether to let this person in, now."""
        return self.outcome == "accept"

    def __bool__(self) -> bool:
        """So that `if reader.wait_for(attempt)` cannot open a door on a reject."""
        return self.accepted

    @property
    def record(self) -> dict[str, Any]:
        """Every field, ready for JSON, with `outcome` as it stands now."""
        return self._fields | {"outcome": self.outcome, "decided": self.decided}

    @property
    def policy_name(self) -> str:
        """NAME, if it was decided under `[policies.NAME]`."""
        name: str = self._fields.get("policy_name", "default")
        return name

    @property
    def visit(self) -> int | None:
        """The same for all of an attempt's decisions on one person's stay, if it has visits."""
        visit: int | None = self._fields.get("visit")
        return visit

    @property
    def needs(self) -> tuple[str, ...]:
        """With the reason "step_up": the experts to send next, under the same attempt and claim."""
        return tuple(self._fields.get("needs", ()))

    @property
    def experts(self) -> dict[str, ExpertSummary]:
        return {
            name: ExpertSummary(expert["count"], expert["gated"], expert["pooled"])
            for name, expert in self._fields["experts"].items()
        }
