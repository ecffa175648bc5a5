"""Follows a daemon's decisions, and hands them one at a time to an outlet.

No accept is sent late or twice, because:

- Nothing is queued here. While an outlet is down, decisions wait in the daemon's store.
- The reader saves its cursor before it hands over an accept, so no restart repeats one.
- An outlet asks whether an accept still holds at the last moment before it writes it, and writes
  it once, whatever comes of that. `standing` says how a lock reaches an accept that is waiting.

An accept can be lost, and then a door stays shut. Other decisions are sent however late, and may be
repeated, since one of them can be what ends a session.
"""

import json
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

from fusiond.bridges.standing import Standing
from fusiond_client import Decision, Reader, RefusedError, UnreachableError, systemd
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
    cursor_before: str | None
    standing: Standing

    @property
    def is_accept(self) -> bool:
        return self.decision.decided == "accept"

    def is_void(self) -> bool:
        """Whether it is an accept that no longer holds. That is logged, and it must not be sent."""
        return self.is_accept and not self.standing.holds(self.decision, self.cursor_before)

    def json(self) -> bytes:
        """`event_type` is the name under which Home Assistant looks for the outcome."""
        record = self.decision.record
        return json.dumps(record | {"door": self.door, "event_type": record["outcome"]}).encode()


class Outlet(Protocol):
    def tend(self, daemon_answers: bool) -> None:
        """Look after the connection. Returns when there is a point in sending."""

    def send(self, message: Message) -> None:
        """Returns when it is delivered, or given up."""


def relay(
    open_reader: Callable[..., Reader], cursor_file: Path, doors: Collection[str], outlet: Outlet
) -> NoReturn:
    """`open_reader` is `Reader` for one daemon and prefix. `doors` are those known by name."""
    while True:
        try:
            with open_reader(cursor_file=cursor_file) as reader:
                _follow(reader, Standing(open_reader), doors, outlet)
        except RefusedError as error:
            if error.code != Code.BAD_CURSOR:
                raise
            log.warning("reading from now on, since %s", error.message)
            cursor_file.unlink(missing_ok=True)


def _follow(reader: Reader, standing: Standing, doors: Collection[str], outlet: Outlet) -> NoReturn:
    answered = False
    patient_until = 0.0
    while True:
        systemd.alive()
        cursor_before = reader.cursor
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
        outlet.tend(answers)
        for decision in decisions:
            door = door_of(decision.attempt, decision.policy_prefix, doors)
            outlet.send(Message(decision, door, cursor_before, standing))
        if time.monotonic() - turned_away > _TURN_SECONDS:
            patient_until = time.monotonic() + _PATIENCE_SECONDS
