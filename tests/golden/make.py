"""Writes the golden files, and records what the release that wrote them makes of them.

Run it with the Python of an installed checkout of that release: see README.md.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

CHECKOUT, OUTPUT = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path[:0] = [str(CHECKOUT / "tests"), str(CHECKOUT / "benchmarks")]

import talk  # noqa: E402

from commands import json_from, rows_from, run, write_rows  # noqa: E402
from fusiond_client import Reader  # noqa: E402
from fusiond_client.testing import ThrowawayDaemon  # noqa: E402
from populations import trials  # noqa: E402
from rig import Nats, free_ports  # noqa: E402
from serving import site_for  # noqa: E402

COMBINERS = (
    "likelihood_ratio",
    "variance_weights",
    "covariance_weights",
    "error_weights",
    "linear",
    "behaviour_knowledge",
    "nonlinear",
)
PEOPLE = ("ann", "bo", "cy")
PAST = 1_750_000_000.0
KEEP_A_CENTURY = "[retention]\nobservation_days = 36500\ndecision_days = 36500\n"
DOOR = """\
[window]
seconds = 10
[fusion]
threshold = {threshold}
[lockout]
failures = 2
seconds = 3600
[experts.face]
min_density = 0.1
pool = "inverse_variance"
version = "v2"
[experts.voice]
weight = 2
pool = "quality"
[experts.liveness]
role = "liveness"
threshold = 0.6
"""
SLIDING = """\
[window]
kind = "sliding"
seconds = 6
hop_seconds = 2
[fusion]
threshold = 0.8
stay_threshold = 0.5
pool = "median"
[experts.typing]
[experts.mouse]
role = "shadow"
input = "distance"
"""
IDENTIFICATION = """\
[window]
seconds = 10
[fusion]
rule = "product"
classes = ["ann", "bo", "cy"]
expert_priors = [0.5, 0.25, 0.25]
[experts.face]
[experts.voice]
"""
MODEL = '[window]\nseconds = 10\n[fusion]\nmodel = "model.json"\n'


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def pack(folder, path):
    """Archived, so that file modes survive and nothing opens the original by accident."""

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:gz") as archive:
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                archive.add(file, file.relative_to(folder), filter=anonymous)


def history_of(config, decisions):
    return {
        "decisions": decisions,
        "explained": [json_from("explain", each["id"], "-c", config) for each in decisions],
        "exported": rows_from("export", "-c", config),
    }


# Models


def with_liveness(rows):
    random = np.random.default_rng(3)
    attacks = [
        row | {"attempt": f"spoof/{row['attempt']}", "label": "attack"}
        for row in rows
        if row["label"] == "genuine"
    ]
    live = [row | {"liveness": round(random.normal(2, 1), 4)} for row in rows]
    return live + [row | {"liveness": round(random.normal(-2, 1), 4)} for row in attacks]


def posteriors(seed, count):
    random = np.random.default_rng(seed)
    rows = []
    for attempt in range(count):
        row = {"attempt": f"visit/{attempt}", "label": PEOPLE[attempt % 3]}
        for expert in ("face", "voice"):
            support = np.exp(random.normal(0, 1, 3) + 2 * np.eye(3)[attempt % 3])
            for name, share in zip(PEOPLE, support / support.sum(), strict=True):
                row[f"{expert}:{name}"] = round(share, 5)
        rows.append(row)
    return rows


def make_models(folder, scratch):
    def model(name, training, table, *options):
        path = folder / f"{name}.json"
        run("train", write_rows(scratch / "training.csv", training), "-o", path, *options)
        run("replay", folder / f"{table}.csv", "--model", path, "-o", scratch / "decided.csv")
        shutil.copyfile(scratch / "decided.csv", folder / f"{name}.decisions.csv")
        tables[name] = f"{table}.csv"

    tables = {}
    scores = trials(2, people=4, genuine=3)
    for row in scores[::5]:
        row["voice"] = ""
    write_rows(folder / "scores.csv", scores)
    write_rows(folder / "frames.csv", trials(2, people=3, frames=6, genuine=3))
    write_rows(folder / "spoofs.csv", with_liveness(trials(2, people=3, genuine=3)))
    write_rows(folder / "posteriors.csv", posteriors(2, 12))

    far = ("--far", 0.05)
    for combiner in COMBINERS:
        named = ("--combiner", combiner)
        model(combiner, trials(1, people=24), "scores", *far, *named, "--min-experts", 2)
        model(f"identification_{combiner}", posteriors(1, 300), "posteriors", *named)
    model("early", trials(1, people=24, frames=6), "frames", *far, "--early")
    spoofs = with_liveness(trials(1, people=24))
    model("liveness", spoofs, "spoofs", *far, "--liveness", "liveness")
    write_json(folder / "tables.json", tables)


# State folders. Each story runs on a live daemon, and returns the messages that carry it on.


def face(attempt, claim, score, **more):
    return {
        "expert": "face",
        "version": "v2",
        "attempt": attempt,
        "claim": claim,
        "score": [score, score - 0.0625, 0.5],
        "density": [0.5, 0.75, 0.01],
        "variance": [0.01, 0.02, 0.01],
        "end": True,
    } | more


def voice_and_liveness(attempt, claim, score):
    shared = {"attempt": attempt, "end": True}
    return [
        shared | {"expert": "voice", "claim": claim, "score": score, "quality": 2.0},
        shared | {"expert": "liveness", "score": 0.875},
    ]


def visit(attempt, claim, score):
    return [face(attempt, claim, score), *voice_and_liveness(attempt, claim, score)]


def tell(connection, *messages):
    replies = connection.tell(*messages)
    assert not any("error" in reply for reply in replies), replies


def door_story(site):
    key = site.folder / "camera.key"
    rights = ("--expert", "face", "--write", "door-1/", "--read", "door-1/")
    run("keys", "add", "camera", "-c", site.config_path, *rights, "-o", key)
    site.start()
    tell(site.connect(), *visit("door-1/1", "zoë", 0.75))
    site.advance(1)
    tell(site.connect(), face("door-1/1", "zoë", 0.25))  # late
    tell(site.connect(), face("door-1/2", "bo", 0.75))  # runs out of time
    site.advance(11)
    tell(site.connect(), face("door-1/3", "cy", 0.75))  # spans the change of policy
    site.restart(DOOR.format(threshold=0.8) + KEEP_A_CENTURY, downtime=1)
    tell(site.connect(), *voice_and_liveness("door-1/3", "cy", 0.75))
    for door in ("door-2", "door-3"):
        tell(site.connect(), *visit(f"{door}/1", "eve", 0.25))
        site.advance(1)
    numbered = face("door-1/4", "ann", 0.9375, time=site.wall, sender="camera", seq=1)
    tell(site.connect(json.loads(key.read_text())), numbered)
    site.advance(1)
    return [*voice_and_liveness("door-1/4", "ann", 0.875), *visit("door-4/1", "eve", 0.9375)]


def sliding_story(site):
    def typed(score):
        return {"expert": "typing", "attempt": "desk-1", "claim": "ann", "score": score}

    site.start()
    for score in (0.9, 0.95, 0.7, 0.6, 0.65):
        tell(site.connect(), typed(score), {"expert": "mouse", "attempt": "desk-1", "score": 12.5})
        site.advance(1.25)
    return [typed(0.625)]


def identification_story(site):
    def seen(expert, attempt, *posterior):
        opinion = {"posterior": posterior, "classes": ["ann", "bo", "cy"]}
        return {"expert": expert, "attempt": attempt, "end": True} | opinion

    site.configure("[experts.face]\n[experts.voice]\n" + KEEP_A_CENTURY)
    site.start()
    tell(site.connect(), {"expert": "face", "attempt": "hall/0", "score": 0.9})
    site.restart(IDENTIFICATION + KEEP_A_CENTURY)  # which ends that window
    tell(site.connect(), seen("face", "hall/1", 0.1, 0.8, 0.1))
    tell(site.connect(), seen("voice", "hall/1", 0.2, 0.7, 0.1))
    tell(site.connect(), seen("face", "hall/2", 0.1, 0.2, 0.7))
    site.advance(1)
    return [seen("voice", "hall/2", 0.1, 0.1, 0.8)]


def model_story(site):
    def frames(attempt, **scores):
        return [
            {"expert": expert, "attempt": attempt, "claim": "ann", "score": [score] * 6}
            for expert, score in scores.items()
        ]

    shutil.copy(OUTPUT / "models" / "early.json", site.folder / "model.json")
    site.configure(MODEL + KEEP_A_CENTURY)
    site.start()
    tell(site.connect(), *frames("gate/1", face=0.55, voice=75.0, finger=0.4))
    tell(site.connect(), *frames("gate/2", face=0.15, voice=45.0, finger=1.2))
    tell(site.connect(), *frames("gate/3", face=0.5, voice=72.0))
    site.advance(1)
    return frames("gate/3", finger=0.45)


def make_store(folder, story, policy, killed=False):
    folder.mkdir(parents=True)
    daemon = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{free_ports(1)[0]}"'
    if story is not door_story:
        daemon = 'metrics = ""'
    with site_for(policy + KEEP_A_CENTURY, daemon, start=False) as site:
        site.wall = PAST
        messages = story(site)
        decisions = site.decisions()
        cursor = site.connect().ask({"read": {"after": 0, "limit": 1}})["next"]
        if story is door_story:
            run("backup", site.folder / "backup", "-c", site.config_path)
            pack(site.folder / "backup", folder / "backup.tar.gz")
        if not killed:
            site.stop()
        pack(site.folder / "state", folder / "state.tar.gz")
        site.stop()
        expected = history_of(site.config_path, decisions)
        expected |= {"stopped_at": site.wall, "cursor": cursor, "messages": messages}
        text = site.config_path.read_text()
        (folder / "policy.toml").write_text(text.partition(daemon)[2].lstrip())
        for name in ("camera.key", "model.json"):
            if (site.folder / name).exists():
                shutil.copyfile(site.folder / name, folder / name)

        site.boot_id = "boot-2"
        site.restart(downtime=0.25)
        tell(site.connect(), *messages)
        for _ in range(12):
            site.advance(1)
        expected["continued"] = site.decisions()[len(decisions) :]
        write_json(folder / "expected.json", expected)


def save_cursor(endpoint, path):
    """That of a reader which has dealt with the first three decisions, part way through a page."""
    with Reader(endpoint, cursor="oldest", cursor_file=path) as reader:
        for _ in range(3):
            reader.read(30, most=1)


def make_cursor_file(folder):
    daemon = ThrowawayDaemon((folder / "policy.toml").read_text())
    with tarfile.open(folder / "state.tar.gz") as archive:
        archive.extractall(daemon.folder / "state", filter="data")
    with daemon:
        save_cursor(daemon.endpoint, folder / "reader.cursor")


def make_cluster(folder):
    folder.mkdir()
    policy = DOOR.format(threshold=0.8) + KEEP_A_CENTURY
    (folder / "policy.toml").write_text(policy)
    with Nats(1) as nats:
        section = nats.section(more="partitions = 2")
        with ThrowawayDaemon(policy + section) as daemon:
            config = daemon.config
            rights = ("--expert", "face", "--write", "door-1/", "--endpoint", "tcp://127.0.0.1:1")
            run("keys", "add", "camera", "-c", config, *rights, "-o", folder / "camera.key")
            # Together, so that forgetting one of them amends records that hold the other.
            talk.store(
                daemon.endpoint, *visit("door-1/1", "zoë", 0.875), *visit("door-1/2", "gone", 0.875)
            )
            talk.store(daemon.endpoint, *visit("door-2/1", "eve", 0.25))
            talk.decisions(daemon.endpoint, 3)
            talk.store(
                daemon.endpoint, *visit("door-3/1", "eve", 0.25), *visit("door-4/1", "bo", 0.9375)
            )
            talk.decisions(daemon.endpoint, 5)
            run("forget", "gone", "-c", config)
            save_cursor(daemon.endpoint, folder / "reader.cursor")
            talk.store(daemon.endpoint, face("door-1/3", "ann", 0.9375))
            expected = history_of(config, talk.decisions(daemon.endpoint, 4))
            expected["visits"] = [
                visit("door-5/1", "eve", 0.25),
                visit("door-6/1", "eve", 0.9375),
                visit("door-7/1", "cy", 0.875),
            ]
            write_json(folder / "expected.json", expected)
            daemon.kill()
        nats.processes[0].terminate()
        nats.processes[0].wait()
        pack(nats.folder / "store0", folder / "jetstream.tar.gz")


def main():
    print(subprocess.check_output(["git", "-C", CHECKOUT, "log", "-1", "--format=%h"], text=True))
    (OUTPUT / "models").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        make_models(OUTPUT / "models", Path(scratch))
    stores = OUTPUT / "stores"
    make_store(stores / "door", door_story, DOOR.format(threshold=0.7), killed=True)
    make_store(stores / "sliding", sliding_story, SLIDING)
    make_store(stores / "identification", identification_story, IDENTIFICATION)
    make_store(stores / "model", model_story, IDENTIFICATION)
    make_cursor_file(stores / "door")
    make_cluster(OUTPUT / "cluster")


if __name__ == "__main__":
    main()
