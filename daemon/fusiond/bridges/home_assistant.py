"""What Home Assistant is told of each door: its entities, who was last seen, and its sensors."""

import json
import time
from collections.abc import Callable
from typing import Any

from fusiond.bridges.broker import Connection
from fusiond.bridges.doors import Doors
from fusiond.bridges.relay import Message
from fusiond.bridges.topics import ONLINE, Topics
from fusiond.errors import InputError
from fusiond_client import Decision, FusiondError

_SENSOR_CHECK_SECONDS = 3.0

AskDaemon = Callable[[dict[str, Any]], dict[str, Any]]
"""`request`, for the bridge's daemon."""


class HomeAssistant:
    def __init__(self, topics: Topics, doors: Doors, ask: AskDaemon) -> None:
        self._topics = topics
        self._doors = doors
        self._ask = ask
        self._next_sensor_check = 0.0
        # All are by door.
        self._last_seen: dict[str, Decision] = {}
        self._silent: dict[str, list[str]] = {}
        self._unannounced: dict[str, None] = {}
        self._changed: dict[str, None] = {}

    def note(self, message: Message) -> None:
        door = message.door
        if self._doors.learn(door):
            self._unannounced[door] = None
        decision = message.decision
        if door not in self._doors or decision.decided == "undecided":
            return
        before = self._last_seen.get(door)
        if before is None or _sighting(before) != _sighting(decision):
            self._last_seen[door] = decision
            self._changed[door] = None

    def check_sensors(self) -> None:
        if time.monotonic() < self._next_sensor_check:
            return
        self._next_sensor_check = time.monotonic() + _SENSOR_CHECK_SECONDS
        try:
            silent = self._ask({"silent": list(self._doors)})["silent"]
        except FusiondError:
            silent = {}
        for door in self._doors:
            if silent.get(door) != self._silent.get(door):
                self._changed[door] = None
        self._silent = silent

    def tell(self, connection: Connection, is_new: bool) -> None:
        """Whatever has changed, or everything if the broker or Home Assistant has restarted."""
        if is_new:
            connection.subscribe(self._topics.home_assistant_status)
        if ONLINE.encode() in connection.receive(0) or is_new:
            self._unannounced = dict.fromkeys(self._doors)
        for door in self._unannounced:
            for topic, settings in self._topics.announcements(door).items():
                connection.publish(topic, settings, retain=True)
        for door in self._unannounced | self._changed:
            self._tell_state(connection, door)
        self._unannounced.clear()
        self._changed.clear()

    def _tell_state(self, connection: Connection, door: str) -> None:
        silent = self._silent.get(door)
        sensors = {"alive": None if silent is None else not silent, "silent": silent or []}
        connection.publish(self._topics.sensors(door), json.dumps(sensors), retain=True)
        if door in self._last_seen:
            decision = self._last_seen[door]
            # Not retained: a name on the broker would be beyond the reach of `forget`.
            seen = {"person": _person(decision), "time": decision.time}
            connection.publish(self._topics.last_seen(door), json.dumps(seen))


def _person(decision: Decision) -> str | None:
    """A rejected decision's winner is merely the nearest, and its claim may be a lie."""
    return decision.claim or decision.winner if decision.decided == "accept" else None


def _sighting(decision: Decision) -> tuple[object, ...]:
    return decision.attempt, decision.visit, decision.decided, _person(decision)


def remove_door(connection: Connection, topics: Topics, door: str) -> None:
    """An empty message clears the retained one, and Home Assistant then deletes the entity."""
    for topic in (*topics.announcements(door), topics.sensors(door)):
        if not connection.publish(topic, b"", retain=True):
            raise InputError(f"the broker would not clear {topic}")
