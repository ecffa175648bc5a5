"""Three NATS servers and three daemons, through a kill of each, a pause and a newcomer.

Exits 0 only if every attempt got one decision, equal to the offline replay's, and each takeover
took under 5 seconds. A takeover's time is the longest that any attempt sent after the event waited
for its decision, so it includes the clients' own failover.
"""

import math
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np

from fusiond.backends import open_archive
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.records import records
from fusiond.config import load_config
from fusiond.engine.offline import decide
from fusiond.history.replay import reproduce
from fusiond_client import Expert, Reader, request
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats, eventually

EXPERTS = ("face", "voice", "iris")
FRAMES, ATTEMPTS_PER_SECOND, LIMIT_SECONDS = 4, 200, 5.0
WINDOW_SECONDS = 30
POLICY = f"[window]\nseconds = {WINDOW_SECONDS}\nmax_age_seconds = 30\n"
POLICY += "".join(f"[experts.{name}]\n" for name in EXPERTS)


class Load(threading.Thread):
    """Each attempt's frames span a second, so that every event finds windows open."""

    def __init__(self, experts: list[Expert]) -> None:
        super().__init__(daemon=True)
        self.experts, self.stop = experts, threading.Event()
        self.rows: list[tuple[str, str, float]] = []
        self.finished: dict[str, float] = {}

    def run(self) -> None:
        random, began, last = np.random.default_rng(0), time.monotonic(), math.inf
        apart = ATTEMPTS_PER_SECOND // FRAMES
        for step in range(sys.maxsize):
            last = min(last, step) if self.stop.is_set() else last
            if step > last + FRAMES * apart:
                return
            time.sleep(max(0, began + step / ATTEMPTS_PER_SECOND - time.monotonic()))
            for frame in range(FRAMES):
                if 0 <= (number := step - frame * apart) <= last:
                    # One in fifty never ends, and has to be decided by the log's own ticks.
                    attempt, end = f"door/{number}", frame == FRAMES - 1 and number % 50 > 0
                    for expert in self.experts:
                        # On one side of the threshold, or it would look like a change of person.
                        score = (random.random() + (number % 3 > 0)) / 2
                        expert.publish(attempt, score, end=end)
                        self.rows.append((attempt, expert.name, score))
                    if end:
                        self.finished[attempt] = time.monotonic()


def owned(daemon: ThrowawayDaemon) -> list[int]:
    return request({"status": True}, daemon.endpoint)["status"]["cluster"]["partitions"]


def main() -> bool:
    with ExitStack() as stack:
        nats = stack.enter_context(Nats())
        daemons = [ThrowawayDaemon(POLICY + nats.section()) for _ in range(4)]
        for daemon in daemons:
            stack.callback(daemon.close)
        for daemon in daemons[:3]:
            daemon.start()
        eventually(lambda: all(len(owned(daemon)) == 2 for daemon in daemons[:3]))
        endpoints = [daemon.endpoint for daemon in daemons]
        experts = [Expert(name, endpoints[n:] + endpoints[:n]) for n, name in enumerate(EXPERTS)]
        reader = stack.enter_context(Reader(endpoints, cursor="oldest"))
        heard = []

        def listen() -> None:
            for decision in reader:
                heard.append((decision, time.monotonic()))

        def pause_and_resume() -> None:
            daemons[1].process.send_signal(signal.SIGSTOP)
            time.sleep(8)
            daemons[1].process.send_signal(signal.SIGCONT)

        threading.Thread(target=listen, daemon=True).start()
        (load := Load(experts)).start()
        events = {
            "steady": (lambda: None, 6),
            "daemon killed": (daemons[0].kill, 12),
            "NATS server killed": (lambda: nats.kill(0), 25),
            "daemon paused": (pause_and_resume, 10),
            "daemon added": (daemons[3].start, 10),
        }
        times = []
        for name, (event, seconds) in events.items():
            print(f"{name}...", flush=True)
            times.append(time.monotonic())
            event()
            time.sleep(seconds)
        load.stop.set()
        load.join()
        for expert in experts:
            expert.close(60)

        attempts, names, scores = zip(*load.rows, strict=True)
        batch = Batch(Coded.of(list(attempts)), Coded.of(list(names)), np.array(scores))
        offline = decide(load_config(daemons[1].config).routes[0].policy, batch)
        expected = {record.attempt: record for record in records(offline)}
        deadline = time.monotonic() + WINDOW_SECONDS + 15
        while len(heard) < len(expected) and time.monotonic() < deadline:
            time.sleep(0.2)
        time.sleep(2)  # for any repeat to show
        with open_archive(daemons[1].config) as archive:
            replayed = [
                (row.get("was"), row["outcome"])
                for frame in reproduce(archive).frames
                for row in frame.iter_rows(named=True)
            ]
        joined = bool(owned(daemons[3]))

    counts = Counter(decision.attempt for decision, _ in heard)
    right = sum(
        counts[d.attempt] == 1
        and (d.reason, d.observations) == (e.reason, e.observations)
        and abs(d.score - e.score) < 1e-9
        for d, _ in heard
        if (e := expected[d.attempt])
    )
    waits = np.array(
        [(sent, at - sent) for d, at in heard if (sent := load.finished.get(d.attempt))]
    )
    event = np.searchsorted(np.array(times) - 0.2, waits[:, 0]) - 1
    longest = {name: waits[event == n, 1].max(initial=0) for n, name in enumerate(events)}
    print(f"steady latency: median {1000 * np.median(waits[event == 0, 1]):.1f} ms")
    # No partition changes hands when a server dies: that wait is JetStream's own election.
    election = longest.pop("NATS server killed")
    del longest["steady"]
    differing = sum(was != now for was, now in replayed) + abs(len(replayed) - len(heard))
    print(
        f"{right} of {len(expected)} attempts got one decision, equal to the offline replay's "
        f"({len(heard)} read, {differing} differ from the journals); takeover: "
        + ", ".join(f"{name} {seconds:.1f} s" for name, seconds in longest.items())
        + f"; JetStream's election after a server was killed {election:.1f} s"
    )
    exact = right == len(expected) == len(heard) == len({d.id for d, _ in heard}) and not differing
    return exact and joined and max(longest.values()) < LIMIT_SECONDS


if __name__ == "__main__":
    sys.exit(not main())
