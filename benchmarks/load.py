"""Loads of any shape, and a stopwatch that counts a run only if its decisions are right."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq

from fusiond.columns.batch import Batch, Coded
from fusiond.config import load_config
from fusiond.engine.offline import decide
from fusiond_client import request
from fusiond_client.testing import ThrowawayDaemon


@dataclass(frozen=True)
class Load:
    """Waves of attempts. Each frame of each expert goes through a wave in a new random order."""

    attempts: int = 4000
    waves: int = 4
    frames: int = 20
    experts: int = 4
    batch: int = 800  # 0 for single messages
    id_length: int = 0  # of padding
    claims: bool = False
    classes: int = 0
    fields: tuple[str, ...] = ()
    fusion: str = ""
    window: str = ""
    seconds: float = 4.0
    shared: bool = False
    more_sections: str = ""

    @property
    def size(self) -> int:
        return self.attempts * self.waves * self.frames * self.experts

    @property
    def policy(self) -> str:
        classes = f"classes = {[f'c{k}' for k in range(self.classes)]}\n" * bool(self.classes)
        experts = "".join(f"[experts.e{n}]\n" for n in range(self.experts))
        experts += 'role = "shared"\n' * self.shared
        window = f"[window]\nseconds = {self.seconds}\n{self.window}\n"
        return f"{window}[fusion]\n{classes}{self.fusion}\n{experts}{self.more_sections}"

    @cached_property
    def rows(self) -> Batch:
        random, runs = np.random.default_rng(0), self.frames * self.experts
        order = random.permuted(
            np.broadcast_to(np.arange(self.attempts), (self.waves, runs, self.attempts)), axis=2
        )
        codes = (order + self.attempts * np.arange(self.waves)[:, None, None]).ravel()
        names = [
            f"{'x' * self.id_length}door-{n % 1000}/{n}" for n in range(self.attempts * self.waves)
        ]
        experts = np.arange(self.size) // self.attempts % self.experts
        # Every other attempt leans genuine.
        score = (random.random(self.size) + 0.5 * (codes % 2)) / 1.5
        batch = Batch(
            Coded(names, codes), Coded([f"e{n}" for n in range(self.experts)], experts), score
        )
        batch = replace(batch, **{name: random.uniform(0.1, 1, self.size) for name in self.fields})
        if self.classes:
            posterior = random.dirichlet(np.ones(self.classes), self.size)
            batch = replace(batch, score=np.full(self.size, np.nan), posterior=posterior)
        return (
            replace(batch, claim=Coded([f"person-{n}" for n in range(len(names))], codes))
            if self.claims
            else batch
        )

    def messages(self, sender: str = "load") -> list[bytes]:
        rows, found = self.rows, []
        texts = {
            name: getattr(rows, name).tolist() for name in ("attempt", "claim")[: 1 + self.claims]
        }
        numbers = {
            n: getattr(rows, n) for n in ("posterior" if self.classes else "score", *self.fields)
        }
        for run in range(0, self.size, self.attempts):
            head = {"expert": rows.expert.names[rows.expert.codes[run]], "sender": sender}
            if self.classes:
                head["classes"] = [f"c{k}" for k in range(self.classes)]
            for at in range(run, run + self.attempts, self.batch or 1):
                cut = slice(at, min(at + self.batch, run + self.attempts)) if self.batch else at
                message = head | {name: column[cut] for name, column in texts.items()}
                message |= {
                    n: c[cut].tobytes() if self.batch else c[cut].tolist()
                    for n, c in numbers.items()
                }
                found.append(msgpack.packb(message | {"seq": len(found) + 1}))
        return found

    def expected(self, config: Path | None) -> dict[str, float]:
        """Each attempt's score: the plain mean, or under any other policy the offline replay's."""
        rows = self.rows
        if not (config and (self.fusion or self.classes or self.shared)):
            means = np.bincount(rows.attempt.codes, rows.score) / (self.frames * self.experts)
            return dict(zip(rows.attempt.names, means.tolist(), strict=True))
        made = decide(load_config(config).routes[0].policy, rows)
        return dict(zip(made.attempt.tolist(), made.score.tolist(), strict=True))


@dataclass
class Server:
    endpoint: str
    pid: int
    config: Path | None = None

    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])


def server_of(daemon: ThrowawayDaemon) -> Server:
    return Server(daemon.endpoint, daemon.process.pid, daemon.config)


@contextmanager
def serving(load: Load, baseline: str = "", endpoint: str = "") -> Iterator[Server]:
    if not baseline:
        with ThrowawayDaemon(load.policy) as daemon:
            yield server_of(daemon)
        return
    with tempfile.TemporaryDirectory() as folder:
        endpoint = endpoint or f"ipc://{folder}/sock"
        script = Path(__file__).with_name("baselines.py")
        with subprocess.Popen(
            [sys.executable, script, baseline, endpoint, str(load.seconds)]
        ) as process:
            try:
                with dealer(endpoint) as probe:
                    ask(probe, {"ping": 0})
                yield Server(endpoint, process.pid)
            finally:
                process.kill()


def dealer(endpoint: str) -> zmq.Socket:
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.linger, socket.rcvhwm, socket.rcvtimeo, socket.sndtimeo = 0, 0, 20_000, 20_000
    socket.reconnect_ivl = 5
    socket.connect(endpoint)
    return socket


def ask(socket: zmq.Socket, message: dict) -> dict:
    socket.send(msgpack.packb(message))
    return msgpack.unpackb(socket.recv())


def verify(server: Server, load: Load) -> None:
    """Reads until each attempt has been decided, and rightly."""
    waiting, after = load.expected(server.config), 0
    deadline = time.monotonic() + 3 * load.seconds + 60
    with dealer(server.endpoint) as reader:
        while waiting:
            if time.monotonic() > deadline:
                raise SystemExit(f"{len(waiting)} attempts were not decided")
            reply = ask(reader, {"read": {"after": after, "wait_seconds": 1}})
            after = reply["next"]
            for decision in reply["decisions"]:
                if decision["attempt"].startswith("probe/"):
                    continue
                wanted = waiting.pop(decision["attempt"])
                if not abs(decision["score"] - wanted) < 1e-9:
                    raise SystemExit(f"wrong decision: {decision}, not {wanted}")


def rate(server: Server, load: Load, messages: list[bytes] | None = None) -> float:
    """Observations per CPU-second of the server, until every decision has been read."""
    messages = messages or load.messages()
    before = server.cpu_seconds()
    with dealer(server.endpoint) as sender:
        for message in messages:
            sender.send(message)
        verify(server, load)
    return load.size / (server.cpu_seconds() - before)


def measure(load: Load, baseline: str = "", messages: list[bytes] | None = None) -> float:
    with serving(load, baseline) as server:
        return rate(server, load, messages)


def status(daemon: ThrowawayDaemon) -> dict:
    return request({"status": True}, daemon.endpoint, timeout=60)["status"]


def peak_bytes(daemon: ThrowawayDaemon) -> int:
    lines = Path(f"/proc/{daemon.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024
