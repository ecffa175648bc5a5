"""Opens one door on an accept, and on nothing else.   Usage: controller.py [DOOR]"""

import sys
from contextlib import suppress

from fusiond_client import Reader, systemd

door = sys.argv[1] if sys.argv[1:] else "door-1"
systemd.exit_on_sigterm()
with suppress(KeyboardInterrupt), Reader(prefix=f"{door}/") as reader:
    print(f"{door} is watching", flush=True)
    for decision in reader:
        if decision.accepted:  # false once the accept has expired
            print(f"open for {decision.claim or decision.winner!r}", flush=True)
        else:
            print(f"stay shut: {decision.outcome}, {decision.reason}", flush=True)
