"""Locks a terminal when the rhythm of typing changes.   Usage: typing_lock.py [KEYS_TO_ENROL]

It hears only the time between keys. That is enough to show the idea, and not to guard anything.
"""

import getpass
import math
import os
import select
import statistics
import sys
import termios
import time
import tty
from collections.abc import Iterator

from fusiond_client import Expert, Reader

PAUSE_SECONDS = 1.5  # a longer gap is thought, not rhythm
ANYONE = statistics.NormalDist(math.log(0.2), 1.0)


def log_gaps() -> Iterator[float | None]:
    """One for each key, and None ten times a second in between."""
    last = -math.inf
    while True:
        if not select.select([sys.stdin], [], [], 0.1)[0]:
            yield None
            continue
        if (keys := os.read(0, 64)) in (b"", b"\x04"):
            sys.exit()
        print("".join(filter(str.isprintable, keys.decode(errors="ignore"))), end="", flush=True)
        gap, last = time.monotonic() - last, time.monotonic()
        yield math.log(max(gap, 0.001)) if gap < PAUSE_SECONDS else None


def main(to_enrol: int) -> None:
    gaps, user = log_gaps(), getpass.getuser()
    print(f"Type about {to_enrol} keys as you always do.")
    heard = (gap for gap in gaps if gap is not None)
    sample = [next(heard) for _ in range(to_enrol)]
    own = statistics.NormalDist(statistics.median(sample), max(statistics.stdev(sample), 0.2))
    print("\nEnrolled. Go on typing, then change your rhythm or hand over the keyboard.")
    session = f"typing/{user}/{os.getpid()}/"
    with Expert("keystroke") as expert, Reader(prefix=session) as reader:
        began = time.monotonic()
        for gap in gaps:
            if gap is not None:
                expert.publish(session, own.pdf(gap) / (own.pdf(gap) + ANYONE.pdf(gap)), claim=user)
            if any(decision.outcome == "reject" for decision in reader.read(timeout=0)):
                sys.exit("\nLOCKED: that is not your rhythm.")
            if not reader.connected and time.monotonic() - began > 5:
                sys.exit("\nLOCKED: the daemon does not answer.")


if __name__ == "__main__":
    settings = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        main(int(sys.argv[1]) if sys.argv[1:] else 100)
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
