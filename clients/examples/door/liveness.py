"""A liveness detector for one walk to the door.   Usage: liveness.py ATTEMPT live|photo

The camera is simulated, and the detector a toy: a live face moves between frames.
"""

import random
import sys

from fusiond_client import Expert

attempt, shown = sys.argv[1:]
with Expert("liveness") as liveness:
    for _ in range(5):
        movement = random.uniform(2, 6) if shown == "live" else random.uniform(0, 0.3)
        liveness.publish(attempt, movement / (1 + movement))
    liveness.end(attempt)
