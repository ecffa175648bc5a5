"""`fusiond bridge mqtt`, as a process between a real daemon and mosquitto."""

import json
import subprocess
import time

import pytest

from bridges.around import POLICY, Mosquitto, Subscriber, bridge, certificate, decide
from commands import needs, refusal, run
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually, free_ports

pytestmark = needs("mosquitto")
SHORT_LIFE = 2.0


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def daemon():
    with ThrowawayDaemon(POLICY.format(60)) as running:
        yield running


@pytest.mark.slow
def test_decisions_doors_and_availability_appear(daemon, broker):
    with (
        Subscriber(broker) as heard,
        bridge(daemon, "mqtt", broker.url, "--door", "lab") as process,
    ):
        heard.wait_until("online")
        assert heard.doors() == ["lab"]
        decide(daemon, "site/front/1")
        decide(daemon, "lab", 0.1)
        heard.attempts_up_to("lab")
        assert [
            (message.topic, json.loads(message.payload)["event_type"])
            for message in heard.on("/decision")
        ] == [("fusiond/site/front/decision", "accept"), ("fusiond/lab/decision", "reject")]
        assert heard.doors() == ["lab", "site/front"]
        announced = json.loads(heard.on("/config")[3].payload)
        assert announced["state_topic"] == "fusiond/site/front/decision"

        heard.client.publish("homeassistant/status", "online")
        eventually(lambda: heard.doors() == ["lab", "site/front"] * 2)
        with Subscriber(broker) as newcomer:
            newcomer.wait_until("online")
            assert newcomer.on("/decision") == []

        daemon.kill()
        heard.wait_until("offline")
        daemon.start()
        heard.wait_until("online")
        process.process.terminate()
        assert process.process.wait(30) == 0
        heard.wait_until("offline")
        process.start()
        eventually(lambda: heard.doors() == ["lab", "site/front"] * 3)
        assert "ann" not in process.log.read_text().split()


@pytest.mark.slow
def test_a_door_shows_its_sensors_and_who_was_last_seen_until_it_is_removed(daemon, broker):
    with (
        Subscriber(broker) as heard,
        daemon.expert("face") as face,
        bridge(daemon, "mqtt", broker.url, "--door", "lab") as process,
    ):
        eventually(lambda: heard.shown("lab sensors") == "on", 30)
        face.publish("lab/1", 0.9, claim="ann", end=True)
        eventually(lambda: heard.shown("lab last seen") == "ann")
        face.publish("lab/2", 0.1, claim="bo", end=True)
        eventually(lambda: heard.shown("lab last seen") == "not recognised")
        face.publish("shed/1", 0.9, claim="ann", end=True)
        eventually(lambda: heard.shown("shed last seen") == "ann")
    command = process.command[3:]
    assert "announced again" in refusal(*command, "--remove-door", "lab")
    run(*command, "--remove-door", "shed")
    with Subscriber(broker) as newcomer, process:
        newcomer.wait_until("online")
        assert set(newcomer.doors()) == {"lab"}
        assert not any(b"shed" in m.payload or "shed" in m.topic for m in newcomer.messages)
        assert newcomer.on("/last_seen") == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", [["mqtt"], ["frigate", "--gallery", 1]], ids=["mqtt", "frigate"])
def test_sigterm_stops_a_bridge_that_waits_for_its_broker(daemon, kind):
    (port,) = free_ports(1)
    with bridge(daemon, *kind, f"mqtt://127.0.0.1:{port}") as process:
        process.said("cannot use the broker")
        process.process.terminate()
        assert process.process.wait(30) == 0


def test_odd_ids_keep_to_topics_of_their_own(daemon, broker):
    doors = ["#", "+", "a/+", "%2B", "$SYS", "", "/" * 250, "a\x00b", "\uffff", "status", "tür 1"]
    with Subscriber(broker) as heard, bridge(daemon, "mqtt", broker.url) as process:
        heard.wait_until("online")
        for door in doors:
            decide(daemon, f"{door}/1")
        assert heard.attempts_up_to("tür 1/1") == [f"{door}/1" for door in doors]
        assert len({message.topic for message in heard.on("/decision")}) == len(doors)
        eventually(lambda: len({sent.topic for sent in heard.on("/config")}) == 3 * len(doors))
        assert "lost the broker" not in process.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["dead", "frozen"])
def test_an_accept_that_expired_in_an_outage_is_never_sent_but_a_reject_is(broker, outage):
    def two_visits():
        decide(daemon, "door/stale")
        decide(daemon, "door/refused", 0.1)
        time.sleep(SHORT_LIFE + 0.2)

    with (
        ThrowawayDaemon(POLICY.format(SHORT_LIFE)) as daemon,
        bridge(daemon, "mqtt", broker.url, "--door", "door") as process,
    ):
        with Subscriber(broker) as heard:
            heard.wait_until("online")
            if outage == "frozen":
                with broker.frozen():
                    two_visits()
                assert heard.attempts_up_to("door/refused") == ["door/refused"]
                return
        broker.kill()
        two_visits()
        with process.frozen():
            broker.start()
            heard = Subscriber(broker)
        with heard:
            assert heard.attempts_up_to("door/refused") == ["door/refused"]
            decide(daemon, "door/fresh")
            assert heard.attempts_up_to("door/fresh") == ["door/refused", "door/fresh"]


def test_an_accept_does_not_wait_behind_rejects_that_the_broker_cannot_take(daemon, tmp_path):
    with (
        Mosquitto(tmp_path, "max_packet_size 900\n") as broker,
        Subscriber(broker) as heard,
        bridge(daemon, "mqtt", broker.url, "--no-discovery") as process,
    ):
        heard.wait_until("online")
        for number in range(4):
            decide(daemon, f"{'side' * 60}/{number}", 0.1)
        decide(daemon, "front")
        assert heard.attempts_up_to("front") == ["front"]
        assert process.log.read_text().count("was left out") < 4
        process.said("lost the broker")


def test_the_broker_keeps_no_accept_for_a_subscriber_that_is_away(daemon, broker):
    with Subscriber(broker) as watching, bridge(daemon, "mqtt", broker.url):
        with Subscriber(broker, session="lock") as lock:
            lock.wait_until("online")
        decide(daemon, "door/accepted")
        decide(daemon, "door/refused", 0.1)
        watching.attempts_up_to("door/refused")
        with Subscriber(broker, session="lock") as lock:
            assert lock.attempts_up_to("door/refused") == ["door/refused"]


@pytest.mark.slow
def test_a_killed_bridge_repeats_no_accept_and_misses_nothing(daemon, broker):
    def kill_at_once(client, _, message):
        process.kill()
        client.message_callback_remove(message.topic)
        heard.messages.append(message)

    with Subscriber(broker) as heard, bridge(daemon, "mqtt", broker.url) as process:
        heard.wait_until("online")
        heard.client.message_callback_add("fusiond/first/decision", kill_at_once)
        decide(daemon, "first")
        heard.attempts_up_to("first")
        decide(daemon, "meanwhile")
        process.start()
        assert heard.attempts_up_to("meanwhile") == ["first", "meanwhile"]

        twin = subprocess.run(process.command, capture_output=True, text=True, timeout=30)
        assert "running already" in twin.stderr


def test_a_cursor_from_another_store_does_not_stop_it(daemon, broker):
    (daemon.folder / "bridge").mkdir()
    (daemon.folder / "bridge" / "cursor").write_text("0123456789abcdef-7")
    with Subscriber(broker) as heard, bridge(daemon, "mqtt", broker.url):
        heard.wait_until("online")
        decide(daemon, "door")
        assert heard.attempts_up_to("door") == ["door"]


@pytest.mark.slow
@needs("openssl")
def test_with_only_a_key_over_tls_with_a_password(tmp_path):
    daemon_port, tls_port = free_ports(2)
    crt, pem = certificate(tmp_path)
    secret = tmp_path / "secret"
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "doors", "right one"], check=True)
    listener = f"listener {tls_port} 127.0.0.1\ncertfile {crt}\nkeyfile {pem}\n"
    daemon = ThrowawayDaemon(
        POLICY.format(60), daemon=f'metrics = ""\nendpoint = "tcp://127.0.0.1:{daemon_port}"'
    )
    run("keys", "add", "bridge", "-c", daemon.config, "--read", "lab/", "-o", tmp_path / "key")
    options = ["mqtt", f"mqtts://doors@localhost:{tls_port}", "--secret-file", secret]
    options += ["--credentials", tmp_path / "key"]
    with (
        daemon,
        Mosquitto(tmp_path, f"{listener}password_file {passwords}\n") as broker,
        Subscriber(broker) as heard,
    ):
        secret.write_text("wrong one\n")
        with bridge(daemon, *options) as process:
            process.said("certificate verify failed")
        with bridge(daemon, *options, "--ca-file", crt) as process:
            process.said("Not authorized")
        secret.write_text("right one\r\n")
        with bridge(daemon, *options, "--ca-file", crt) as process:
            heard.wait_until("online")
            decide(daemon, "front/1")
            decide(daemon, "lab/1")
            assert heard.attempts_up_to("lab/1") == ["lab/1"]
            assert " one" not in process.log.read_text()
