"""Sorts a round's rows by the policy that each one's attempt runs under, and then by time."""

from collections.abc import Iterator

import numpy as np

from fusiond.columns.arrays import (
    Floats,
    Ints,
    grouping_order,
    microseconds,
    objects,
    ranks_within,
    starts_of,
)
from fusiond.columns.batch import Coded
from fusiond.policy.routes import UNROUTED, Route, Routes
from fusiond.server.intake.assembly import Received


def by_route(routes: Routes, received: Received) -> Iterator[tuple[Route | None, Ints, Received]]:
    """Each route that has rows, their places, and the rows themselves. None is for no policy."""
    everything = np.arange(len(received.batch))
    if routes.only_default:
        yield routes[0], everything, received
        return
    attempt = received.batch.attempt
    of_attempt = routes.numbers(attempt.names)
    first = int(of_attempt[0])
    if (of_attempt == first).all():
        yield _route(routes, first), everything, received
        return
    group = (of_attempt - UNROUTED).take(attempt.codes)
    order = grouping_order(group, len(routes) + 1)
    sizes = np.bincount(group)
    starts = starts_of(sizes)
    # Each attempt has one route, so they can all be numbered afresh within it in one pass.
    code_in_route = ranks_within(of_attempt - UNROUTED, len(routes) + 1).astype(np.int32)
    names = objects(attempt.names)
    for present in sizes.nonzero()[0].tolist():
        number = present + UNROUTED
        places = order[starts[present] : starts[present] + sizes[present]]
        codes = code_in_route.take(attempt.codes.take(places))
        own = Coded(names[of_attempt == number].tolist(), codes)
        yield _route(routes, number), places, received.part(places, own)


def _route(routes: Routes, number: int) -> Route | None:
    return None if number == UNROUTED else routes[number]


def in_capture_order(ages: Floats, connections: Ints) -> Ints:
    """The order that merges the connections' rows by when they were captured.

    ZeroMQ takes from each connection in turn, so rows that queued come interleaved, and the engine
    goes by their order. Each connection's own order stays: a row never overtakes an earlier one.
    """
    # A row with no age was captured as it arrived.
    captured = -microseconds(np.fmax(ages, 0.0, dtype=float))
    # Lifting each connection above the last lets one running maximum serve them all.
    lift = connections.astype(np.int64) * (1 - captured.min())
    grouped = connections.argsort(kind="stable")
    latest_so_far = np.empty_like(captured)
    latest_so_far[grouped] = np.maximum.accumulate((captured + lift)[grouped])
    order: Ints = (latest_so_far - lift).argsort(kind="stable")
    return order
