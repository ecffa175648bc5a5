"""Many small sensors, as a site runs them. Each function yields rows of the speed table.

A door has two sensors, each with its own keyed TCP connection, which publish 30 frames a second.
The usual door sends under its own name with no `end`, in visits of five seconds, and a reader
follows it. The others have visits of two seconds, each with an id and an `end`. The doors are out
of step with each other. Every decision is checked.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import psutil
import zmq

from fusiond.keys import add_key
from fusiond_client import Expert, Reader
from fusiond_client.testing import ThrowawayDaemon
from load import Load, dealer, status
from rig import Nats, eventually, free_ports, program

SENSORS = ("face", "voice")
FRAMES_PER_SECOND = 30
WINDOW_SECONDS = 3.0
HOPS_PER_WINDOW = 6
DOORS_PER_PROCESS = 100
RIVALS = {f"rival-{n}": 0.3 - n / 100 for n in range(9)}


class Frame(NamedTuple):
    door: int
    attempt: str
    person: str
    genuine: bool
    last: bool


class Cost(NamedTuple):
    """The server's, for each frame."""

    cpu_seconds: float
    written_bytes: float


@dataclass(frozen=True)
class Site:
    doors: int
    usual: bool = False
    lists: bool = False
    sliding: bool = False
    more_sections: str = ""

    @property
    def visits(self) -> int:
        return 3 if self.usual else 6

    @property
    def frames_per_visit(self) -> int:
        return 150 if self.usual else 60

    @property
    def seconds_per_visit(self) -> float:
        """With the pause before the next."""
        return self.frames_per_visit / FRAMES_PER_SECOND + (1.5 if self.usual else 0.0)

    @property
    def frames_per_second(self) -> float:
        return self.doors * len(SENSORS) * self.frames_per_visit / self.seconds_per_visit

    @property
    def policy(self) -> str:
        window = f"[window]\nseconds = {WINDOW_SECONDS}\n"
        if self.lists and not self.usual:
            window += "early = false\n"  # so that its windows are as long as those without lists
        if self.sliding:
            window += f'kind = "sliding"\nhop_seconds = {WINDOW_SECONDS / HOPS_PER_WINDOW}\n'
        fusion = '[fusion]\ntask = "search"\n' if self.lists else ""
        matcher = 'input = "similarity"\nthreshold = 0.5\n' if self.lists else ""
        experts = "".join(f"[experts.{name}]\n{matcher}" for name in SENSORS)
        return window + fusion + experts + self.more_sections

    def frames(self, doors: range, began: float) -> Iterator[Frame]:
        """Those doors', each at the moment at which the sensors take it."""
        count = self.visits * self.frames_per_visit
        visit_of, frame_of = np.divmod(np.arange(count), self.frames_per_visit)
        offsets = visit_of * self.seconds_per_visit + frame_of / FRAMES_PER_SECOND
        starts = np.random.default_rng(0).uniform(0, self.seconds_per_visit, self.doors)[doors]
        times = (starts[:, None] + offsets).ravel()
        order = times.argsort()
        # Several processes that wake for every frame would leave the daemon no core.
        shortest_sleep = 0.0 if len(doors) == self.doors else 0.01
        for place, due in zip(order.tolist(), times[order].tolist(), strict=True):
            early = began + due - time.monotonic()
            if early > 0:
                time.sleep(max(early, shortest_sleep))
            elif early < -1:
                raise SystemExit("this machine is too busy to send the frames in time")
            own_door, number = divmod(place, count)
            door = doors[own_door]
            visit, frame = divmod(number, self.frames_per_visit)
            attempt = f"door-{door}"
            person = f"person-{door}"
            if self.usual:
                person += f"-{visit}"
            else:
                attempt += f"/{0 if self.sliding else visit}"
            ends = frame == self.frames_per_visit - 1 and not self.usual
            yield Frame(door, attempt, person, visit % 3 > 0, ends)


def _cost(site: Site, pid: int, began: float) -> Cost:
    """Of the frames that others publish from then on."""
    server = psutil.Process(pid)
    time.sleep(max(began - time.monotonic(), 0))
    cpu_before = sum(server.cpu_times()[:2])
    written_before = server.io_counters().write_chars
    time.sleep((site.visits + 1) * site.seconds_per_visit + 0.3)
    frames = site.doors * len(SENSORS) * site.visits * site.frames_per_visit
    cpu = sum(server.cpu_times()[:2]) - cpu_before
    return Cost(cpu / frames, (server.io_counters().write_chars - written_before) / frames)


def _play_out(site: Site, pid: int, play: Callable, *arguments: object) -> tuple[Cost, list]:
    """Shares the doors out among processes. Returns what each call of `play` returned too."""
    starts = range(0, site.doors, DOORS_PER_PROCESS)
    shares = [range(start, min(start + DOORS_PER_PROCESS, site.doors)) for start in starts]
    spawn = multiprocessing.get_context("spawn")
    all_started = spawn.Barrier(len(shares))
    with ProcessPoolExecutor(len(shares), spawn, all_started.wait) as processes:
        list(processes.map(len, shares))  # so that their imports are over
        began = time.monotonic() + 2 + len(shares)  # for the handshakes
        playing = [processes.submit(play, site, doors, began, *arguments) for doors in shares]
        cost = _cost(site, pid, began)
        return cost, [future.result() for future in playing]


@contextmanager
def serving(site: Site) -> Iterator[tuple[ThrowawayDaemon, Path]]:
    """A daemon, and the credentials that all sensors and controllers share."""
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    daemon = ThrowawayDaemon(site.policy, daemon=f'metrics = ""\nendpoint = "{endpoint}"')
    key = daemon.folder / "key"
    add_key(
        daemon.state_dir,
        "all",
        key,
        endpoints=(endpoint,),
        experts=SENSORS,
        write=("",),
        read=("",),
    )
    with daemon:
        yield daemon, key


def _await_visit(site: Site, reader: Reader, frame: Frame, ended: float) -> float:
    decision = reader.wait_for(frame.attempt)
    waited = time.monotonic() - ended
    whole = decision.observations == len(SENSORS) * site.frames_per_visit
    if decision.accepted != frame.genuine or not whole:
        raise SystemExit(f"wrong decision: {decision}")
    return waited


def _follow_hops(site: Site, reader: Reader) -> list[float]:
    """How long after its hop each decision came. Frames must be in nearly all of their hops."""
    waits = []
    judged = 0
    for decision in reader:
        waits.append(time.time() - decision.time)
        judged += decision.observations
        if decision.reason == "window_empty":
            break
    due = len(SENSORS) * site.visits * site.frames_per_visit * HOPS_PER_WINDOW
    # A hop is judged without the frames that are still waiting to be sent.
    if not 0.9 * due <= judged <= due:
        raise SystemExit(f"{judged} frames were judged, of {due}")
    return waits


def _follow_door(site: Site, reader: Reader, door: int) -> list[float]:
    """How long after it was made each accept came. Each member must get one, and nobody else."""
    members = [f"person-{door}-{visit}" for visit in range(site.visits) if visit % 3]
    give_up = time.monotonic() + (site.visits + 3) * site.seconds_per_visit
    admitted = []
    waits = []
    while len(admitted) < len(members) and time.monotonic() < give_up:
        for decision in reader.read(site.seconds_per_visit):
            if decision.accepted:
                admitted.append(decision.claim)
                waits.append(time.time() - decision.time)
    if admitted != members:
        raise SystemExit(f"door {door} admitted {admitted}")
    return waits


def _play_doors(site: Site, doors: range, began: float, key: Path) -> list[float]:
    """Returns each wait for a decision."""
    if len(doors) < site.doors:
        os.nice(10)  # real sensors have processors of their own
    with ExitStack() as stack:
        sensors = {
            door: [stack.enter_context(Expert(name, credentials=key)) for name in SENSORS]
            for door in doors
        }
        readers = {
            door: stack.enter_context(Reader(credentials=key, prefix=f"door-{door}/"))
            for door in doors
        }
        controllers = stack.enter_context(ThreadPoolExecutor(len(doors)))
        waiting: list[Future] = []
        if site.usual:
            waiting += [controllers.submit(_follow_door, site, readers[n], n) for n in doors]
        if site.sliding:
            waiting += [
                controllers.submit(_follow_hops, site, reader) for reader in readers.values()
            ]
        for frame in site.frames(doors, began):
            score = 0.9 if frame.genuine else 0.1
            end = frame.last and not site.sliding
            for sensor in sensors[frame.door]:
                if site.lists:
                    listed = RIVALS | {frame.person: score}
                    sensor.publish(frame.attempt, candidates=listed, gallery=500, end=end)
                else:
                    sensor.publish(frame.attempt, score, claim=frame.person, density=0.5, end=end)
            if end:
                reader = readers[frame.door]
                waiting.append(
                    controllers.submit(_await_visit, site, reader, frame, time.monotonic())
                )
        return np.hstack([future.result() for future in waiting]).tolist()


def _run(site: Site, daemon: ThrowawayDaemon, key: Path) -> tuple[Cost, float]:
    """With the 99th percentile of the wait for a decision, in milliseconds."""
    cost, waits = _play_out(site, daemon.process.pid, _play_doors, key)
    return cost, 1000 * float(np.quantile(np.hstack(waits), 0.99))


def measure(site: Site) -> tuple[Cost, float]:
    with serving(site) as (daemon, key):
        return _run(site, daemon, key)


def _play_bare(site: Site, doors: range, began: float, endpoint: str, server_key: bytes) -> None:
    """Each frame is one bare send, encrypted and acknowledged."""
    with ExitStack() as stack:

        def connect() -> zmq.Socket:
            socket = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.curve_serverkey = server_key
            socket.rcvhwm = 0
            socket.linger = 1000
            socket.connect(endpoint)
            return socket

        sockets = {door: {name: connect() for name in SENSORS} for door in doors}
        for frame in site.frames(doors, began):
            for name, socket in sockets[frame.door].items():
                message = {"expert": name, "attempt": frame.attempt, "score": 0.9, "seq": 1}
                message |= {"claim": frame.person, "density": 0.5, "time": time.time()}
                if frame.last and name == SENSORS[-1]:
                    message["end"] = True
                socket.send(msgpack.packb(message))


def _plain_loop_cost(site: Site) -> Cost:
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    public, secret = zmq.curve_keypair()
    script = Path(__file__).with_name("baselines.py")
    command = [sys.executable, script, "ending", endpoint, str(WINDOW_SECONDS), secret.decode()]
    with subprocess.Popen(command) as loop:
        try:
            return _play_out(site, loop.pid, _play_bare, endpoint, public)[0]
        finally:
            loop.kill()


def _figures(site: Site, cost: Cost, p99: float) -> str:
    return (
        f"{cost.cpu_seconds * site.frames_per_second:.1%} of a core, "
        f"{cost.written_bytes:,.0f} bytes a frame, p99 {p99:.1f} ms"
    )


def usual_doors():
    yield from _beside_the_plain_loop({"100 usual doors": Site(100, usual=True)})


def doors():
    yield from _beside_the_plain_loop({"One door": Site(1), "100 doors": Site(100)})


def _beside_the_plain_loop(sites: dict[str, Site]):
    for name, site in sites.items():
        cost, p99 = measure(site)
        ratio = cost.cpu_seconds / _plain_loop_cost(site).cpu_seconds
        yield name, f"{ratio:.2f}x the plain loop's CPU: {_figures(site, cost, p99)}"


def thousand_sensors():
    site = Site(500)
    yield "500 doors: 1,000 sensors", _figures(site, *measure(site))


@contextmanager
def serving_on_a_cluster(site: Site) -> Iterator[tuple[ThrowawayDaemon, Path]]:
    with Nats() as nats, serving(replace(site, more_sections=nats.section())) as (node, key):
        eventually(lambda: len(status(node)["cluster"]["partitions"]) == 6)
        yield node, key


def _on_a_cluster_node(site: Site) -> tuple[Cost, float]:
    with serving_on_a_cluster(site) as (node, key):
        return _run(site, node, key)


def kinds_of_door():
    plain = Site(100)
    base, _ = measure(plain)
    kinds = {
        "with lists of ten candidates": lambda: measure(replace(plain, lists=True)),
        "with sliding windows and two hops a second": lambda: measure(replace(plain, sliding=True)),
    }
    if program("nats-server"):
        kinds["on a cluster's node"] = lambda: _on_a_cluster_node(plain)
    for name, run in kinds.items():
        cost, p99 = run()
        ratio = cost.cpu_seconds / base.cpu_seconds
        yield (
            f"100 doors {name}",
            f"{ratio:.1f}x the plain doors' CPU: {_figures(plain, cost, p99)}",
        )


def _flood(endpoint: str, sent) -> None:
    """Batches as fast as the daemon takes them, under ids that keep changing."""
    load = Load()
    scores = np.random.default_rng(0).random(load.batch).tobytes()
    with dealer(endpoint) as socket:
        for wave in range(sys.maxsize):
            names = [f"bulk-{wave}/{n}" for n in range(load.attempts)]
            messages = [
                msgpack.packb(
                    {"expert": s, "attempt": names[at : at + load.batch], "score": scores}
                )
                for s in SENSORS
                for at in range(0, load.attempts, load.batch)
            ]
            for message in messages * 2 * load.frames:
                socket.send(message)
                sent.value += load.batch


def doors_beside_bulk():
    site = Site(20)
    spawn = multiprocessing.get_context("spawn")
    sent = spawn.RawValue("q")
    with serving(site) as (daemon, key):
        bulk = spawn.Process(target=_flood, args=(daemon.endpoint, sent), daemon=True)
        bulk.start()
        began = time.monotonic()
        try:
            _, p99 = _run(site, daemon, key)
        finally:
            bulk.kill()
        rate = sent.value / (time.monotonic() - began) / 1e6
    yield (
        "20 doors while a bulk sender saturates the daemon",
        f"p99 {p99:.1f} ms, beside {rate:.1f} M/s",
    )
