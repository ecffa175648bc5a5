"""Logins, beside the lean web service that one would write in their place.

That service averages the scores and commits each login to SQLite, with a sync as the daemon's has.
It runs on the HTTP bridge's own server, as a bare ASGI function with no framework.
"""

import asyncio
import json
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

from fusiond_client import AsyncVerifier, Verifier
from fusiond_client.testing import ThrowawayDaemon
from offline import fusiond
from rig import eventually, free_ports

POLICY = "[experts.face]\n[experts.voice]\n"
TOKEN = "0123456789abcdef0123456789abcdef"
AT_ONCE = 200
SECONDS = 5.0
LONE_LOGINS = 500


class Measured(NamedTuple):
    rate: float
    cpu_microseconds: list[float]  # for each login, by server


def login_of(number: int) -> tuple[str, dict[str, float], str]:
    """A claim, its scores and the outcome that is due. One in ten is an impostor's."""
    if number % 10 == 9:
        return f"victim{time.time_ns()}", {"face": 0.21, "voice": 0.35}, "reject"
    return f"user{number % 5000}", {"face": 0.93, "voice": 0.71}, "accept"


def lean_service(path: str, port: int) -> None:
    import uvicorn

    database = sqlite3.connect(path)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE logins (time REAL, claim TEXT, scores TEXT, outcome TEXT)"
    )

    async def app(_, receive, send):
        login = json.loads((await receive())["body"])
        scores = login["scores"]
        outcome = "accept" if sum(scores.values()) / len(scores) > 0.5 else "reject"
        with database:
            row = time.time(), login["claim"], json.dumps(scores), outcome
            database.execute("INSERT INTO logins VALUES (?, ?, ?, ?)", row)
        body = json.dumps({"outcome": outcome}).encode()
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    uvicorn.run(app, port=port, log_level="warning", lifespan="off")


@contextmanager
def web_server(port: int, *arguments: object) -> Iterator[subprocess.Popen]:
    def is_listening() -> bool:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with subprocess.Popen([sys.executable, *map(str, arguments)]) as process:
        try:
            eventually(is_listening)
            yield process
        finally:
            process.terminate()


def over_http(port: int):
    """Each caller keeps a connection of its own, and does as little as HTTP allows."""

    @asynccontextmanager
    async def connect():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def log_in(claim: str, scores: dict[str, float]) -> str:
            body = json.dumps({"claim": claim, "scores": scores})
            head = f"POST /v1/verify HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}"
            writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            length = int(headers.partition(b"content-length:")[2].split()[0])
            return json.loads(await reader.readexactly(length))["outcome"]

        yield log_in
        writer.close()

    return connect


def through(verifier: AsyncVerifier):
    async def log_in(claim: str, scores: dict[str, float]) -> str:
        return (await verifier.verify(claim, scores)).outcome

    @asynccontextmanager
    async def connect():
        yield log_in

    return connect


def in_two_steps(verifier: AsyncVerifier):
    """Every face is in doubt, so the voice decides."""

    async def log_in(claim: str, scores: dict[str, float]) -> str:
        first = await verifier.verify(claim, {"face": 0.5})
        assert first.needs == ("voice",), first.reason
        second = {"voice": scores["voice"]}
        return (await verifier.verify(claim, second, attempt=first.attempt)).outcome

    @asynccontextmanager
    async def connect():
        yield log_in

    return connect


def crowd(connect, *servers: subprocess.Popen, at_once: int = AT_ONCE) -> Measured:
    async def caller(until: float) -> int:
        done = 0
        async with connect() as log_in:
            while time.perf_counter() < until:
                claim, scores, due = login_of(next(numbers))
                assert await log_in(claim, scores) == due
                done += 1
        return done

    async def callers(seconds: float) -> int:
        until = time.perf_counter() + seconds
        return sum(await asyncio.gather(*(caller(until) for _ in range(at_once))))

    def cpu_seconds() -> list[float]:
        return [sum(psutil.Process(server.pid).cpu_times()[:2]) for server in servers]

    numbers = iter(range(sys.maxsize))
    asyncio.run(callers(0.5))
    before = cpu_seconds()
    began = time.perf_counter()
    done = asyncio.run(callers(SECONDS))
    rate = done / (time.perf_counter() - began)
    return Measured(
        rate, [1e6 * (b - a) / done for a, b in zip(before, cpu_seconds(), strict=True)]
    )


def lone_over_http(port: int) -> float:
    async def one_by_one() -> list[float]:
        took = []
        async with over_http(port)() as log_in:
            for claim, scores, due in map(login_of, range(LONE_LOGINS)):
                began = time.perf_counter()
                assert await log_in(claim, scores) == due
                took.append(time.perf_counter() - began)
        return took

    return 1000 * statistics.median(asyncio.run(one_by_one()))


def lone_verify(daemon: ThrowawayDaemon) -> float:
    took = []
    with Verifier(daemon.endpoint) as verifier:
        for claim, scores, due in map(login_of, range(LONE_LOGINS)):
            began = time.perf_counter()
            assert verifier.verify(claim, scores).outcome == due
            took.append(time.perf_counter() - began)
    return 1000 * statistics.median(took)


def logins() -> Iterator[tuple[str, str]]:
    lean_port, bridge_port = free_ports(2)
    with ThrowawayDaemon(POLICY) as daemon:
        with web_server(lean_port, __file__, daemon.folder / "lean.db", lean_port) as service:
            lean_lone = lone_over_http(lean_port)
            lean = crowd(over_http(lean_port), service)

        def row(lone: float, many: Measured) -> str:
            cpu = " + ".join(f"{each:.0f}" for each in many.cpu_microseconds)
            return (
                f"alone, a median of {lone:.2f} ms; {AT_ONCE} at once, {many.rate:,.0f} a second "
                f"({many.rate / lean.rate:.1f}x the lean service), at {cpu} µs of CPU each"
            )

        yield "Logins at a lean web service", row(lean_lone, lean)
        lone = lone_verify(daemon)
        verifier = AsyncVerifier(daemon.endpoint)
        yield "Logins by `verify`", row(lone, crowd(through(verifier), daemon.process))
        asyncio.run(verifier.close())

        secret = Path(daemon.folder, "token")
        secret.write_text(TOKEN)
        command = ["-m", "fusiond", "bridge", "http", f"http://127.0.0.1:{bridge_port}"]
        options = ["--secret-file", secret, "--endpoint", daemon.endpoint]
        with web_server(bridge_port, *command, *options) as bridge:
            lone = lone_over_http(bridge_port)
            many = crowd(over_http(bridge_port), daemon.process, bridge)
            yield "Logins through the HTTP bridge (daemon + bridge)", row(lone, many)
    yield from step_ups()


def two_step_model(folder: Path) -> Path:
    is_genuine = np.arange(2000) % 2
    face, voice = np.random.default_rng(0).normal(0.3 + 0.4 * is_genuine, 0.1, (2, 2000))
    label = np.where(is_genuine, "genuine", "impostor")
    pl.DataFrame({"label": label, "face": face, "voice": voice}).write_csv(folder / "t.csv")
    options = ("--far", 0.005, "--first", "face", "--combiner", "likelihood_ratio")
    fusiond("train", folder / "t.csv", *options, "-o", folder / "m.json")
    return folder / "m.json"


def step_ups() -> Iterator[tuple[str, str]]:
    policy = '[fusion]\nmodel = "{}"'
    with (
        tempfile.TemporaryDirectory() as folder,
        ThrowawayDaemon(policy.format(two_step_model(Path(folder)))) as daemon,
    ):
        verifier = AsyncVerifier(daemon.endpoint)
        for at_once in (AT_ONCE, 10 * AT_ONCE):
            one, two = (
                crowd(way(verifier), daemon.process, at_once=at_once)
                for way in (through, in_two_steps)
            )
            figure = (
                f"{two.rate:,.0f} a second, at {two.cpu_microseconds[0]:.0f} µs of CPU each: "
                f"{two.cpu_microseconds[0] / one.cpu_microseconds[0]:.1f}x that of one step"
            )
            yield f"Logins that step up, {at_once:,} at once", figure
        asyncio.run(verifier.close())


if __name__ == "__main__":
    lean_service(sys.argv[1], int(sys.argv[2]))
