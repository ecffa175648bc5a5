"""What users stored with an earlier release still opens, whole, and carries on. See README.md."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import pytest

from commands import json_from, needs, rows_from, run
from fusiond_client import Expert, Reader
from fusiond_client.testing import ThrowawayDaemon
from golden import talk
from golden.comparing import assert_holds, expected_of, restored, unpack, with_numbers, without
from rig import Nats, free_ports

GOLDEN = Path(__file__).parent / "v1"
MODELS = GOLDEN / "models"
CLUSTER = GOLDEN / "cluster"
DOOR = GOLDEN / "stores" / "door"
TABLES = json.loads((MODELS / "tables.json").read_text())
every_store = pytest.mark.parametrize(
    "golden", sorted((GOLDEN / "stores").iterdir()), ids=lambda folder: folder.name
)


def private_copy(file, folder):
    copy = Path(shutil.copy(file, folder))
    copy.chmod(0o600)
    return copy


def assert_history_is_whole(config, expected):
    for decision, explained in zip(expected["decisions"], expected["explained"], strict=True):
        assert_holds(json_from("explain", decision["id"], "-c", config), explained)
        assert decision["attempt"] in run("explain", decision["id"], "-c", config).stdout
    exported = rows_from("export", "-c", config)
    assert_holds(with_numbers(exported), with_numbers(expected["exported"]))
    assert_replays(config, len(expected["decisions"]))


def assert_replays(config, count):
    summary = run("replay", config).stderr
    assert f"{count} decisions" in summary
    assert "none differs" in summary


@pytest.mark.parametrize("name", TABLES)
def test_a_model_decides_as_it_did(name):
    decided = rows_from("replay", MODELS / TABLES[name], "--model", MODELS / f"{name}.json")
    with (MODELS / f"{name}.decisions.csv").open(newline="") as file:
        expected = list(csv.DictReader(file))
    assert {"accept", "reject"} & {row["outcome"] for row in expected}
    assert_holds(with_numbers(decided), with_numbers(without({"policy"}, expected)))


@every_store
def test_a_store_is_explained_exported_and_replayed(golden):
    with restored(golden) as site:
        assert_history_is_whole(site.config_path, expected_of(golden))


@every_store
def test_a_store_carries_on_with_its_open_windows_lockouts_and_cursors(golden):
    expected = expected_of(golden)
    stored = expected["decisions"]
    with restored(golden) as site:
        site.start()
        assert_holds(site.decisions(), stored)
        after_the_first = site.connect().ask({"read": {"after": expected["cursor"]}})
        assert_holds(after_the_first["decisions"], stored[1:])

        assert site.connect().tell(*map(site.with_classes, expected["messages"])) == []
        for _ in range(12):
            site.advance(1)
        made = site.decisions()[len(stored) :]
        # Ids may skip ahead, and a new default may give the same file another hash.
        assert_holds(made, without({"id", "policy"}, expected["continued"]))
        assert min(each["id"] for each in made) > max(each["id"] for each in stored)

        site.restart()
        assert_holds(site.decisions(), stored + made)
        assert_replays(site.config_path, len(stored + made))


def test_a_key_keeps_its_rights_and_its_senders_place():
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    credentials = json.loads((DOOR / "camera.key").read_text()) | {"endpoints": [endpoint]}
    with restored(DOOR, daemon=f'metrics = ""\nendpoint = "{endpoint}"') as site:
        site.start()
        assert "camera" in run("keys", "list", "-c", site.config_path).stdout
        camera = site.connect(credentials)
        seen = {"expert": "face", "version": "v2", "attempt": "door-1/9", "time": site.wall}
        seen |= {"score": 0.9, "density": 0.5, "variance": 0.01}
        assert camera.ask(seen | {"sender": "camera", "seq": 2}) == {"ack": 2}
        assert camera.ask(seen | {"attempt": "door-2/9"})["error"] == "forbidden"


def test_a_backup_opens_whole():
    expected = expected_of(DOOR)
    with restored(DOOR, "backup.tar.gz") as site:
        assert_history_is_whole(site.config_path, expected)
        site.wall += 60  # or else `expires` is moved back, since no restored accept may be live
        site.start()
        assert_holds(site.decisions()[: len(expected["decisions"])], expected["decisions"])
        assert "camera" in run("keys", "list", "-c", site.config_path).stdout


def assert_the_client_carries_on(daemon, endpoint, golden):
    """With the cursor file and the credentials file that the earlier release wrote."""
    unread = [each["id"] for each in expected_of(golden)["decisions"][3:]]
    cursor_file = private_copy(golden / "reader.cursor", daemon.folder)
    with Reader(daemon.endpoint, cursor_file=cursor_file) as reader:
        assert [each.id for each in itertools.islice(reader, len(unread))] == unread

    key = private_copy(golden / "camera.key", daemon.folder)
    with Expert("face", endpoint, credentials=key, version="v2") as face:
        face.publish("door-1/today", 0.9, density=0.5, variance=0.01)
        face.flush(60)


def test_a_store_opens_on_todays_clock_and_the_client_carries_on():
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    policy = (DOOR / "policy.toml").read_text()
    daemon = ThrowawayDaemon(policy, daemon=f'metrics = ""\nendpoint = "{endpoint}"')
    unpack(DOOR / "state.tar.gz", daemon.state_dir)
    with daemon:
        assert_the_client_carries_on(daemon, endpoint, DOOR)
        stored = expected_of(DOOR)["decisions"]
        *found, left_open = talk.decisions(daemon.endpoint, len(stored) + 1)[: len(stored) + 1]
        assert_holds(found, stored)
        assert_holds(left_open, {"attempt": "door-1/4", "outcome": "undecided", "reason": "late"})


@needs("nats-server")
def test_a_clusters_records_open_whole_and_carry_on():
    expected = expected_of(CLUSTER)
    stored = expected["decisions"]
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    nats = Nats(1)
    unpack(CLUSTER / "jetstream.tar.gz", nats.folder / "store0")
    policy = (CLUSTER / "policy.toml").read_text() + nats.section(more="partitions = 2")
    daemon = ThrowawayDaemon(policy, daemon=f'metrics = ""\nendpoint = "{endpoint}"')
    with nats:
        assert_history_is_whole(daemon.config, expected)
        with daemon:
            *found, left_open = talk.decisions(daemon.endpoint, len(stored) + 1)
            assert_holds(found, stored)
            assert_holds(left_open, {"attempt": "door-1/3", "claim": "ann", "outcome": "undecided"})
            assert left_open["experts"]["face"]["count"] == 2

            for count, messages in enumerate(expected["visits"], len(stored) + 2):
                talk.store(daemon.endpoint, *messages)
                found = talk.decisions(daemon.endpoint, count)
            # One failure locks eve out only if her two stored failures still count.
            assert [each["reason"] for each in found[-2:]] == ["locked_out", "above_threshold"]
            assert len({each["id"] for each in found}) == len(found)
            assert_the_client_carries_on(daemon, endpoint, CLUSTER)
