"""Running as a service: telling systemd that it is up and still turning, and stopping cleanly."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

_INTERVAL_SECONDS = 0.5
_next_notice = 0.0


def notify(state: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(state.encode(), f"\0{path[1:]}" if path[0] == "@" else path)


def alive() -> None:
    """Call this from the main loop itself, as often as you like: it is what the watchdog hears."""
    global _next_notice
    if (now := time.monotonic()) >= _next_notice:
        _next_notice = now + _INTERVAL_SECONDS
        notify("READY=1\nWATCHDOG=1")


def exit_on_sigterm() -> None:
    """Leave as by `sys.exit(0)`, so that each `with` block sends what it still holds.

    Otherwise Python dies on the spot or, as a container's first process, ignores the signal.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
