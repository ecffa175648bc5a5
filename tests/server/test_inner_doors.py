"""What happens at a door within another stays there."""

import json

import pytest

from commands import run
from fusiond_client.testing import ThrowawayDaemon
from rig import free_ports
from serving import site_for

LAB = "[lockout]\nfailures = 2\n[experts.face]\n"
STORE = '[policies.store]\nprefix = "{}"\n[policies.store.experts.face]\n'
ATTEMPTS = ["lab", "lab/1", "lab/store", "lab/store/1", "lab/cage/1", "lab2"]


def visit(site, attempt, score=0.9):
    site.connect().tell({"expert": "face", "attempt": attempt, "score": score, "end": True})
    return site.decisions()[-1]["reason"]


def opened(connection, **read):
    reply = connection.ask({"read": {"after": 0} | read})
    pairs = zip(reply["decisions"], reply["seconds_left"], strict=True)
    return [decision["attempt"] for decision, seconds_left in pairs if seconds_left]


@pytest.mark.parametrize("prefix", ["lab/store/", "lab/store", "lab/st"])
def test_a_prefix_opens_only_the_door_that_it_names(prefix):
    with site_for(LAB + STORE.format(prefix)) as site:
        for attempt in ATTEMPTS:
            visit(site, attempt)
        reader = site.connect()
        assert opened(reader, prefix="lab/") == opened(reader, prefix="lab") == ["lab", "lab/1"]
        assert opened(reader, prefix="lab/store/") == ["lab/store", "lab/store/1"]
        assert opened(reader, attempt="lab/cage/1") == ["lab/cage/1"]
        assert opened(reader, prefix="lab/", all_doors=True) == ATTEMPTS[:-1]
        assert opened(reader) == ATTEMPTS


def test_a_key_names_the_door_of_a_reader_that_gives_no_prefix():
    (port,) = free_ports(1)
    daemon = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{port}"'
    with site_for(LAB + STORE.format("lab/store/"), daemon, start=False) as site:
        run("keys", "add", "lab", "-c", site.config_path, "--read", "lab/", "-o", site.folder / "k")
        site.start()
        for attempt in ATTEMPTS:
            visit(site, attempt)
        reader = site.connect(json.loads((site.folder / "k").read_text()))
        assert opened(reader) == ["lab", "lab/1"]
        assert opened(reader, all_doors=True) == ATTEMPTS[:-1]


def test_an_accept_does_not_pass_to_the_outer_door_when_its_policy_goes():
    with site_for(LAB + STORE.format("lab/store/")) as site:
        visit(site, "lab/store")
        site.configure(LAB)
        assert site.daemon.reload(lambda: site.config)
        assert opened(site.connect(), prefix="lab/", all_doors=True) == []


def test_failures_count_against_the_inner_door_alone():
    with site_for(LAB + STORE.format("lab/store/")) as site:
        for _ in range(2):
            assert visit(site, "lab/store", 0.1) == "below_threshold"
            site.advance(10)
        assert visit(site, "lab") == "above_threshold"
        assert visit(site, "lab/store/1") == "locked_out"


def test_a_reader_opens_its_own_door_and_an_observer_sees_them_all():
    with (
        ThrowawayDaemon(LAB + STORE.format("lab/store/")) as daemon,
        daemon.reader(prefix="lab/") as lab,
        daemon.reader(prefix="lab/", observer=True) as screen,
        daemon.expert("face") as face,
    ):
        face.publish("lab/store", 0.9, end=True)
        assert [(d.door, d.outcome) for d in lab.read(30)] == [("lab/store", "expired")]
        assert [(d.door, d.outcome) for d in screen.read(30)] == [("lab/store", "accept")]
        face.publish("lab/1", 0.9, end=True)
        assert [(d.door, d.outcome) for d in lab.read(30)] == [("lab", "accept")]
