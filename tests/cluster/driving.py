"""A backend of either kind, driven as the daemon's loop drives it."""

import dataclasses
import time
from collections import defaultdict

import msgspec
import numpy as np

from building import batch_of
from commands import run
from fusiond.backend.clock import Clock
from fusiond.backend.interface import RoutedRows, Submission
from fusiond.backends import open_backend
from fusiond.columns.batch import Coded
from fusiond.columns.records import records
from fusiond.config import load_config
from rig import eventually


class Driver:
    """`heard` holds the decisions that it has not yet returned, each with its route."""

    def __init__(self, folder, store_section, policy):
        folder.mkdir()
        self.path = folder / "fusiond.toml"
        self.head = '[daemon]\nstate_dir = "state"\nmetrics = ""\nendpoint = "ipc:///unused"\n'
        self.store_section = store_section
        self.backend = None
        self.heard = []
        self.issued = []
        self.start(policy)

    def configure(self, policy):
        self.path.write_text(self.head + policy + "\n" + self.store_section)
        self.config = load_config(self.path)

    def start(self, policy=None):
        if policy:
            self.configure(policy)
        self.config.state_dir.mkdir(exist_ok=True)
        self.backend = open_backend(self.config, Clock())
        self.poll()

    def close(self):
        if self.backend:
            self.backend.close()
        self.backend = None

    def restart(self, policy=None):
        self.close()
        self.start(policy)

    def reload(self, policy):
        self.configure(policy)
        self.backend.adopt(self.config)

    def hear(self, committed):
        self.issued += committed.issued
        for issued in committed.issued:
            for record in records(issued.decisions):
                route = issued.decisions.legend.route
                self.heard.append(msgspec.structs.asdict(record) | {"route": route})

    def poll(self):
        self.hear(self.backend.commit(Submission()))

    def lock(self, name):
        changed, committed = self.backend.lock(name, "user test")
        self.hear(committed)
        return changed

    def unlock(self, name):
        changed, committed = self.backend.unlock(name, "user test")
        self.hear(committed)
        return changed

    def send(self, *rows):
        by_route = defaultdict(list)
        for row in rows:
            by_route[self.backend.routes.route_of(row["attempt"]).name].append(row)
        parts = [_part(route, own) for route, own in by_route.items()]
        self.hear(self.backend.commit(Submission(parts=parts, wall=time.time())))

    def decisions(self, count):
        """Exactly so many more, in the order of their attempts."""
        eventually(lambda: self.poll() or len(self.heard) >= count, 20)
        found = sorted(self.heard, key=lambda decision: decision["attempt"])
        self.heard = []
        assert len(found) == count, found
        return found

    def reasons(self, count):
        return [decision["reason"] for decision in self.decisions(count)]

    def decide(self, *rows):
        """The reasons for attempts of one row each."""
        self.send(*(row | {"end": True} for row in rows))
        return self.reasons(len(rows))

    def await_open_windows(self, **by_route):
        def counted():
            found = self.backend.gauges().open_windows_by_route
            return {route: count for route, count in found.items() if count}

        eventually(lambda: counted() == by_route, 20)

    def assert_replays(self):
        assert "none differs" in run("replay", self.path).stderr


def _part(route, rows):
    batch = dataclasses.replace(batch_of(rows), time=None)
    no_sender = (Coded.of([None] * len(rows)), np.zeros(len(rows), int))
    return RoutedRows(route, batch, lambda: no_sender)


def face(attempt, score=0.7, **fields):
    return {"expert": "face", "attempt": attempt, "score": score} | fields
