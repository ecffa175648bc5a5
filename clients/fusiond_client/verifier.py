"""A login in one call: what a web backend uses. docs/login.md is the guide."""

import os
import secrets
from collections.abc import Coroutine, Mapping
from functools import partial
from typing import Any, Self

import msgpack

from fusiond_client import values
from fusiond_client.conversation import (
    Conversation,
    MustBeAwaited,
    deadline_in,
    run,
    run_async,
)
from fusiond_client.decision import Decision
from fusiond_client.errors import InvalidValueError, RefusedError
from fusiond_client.link import Address, Credentials, Endpoints, Link, Message
from fusiond_client.login_desk import Login, LoginDesk
from fusiond_client.wire import MAX_ID_BYTES, MAX_LOGIN_BYTES, MAX_LOGIN_FRAMES, Code

Scores = Mapping[str, Any]

_NUMBER_FIELDS = ("score", "density", "quality", "variance")
_OPINION_FIELDS = (*_NUMBER_FIELDS, "posterior", "classes", "version")


class _Verifier:
    """What the blocking and the asyncio verifier share: all but the waiting."""

    def __init__(
        self, endpoint: Endpoints = None, *, prefix: str = "", credentials: Credentials = None
    ) -> None:
        """Every attempt id starts with `prefix`, which so picks the policy."""
        self._connect = partial(Link, Address.of(endpoint, credentials))
        self._prefix = values.text("prefix", prefix)
        # By process, so that a server may make its verifier before it forks its workers.
        self._desks = {os.getpid(): LoginDesk(self._connect)}

    @property
    def _desk(self) -> LoginDesk:
        process = os.getpid()
        return self._desks.get(process) or self._desks.setdefault(process, LoginDesk(self._connect))

    def _about(self, claim: values.Id, attempt: values.Id | None) -> Message:
        name = secrets.token_hex(12) if attempt is None else _checked_id("attempt", attempt)
        if attempt is None or not name.startswith(self._prefix):
            name = _checked_id("attempt", self._prefix + name)
        return {"attempt": name, "claim": _checked_id("claim", claim)}

    def _verify(
        self, claim: values.Id, scores: Scores, attempt: values.Id | None, timeout: float | None
    ) -> Conversation[Decision]:
        if not hasattr(scores, "items"):
            raise InvalidValueError('scores must be a mapping, such as {"face": 0.93}')
        by_expert = {values.text("an expert", name): _frames(own) for name, own in scores.items()}
        frames = sum(len(own) if type(own) is list else 1 for own in by_expert.values())
        fields = self._about(claim, attempt)
        fields["scores"] = dict(sorted(by_expert.items()))  # so that a retry is packed alike
        fields["unique"] = attempt is None
        try:
            packed = msgpack.packb(fields)
        except UnicodeEncodeError:
            raise InvalidValueError("a name in scores is not valid Unicode") from None
        if frames > MAX_LOGIN_FRAMES or len(packed) > MAX_LOGIN_BYTES:
            most = f"{MAX_LOGIN_FRAMES} frames and {MAX_LOGIN_BYTES} bytes"
            raise RefusedError(Code.TOO_LARGE, f"a login may have {most}")
        return self._desk.verify(Login(fields["attempt"], packed, frames), deadline_in(timeout))

    def _confirm(
        self, claim: values.Id, attempt: values.Id | None, timeout: float | None
    ) -> Conversation[None]:
        fields = self._about(claim, attempt) | {"session": attempt is not None}
        return self._desk.confirm(fields, deadline_in(timeout))


class Verifier(_Verifier):
    """Judges logins. Any number of threads may share one, and its one connection.

    ::

        with Verifier() as verifier:
            if verifier.verify("ann", {"face": 0.93, "voice": 0.71}).accepted:
                let_in("ann")
    """

    def verify(
        self,
        claim: values.Id,
        scores: Scores,
        *,
        attempt: values.Id | None = None,
        timeout: float | None = 10.0,
    ) -> Decision:
        """The decision on whether these scores, by expert, are of the person claimed.

        Each is a number, an opinion such as `{"score": 0.9, "quality": 0.4}`, or a list of frames.
        After a `step_up`, call again with that decision's `attempt` and the experts that it
        `needs`. An attempt id of your own serves one login, and makes it safe to retry.

        Raises RefusedError for a bad value, and UnreachableError if no decision comes in time.
        """
        return run(self._verify(claim, scores, attempt, timeout))

    def confirm(
        self, claim: values.Id, *, attempt: values.Id | None = None, timeout: float | None = 10.0
    ) -> None:
        """Say that this person was verified some other way, which clears their lockout.

        Give `attempt` only to start that sliding session as accepted. It gets the prefix too.
        """
        run(self._confirm(claim, attempt, timeout))

    def close(self) -> None:
        self._desk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncVerifier(_Verifier):
    """`Verifier` for the tasks of one asyncio loop."""

    def verify(
        self,
        claim: values.Id,
        scores: Scores,
        *,
        attempt: values.Id | None = None,
        timeout: float | None = 10.0,
    ) -> Coroutine[Any, Any, Decision]:
        """See `Verifier.verify`."""
        return MustBeAwaited(self._decision_on(claim, scores, attempt, timeout), "verifier.verify")

    async def _decision_on(
        self, claim: values.Id, scores: Scores, attempt: values.Id | None, timeout: float | None
    ) -> Decision:
        return await run_async(self._verify(claim, scores, attempt, timeout))

    async def confirm(
        self, claim: values.Id, *, attempt: values.Id | None = None, timeout: float | None = 10.0
    ) -> None:
        """See `Verifier.confirm`."""
        await run_async(self._confirm(claim, attempt, timeout))

    async def close(self) -> None:
        self._desk.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _checked_id(name: str, value: values.Id) -> str:
    text = values.text(name, value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidValueError(f"{name} is not valid Unicode") from None
    if not 0 < size <= MAX_ID_BYTES:
        raise RefusedError(Code.BAD_VALUE, f"{name} must have from 1 to {MAX_ID_BYTES} bytes")
    return text


def _frames(given: object) -> object:
    """One expert's part of a login, as it goes on the wire."""
    if type(given) is float:
        return given
    frames = None if isinstance(given, Mapping) else values.listed("a score", given)
    return _frame(given) if frames is None else list(map(_frame, frames))


def _frame(given: object) -> float | Message:
    if not isinstance(given, Mapping):
        return values.number("a score", given)
    if not given.keys() <= set(_OPINION_FIELDS):
        raise InvalidValueError(f"an opinion may have only {', '.join(_OPINION_FIELDS)}")
    fields = {name: value for name, value in given.items() if value is not None}
    opinion: Message = {n: values.number(n, fields[n]) for n in _NUMBER_FIELDS if n in fields}
    if "posterior" in fields:
        named = values.posterior(fields["posterior"], fields.get("classes"))
        opinion["posterior"], opinion["classes"] = named
    if "version" in fields:
        opinion["version"] = values.text("version", fields["version"])
    return opinion
