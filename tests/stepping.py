"""Real sensors and a real daemon that take turns, on a clock that the test moves."""

import time
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import zmq

from door_simulation import _simulated_time
from fusiond_client import Expert, FusiondError
from fusiond_client.link import Link
from serving import site_for

STEP = 0.0173  # so that no frame falls on a deadline


class Wire:
    """Runs the daemon and the sensors until every message sent has been dealt with."""

    def __init__(self, site, stack):
        self.site = site
        self.sensors = []
        self.in_flight = 0
        self.commits = 0
        sockets = site.daemon._sockets
        replies = Link.replies
        local_messages = sockets._local_messages
        send = sockets.send

        def counted(messages):
            for message in messages:
                self.in_flight -= 1
                yield message

        def reply(peer, frame):
            self.in_flight += 1
            send(peer, frame)

        def zmq_send(socket, frame, *flags, **options):
            self.in_flight += socket.type == zmq.DEALER
            real_send(socket, frame, *flags, **options)

        def append(*arguments, **options):
            self.commits += 1
            real_append(*arguments, **options)

        real_send = zmq.Socket.send
        store = site.daemon._backend._store
        real_append = store.append
        stack.enter_context(patch.object(Link, "replies", lambda link: counted(replies(link))))
        stack.enter_context(patch.object(zmq.Socket, "send", zmq_send))
        sockets._local_messages = lambda: counted(local_messages())
        sockets.send = reply
        store.append = append
        self.reader = site.connect()
        stack.callback(self.close)

    def sensor(self, name):
        self.sensors.append(Expert(name, self.site.config.local_endpoint))
        self.settle()
        return self.sensors[-1]

    def settle(self):
        give_up = time.perf_counter() + 20
        answer = None
        while time.perf_counter() < give_up:
            for sensor in self.sensors:
                sensor._delivery.receive()
                sensor._delivery.send()
            self.site.daemon.run_round(0)
            if self.reader.socket.poll(0):
                self.in_flight -= 1
                answer = self.reader.receive()
            if not self.in_flight:
                return answer
            time.sleep(0)
        raise TimeoutError(f"{self.in_flight} messages were lost")

    def step(self):
        self.site.since_boot += STEP
        self.site.wall += STEP
        self.settle()
        # As on a real clock, what is sent next comes after any decision that fell due.
        self.site.since_boot += 1e-6
        self.site.wall += 1e-6

    def ask(self, **read):
        self.reader.send({"read": read})
        return [outline(decision) for decision in self.settle()["decisions"]]

    def close(self):
        for sensor in self.sensors:
            with suppress(FusiondError):
                sensor.close(0)
            sensor._delivery.run()


def outline(decision):
    """Sums may be taken in another order, and commits may be numbered otherwise."""
    fields = ("attempt", "claim", "outcome", "reason", "winner", "observations")
    score = None if decision["score"] is None else round(decision["score"], 9)
    return round(decision["time"], 4), score, *map(decision.get, fields)


@contextmanager
def wired(policy):
    with site_for(policy, start=False) as site, _simulated_time(site), ExitStack() as stack:
        site.start()
        yield Wire(site, stack)
