"""Turns each person whom Frigate follows into one candidate list.

Frigate follows a person as a *track*. At each look at their face it publishes its verdict so far:
the best name, and that name's average score. A look that matches nobody leaves the average as it
was, so a later message is no proof that the same person is still there. Hence:

- The first verdict that passes is sent at once, and nothing more is sent for that track.
- One that does not pass is no verdict yet. An empty list is sent when Frigate has finished looking.
- A track counts only if it has been heard from its start. Otherwise its verdict may be an old one,
  or one that an earlier process has sent already.
"""

import logging
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from fusiond.bridges.broker import Broker, abandon, connect
from fusiond.limits import MAX_FRIGATE_MESSAGE_BYTES, MAX_FRIGATE_TRACKS
from fusiond_client import Expert, FusiondError
from fusiond_client.labels import means_nobody

log = logging.getLogger("fusiond")
_TURN_SECONDS = 0.5
_MOST_AHEAD_SECONDS = 1.0
_MOST_BEHIND_SECONDS = 60.0
_MOST_LOOKS = 12  # Frigate's own limit, for a person whom it has not named
_QUIET_SECONDS = 60.0  # with no look for this long, a track's end is not waited for
_START_IN_ID = re.compile(r"\d{10}(\.\d+)?(?=-)")

_Name = Annotated[str, Meta(min_length=1, max_length=120)]


class _Update(msgspec.Struct):
    """Descriptions, number plates and a track's other events come on the same topics."""

    type: str


class _Face(msgspec.Struct):
    id: _Name
    camera: _Name
    name: _Name | None
    score: Annotated[float, Meta(ge=0, le=1 + 1e-9)]  # an average of ones can round upward
    timestamp: float


class _Object(msgspec.Struct):
    id: _Name


class _End(msgspec.Struct):
    after: _Object


@dataclass(frozen=True)
class Sighting:
    attempt: str
    candidates: dict[str, float]  # empty for nobody
    time: float


@dataclass(slots=True)
class _Track:
    attempt: str
    last_look: float = -math.inf
    looks: int = 0
    can_be_named: bool = True


class Tracks:
    """`attempts` gives some cameras a fixed attempt. Each other person's is CAMERA/ID."""

    def __init__(
        self, attempts: Mapping[str, str], threshold: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._attempts = attempts
        self._threshold = threshold
        self._clock = clock
        self._tracks: OrderedDict[str, _Track] = OrderedDict()  # the longest unseen first
        self._unreported: OrderedDict[str, _Track] = OrderedDict()  # in the same order
        self._heard_from = math.inf

    def begin_hearing(self) -> None:
        """Whatever was published until now has been missed."""
        self._heard_from = self._clock() + _MOST_AHEAD_SECONDS
        for track_id in self._tracks:
            self._close(track_id)

    def hear(self, payload: bytes) -> Sighting | None:
        message = _decoded(payload)
        if isinstance(message, _Face):
            return self._look(message)
        if isinstance(message, _End) and message.after.id in self._tracks:
            self._tracks[message.after.id].can_be_named = False
            return self._nobody(message.after.id)
        return None

    def gone_quiet(self) -> Iterator[Sighting]:
        """In case a track's end is never heard."""
        while self._unreported:
            track_id, track = next(iter(self._unreported.items()))
            if self._clock() - track.last_look < _QUIET_SECONDS:
                return
            yield from filter(None, [self._nobody(track_id)])

    def _look(self, face: _Face) -> Sighting | None:
        track = self._tracks.get(face.id) or self._new_track(face)
        if not self._is_timely(face):
            self._close(face.id)
        if not track.can_be_named or face.timestamp <= track.last_look:
            return None
        track.last_look = face.timestamp
        track.looks += 1
        self._tracks.move_to_end(face.id)
        if face.id in self._unreported:
            self._unreported.move_to_end(face.id)
        if face.name is not None and not means_nobody(face.name) and face.score >= self._threshold:
            self._close(face.id)
            return Sighting(track.attempt, {face.name: min(face.score, 1.0)}, face.timestamp)
        return self._nobody(face.id) if track.looks >= _MOST_LOOKS else None

    def _close(self, track_id: str) -> None:
        self._tracks[track_id].can_be_named = False
        self._unreported.pop(track_id, None)

    def _nobody(self, track_id: str) -> Sighting | None:
        track = self._unreported.pop(track_id, None)
        return None if track is None else Sighting(track.attempt, {}, self._clock())

    def _new_track(self, face: _Face) -> _Track:
        track = _Track(self._attempts.get(face.camera, f"{face.camera}/{face.id}"))
        start = _START_IN_ID.match(face.id)
        track.can_be_named = self._heard_from < (float(start[0]) if start else face.timestamp)
        self._tracks[face.id] = track
        if track.can_be_named:
            self._unreported[face.id] = track
        if len(self._tracks) > MAX_FRIGATE_TRACKS:
            # With its id gone, only the time can keep its messages out.
            track_id, forgotten = self._tracks.popitem(last=False)
            self._unreported.pop(track_id, None)
            self._heard_from = max(self._heard_from, forgotten.last_look)
        return track

    def _is_timely(self, face: _Face) -> bool:
        ahead = face.timestamp - self._clock()
        if -_MOST_BEHIND_SECONDS <= ahead <= _MOST_AHEAD_SECONDS:
            return True
        log.warning("a face message is %+.1f s from now, and is left out: check the clocks", ahead)
        return False


def sightings(broker: Broker, topic: str, tracks: Tracks) -> Iterator[Sighting]:
    """For ever, through outages of the broker. `topic` is the start of Frigate's topics."""
    while True:
        connection = connect(broker)
        try:
            connection.subscribe(f"{topic}/tracked_object_update")
            connection.subscribe(f"{topic}/events")
            tracks.begin_hearing()
            log.info("listening to Frigate")
            while True:
                yield from filter(None, map(tracks.hear, connection.receive(_TURN_SECONDS)))
                yield from tracks.gone_quiet()
        except OSError as error:
            abandon(connection, broker, error)
        finally:
            connection.close()


def forward(seen: Iterator[Sighting], expert: Expert, gallery: int) -> None:
    for sighting in seen:
        try:
            expert.publish(
                sighting.attempt,
                candidates=sighting.candidates,
                gallery=gallery,
                time=min(sighting.time, time.time()),
                end=True,
            )
        except FusiondError as error:
            log_refusal(error)


def log_refusal(error: FusiondError) -> None:
    log.warning("a face was not taken: %s", error)


def _decoded(payload: bytes) -> _Face | _End | None:
    if len(payload) > MAX_FRIGATE_MESSAGE_BYTES:
        log.warning("a message of over %d bytes is left out", MAX_FRIGATE_MESSAGE_BYTES)
        return None
    try:
        kind = msgspec.json.decode(payload, type=_Update).type
        if kind == "face":
            return msgspec.json.decode(payload, type=_Face)
        if kind == "end":
            return msgspec.json.decode(payload, type=_End)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        log.warning("a message from Frigate is left out: %s", error)
    return None
