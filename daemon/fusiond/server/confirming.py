"""Takes a peer's word that a person was verified some other way, as by a password."""

import numpy as np

from fusiond.backend.interface import Backend, Committed, RoutedRows, Submission
from fusiond.backend.ledger import Event
from fusiond.columns.batch import Batch, Coded
from fusiond.keys import Key, covers
from fusiond.policy.routes import Route
from fusiond.server.protocol.messages import NO_POLICY, Confirm, Refusal
from fusiond.timeline.locks import lock_key
from fusiond_client.labels import means_nobody
from fusiond_client.wire import MAX_ID_BYTES, Code


def confirm(backend: Backend, request: Confirm, key: Key | None, by: str, wall: float) -> Committed:
    """Clear the lockout, and start a session if that is asked for. `key` is None if local."""
    route = _checked(backend, request, key, wall)
    parts = []
    if request.session:
        if limit := backend.congestion(key.id if key else ""):
            raise Refusal(Code.BUSY, limit)
        parts.append(_as_a_row(request, route, key))
    event = Event(wall, "confirm", by, request.claim)
    return backend.confirm(request.claim, Submission(parts, wall=wall), event)


def _checked(backend: Backend, request: Confirm, key: Key | None, wall: float) -> Route:
    if key and not covers(key.confirm, request.attempt):
        raise Refusal(Code.FORBIDDEN, "this key may not confirm under that attempt")
    if not 0 < len(request.attempt.encode()) <= MAX_ID_BYTES:
        raise Refusal(Code.BAD_VALUE, f"an attempt has from 1 to {MAX_ID_BYTES} bytes")
    if means_nobody(lock_key(request.claim)):
        raise Refusal(Code.BAD_VALUE, "that claim is a word for a stranger")
    route = backend.routes.route_of(request.attempt)
    if route is None:
        raise Refusal(Code.BAD_VALUE, NO_POLICY)
    if request.session and route.policy.window.kind != "sliding":
        message = f"no session can start at {request.attempt!r}: its window is not sliding"
        raise Refusal(Code.BAD_VALUE, message)
    # One that queued through an outage may be about somebody who has long gone.
    limit = route.policy.window.max_age_seconds
    if not abs(request.time - wall) <= limit:
        message = f"time is more than {limit:g} s from the daemon's, which is {wall:.3f}"
        raise Refusal(Code.STALE, message)
    if backend.is_locked(request.claim):
        raise Refusal(Code.FORBIDDEN, "that person is locked, which only `fusiond unlock` lifts")
    return route


def _as_a_row(request: Confirm, route: Route, key: Key | None) -> RoutedRows:
    """So it is stored, recovered, forgotten and voided with its key, as any other row is."""
    policy = route.policy
    batch = Batch(
        attempt=Coded.of([request.attempt]),
        expert=Coded.of([policy.names[int(policy.has_role["matcher"].argmax())]]),
        score=np.full(1, np.nan),
        claim=Coded.of([request.claim]),
        key=Coded.of([key.id]) if key else None,
        confirms=np.ones(1, bool),
    )
    return RoutedRows(
        route.name, batch, lambda: (Coded([], np.full(1, -1, np.int32)), np.zeros(1, np.int64))
    )
