"""What users stored with release 0.2.0 still opens, whole, and carries on. See README.md."""

import csv
import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from bridges.around import Mosquitto, Subscriber, bridge
from commands import json_from, needs, rows_from, run
from fusiond_client.models import EmbeddingExpert
from fusiond_client.testing import ThrowawayDaemon
from golden import talk
from golden.comparing import assert_holds, expected_of, restored, unpack, with_numbers, without
from rig import Nats

GOLDEN = Path(__file__).parent / "v2"
STORE = GOLDEN / "store"
CLUSTER = GOLDEN / "cluster"
LEFT_OPEN = [("desk/7", "undecided", "late"), ("turnstile", "undecided", "late")]


def told(decisions):
    return [(each["attempt"], each["outcome"], each["reason"]) for each in decisions]


def assert_history_is_whole(config, expected):
    for decision, explained in zip(expected["decisions"], expected["explained"], strict=True):
        assert_holds(json_from("explain", decision["id"], "-c", config), explained)
        assert "An earlier release made it" in run("explain", decision["id"], "-c", config).stdout
    exported = rows_from("export", "-c", config)
    assert_holds(with_numbers(exported), with_numbers(expected["exported"]))
    # `when` is in local time.
    assert_holds(rows_from("visits", "-c", config), without({"when"}, expected["visits"]))
    assert_replays_but_for_the_lift(config, len(expected["decisions"]))


def assert_replays_but_for_the_lift(config, count):
    """Its second decision was `same_visit`, by a rule that today's engine does not have."""
    replayed = run("replay", config)
    rows = list(csv.DictReader(replayed.stdout.splitlines()))
    assert len(rows) == count
    changed = [row["attempt"] for row in rows if row["was"] != row["outcome"]]
    assert changed == ["hall/lift"], replayed.stdout
    assert "an earlier release made 1 of those" in replayed.stderr


def assert_labels_and_forgets(config, stored):
    ids = {each["attempt"]: each["id"] for each in stored}
    run("label", ids["desk/1"], "impostor", "-c", config)
    run("label", "hall/side", "genuine", "--subject", "bo", "-c", config)
    assert "gone" in run("export", "-c", config).stdout
    run("forget", "gone", "-c", config)
    assert "gone" not in run("export", "-c", config).stdout

    visits = rows_from("visits", "-c", config)
    labels = {row["door"]: row["label"] for row in visits if row["label"]}
    assert labels == {"desk/1": "impostor", "hall/side": "genuine"}
    assert set(ids) - {row["door"] for row in visits} == {"desk/2", "hall/yard"}


def test_a_search_model_decides_as_it_did():
    folder = GOLDEN / "model"
    decided = rows_from("replay", folder / "lists.csv", "--model", folder / "search.json")
    with (folder / "search.decisions.csv").open(newline="") as file:
        expected = list(csv.DictReader(file))
    assert_holds(with_numbers(decided), with_numbers(without({"policy"}, expected)))


def test_a_gallery_scores_as_it_did_and_is_saved_again(tmp_path):
    expected = expected_of(GOLDEN / "gallery")
    opened = EmbeddingExpert.load(GOLDEN / "gallery" / "faces.npz")
    opened.save(tmp_path / "faces.npz")
    for gallery in (opened, EmbeddingExpert.load(tmp_path / "faces.npz")):
        assert_holds(gallery.candidates(expected["probe"]), expected["candidates"])
        assert_holds(gallery.opinion(expected["probe"], "zoë"), expected["opinion"])


def test_a_store_is_read_labelled_and_erased_from():
    expected = expected_of(STORE)
    with restored(STORE) as site:
        assert_history_is_whole(site.config_path, expected)
        assert_labels_and_forgets(site.config_path, expected["decisions"])
        # Two are erased, and `forget` has closed the two windows that were overdue.
        assert_replays_but_for_the_lift(site.config_path, len(expected["decisions"]))


def test_a_store_carries_on_with_its_visitor_window_lock_and_lockout():
    stored = expected_of(STORE)["decisions"]
    with restored(STORE) as site:
        site.start()
        assert_holds(site.decisions(), stored)
        sensors = site.connect()
        assert sensors.tell(talk.claimed("desk/7", "bo", 0.875)[1]) == []
        assert sensors.tell(talk.claimed("turnstile", "cy", 0.75)[1]) == []
        assert sensors.tell(*talk.claimed("desk/8", "eve", 0.875)) == []
        assert sensors.tell(*talk.claimed("desk/9", "max", 0.875)) == []
        for person in ["ann"] * 12 + ["cy"] * 12:
            assert sensors.tell(talk.listed("hall/front", person)) == []
            site.advance(0.5)
        made = site.decisions()[len(stored) :]
        assert told(made) == [
            ("desk/7", "accept", "above_threshold"),
            ("turnstile", "undecided", "two_visits"),
            ("desk/8", "reject", "locked_out"),
            ("desk/9", "reject", "locked"),
            ("hall/front", "accept", "early_accept"),
        ]
        assert made[-1]["winner"] == "cy"  # and ann, who stayed, got no second accept

        site.restart()
        assert_holds(site.decisions(), stored + made)
        assert not json_from("explain", made[-1]["id"], "-c", site.config_path)[
            "by_earlier_release"
        ]
        assert_replays_but_for_the_lift(site.config_path, len(stored + made))


@contextmanager
def restored_cluster():
    """Its node is yet to be started."""
    nats = Nats(1)
    unpack(CLUSTER / "jetstream.tar.gz", nats.folder / "store0")
    policy = (CLUSTER / "policy.toml").read_text() + nats.section(more="partitions = 2")
    with nats:
        yield ThrowawayDaemon(policy)


@pytest.mark.slow
@needs("nats-server")
def test_a_cluster_opens_whole_and_carries_on():
    expected = expected_of(CLUSTER)
    stored = expected["decisions"]
    with restored_cluster() as daemon:
        assert_history_is_whole(daemon.config, expected)
        with daemon:
            found = talk.decisions(daemon.endpoint, len(stored) + 2)
            assert_holds(found[:-2], stored)
            assert sorted(told(found[-2:])) == LEFT_OPEN

            visits = [
                # Her lockout has run out. One failure renews it only if the stored two still count.
                talk.claimed("desk/8", "eve", 0.25),
                talk.claimed("desk/9", "eve", 0.875),
                talk.claimed("desk/10", "max", 0.875),
                [talk.swiped("hall/front", "ann"), talk.listed("hall/front", "ann", end=True)],
            ]
            for count, messages in enumerate(visits, len(stored) + 3):
                talk.store(daemon.endpoint, *messages)
                found = talk.decisions(daemon.endpoint, count)
            assert told(found[-3:]) == [
                ("desk/9", "reject", "locked_out"),
                ("desk/10", "reject", "locked"),
                ("hall/front", "accept", "above_threshold"),
            ]
            assert len({each["id"] for each in found}) == len(found)
            assert_labels_and_forgets(daemon.config, stored)
            assert_replays_but_for_the_lift(daemon.config, len(found) - 2)


@pytest.mark.slow
@needs("nats-server")
@needs("mosquitto")
def test_a_bridge_keeps_its_place_and_its_doors(tmp_path):
    with restored_cluster() as daemon, daemon, Mosquitto(tmp_path) as broker:
        unpack(CLUSTER / "bridge.tar.gz", daemon.folder / "bridge")
        with Subscriber(broker) as heard, bridge(daemon, "mqtt", broker.url):
            heard.attempts_up_to("desk/7")
            heard.attempts_up_to("turnstile")
            assert "lobby" in heard.doors()
            sent = [json.loads(message.payload) for message in heard.on("/decision")]
    # Not the accepts, which have expired.
    unsent = [each for each in expected_of(CLUSTER)["decisions"] if each["outcome"] != "accept"]
    assert told(sent[:-2]) == told(unsent)
