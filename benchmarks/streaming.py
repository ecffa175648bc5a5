"""Throughput of the running daemon. Each function yields rows of the speed table."""

import json
import multiprocessing
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import msgpack
import numpy as np
import psutil
import zmq

from fusiond.backends import open_archive
from fusiond.columns.batch import Coded
from fusiond.columns.records import or_none
from fusiond.config import Settings, load_config
from fusiond.engine.offline import decide
from fusiond.history.export import stored_table
from fusiond.keys import add_key
from fusiond.limits import PRUNE_SECONDS
from fusiond.policy.model_file import write_model
from fusiond.policy.pools import POOLS
from fusiond.policy.rules import RULES
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.train import train
from fusiond_client import Expert
from fusiond_client.testing import ThrowawayDaemon
from load import Load, Server, ask, dealer, measure, rate, server_of, serving, status, verify
from rig import Nats, eventually, free_ports, program
from waiting import send_all

BATCHED = Load()
SINGLE = Load(waves=1, batch=0, seconds=5)


def _beside(load: Load, baseline: str, runs: int = 3) -> str:
    messages = load.messages()
    pairs = [(measure(load, "", messages), measure(load, baseline, messages)) for _ in range(runs)]
    return _ratio(pairs)


def _ratio(pairs: list[tuple[float, float]]) -> str:
    ours, theirs = (median(side) / 1e6 for side in zip(*pairs, strict=True))
    return f"{median(a / b for a, b in pairs):.2f}x ({ours:.2f} against {theirs:.2f} M/s)"


def plain():
    yield "Batches of 800, beside the plain loop", _beside(BATCHED, "plain")
    yield "Single messages, beside the plain loop", _beside(SINGLE, "plain")


def shapes():
    for name, load in {
        "Batches of 20": replace(BATCHED, batch=20, waves=2),
        "Batches of 4,000": replace(BATCHED, batch=4000),
        "Ids of 100 bytes": replace(BATCHED, id_length=85),
        "A claim on every row": replace(BATCHED, claims=True),
        "Churn: one frame an expert": replace(BATCHED, frames=1, waves=30),
    }.items():
        yield f"{name}, beside the plain loop", _beside(load, "plain")


def _rate_through_publish_many(load: Load) -> float:
    rows = load.rows
    attempts = rows.attempt.tolist()
    claims = rows.claim.tolist() if load.claims else None
    with serving(load) as server, ExitStack() as stack:
        experts = [
            stack.enter_context(Expert(name, server.endpoint, block=True))
            for name in rows.expert.names
        ]
        before = server.cpu_seconds()
        for start in range(0, load.size, load.batch):
            cut = slice(start, start + load.batch)
            expert = experts[rows.expert.codes[start]]
            expert.publish_many(attempts[cut], rows.score[cut], claim=claims and claims[cut])
        verify(server, load)
        return load.size / (server.cpu_seconds() - before)


def arrays():
    """The plain loop gets the same batches in bare sends, and ignores the claims."""
    for name, load in {
        "`publish_many`, 800 rows a call": BATCHED,
        "The same with 100-byte ids and a claim on every row": replace(
            BATCHED, id_length=85, claims=True
        ),
    }.items():
        messages = load.messages()
        pairs = [
            (_rate_through_publish_many(load), measure(load, "plain", messages)) for _ in range(3)
        ]
        yield f"{name}, beside the plain loop", _ratio(pairs)


def pruning():
    """Each daemon first takes more than the small limit allows, and is timed on as much again."""
    load = replace(BATCHED, waves=16, seconds=0.5)
    filling = replace(load, id_length=1).messages(sender="filling")
    messages = load.messages()

    def rate_and_bytes(megabytes: int) -> tuple[float, float]:
        limited = replace(load, more_sections=f"[retention]\nobservation_megabytes = {megabytes}\n")
        with serving(limited) as server:
            send_all(server.endpoint, filling)
            time.sleep(PRUNE_SECONDS + 1)
            process = psutil.Process(server.pid)
            written = process.io_counters().write_chars
            cpu = server.cpu_seconds()
            send_all(server.endpoint, messages)
            time.sleep(PRUNE_SECONDS + 1)
            written = process.io_counters().write_chars - written
            return load.size / (server.cpu_seconds() - cpu), written / load.size

    runs = np.array([[rate_and_bytes(40), rate_and_bytes(10_000)] for _ in range(3)])
    limited, roomy = np.median(runs[:, :, 1], 0)
    share = np.median(runs[:, 0, 0] / runs[:, 1, 0])
    yield (
        "Pruning at the size limit, of the rate with room to spare",
        f"{share:.2f}, and {limited:.0f} bytes written for a row against {roomy:.0f}",
    )


def bytewax():
    found = (
        _beside(replace(BATCHED, waves=2), "bytewax", 1)
        if find_spec("bytewax")
        else "not installed"
    )
    yield "Batches of 800, beside Bytewax", found


def _publish(load: Load, endpoint: str, credentials: Path | None, seconds) -> None:
    rows = load.rows
    calls = list(zip(rows.expert.tolist(), rows.attempt.tolist(), rows.score.tolist(), strict=True))
    if credentials:
        experts = {
            name: Expert(name, credentials=credentials, block=True) for name in rows.expert.names
        }
        began = time.perf_counter()
        for name, attempt, score in calls:
            experts[name].publish(attempt, score)
        for expert in experts.values():
            expert.close(60)
    else:
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.connect(endpoint)
            began = time.perf_counter()
            for name, attempt, score in calls:
                socket.send(msgpack.packb({"expert": name, "attempt": attempt, "score": score}))
            socket.send(msgpack.packb({"ping": 0}))
            socket.recv()
    seconds.value = time.perf_counter() - began


def client():
    """From the first call until the last is acknowledged, by the clock on the wall."""
    load, spawn = replace(SINGLE, waves=3), multiprocessing.get_context("spawn")

    def timed(server: Server, endpoint: str, credentials: Path | None) -> float:
        seconds = spawn.Value("d")
        (
            sensor := spawn.Process(
                target=_publish, args=(replace(load), endpoint, credentials, seconds)
            )
        ).start()
        sensor.join()
        verify(server, load)
        return load.size / seconds.value

    pairs = []
    for _ in range(3):
        keyed, bare = (f"tcp://127.0.0.1:{port}" for port in free_ports(2))
        daemon = ThrowawayDaemon(load.policy, daemon=f'metrics = ""\nendpoint = "{keyed}"')
        key, experts = daemon.folder / "key", tuple(load.rows.expert.names)
        add_key(daemon.state_dir, "k", key, endpoints=(keyed,), experts=experts, write=("door-",))
        with daemon:
            ours = timed(server_of(daemon), keyed, key)
        with serving(load, "plain", bare) as server:
            pairs.append((ours, timed(server, bare, None)))
    figure = _ratio(pairs)
    yield "A `publish` each over TCP with keys, beside a bare send each into the plain loop", figure


def _trained(folder: Path, early: bool) -> str:
    rows = replace(BATCHED, attempts=7000, waves=1).rows
    table = Table(rows, facts={"label": Coded(["impostor", "genuine"], rows.attempt.codes % 2)})
    write_model(
        train(table, Settings(), Options(early=early)).file, path := folder / f"{early}.json"
    )
    return f"model = {json.dumps(str(path))}"


def policies():
    load = replace(BATCHED, waves=3)
    base = median(measure(load) for _ in range(3))

    def share(**changes) -> float:
        return measure(replace(load, **changes)) / base

    def fields(kind) -> tuple[str, ...]:
        return (kind.field,) if kind.field else ()

    pools = {n: share(fusion=f'pool = "{n}"', fields=fields(p)) for n, p in POOLS.items()}
    rules = {
        n: share(fusion=f'rule = "{n}"', fields=fields(r), shared=r.shared)
        for n, r in RULES.items()
    }
    for kind, shares in (("pool", pools), ("rule", rules)):
        yield (
            f"The slowest {kind}, of the batched rate",
            f"{min(shares.values()):.2f} (`{min(shares, key=shares.get)}`)",
        )
    with tempfile.TemporaryDirectory() as folder:
        for name, early in (("A trained model", False), ("Early stopping", True)):
            yield (
                f"{name}, of the batched rate",
                f"{share(fusion=_trained(Path(folder), early)):.2f}",
            )


def sliding():
    """Each row is judged ten times, and all eleven decisions on each attempt are read."""
    base = median(measure(BATCHED) for _ in range(3))
    load = replace(BATCHED, window='kind = "sliding"\nhop_seconds = 0.4')
    messages = load.messages()
    with (
        serving(load) as server,
        dealer(server.endpoint) as sender,
        dealer(server.endpoint) as reader,
    ):
        before = server.cpu_seconds()
        for message in messages:
            sender.send(message)
        live, after, ended = [], 0, 0
        while ended < load.attempts * load.waves:
            reply = ask(reader, {"read": {"after": after, "wait_seconds": 1}})
            live += [(d["attempt"], d["score"]) for d in reply["decisions"]]
            after, ended = (
                reply["next"],
                ended + sum(d["score"] is None for d in reply["decisions"]),
            )
        share = load.size / (server.cpu_seconds() - before) / base
        with open_archive(server.config) as archive:
            offline = decide(
                load_config(server.config).routes[0].policy, stored_table(archive).batch
            )
    expected = zip(offline.attempt.tolist(), or_none(offline.score.round(9)), strict=True)
    if Counter((a, s and float(np.round(s, 9))) for a, s in live) != Counter(expected):
        raise SystemExit("the sliding decisions differ from the offline replay's")
    yield "Sliding windows of 10 hops, of the batched rate", f"{share:.2f}"


def widths():
    def nanoseconds(load: Load) -> str:
        return f"{1e9 / measure(load) / (load.classes or 1):.0f} ns"

    few = Load(waves=1, classes=10)
    many = Load(attempts=200, waves=1, classes=1000, batch=100)
    yield (
        "Time for each number: 10 classes, 1,000 classes",
        f"{nanoseconds(few)}, {nanoseconds(many)}",
    )
    few, many = Load(experts=2, waves=6), Load(experts=32, waves=1, attempts=2000)
    yield "Time for each number: 2 experts, 32 experts", f"{nanoseconds(few)}, {nanoseconds(many)}"


def readers():
    """Idle ones wait on prefixes that get nothing. Busy ones share out all the decisions."""
    messages = BATCHED.messages()

    def with_readers(prefix: str) -> float:
        with serving(BATCHED) as server, ExitStack() as stack:
            stop, poller, requests = threading.Event(), zmq.Poller(), {}
            for n in range(1000):
                poller.register(socket := stack.enter_context(dealer(server.endpoint)), zmq.POLLIN)
                requests[socket] = {"prefix": f"{prefix}-{n}/", "wait_seconds": 30}
                socket.send(msgpack.packb({"read": requests[socket]}))

            def answer() -> None:
                while not stop.is_set():
                    for socket, _ in poller.poll(50):
                        after = {"after": msgpack.unpackb(socket.recv())["next"]}
                        socket.send(msgpack.packb({"read": requests[socket] | after}))

            time.sleep(1)
            (thread := threading.Thread(target=answer)).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            return rate(server, BATCHED, messages)

    rates = np.median(
        [
            [measure(BATCHED, "", messages), with_readers("gate"), with_readers("door")]
            for _ in range(3)
        ],
        0,
    )
    idle, busy = 1 - rates[1:] / rates[0]
    yield (
        "1,000 waiting readers: throughput lost",
        f"{idle:.0%}; {busy:.0%} if each is sent decisions too",
    )


def cluster():
    if not program("nats-server"):
        yield "A cluster's node, of the single daemon's rate", "nats-server is not installed"
        return
    load = replace(BATCHED, seconds=8)
    messages, shares = load.messages(), []
    for _ in range(3):
        alone = measure(load, "", messages)
        with Nats() as nats, ThrowawayDaemon(load.policy + nats.section()) as node:
            eventually(lambda: len(status(node)["cluster"]["partitions"]) == 6)
            servers = [Server("", process.pid) for process in nats.processes.values()]
            before = sum(server.cpu_seconds() for server in servers)
            ours = rate(server_of(node), load, messages)
            each = (sum(server.cpu_seconds() for server in servers) - before) / len(servers)
        shares.append((ours / alone, ours / 1e6, load.size / each / 1e6))
    share, ours, theirs = np.median(shares, 0)
    yield (
        "A cluster's node, of the single daemon's rate",
        f"{share:.2f} ({ours:.2f} M/s; each NATS server {theirs:.1f} M/s)",
    )
