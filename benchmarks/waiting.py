"""Latency, pauses, memory and start-up. Each function yields rows of the speed table."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgpack
import numpy as np
import psutil

from fusiond_client.testing import ThrowawayDaemon
from load import Load, ask, dealer, peak_bytes, server_of, serving, status, verify
from rig import eventually


def _probe(endpoint: str, experts: int, started, stop, results) -> None:
    """In a process of its own: how long each attempt's last observation waits for its decision."""
    took, after = [], None
    with dealer(endpoint) as sender, dealer(endpoint) as reader:
        started.set()
        while not stop.is_set():
            attempt = f"probe/{time.time_ns()}"
            reader.send(
                msgpack.packb({"read": {"after": after, "prefix": "probe/", "wait_seconds": 30}})
            )
            for n in range(experts):
                time.sleep(0.002)
                message = {"expert": f"e{n}", "attempt": attempt, "score": 0.9, "end": True}
                began = time.perf_counter()
                sender.send(msgpack.packb(message))
            reply = msgpack.unpackb(reader.recv())
            took.append(time.perf_counter() - began)
            after = reply["next"]
            assert [(d["attempt"], d["outcome"]) for d in reply["decisions"]] == [
                (attempt, "accept")
            ]
    results.put(took)


@contextmanager
def probing(endpoint: str, experts: int = 4) -> Iterator[list[float]]:
    """The list is filled, in milliseconds, when the block ends."""
    spawn, took = multiprocessing.get_context("spawn"), []
    started, stop, results = spawn.Event(), spawn.Event(), spawn.Queue()
    arguments = (endpoint, experts, started, stop, results)
    spawn.Process(target=_probe, args=arguments, daemon=True).start()
    assert started.wait(60)
    yield took
    stop.set()
    took += [1000 * seconds for seconds in results.get(timeout=60)]


def send_all(endpoint: str, messages: list[bytes], seconds: float = 0.0) -> float:
    """Spread over that long. Returns how long it took until all were acknowledged."""
    with dealer(endpoint) as sender:
        began = time.monotonic()
        for number, message in enumerate(messages):
            time.sleep(max(0, began + seconds * number / len(messages) - time.monotonic()))
            sender.send(message)
        while (reply := msgpack.unpackb(sender.recv())) != {"ack": len(messages)}:
            assert "ack" in reply, reply
    return time.monotonic() - began


def latency():
    load = Load(waves=24, seconds=1.0)
    with serving(load) as server, probing(server.endpoint) as took:
        time.sleep(12)
    yield (
        "Last observation to decision, idle",
        f"median {np.median(took):.1f} ms, p99 {np.quantile(took, 0.99):.1f} ms",
    )
    messages = load.messages()
    with serving(load) as server:
        peak = send_all(server.endpoint, messages)
    with serving(load) as server:
        with probing(server.endpoint) as took:
            send_all(server.endpoint, messages, 2 * peak)
        verify(server, load)
    name = f"The same at half the peak load ({load.size / peak / 2e6:.1f} M/s)"
    yield name, f"median {np.median(took):.1f} ms, p99 {np.quantile(took, 0.99):.1f} ms"


def memory():
    load = Load(attempts=5000, waves=200, frames=5, batch=1000, seconds=60)
    messages = load.messages()
    with ThrowawayDaemon(load.policy) as daemon:
        with probing(daemon.endpoint) as took:
            send_all(daemon.endpoint, messages, 40)
            assert status(daemon)["open_windows"] >= 1_000_000
            eventually(lambda: time.sleep(1) or status(daemon)["open_windows"] < 2, 120)
        peak = peak_bytes(daemon)
        verify(server_of(daemon), load)
    yield (
        "1,000,000 open attempts of 20 rows",
        f"{peak / 1e9:.2f} GB at most; longest pause {max(took):.0f} ms",
    )


def _seconds_to_ready(daemon: ThrowawayDaemon) -> float:
    began = time.perf_counter()
    daemon.process = psutil.Popen(
        [sys.executable, "-m", "fusiond", "serve", "-c", daemon.config], stderr=subprocess.DEVNULL
    )
    with dealer(daemon.endpoint) as socket:
        ask(socket, {"ping": 0})
    return time.perf_counter() - began


def start():
    load = Load(attempts=5000, waves=20, frames=5, seconds=600)
    for name, shaped in (
        ("batches of 1,000", replace(load, batch=1000)),
        ("a commit for each 100 rows", replace(load, batch=100)),
    ):
        daemon = ThrowawayDaemon(load.policy)
        try:
            empty = _seconds_to_ready(daemon)
            with dealer(daemon.endpoint) as sender:
                for message in shaped.messages():
                    sender.send(message)
                    sender.recv()
            daemon.kill()
            full = _seconds_to_ready(daemon)
            assert status(daemon)["open_windows"] == 100_000
        finally:
            daemon.close()
        yield (
            f"Start to ready: empty; 100,000 attempts open, from {name}",
            f"{empty:.2f} s; {full:.2f} s",
        )


def imports():
    def seconds(*arguments: str) -> str:
        def once() -> float:
            began = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - began

        return f"{np.median([once() for _ in range(7)]):.2f} s"

    yield (
        "`fusiond --help`; importing the client",
        f"{seconds('-m', 'fusiond', '--help')}; {seconds('-c', 'import fusiond_client')}",
    )
