"""JetStream loses its tail, and a node's wall clock is wrong."""

import dataclasses
import shutil
import time
from contextlib import closing

import numpy as np
import pytest

from building import batch_of
from commands import needs
from fusiond.backend.clock import Clock
from fusiond.backend.interface import RoutedRows, Submission
from fusiond.backend.retention import DAY
from fusiond.cluster.backend import ClusterBackend
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Reason
from fusiond.errors import StoreError
from rig import Nats, eventually
from serving import site_for

pytestmark = needs("nats-server")
POLICY = "[window]\nseconds = 0.5\nmax_age_seconds = 20\n[experts.face]\n"


class Node:
    """A backend, with what it has heard. A decision below its cursor would never be read."""

    def __init__(self, config, clock_error=0.0):
        config.state_dir.mkdir(exist_ok=True)
        self.clock = Clock(wall=lambda: time.time() + clock_error)
        self.backend = ClusterBackend(config, self.clock)
        self.cursor = self.backend.last_position
        self.heard = {}

    def close(self):
        self.backend.close()

    def commit(self, submission):
        try:
            committed = self.backend.commit(submission)
        except StoreError:
            return False
        for issued in committed.issued:
            assert issued.positions[0] > self.cursor
            self.cursor = issued.positions[-1]
            self.heard |= dict.fromkeys(issued.decisions.attempt, issued)
        return True

    def decide(self, attempt, end=True):
        row = {"expert": "face", "attempt": attempt, "score": 0.9, "end": end}
        batch = dataclasses.replace(batch_of([row]), time=None)
        no_sender = (Coded.of([None]), np.zeros(1, int))
        parts = [RoutedRows("default", batch, lambda: no_sender)]
        eventually(lambda: self.commit(Submission(parts=parts, wall=self.clock.wall())))
        eventually(lambda: self.commit(Submission()) and attempt in self.heard, 20)
        return self.heard[attempt]

    def id_of_accept(self, attempt):
        decisions = self.decide(attempt).decisions
        assert decisions.reason.tolist() == [Reason.ABOVE_THRESHOLD]
        return int(decisions.id[0])


@pytest.fixture
def nats():
    with Nats(1) as server:
        yield server


@pytest.fixture
def config(nats):
    with site_for(POLICY + nats.section(more="partitions = 1"), start=False) as site:
        yield site.config


def with_server_stopped(nats, work):
    nats.processes[0].terminate()
    nats.processes[0].wait()
    work()
    nats.start(0)
    eventually(nats.healthy)


def put_back(nats, streams):
    for earlier in (nats.folder / "earlier").glob(f"jetstream/*/streams/{streams}"):
        current = nats.folder / "store0" / earlier.relative_to(nats.folder / "earlier")
        shutil.rmtree(current)
        shutil.copytree(earlier, current)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lost", "node_restarts"),
    [("*", False), ("*", True), ("*inbox*", False), ("*journal*", True), ("*decisions", False)],
)
def test_a_lost_tail_is_reported_and_later_attempts_are_decided(
    nats, config, caplog, lost, node_restarts
):
    node = Node(config)
    try:
        ids = [node.id_of_accept("kept")]
        with_server_stopped(
            nats, lambda: shutil.copytree(nats.folder / "store0", nats.folder / "earlier")
        )
        ids += [node.id_of_accept(f"lost-{number}") for number in range(8)]
        assert "lost acknowledged" not in caplog.text
        cursor = node.cursor
        if node_restarts:
            node.close()
        with_server_stopped(nats, lambda: put_back(nats, lost))
        if node_restarts:
            node = Node(config)
            node.cursor = cursor
        assert node.id_of_accept("later") > max(ids)
        assert "JetStream has lost acknowledged data" in caplog.text
    finally:
        node.close()


@pytest.mark.parametrize("error", [-365 * DAY, 365 * DAY])
def test_a_node_with_a_wrong_clock_judges_ages_and_prunes_rightly(config, monkeypatch, error):
    monkeypatch.setattr("fusiond.cluster.node._TIDY_SECONDS", 0.05)
    with closing(Node(config, error)) as node:
        node.id_of_accept("first")
        began = time.monotonic()
        issued = node.decide("by-deadline", end=False)
        assert issued.decisions.reason.tolist() == [Reason.ABOVE_THRESHOLD]
        heard = time.monotonic()
        time.sleep(0.5)
        at_least = time.monotonic() - heard
        (age,) = node.backend.ages(issued)
        assert at_least <= age <= time.monotonic() - began + 1
        assert len(list(node.backend.issued_after(0))) == 2
    with closing(Node(config)) as started_later:
        backend = started_later.backend
        assert [backend.ages(issued)[0] for issued in backend.issued_after(0)] == [np.inf] * 2
        assert [backend.hand_over("door", 1, ticket) for ticket in "aba"] == [True, False, True]
