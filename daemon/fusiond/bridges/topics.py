"""The names and messages by which doors appear on MQTT and in Home Assistant."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args
from urllib.parse import quote

from fusiond.errors import InputError
from fusiond.limits import MAX_DOOR_LEVELS
from fusiond_client.decision import Outcome

ONLINE = "online"
OFFLINE = "offline"
_ODD_CHARACTER = re.compile(r"[^\w./-]")


def checked_topic(topic: str) -> str:
    """One that the user gave."""
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", topic):
        raise InputError(f"the topic {topic!r} must be letters, digits, _ . and -, parted by /")
    return topic


def _escaped(door: str) -> str:
    """No two doors give the same text, since % is escaped too.

    >>> _escaped("site/lab"), _escaped("a+b#"), _escaped("/lab")
    ('site/lab', 'a%2Bb%23', '%2Flab')
    """
    text = _ODD_CHARACTER.sub(lambda found: quote(found[0], safe="").replace("~", "%7E"), door)
    levels = text.split("/")
    if all(levels) and len(levels) <= MAX_DOOR_LEVELS:
        return text
    return text.replace("/", "%2F")


@dataclass(frozen=True)
class Topics:
    base: str = "fusiond"
    discovery: str = "homeassistant"

    def __post_init__(self) -> None:
        checked_topic(self.base)
        checked_topic(self.discovery)

    @property
    def availability(self) -> str:
        return f"{self.base}/status"

    @property
    def home_assistant_status(self) -> str:
        return f"{self.discovery}/status"

    def decisions(self, door: str) -> str:
        return f"{self.base}/{_escaped(door)}/decision"

    def last_seen(self, door: str) -> str:
        return f"{self.base}/{_escaped(door)}/last_seen"

    def sensors(self, door: str) -> str:
        return f"{self.base}/{_escaped(door)}/sensors"

    def announcements(self, door: str) -> dict[str, str]:
        """By topic, the payloads that make Home Assistant create a door's entities."""
        name = door or "/"
        event = {"name": name, "event_types": get_args(Outcome)}
        last_seen = {
            "name": f"{name} last seen",
            "value_template": "{{ value_json.person or 'not recognised' }}",
            "json_attributes_topic": self.last_seen(door),
        }
        sensors = {
            "name": f"{name} sensors",
            "device_class": "connectivity",
            # A null is rendered as None, which Home Assistant shows as unknown.
            "value_template": "{{ value_json.alive }}",
            "payload_on": "True",
            "payload_off": "False",
            "json_attributes_topic": self.sensors(door),
        }
        return dict(
            [
                self._announcement("event", self.decisions(door), event),
                self._announcement("sensor", self.last_seen(door), last_seen),
                self._announcement("binary_sensor", self.sensors(door), sensors),
            ]
        )

    def _announcement(self, kind: str, topic: str, own: Mapping[str, object]) -> tuple[str, str]:
        entity = f"fusiond_{_digest(topic)}"
        settings = {
            **own,
            "unique_id": entity,
            "state_topic": topic,
            "availability_topic": self.availability,
            "payload_available": ONLINE,
            "payload_not_available": OFFLINE,
            "device": {"identifiers": [f"fusiond_{_digest(self.base)}"], "name": self.base},
            "origin": {"name": "fusiond"},
        }
        return f"{self.discovery}/{kind}/{entity}/config", json.dumps(settings)


def _digest(text: str) -> str:
    """Home Assistant allows only a few characters in a discovery topic."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
