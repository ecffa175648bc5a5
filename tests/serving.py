"""A daemon on real sockets, run by hand, on a clock that the test sets."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack
import zmq

from fusiond.backend.clock import Clock
from fusiond.config import load_config
from fusiond.server.daemon import Daemon

TWO_EXPERTS = "[experts.face]\n[experts.voice]\n"


class Site:
    """A state folder, and the daemon that is running on it."""

    def __init__(self, folder, policy, daemon):
        self.folder, self.config_path = folder, folder / "fusiond.toml"
        self.wall, self.since_boot, self.boot_id = 1_800_000_000.0, 50.0, "boot-1"
        self.context, self.daemon = zmq.Context(), None
        self.stopwatch = 0.0  # only `stall` moves it, so that `advance` is no outage
        self._daemon_section = daemon
        self.configure(policy)

    def configure(self, policy):
        head = f'[daemon]\nstate_dir = "state"\n{self._daemon_section}\n'
        self.config_path.write_text(head + policy)
        self.config = load_config(self.config_path)

    def start(self):
        clock = Clock(lambda: self.wall, lambda: self.since_boot, self.boot_id)
        self.daemon = Daemon(self.config, clock, lambda: self.stopwatch)
        self.daemon.run_round(0)

    def stop(self):
        if self.daemon:
            self.daemon.close()
        self.daemon = None

    def restart(self, policy=None, downtime=0.0):
        self.stop()
        if policy:
            self.configure(policy)
        self.wall += downtime
        self.since_boot += downtime
        self.start()

    def advance(self, seconds):
        self.wall += seconds
        self.since_boot += seconds
        self.daemon.run_round(0)
        self.daemon.chores()

    def stall(self, seconds):
        """Time passes, and the daemon does not run."""
        self.wall += seconds
        self.since_boot += seconds
        self.stopwatch += seconds

    def with_classes(self, row):
        """On the wire, a posterior that is in its policy's order has to say so."""
        if "posterior" not in row:
            return row
        return row | {"classes": self.config.routes.route_of(row["attempt"]).policy.fusion.classes}

    def connect(self, credentials=None):
        return Connection(self, credentials)

    def decisions(self):
        connection, found, after = self.connect(), [], 0
        while (reply := connection.ask({"read": {"after": after}}))["decisions"]:
            found, after = found + reply["decisions"], reply["next"]
        connection.socket.close()
        return found


class Connection:
    """A bare DEALER. Waiting for a reply runs the daemon."""

    def __init__(self, site, credentials):
        self.site, self.socket = site, site.context.socket(zmq.DEALER)
        self.socket.linger = 0
        if credentials:
            self.socket.curve_serverkey = credentials["server_key"].encode()
            self.socket.curve_publickey = credentials["public_key"].encode()
            self.socket.curve_secretkey = credentials["secret_key"].encode()
        self.socket.connect(
            credentials["endpoints"][0] if credentials else site.config.local_endpoint
        )

    def send(self, *messages):
        for message in messages:
            self.socket.send(message if isinstance(message, bytes) else msgpack.packb(message))

    def receive(self, seconds=20):
        """The next reply, or None if none comes."""
        deadline = time.monotonic() + seconds
        while not self.socket.poll(0):
            if time.monotonic() > deadline:
                return None
            self.site.daemon.run_round(0.001)
        return msgpack.unpackb(self.socket.recv())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def tell(self, *messages):
        """Send these, and return every reply that they get."""
        self.send(*messages, {"ping": 0})
        replies = []
        while "pong" not in (reply := self.receive()):
            replies.append(reply)
        return replies


@contextmanager
def site_for(policy=TWO_EXPERTS, daemon='metrics = ""', start=True):
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), policy, daemon)
        try:
            if start:
                site.start()
            yield site
        finally:
            site.stop()
            site.context.destroy(linger=0)
