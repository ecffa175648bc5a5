"""The daemon as a process: logging, signals and readiness."""

import gc
import logging
import signal
from contextlib import closing

from fusiond.config import Config
from fusiond.service.daemon import Daemon, log


def serve(config: Config) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with closing(Daemon(config)) as daemon:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: daemon.stop())
        # The loop makes almost no cycles, and what start-up made need never be looked at again.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("ready on %s with policy %s", ", ".join(config.endpoints), config.policy.hash)
        daemon.run()
    log.info("stopped")
