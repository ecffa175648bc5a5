"""What connections can hold, with a key or without, is bounded, counted and given back."""

import json
import resource
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgpack
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from fusiond import limits
from fusiond.keys import add_key
from fusiond.server.transport.resources import open_files, raise_file_limit
from fusiond_client import request
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually, fetch, free_ports
from serving import site_for

MEGABYTE = 1 << 20
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01CURVE" + bytes(47)


class Target:
    """A daemon in a process of its own, with the keys `noisy` and `quiet`."""

    def __init__(self, stack, policy):
        self.stack = stack
        self.port, self.metrics_port = free_ports(2)
        self.endpoint = f"tcp://127.0.0.1:{self.port}"
        section = f'metrics = "127.0.0.1:{self.metrics_port}"\nendpoint = "{self.endpoint}"'
        self.daemon = ThrowawayDaemon(policy + "[experts.face]", daemon=section)
        for name in ("noisy", "quiet"):
            add_key(self.daemon.state_dir, name, self.daemon.folder / name, endpoints=())
        stack.enter_context(self.daemon)
        self.pid = self.daemon.process.pid
        self.context = zmq.Context()
        stack.callback(self.context.destroy, 0)

    def stranger(self, port=None):
        address = "127.0.0.1", port or self.port
        return self.stack.enter_context(socket.create_connection(address, 20))

    def sensor(self, name):
        credentials = json.loads((self.daemon.folder / name).read_text())
        sensor = self.stack.enter_context(self.context.socket(zmq.DEALER))
        sensor.linger = 0
        sensor.rcvtimeo = 20_000
        sensor.curve_serverkey = credentials["server_key"].encode()
        sensor.curve_publickey = credentials["public_key"].encode()
        sensor.curve_secretkey = credentials["secret_key"].encode()
        sensor.connect(self.endpoint)
        return sensor

    def metric(self, name, label):
        for family in text_string_to_metric_families(fetch(self.metrics_port, "/metrics")[1]):
            for sample in family.samples:
                if sample.name == f"fusiond_{name}" and label in sample.labels.values():
                    return sample.value
        raise LookupError(name)

    def closed(self, reason):
        return self.metric("closed_connections_total", reason)

    def megabytes(self, field):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def assert_serving(self):
        assert "pong" in ping(self.sensor("quiet"))
        assert "status" in request({"status": True}, f"ipc://{self.daemon.state_dir}/sock")
        assert fetch(self.metrics_port, "/-/ready")[0] == 200


@contextmanager
def target(policy=""):
    raise_file_limit()
    with ExitStack() as stack:
        yield Target(stack, policy)


def ping(sensor):
    sensor.send(msgpack.packb({"ping": 1}))
    return msgpack.unpackb(sensor.recv())


@pytest.mark.slow
def test_idle_connections_shut_nobody_out_at_a_low_limit_on_files():
    with target() as site:
        resource.prlimit(site.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        working = site.sensor("quiet")
        ping(working)
        mute = site.sensor("quiet")
        events = site.stack.enter_context(mute.get_monitor_socket(zmq.EVENT_DISCONNECTED))
        eventually(lambda: site.metric("connections", "keyed") == 2)
        for _ in range(1200):
            site.stranger()
            site.stranger(site.metrics_port)
        site.assert_serving()
        assert "pong" in ping(working)
        assert not events.poll(0)
        assert site.closed("too_many_strangers") > 600
        assert site.closed("metrics_port_full") > 1000
        assert len(list(Path(f"/proc/{site.pid}/fd").iterdir())) < 600


def test_few_connections_are_accepted_while_the_loop_is_busy():
    raise_file_limit()
    (port,) = free_ports(1)
    section = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{port}"'
    with site_for(daemon=section, start=False) as site, ExitStack() as stack:
        add_key(site.config.state_dir, "k", site.folder / "k", endpoints=())
        site.start()
        before = open_files()
        for _ in range(900):
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
        eventually(lambda: open_files() - before - 900 >= limits.UNSEEN_CONNECTIONS)
        time.sleep(0.2)
        assert open_files() - before - 900 <= limits.UNSEEN_CONNECTIONS + 2
        assert "pong" in site.connect().ask({"ping": 1})


def test_the_daemon_stops_promptly_in_a_flood():
    with target() as site:
        site.daemon.process.send_signal(signal.SIGSTOP)
        for _ in range(900):
            site.stranger()
        site.daemon.process.terminate()
        site.daemon.process.send_signal(signal.SIGCONT)
        assert site.daemon.process.wait(20) == 0


@pytest.mark.slow
def test_unfinished_handshakes_hold_little_memory_and_give_it_back():
    size = limits.KEYED_FRAME_BYTES
    with target() as site:
        before = site.megabytes("VmRSS")
        for _ in range(200):
            with suppress(ConnectionError):
                site.stranger().sendall(GREETING + b"\x06" + size.to_bytes(8) + bytes(size - 1))
        eventually(lambda: site.closed("oversized_handshake") == 200, 8)
        eventually(lambda: site.megabytes("VmRSS") < before + 30, 8)
        site.assert_serving()


def test_endless_headers_are_cut_short():
    with target() as site:
        stranger = site.stranger(site.metrics_port)
        header = b"Padding: " + bytes(60_000) + b"\r\n"
        with suppress(ConnectionError):
            stranger.sendall(b"GET /metrics HTTP/1.1\r\n" + header + b"\r\n")
            assert stranger.recv(100) == b""
        site.assert_serving()


def test_a_key_has_so_many_connections_and_gets_them_back():
    with target("[limits]\nconnections_per_key = 3\n") as site:
        sensors = [site.sensor("noisy") for _ in range(3)]
        assert all("pong" in ping(sensor) for sensor in sensors)
        surplus = site.sensor("noisy")
        assert "connections_per_key" in ping(surplus)["message"]
        eventually(lambda: site.closed("too_many_connections"))
        surplus.close()
        assert all("pong" in ping(sensor) for sensor in sensors)
        site.assert_serving()
        sensors[0].close()
        eventually(lambda: site.metric("connections", "keyed") == 3)
        assert "pong" in ping(site.sensor("noisy"))


def test_connections_that_never_speak_are_bounded_too():
    with target("[limits]\nconnections_per_key = 3\n") as site:
        for _ in range(8):
            site.sensor("noisy")
        eventually(lambda: site.closed("too_many_connections") >= 5)
        site.assert_serving()


@pytest.mark.slow
@pytest.mark.parametrize("spoke_first", [True, False])
def test_a_message_of_endless_frames_is_cut_off(spoke_first):
    with target() as site:
        before = site.megabytes("VmRSS")
        noisy = site.sensor("noisy")
        if spoke_first:
            ping(noisy)
        frame = zmq.Frame(bytes(MEGABYTE))
        noisy.send_multipart([frame] * (4 * limits.HELD_BYTES_PER_KEY // MEGABYTE), copy=False)
        eventually(lambda: site.closed("too_many_bytes"))
        eventually(lambda: site.megabytes("VmRSS") < before + 50, 10)
        assert site.megabytes("VmHWM") < before + 2 * limits.HELD_BYTES_PER_KEY / MEGABYTE
        site.assert_serving()
