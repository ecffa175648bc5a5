"""The doors that a bridge announces: those known at its start, and those it has seen since."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.limits import MAX_REMEMBERED_DOORS
from fusiond_client.doors import door_named_by

log = logging.getLogger("fusiond")
_FORMAT_VERSION = 1


class _DoorsFile(msgspec.Struct):
    version: int
    doors: list[str]


def configured_doors(settings: Settings, prefix: str) -> list[str]:
    """One for each policy that has a prefix, among the attempts that start with `prefix`."""
    prefixes = [policy.get("prefix") for policy in settings.stated.get("policies", {}).values()]
    return [door_named_by(own) for own in prefixes if own and own.startswith(prefix)]


class Doors:
    def __init__(self, given: Iterable[str], path: Path) -> None:
        self._given = list(given)
        self._path = path
        self._seen = self._load()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self._given + self._seen))

    def __contains__(self, door: str) -> bool:
        return door in self._given or door in self._seen

    def learn(self, door: str) -> bool:
        """Whether it is new, and so is to be announced."""
        if door in self:
            return False
        if len(self._seen) >= MAX_REMEMBERED_DOORS:
            log.warning("no more doors are announced: do attempt ids have the form DOOR/VISIT?")
            return False
        self._seen.append(door)
        try:
            self._save()
        except OSError as error:
            log.warning("a new door cannot be remembered: %s", error)
        return True

    def forget(self, door: str) -> None:
        self._seen = [other for other in self._seen if other != door]
        self._save()

    def _save(self) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text(json.dumps({"version": _FORMAT_VERSION, "doors": self._seen}))
        draft.replace(self._path)

    def _load(self) -> list[str]:
        try:
            content = msgspec.json.decode(self._path.read_bytes(), type=_DoorsFile)
        except FileNotFoundError:
            return []
        except msgspec.DecodeError as error:
            log.warning("%s is damaged, so doors are learned afresh: %s", self._path, error)
            return []
        if content.version != _FORMAT_VERSION:
            raise InputError(f"{self._path} is from a later fusiond")
        return content.doors
