"""Writes the golden files of release 0.2.0, as `make.py` does those of the first: see README.md."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from make import KEEP_A_CENTURY, OUTPUT, PAST, history_of, pack, talk, tell, write_json

# isort: split
# Importing `make` has put the release's own test helpers on the path.
from bridges.around import Mosquitto, Subscriber, bridge
from commands import rows_from, run, write_rows
from fusiond_client.models import EmbeddingExpert
from fusiond_client.testing import ThrowawayDaemon
from galleries import Door, long_rows
from rig import Nats, eventually
from serving import site_for

POLICY = """\
[window]
seconds = 4
[fusion]
threshold = 0.7
[lockout]
failures = 2
seconds = 3600
[experts.face]
[experts.voice]

[policies.hall]
prefix = "hall/"
[policies.hall.window]
seconds = 4
[policies.hall.fusion]
task = "search"
[policies.hall.experts.face]
input = "similarity"
threshold = 0.8
[policies.hall.experts.badge]
role = "claim"

"""


def story(say, wait):
    """What happens before the upgrade. It leaves ann at the front door, and two windows open."""
    say(*talk.claimed("desk/1", "zoë", 0.875), *talk.claimed("desk/2", "gone", 0.875))
    say(talk.swiped("hall/side", "bo"), talk.listed("hall/side", "bo", end=True))
    say(talk.listed("hall/back", "cy", 0.5, end=True))
    say(talk.listed("hall/yard", "gone", end=True))
    for desk in ("desk/3", "desk/4"):
        say(*talk.claimed(desk, "eve", 0.25))
        wait(0.5)
    say(*talk.claimed("desk/5", "eve", 0.875))
    say(*talk.claimed("desk/6", "max", 0.875))
    # Dee looks away and back: `same_visit`, by a rule that later releases do not have.
    say(talk.listed("hall/lift", "dee", end=True))
    wait(2)
    say(talk.listed("hall/lift", "dee", 0.75))
    say(talk.listed("hall/lift", "dee", end=True))
    for _ in range(12):
        say(talk.listed("hall/front", "ann"))
        wait(0.5)
    say(talk.listed("hall/front", "ann"), talk.claimed("desk/7", "bo", 0.875)[0])
    # A score after its expert's `end` is somebody else's, so this window must not accept.
    say(talk.claimed("turnstile", "cy", 1.0)[0])
    wait(0.25)
    say(talk.claimed("turnstile", "cy", 0.5)[0])


def record(folder, config, decisions, **more):
    (folder / "policy.toml").write_text(POLICY + KEEP_A_CENTURY)
    more["visits"] = rows_from("visits", "-c", config)
    write_json(folder / "expected.json", history_of(config, decisions) | more)


def make_store(folder):
    folder.mkdir()
    with site_for(POLICY + KEEP_A_CENTURY, start=False) as site:
        site.wall = PAST
        site.start()
        site.stop()  # a daemon that is run by hand could not answer the command
        run("lock", "max", "-c", site.config_path)
        site.start()
        connection = site.connect()
        story(lambda *said: tell(connection, *said), site.advance)
        decisions = site.decisions()
        site.stop()
        (site.folder / "state" / "spare").unlink()  # 2 MiB of random bytes, held for a full disk
        pack(site.folder / "state", folder / "state.tar.gz")
        record(folder, site.config_path, decisions, stopped_at=site.wall)


def make_cluster(folder):
    """With the folder of an MQTT bridge that stopped after the first decision."""
    folder.mkdir()
    with Nats(1) as nats:
        policy = POLICY + KEEP_A_CENTURY + nats.section(more="partitions = 2")
        with ThrowawayDaemon(policy) as daemon:
            with (
                Mosquitto(daemon.folder) as broker,
                Subscriber(broker) as heard,
                bridge(daemon, "mqtt", broker.url) as process,
            ):
                heard.wait_until("online")
                talk.store(daemon.endpoint, *talk.claimed("lobby/1", "flo", 0.875))
                heard.attempts_up_to("lobby/1")
                eventually((daemon.folder / "bridge" / "doors.json").exists)
                process.process.terminate()
                process.process.wait()
            pack(daemon.folder / "bridge", folder / "bridge.tar.gz")

            run("lock", "max", "-c", daemon.config)
            story(lambda *said: talk.store(daemon.endpoint, *said), time.sleep)
            decisions = talk.decisions(daemon.endpoint, 13)
            daemon.kill()
            record(folder, daemon.config, decisions)
        nats.processes[0].terminate()
        nats.processes[0].wait()
        pack(nats.folder / "store0", folder / "jetstream.tar.gz")


def make_model(folder, scratch):
    folder.mkdir()
    door = Door.of(1, members=30, listed=5)
    training = write_rows(scratch / "training.csv", long_rows(door.members(4)))
    run("train", training, "--far", 0.05, "-o", folder / "search.json")
    rows = long_rows(door.members(1))[:80] + long_rows(door.strangers(6))
    claims = {"p-visit-0": "p0", "p-visit-1": "p2"}
    rows = [row | {"claim": claims.get(row["attempt"], "")} for row in rows]
    table = write_rows(folder / "lists.csv", rows)
    run("replay", table, "--model", folder / "search.json", "-o", scratch / "decided.csv")
    shutil.copyfile(scratch / "decided.csv", folder / "search.decisions.csv")


def make_gallery(folder):
    folder.mkdir()
    random = np.random.default_rng(1)
    faces = random.normal(size=(6, 8))
    gallery = EmbeddingExpert(background=random.normal(size=(40, 8)), gated_share=0.1)
    for name, face in zip(("ann", "bo", "cy", "dee", "eve", "zoë"), faces, strict=True):
        gallery.enrol(name, face + random.normal(0, 0.2, (3, 8)))
    gallery.save(folder / "faces.npz")
    probe = faces[-1].tolist()
    answers = {"candidates": gallery.candidates(probe), "opinion": gallery.opinion(probe, "zoë")}
    write_json(folder / "expected.json", {"probe": probe} | answers)


if __name__ == "__main__":
    OUTPUT.mkdir()
    make_gallery(OUTPUT / "gallery")
    with tempfile.TemporaryDirectory() as scratch:
        make_model(OUTPUT / "model", Path(scratch))
    make_store(OUTPUT / "store")
    make_cluster(OUTPUT / "cluster")
