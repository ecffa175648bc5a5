"""What candidate lists and many policies cost a running daemon."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from statistics import median

import msgpack
import numpy as np

from fusiond.columns.batch import Batch, Coded
from load import Load, ask, dealer, measure, serving

LIST_LENGTH = 10
RUNS = 3


@dataclass(frozen=True)
class Building(Load):
    """The doors are shared out among policies that differ only in their threshold."""

    policies: int = 20

    @property
    def policy(self) -> str:
        experts = "".join(f"experts.e{n} = {{}}\n" for n in range(self.experts))
        return "".join(
            f'[policies.p{n}]\nprefix = "wing-{n}/"\nwindow.seconds = {self.seconds}\n'
            f"fusion.threshold = {0.5 + n / 1000}\n{experts}"
            for n in range(self.policies)
        )

    @cached_property
    def rows(self) -> Batch:
        rows = super().rows
        names = [f"wing-{n % self.policies}/{n}" for n in range(len(rows.attempt.names))]
        return replace(rows, attempt=Coded(names, rows.attempt.codes))


@dataclass(frozen=True)
class Searching(Load):
    """Each row lists the visitor and nine rivals. These are drawn from the whole gallery: once for
    each visit, or with `churn` for each frame, which is the worst that a matcher can do."""

    gallery: int = 100
    churn: bool = False
    packed: bool = False

    @property
    def policy(self) -> str:
        section = '[experts.e{}]\ninput = "similarity"\nthreshold = 0.5\n'
        experts = "".join(map(section.format, range(self.experts)))
        return f'[window]\nseconds = {self.seconds}\n[fusion]\ntask = "search"\n{experts}'

    def visitor(self, attempt: str) -> int:
        return int(attempt.rpartition("/")[2]) * 7919 % self.gallery

    def messages(self) -> list[bytes]:
        random = np.random.default_rng(1)
        # Steps that cannot add up to a whole turn of the gallery, so that no name comes twice.
        steps = random.integers(1, self.gallery // LIST_LENGTH, (self.size, LIST_LENGTH))
        steps[:, 0] = 0
        drawn = iter(steps.cumsum(1).tolist())
        of_visit = defaultdict(drawn.__next__)
        scores = np.linspace(0.9, 0.1, LIST_LENGTH) * [1, *[0.5] * (LIST_LENGTH - 1)]

        def candidates(attempt: str) -> dict[str, float]:
            visitor = self.visitor(attempt)
            offsets = next(drawn) if self.churn else of_visit[attempt]
            names = (f"person-{(visitor + offset) % self.gallery}" for offset in offsets)
            return dict(zip(names, scores.tolist(), strict=True))

        found = []
        for message in map(msgpack.unpackb, super().messages()):
            del message["score"]
            attempt = message["attempt"]
            lists = list(map(candidates, attempt)) if self.batch else candidates(attempt)
            if self.packed:
                lists = _packed(lists)
            found.append(msgpack.packb(message | {"candidates": lists, "gallery": self.gallery}))
        return found


def _packed(lists: list[dict[str, float]]) -> dict:
    people = Coded.of([name for row in lists for name in row])
    return {
        "names": people.names,
        "lengths": bytes(map(len, lists)),
        "places": people.codes.astype("<u4").tobytes(),
        "scores": np.array([score for row in lists for score in row.values()], "<f8").tobytes(),
    }


def _rate_of_search(load: Searching, messages: list[bytes]) -> float:
    """Lists for each CPU-second of the daemon, until all are stored and decided."""
    waiting = {attempt: f"person-{load.visitor(attempt)}" for attempt in load.rows.attempt.names}
    with serving(load) as server, dealer(server.endpoint) as sender:
        before = server.cpu_seconds()
        for message in messages:
            sender.send(message)
        # Visitors are accepted early, so their decisions do not show that every list was taken.
        while (reply := msgpack.unpackb(sender.recv())) != {"ack": len(messages)}:
            if "ack" not in reply:
                raise SystemExit(f"refused: {reply}")
        after = 0
        with dealer(server.endpoint) as reader:
            while waiting:
                reply = ask(reader, {"read": {"after": after, "wait_seconds": 15}})
                if not reply["decisions"]:
                    raise SystemExit(f"{len(waiting)} attempts were not decided")
                after = reply["next"]
                for decision in reply["decisions"]:
                    visitor = waiting.pop(decision["attempt"])
                    if (decision["outcome"], decision["winner"]) != ("accept", visitor):
                        raise SystemExit(f"wrong decision: {decision}")
        return load.size / (server.cpu_seconds() - before)


def _rate(load: Load, messages: list[bytes]) -> float:
    if isinstance(load, Searching):
        return _rate_of_search(load, messages)
    return measure(load, "", messages)


def _costs(plain: Load, *others: Load) -> tuple[float, list[float]]:
    """Microseconds for a row of `plain`, and the others' costs as multiples of that."""
    loads = [(load, load.messages()) for load in (plain, *others)]
    runs = [list(starmap(_rate, loads)) for _ in range(RUNS)]
    ratios = [median(run[0] / run[n] for run in runs) for n in range(1, len(loads))]
    return 1e6 / median(run[0] for run in runs), ratios


def lists():
    forms = {"single messages": (0, False), "maps": (800, False), "packed lists": (800, True)}
    for name, (batch, packed) in forms.items():
        # Enough rows that the clock's ticks of 10 ms do not show.
        waves = 8 if batch else 2
        shape = {"attempts": 800, "waves": waves, "frames": 20, "experts": 2, "batch": batch}
        small = Searching(**shape, packed=packed)
        large = replace(small, gallery=1_000_000)
        plain, costs = _costs(Load(**shape), small, large, replace(large, churn=True))
        yield (
            f"A list of ten beside one score, as {name}: among 100, a million, and with churn",
            ", ".join(f"{cost:.1f}x" for cost in costs) + f" (of {plain:.2f} µs)",
        )


def many_policies():
    load = Building(waves=3)
    _, (cost,) = _costs(replace(load, policies=1), load)
    yield "Twenty policies, mixed in every batch: throughput lost", f"{1 - 1 / cost:.0%}"
