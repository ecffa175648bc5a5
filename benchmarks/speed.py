"""Prints the figures of docs/speed.md.   Usage: speed.py [PART ...]

Every run's decisions are checked, and a wrong one ends the benchmark. Rates in M/s are millions
of observations per CPU-second of the server, unless a part says otherwise.
"""

import sys

import zmq

import doors
import entrance
import gallery
import logins
import offline
import publishing
import sites
import streaming
import waiting
from rig import allow_many_files

PARTS = {
    part.__name__: part
    for part in (
        *(entrance.queues, doors.usual_doors),
        *(doors.doors, doors.thousand_sensors, doors.kinds_of_door, doors.doors_beside_bulk),
        *(streaming.plain, streaming.shapes, streaming.arrays, streaming.bytewax, streaming.client),
        *(publishing.publishing, sites.lists, sites.many_policies, gallery.gallery),
        *(streaming.policies, streaming.sliding, streaming.pruning),
        *(streaming.widths, streaming.readers),
        *(streaming.cluster, waiting.latency, waiting.memory, waiting.start, waiting.imports),
        logins.logins,
        *(offline.tables, offline.training, offline.history),
    )
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"{__doc__}\nThe parts are: {' '.join(PARTS)}")
    allow_many_files()
    zmq.Context.instance().set(zmq.MAX_SOCKETS, 4000)
    print("| Path | Measured |\n|---|---|")
    for name in sys.argv[1:] or PARTS:
        for row in PARTS[name]():
            print("| {} | {} |".format(*row), flush=True)
