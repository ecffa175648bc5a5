"""Follows a daemon's decisions, and hands them to outlets.

They go in two lines, each with a reader of its own, so that an accept waits behind nothing.

Accepts are never sent late or twice. One can be lost, and then a door stays shut.

- Nothing is queued here. While an outlet is down, decisions wait in the daemon's store.
- The reader saves its cursor before it hands over an accept, so no restart repeats one.
- An outlet asks whether an accept still holds at the last moment before it writes it, and writes
  it once, whatever comes of that.

Other decisions are sent in order however late, and may be repeated, since one of them can be what
ends a session. For the same reason, none overtakes an accept. `strangers` holds back some, and
the saved place stays behind those, so that a restart loses none.
"""

import json
import logging
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import NoReturn, Protocol

from fusiond.bridges.standing import OpenReader, cursor_before, holds, position_in
from fusiond.bridges.strangers import Strangers
from fusiond.limits import MAX_ACCEPTS_UNDER_WAY
from fusiond_client import Decision, Reader, RefusedError, UnreachableError, systemd
from fusiond_client.cursor_file import CursorFile
from fusiond_client.doors import door_of
from fusiond_client.wire import Code

log = logging.getLogger("fusiond")
_TURN_SECONDS = 0.5
_PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class Message:
    """A decision on its way out."""

    decision: Decision
    door: str
    open_reader: OpenReader

    @property
    def is_accept(self) -> bool:
        return self.decision.decided == "accept"

    def is_void(self) -> bool:
        """Whether it is an accept that no longer holds. That is logged, and it must not be sent."""
        return self.is_accept and not holds(self.decision, self.open_reader)

    def json(self) -> bytes:
        return message_json(self.decision, self.door)


def message_json(decision: Decision, door: str) -> bytes:
    """`event_type` is the name under which Home Assistant looks for the outcome."""
    record = decision.record
    return json.dumps(record | {"door": door, "event_type": record["outcome"]}).encode()


class Outlet(Protocol):
    """The two lines call it at the same time."""

    # Whether `send_accept` may be called again while it is under way.
    takes_several_accepts: bool

    def tend_accepts(self) -> None:
        """Look after the accepts' connection. Returns when there is a point in sending."""

    def send_accept(self, message: Message) -> None:
        """Returns when it is delivered, or given up."""

    def tend(self, daemon_answers: bool, message: Message | None) -> None:
        """The same for the other line, which has just read this, accept or not."""

    def send(self, message: Message) -> None: ...


class _AcceptsSent:
    """How far the accepts' line has got, by position."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._passed = 0
        self._under_way: set[int] = set()

    def begin(self, accept: Decision) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._under_way) < MAX_ACCEPTS_UNDER_WAY)
            self._under_way.add(position_in(accept.cursor))

    def finish(self, accept: Decision) -> None:
        with self._changed:
            self._under_way.discard(position_in(accept.cursor))
            self._changed.notify_all()

    def reach(self, cursor: str | None) -> None:
        with self._changed:
            self._passed = position_in(cursor)
            self._changed.notify_all()

    def wait_for(self, accept: Decision) -> None:
        """Until it has been dealt with, or has expired and so never will be sent."""
        position = position_in(accept.cursor)
        with self._changed:
            self._changed.wait_for(
                lambda: position <= self._passed and position not in self._under_way,
                accept.seconds_left,
            )


class Relay:
    """`doors` are those known by name."""

    def __init__(
        self, open_reader: OpenReader, doors: Collection[str], outlet: Outlet, strangers: Strangers
    ) -> None:
        self._strangers = strangers
        self._open_reader = open_reader
        self._doors = doors
        self._outlet = outlet
        self._accepts = _AcceptsSent()
        self._failures: SimpleQueue[Exception] = SimpleQueue()

    def run(self, folder: Path) -> NoReturn:
        accepts_place = folder / "cursor"
        others_place = folder / "others.cursor"
        if accepts_place.exists() and not others_place.exists():
            shutil.copyfile(accepts_place, others_place)
        self._start(lambda: self._follow(self._send_accepts, accepts_place))
        self._start(lambda: self._follow(self._send_others, others_place))
        raise self._failures.get()

    def _start(self, work: Callable[[], None]) -> None:
        """In a thread whose failure ends the bridge."""

        def watched() -> None:
            try:
                work()
            except Exception as error:
                self._failures.put(error)

        threading.Thread(target=watched, daemon=True).start()

    def _follow(self, send: Callable[[Path], None], place: Path) -> None:
        while True:
            try:
                send(place)
            except RefusedError as error:
                if error.code != Code.BAD_CURSOR:
                    raise
                log.warning("reading from now on, since %s", error.message)
                place.unlink(missing_ok=True)

    def _message(self, decision: Decision) -> Message:
        door = door_of(decision.attempt, decision.policy_prefix, self._doors)
        return Message(decision, door, self._open_reader)

    def _send_accepts(self, place: Path) -> None:
        with self._open_reader(cursor_file=place) as reader:
            while True:
                self._outlet.tend_accepts()
                try:
                    decisions = reader.read(_TURN_SECONDS)
                except UnreachableError:
                    time.sleep(_TURN_SECONDS)
                    continue
                for decision in decisions:
                    if decision.decided == "accept":
                        self._dispatch(self._message(decision))
                self._accepts.reach(reader.cursor)

    def _dispatch(self, accept: Message) -> None:
        def send() -> None:
            self._outlet.send_accept(accept)
            self._accepts.finish(accept.decision)

        self._accepts.begin(accept.decision)
        if self._outlet.takes_several_accepts:
            self._start(send)
        else:
            send()

    def _send_others(self, place: Path) -> None:
        saved = CursorFile(place)
        strangers = self._strangers
        with self._open_reader(cursor=saved.cursor, observer=True) as reader:
            for decision, daemon_answers in _turns(reader):
                self._outlet.tend(daemon_answers, None)
                reports = (
                    strangers.when_caught_up() if decision is None else strangers.add(decision)
                )
                for message in map(self._message, reports):
                    self._outlet.tend(daemon_answers, message)
                    if message.is_accept:
                        self._accepts.wait_for(message.decision)
                    else:
                        self._outlet.send(message)
                held = strangers.oldest_held
                saved.advance(reader.cursor if held is None else cursor_before(held))


def _turns(reader: Reader) -> Iterator[tuple[Decision | None, bool]]:
    """For ever: the next decision if one comes soon, and whether the daemon answers."""
    answered = False
    patient_until = 0.0
    while True:
        systemd.alive()
        try:
            decisions = reader.read(_TURN_SECONDS, most=1)
            # After an outage of the other side, the daemon has not been asked for a while.
            catching_up = bool(decisions) or time.monotonic() < patient_until
            answers = reader.connected or (answered and catching_up)
        except UnreachableError as error:
            log.warning("%s", error)
            decisions = []
            answers = False
            time.sleep(_TURN_SECONDS)
        if answers and not answered:
            log.info("the daemon answers")
        elif answered and not answers:
            log.warning("the daemon has stopped answering")
        answered = answers
        turned_away = time.monotonic()
        yield next(iter(decisions), None), answers
        if time.monotonic() - turned_away > _TURN_SECONDS:
            patient_until = time.monotonic() + _PATIENCE_SECONDS
