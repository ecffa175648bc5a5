"""The daemon as a process: logging, signals, and what it tells systemd."""

import gc
import signal
import time
from collections.abc import Callable
from contextlib import closing

from fusiond.backend.clock import Clock
from fusiond.config import Config
from fusiond.policy.weaknesses import weaknesses
from fusiond.server.daemon import Daemon, log
from fusiond.server.logs import start_logging
from fusiond.server.transport.resources import raise_file_limit, use_one_heap
from fusiond_client import systemd


def serve(load: Callable[[], Config], clock: Clock | None = None) -> None:
    """`load` reads the configuration: now, and again after each SIGHUP."""
    hangups: list[int] = []
    signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
    # The command line holds the signal back until here. One that came meanwhile arrives now.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    config = load()
    start_logging()
    raise_file_limit()
    use_one_heap()
    with closing(Daemon(config, clock)) as daemon:

        def between_rounds() -> None:
            if hangups:
                # Cleared first, so that a signal during the reload brings another.
                hangups.clear()
                _reload(daemon, lambda: _warn_of_weaknesses(load()))
            systemd.alive()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        gc.freeze()  # what start-up made need never be looked at again
        _warn_of_weaknesses(config)
        log.info("ready on %s with policy %s", ", ".join(config.endpoints), config.routes.hash)
        daemon.run(between_rounds)
        systemd.notify("STOPPING=1")
    log.info("stopped")


def _warn_of_weaknesses(config: Config) -> Config:
    for route in config.routes:
        for weakness in weaknesses(route.policy):
            log.warning("policy %s: %s", route.name, weakness)
    return config


def _reload(daemon: Daemon, load: Callable[[], Config]) -> None:
    """systemd wants READY=1 at the end, whether or not the reload worked."""
    systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}\nWATCHDOG=1")
    status = "" if daemon.reload(load) else "The last reload failed; the old settings are in force"
    systemd.notify(f"READY=1\nSTATUS={status}")
