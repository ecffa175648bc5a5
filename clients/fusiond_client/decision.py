"""A decision as a reader gets it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

from fusiond_client.clock import local_now

Outcome = Literal["accept", "reject", "undecided"]


class ExpertSummary(NamedTuple):
    count: int  # type: ignore[assignment]
    gated: int
    pooled: float | None


@dataclass(frozen=True, slots=True)
class Decision:
    """The fields of docs/protocol.md. `decided` is the outcome as it was issued."""

    id: int
    time: float
    expires: float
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
    record: dict[str, Any] = field(repr=False, compare=False)  # as it came over the wire
    _valid_until: float = field(repr=False, compare=False)

    @classmethod
    def of(cls, record: dict[str, Any], clock_offset: float) -> Self:
        values: list[Any] = [*map(record.get, _COPIED), record["outcome"], record]
        values.append(record["expires"] - clock_offset)
        return cls(*values)

    @property
    def outcome(self) -> Outcome | Literal["expired"]:
        """An accept turns into "expired" when its time is up, even while it is being held."""
        return (
            "expired"
            if self.decided == "accept" and local_now() >= self._valid_until
            else self.decided
        )

    @property
    def accepted(self) -> bool:
        """Whether to let this person in, now."""
        return self.outcome == "accept"

    def __bool__(self) -> bool:
        """So that `if reader.wait_for(attempt)` cannot open a door on a reject."""
        return self.accepted

    @property
    def experts(self) -> dict[str, ExpertSummary]:
        return {
            n: ExpertSummary(e["count"], e["gated"], e["pooled"])
            for n, e in self.record["experts"].items()
        }


_COPIED = [f.name for f in fields(Decision)][:-3]
