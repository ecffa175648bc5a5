"""What a bridge does when the other system holds it up, and which door an accept goes to."""

import json
import sys
import time

import pytest

from bridges.around import POLICY, Mosquitto, Process, Receiver, Subscriber, bridge, decide
from commands import needs
from fusiond_client import request
from fusiond_client.testing import ThrowawayDaemon
from rig import free_ports

STORE = '[policies.store]\nprefix = "lab/store/"\n[policies.store.experts.face]\n'


@pytest.fixture
def daemon():
    with ThrowawayDaemon(POLICY.format(60) + STORE) as running:
        yield running


def webhook(daemon, url, *options):
    secret = daemon.folder / "secret"
    secret.write_text("s" * 32)
    return bridge(daemon, "webhook", url, "--secret-file", secret, *options)


def accept_two_and_lock_the_first(daemon):
    with daemon.expert("face") as face:
        face.publish_many(["door/ann", "door/bo"], 0.9, claim=["ann", "bo"], end=True)
    time.sleep(0.6)  # the bridge now holds Ann's accept
    request({"lock": "ann"}, daemon.endpoint)


@pytest.mark.slow
def test_a_lock_stops_an_accept_that_waits_for_the_web_server(daemon):
    (port,) = free_ports(1)
    with webhook(daemon, f"http://127.0.0.1:{port}") as process:
        process.said("the daemon answers")
        accept_two_and_lock_the_first(daemon)
        with Receiver(port=port) as receiver:
            assert receiver.attempts_up_to("door/bo") == ["door/bo"]


@needs("mosquitto")
def test_a_lock_stops_an_accept_that_waits_for_the_broker(daemon, tmp_path):
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker) as subscriber,
        bridge(daemon, "mqtt", broker.url),
    ):
        subscriber.wait_until("online")
        with broker.frozen():
            accept_two_and_lock_the_first(daemon)
        assert subscriber.attempts_up_to("door/bo") == ["door/bo"]


def test_a_door_with_a_slash_in_its_name_is_not_taken_for_the_door_above(daemon):
    attempts = ["lab/store", "lab/cage", "lab/other/", "lab/17"]
    with Receiver() as receiver, webhook(daemon, receiver.url, "--door", "lab/cage") as process:
        process.said("the daemon answers")
        for attempt in attempts:
            decide(daemon, attempt)
            receiver.attempts_up_to(attempt)
    doors = [json.loads(body)["door"] for _, _, body in receiver.requests]
    assert doors == ["lab/store", "lab/cage", "lab/other", "lab"]


def test_a_bridge_need_not_read_the_policies_to_know_their_doors(daemon, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("s" * 32)
    with Receiver() as receiver:
        command = [sys.executable, "-m", "fusiond", "bridge", "webhook", receiver.url]
        command += ["--secret-file", secret, "--endpoint", daemon.endpoint, "--folder", tmp_path]
        with Process(command, tmp_path / "log") as process:
            process.said("the daemon answers")
            decide(daemon, "lab/store")
            receiver.attempts_up_to("lab/store")
    _, _, body = receiver.requests[0]
    assert json.loads(body)["door"] == "lab/store"


@pytest.mark.slow
def test_a_slow_web_server_is_not_blamed_on_the_daemon(daemon):
    with (
        Receiver(lambda *_: time.sleep(3.5)) as receiver,
        webhook(daemon, receiver.url, "--timeout", 10) as process,
    ):
        process.said("the daemon answers")
        decide(daemon, "door/1", 0.1)
        receiver.attempts_up_to("door/1")
        time.sleep(5)
        assert "stopped answering" not in process.log.read_text()
