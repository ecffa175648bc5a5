"""The commands on histories as real sites write them, with a commit for each frame.

Usage: python benchmarks/histories.py [COMMITS]

Each history is written in this process, on an injected clock, which takes a minute or so.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import polars as pl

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


_Visit = Callable[[Random], Iterator[Message]]
# With about how many commits each takes.
VISITS: dict[str, tuple[_Visit, int]] = {
    "logins": (login, 1),
    "one door": (door, 5),
    "one door, with `end`": (door_with_ends, 4),
}


def write(folder: Path, visit: _Visit, visits: int, seed: int = 0) -> Path:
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
            for message in visit(draw):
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


def cpu_seconds(*arguments: object, says: str = "") -> float:
    """Of a whole command, with its start."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "fusiond", *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert says in done.stderr + done.stdout, done.stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def measure(config: Path) -> Iterator[tuple[str, float]]:
    site = ("-c", config)
    out = ("-o", config.with_name("out.csv"))
    sheet = config.with_name("who.csv")
    yield "export", cpu_seconds("export", *site, *out)
    yield "replay", cpu_seconds("replay", config, *out, says="none differs")
    yield "replay -c", cpu_seconds("replay", config, *site, *out, says="none differs")
    yield "visits", cpu_seconds("visits", *site, "-o", sheet)
    visits = pl.read_csv(sheet)
    yield "explain ID", cpu_seconds("explain", visits["decision"][-1], *site)
    yield "explain ATTEMPT", cpu_seconds("explain", visits["door"][-1], *site)
    truth = pl.col("outcome").replace_strict({"reject": "impostor"}, default="genuine")
    visits.with_columns(label=truth).write_csv(sheet)
    yield "label --file, of every visit", cpu_seconds("label", "--file", sheet, *site)
    yield "label ID, after that", cpu_seconds("label", visits["decision"][0], "attack", *site)
    yield "audit", cpu_seconds("audit", *site, says="is attack")
    yield "eval --issued", cpu_seconds("eval", config, "--issued")
    yield "forget", cpu_seconds("forget", visits["badge"][0], *site)


if __name__ == "__main__":
    commits = int(sys.argv[1]) if sys.argv[1:] else 60_000
    for kind, (visit, commits_each) in VISITS.items():
        with tempfile.TemporaryDirectory() as folder:
            config = write(Path(folder), visit, commits // commits_each)
            print(f"{commits // commits_each:,} visits, {kind}: seconds of CPU")
            for name, seconds in measure(config):
                print(f"  {name:32}{seconds:6.1f}", flush=True)
