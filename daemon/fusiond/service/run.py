"""The daemon as a process: logging, signals and readiness."""

import ctypes
import gc
import signal
from contextlib import closing

from fusiond.config import Config
from fusiond.service.daemon import Daemon, log
from fusiond.service.logs import start_logging
from fusiond_client import systemd

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """glibc would hand each turn's arrays back to the kernel, and fault them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def serve(config: Config) -> None:
    start_logging()
    _keep_freed_memory()
    with closing(Daemon(config)) as daemon:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        # The loop makes almost no cycles, and what start-up made need never be looked at again.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("ready on %s with policy %s", ", ".join(config.endpoints), config.policy.hash)
        daemon.run(systemd.alive)
        systemd.notify("STOPPING=1")
    log.info("stopped")
