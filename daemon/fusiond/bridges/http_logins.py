"""The HTTP bridge's operations on logins. Their types' docstrings go into its description."""

import msgspec
from msgspec import Struct

from fusiond.bridges.http_api import Operation
from fusiond.bridges.relay import message_json
from fusiond.columns.records import ExpertRecord, Record
from fusiond.server.protocol.logins import Scores
from fusiond_client import AsyncVerifier


class Login(Struct, forbid_unknown_fields=True):
    """Scores by expert. After `step_up`, give that answer's `attempt` and the scores it `needs`."""

    claim: str | int
    scores: Scores
    attempt: str | None = None


class Decision(Record):
    """Let the person in only if `outcome` is `accept`."""

    experts: dict[str, ExpertRecord]
    decided: str
    door: str
    event_type: str


class Confirmation(Struct, forbid_unknown_fields=True):
    """With `attempt`, that sliding session starts as accepted."""

    claim: str | int
    attempt: str | None = None


class Confirmed(Struct):
    confirmed: bool


def login_operations(verifier: AsyncVerifier, timeout: float) -> list[Operation]:
    async def verify(body: Login) -> bytes:
        scores = msgspec.to_builtins(body.scores)
        decision = await verifier.verify(body.claim, scores, attempt=body.attempt, timeout=timeout)
        return message_json(decision, decision.door)

    async def confirm(body: Confirmation) -> bytes:
        await verifier.confirm(body.claim, attempt=body.attempt, timeout=timeout)
        return msgspec.json.encode(Confirmed(confirmed=True))

    confirming = "Clear the lockout of somebody who was verified some other way"
    return [
        Operation("/v1/verify", "Judge a login", Login, Decision, verify),
        Operation("/v1/confirm", confirming, Confirmation, Confirmed, confirm),
    ]
