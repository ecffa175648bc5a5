"""The cost of `publish` beside a bare send, and a sensor's memory while the daemon is away."""

import time
from contextlib import suppress
from statistics import median

import msgpack
import psutil

from fusiond_client import BufferFullError, UnreachableError
from fusiond_client.testing import ThrowawayDaemon
from load import ask, dealer

CALLS = 300_000


def publishing():
    attempts = [f"door-{n % 1000}/{n % 5000}" for n in range(CALLS)]
    with ThrowawayDaemon("[window]\nmax_age_seconds = 60\n[experts.face]") as daemon:

        def bare() -> float:
            with dealer(daemon.endpoint) as socket:
                began = time.process_time()
                for attempt in attempts:
                    socket.send(msgpack.packb({"expert": "face", "attempt": attempt, "score": 0.9}))
                ask(socket, {"ping": 0})
                return time.process_time() - began

        def library() -> float:
            with daemon.expert("face", block=True) as face:
                began = time.process_time()
                for attempt in attempts:
                    face.publish(attempt, 0.9)
            return time.process_time() - began

        ours, theirs = (
            median(side) / CALLS * 1e6
            for side in zip(*((library(), bare()) for _ in range(3)), strict=True)
        )
        yield (
            "CPU for a `publish`, with its thread, beside a bare `send(packb(...))`",
            f"{ours / theirs:.2f}x ({ours:.2f} against {theirs:.2f} µs)",
        )

        face, sizes = daemon.expert("face"), []
        daemon.kill()
        for _ in range(10):
            for number in range(CALLS):
                with suppress(BufferFullError):
                    face.publish(f"door/{number}", 0.9)
            sizes.append(psutil.Process().memory_info().rss / 1e6)
        with suppress(UnreachableError):
            face.close(0)
    yield (
        "A sensor's growth from 0.3 M to 3 M calls, with the daemon away",
        f"{sizes[-1] - sizes[0]:.1f} MB",
    )
