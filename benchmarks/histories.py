"""Histories as real sites write them, with a commit for each frame, made on an injected clock."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from fusiond.backend.clock import Clock
from fusiond.backend.interface import RoutedRows, Submission
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.config import load_config
from fusiond.standalone.backend import StandaloneBackend

EXPERTS = ["face", "voice"]
CONFIG = """
[daemon]
state_dir = "state"
metrics = ""
[experts.face]
[experts.voice]
"""


class Message(NamedTuple):
    after_seconds: float
    attempt: str
    experts: list[str]
    end: bool


def login(draw: Random) -> Iterator[Message]:
    yield Message(draw.expovariate(1), f"login-{draw.getrandbits(48):x}", EXPERTS, end=True)


def door(draw: Random) -> Iterator[Message]:
    """Everybody comes to one door, and is judged at the deadline."""
    yield Message(1 + draw.expovariate(0.2), "door-1", EXPERTS[:1], end=False)
    for expert in [*EXPERTS, "voice"]:
        yield Message(draw.uniform(0.05, 0.2), "door-1", [expert], end=False)


def door_with_ends(draw: Random) -> Iterator[Message]:
    for number, message in enumerate(door(draw)):
        yield message._replace(end=number in (1, 3))


VISITS: dict[str, Callable[[Random], Iterator[Message]]] = {
    "logins": login,
    "a door": door,
    "a door with `end`": door_with_ends,
}


def write(folder: Path, kind: str, visits: int, seed: int = 0) -> Path:
    """One visit in ten is an impostor's. Returns the configuration file."""
    path = folder / "fusiond.toml"
    path.write_text(CONFIG)
    config = load_config(path)
    config.state_dir.mkdir(exist_ok=True)
    draw = Random(seed)
    now = 0.0
    clock = Clock(lambda: 1.8e9 + 1e6 * seed + now, lambda: now, f"boot-{seed}")
    with closing(StandaloneBackend(config, clock)) as backend:

        def wait(seconds: float) -> None:
            nonlocal now
            until = now + seconds
            while (due := now + max(backend.seconds_until_due(), 0) + 1e-3) < until:
                now = due
                backend.commit(Submission())
            now = until

        for _ in range(visits):
            claim = f"person-{draw.randrange(2000)}"
            level = 0.3 if draw.random() < 0.1 else 0.8
            for message in VISITS[kind](draw):
                wait(message.after_seconds)
                rows = len(message.experts)
                batch = Batch(
                    attempt=Coded.of([message.attempt] * rows),
                    expert=Coded.of(message.experts),
                    score=np.array([level + draw.uniform(-0.15, 0.15) for _ in range(rows)]),
                    claim=Coded.of([claim] * rows),
                    end=np.ones(rows, bool) if message.end else None,
                )
                backend.commit(Submission([RoutedRows(DEFAULT_ROUTE, batch)]))
        wait(60)
    return path
