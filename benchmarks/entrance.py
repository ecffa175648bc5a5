"""A live queue at each door: how long a member waits. The function yields rows of the speed table.

People step up 1.8 s apart and stay for 1.5 s, and every fourth is a stranger. Two sensors send
lists ten times a second, under the door's name and with no `end`. The wait is from a member's first
frame until the door's reader has the accept. Each member must get one, and nobody else.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from doors import RIVALS, SENSORS, Site, serving, serving_on_a_cluster
from fusiond_client import Expert, Reader
from rig import program

PEOPLE = 8
APART_SECONDS = 1.8
FRAMES = 15
FRAME_SECONDS = 0.1
MEMBERS = [place for place in range(PEOPLE) if place % 4 != 2]
_HANDSHAKE_SECONDS = 3.0
_LAST_ACCEPT_SECONDS = 3.0


def _name(door: int, place: int) -> str:
    return f"person-{door}-{place}"


def _frames(doors: int, began: float) -> Iterator[tuple[int, int]]:
    """Each frame's door and its person's place in the queue, at the moment when it is taken."""
    starts = np.random.default_rng(0).uniform(0, APART_SECONDS, doors)
    schedule = sorted(
        (starts[door] + place * APART_SECONDS + frame * FRAME_SECONDS, door, place)
        for door, place, frame in np.ndindex(doors, PEOPLE, FRAMES)
    )
    for due, door, place in schedule:
        early = began + due - time.monotonic()
        if early < -1:
            raise SystemExit("this machine is too busy to send the frames in time")
        if early > 0:
            time.sleep(early)
        yield door, place


def _control(door: int, key: Path, until: float) -> list[tuple[str, float]]:
    """For whom the door opened, and when."""
    openings = []
    with Reader(credentials=key, prefix=f"door-{door}/") as reader:
        while time.monotonic() < until:
            openings += [(d.winner, time.monotonic()) for d in reader.read(1.0) if d.accepted]
    return openings


def _waits(doors: int, key: Path) -> list[float]:
    stepped_up: dict[str, float] = {}
    with ExitStack() as stack:
        sensors = [
            [stack.enter_context(Expert(name, credentials=key)) for name in SENSORS]
            for _ in range(doors)
        ]
        began = time.monotonic() + _HANDSHAKE_SECONDS
        until = began + (PEOPLE + 1) * APART_SECONDS + _LAST_ACCEPT_SECONDS
        threads = stack.enter_context(ThreadPoolExecutor(doors))
        controllers = [threads.submit(_control, door, key, until) for door in range(doors)]
        for door, place in _frames(doors, began):
            listed = RIVALS
            if place in MEMBERS:
                stepped_up.setdefault(_name(door, place), time.monotonic())
                listed = RIVALS | {_name(door, place): 0.9}
            for sensor in sensors[door]:
                sensor.publish(f"door-{door}", candidates=listed, gallery=500)
        openings = [opening for controller in controllers for opening in controller.result()]
    if sorted(name for name, _ in openings) != sorted(stepped_up):
        raise SystemExit(f"{len(openings)} openings for {len(stepped_up)} members")
    return [opened - stepped_up[name] for name, opened in openings]


def queues():
    servers = {"one daemon": serving}
    if program("nats-server"):
        servers["a cluster's node"] = serving_on_a_cluster
    for server_name, server in servers.items():
        for name, doors in {"one door": 1, "100 doors": 100}.items():
            with server(Site(doors, usual=True, lists=True)) as (_, key):
                median, p99 = np.quantile(_waits(doors, key), [0.5, 0.99])
            yield f"A queue at {name}, on {server_name}", f"median {median:.2f} s, p99 {p99:.2f} s"
