"""Real servers on loopback, for the benchmarks and the tests."""

import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path


def program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


def allow_many_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))


def _reserved_port() -> int:
    """Tests run side by side, so a port must stay free until its server starts. A connection
    that the listener closes first leaves it in TIME_WAIT. For a minute the kernel then hands it
    to nobody else, while a server, which sets SO_REUSEADDR, may still bind it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def free_ports(count: int) -> list[int]:
    return [_reserved_port() for _ in range(count)]


def fetch(port: int, path: str) -> tuple[int, str]:
    """The status and body of a page on loopback, whatever proxy is set."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def eventually(condition, seconds: float = 60):
    """What `condition` returns, once that is true. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.05)
    raise TimeoutError(f"{condition.__name__} did not hold within {seconds} s")


class Nats:
    """One JetStream server, or a cluster of several."""

    def __init__(self, size: int = 3, settings: str = "max_payload: 8MB") -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder, ports = Path(self._folder.name), free_ports(3 * size)
        self.ports, routes, self._monitors = ports[::3], ports[1::3], ports[2::3]
        self.processes: dict[int, subprocess.Popen] = {}
        peers = ", ".join(f"nats://127.0.0.1:{port}" for port in routes)
        for n in range(size):
            cluster = f"cluster {{ name: c, listen: 127.0.0.1:{routes[n]}, routes: [{peers}] }}"
            (self.folder / f"{n}.conf").write_text(
                f"server_name: n{n}\nlisten: 127.0.0.1:{self.ports[n]}\n"
                f"http: 127.0.0.1:{self._monitors[n]}\n{settings}\n"
                f'jetstream {{ store_dir: "{self.folder}/store{n}" }}\n{cluster * (size > 1)}\n'
            )

    def section(self, scheme: str = "nats", more: str = "") -> str:
        servers = json.dumps([f"{scheme}://127.0.0.1:{port}" for port in self.ports])
        return f"\n[cluster]\nservers = {servers}\nreplicas = {len(self.ports)}\n{more}\n"

    def start(self, n: int) -> None:
        with (self.folder / f"{n}.log").open("ab") as log:
            command = [program("nats-server"), "-c", self.folder / f"{n}.conf"]
            self.processes[n] = subprocess.Popen(command, stderr=log)

    def kill(self, n: int) -> None:
        self.processes[n].kill()
        self.processes[n].wait()

    def healthy(self) -> bool:
        return all(fetch(port, "/healthz")[0] == 200 for port in self._monitors)

    def close(self) -> None:
        for n in self.processes:
            self.kill(n)
        self._folder.cleanup()

    def __enter__(self) -> "Nats":
        try:
            for n in range(len(self.ports)):
                self.start(n)
            eventually(self.healthy)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
