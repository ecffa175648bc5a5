"""`fusiond bridge webhook`, as a process between a real daemon and a web server."""

import base64
import hashlib
import hmac
import re
import subprocess
import threading
import time

import pytest

from bridges.around import POLICY, Receiver, bridge, certificate, decide
from commands import needs, refusal
from fusiond.bridges.address import read_secret
from fusiond.bridges.webhook import signing_key
from fusiond_client.testing import ThrowawayDaemon
from rig import free_ports

KEY = bytes(range(32))


class Webhook:
    def __init__(self, daemon, url, *options):
        secret = daemon.folder / "secret"
        secret.write_bytes(b"whsec_" + base64.b64encode(KEY) + b"\n")
        self.process = bridge(daemon, "webhook", url, "--secret-file", secret, *options)

    def __enter__(self):
        self.process.start()
        self.process.said("the daemon answers")
        return self.process

    def __exit__(self, *_):
        self.process.kill()
        self.process.log.unlink()


@pytest.fixture
def daemon():
    with ThrowawayDaemon(POLICY.format(60)) as running:
        yield running


@pytest.mark.slow
@needs("openssl")
def test_posts_are_signed_and_go_only_to_a_server_that_is_trusted(daemon, tmp_path):
    tls = certificate(tmp_path)
    with Receiver(tls=tls) as receiver:
        url = f"{receiver.url}/hook/token?key=token"
        with Webhook(daemon, url) as process:
            decide(daemon, "door/1")
            process.said("certificate verify failed")
            assert "token" not in process.log.read_text()
        assert receiver.requests == []
        with Webhook(daemon, url, "--ca-file", tls[0]):
            decide(daemon, "door/2")
            receiver.attempts_up_to("door/2")
    path, headers, body = receiver.requests[-1]
    signed = b".".join(
        [headers["webhook-id"].encode(), headers["webhook-timestamp"].encode(), body]
    )
    digest = hmac.new(KEY, signed, hashlib.sha256).digest()
    assert headers["webhook-signature"] == "v1," + base64.b64encode(digest).decode()
    assert int(headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=60)
    assert path == "/hook/token?key=token"


@pytest.mark.slow
def test_an_accept_is_posted_once_whatever_the_answer_and_a_reject_a_few_times(daemon):
    def answer(handler, decision):
        trouble = decision["door"]
        if trouble == "silence":
            time.sleep(1)
        elif trouble == "hang-up":
            raise ConnectionError
        elif trouble == "drip":
            for _ in range(1_000):
                handler.wfile.write(b"H")
                time.sleep(0.1)
        return int(trouble) if trouble.isdigit() else None

    accepts = [f"{trouble}/yes" for trouble in ("500", "silence", "hang-up", "drip", "307")]
    with Receiver(answer) as receiver, Webhook(daemon, receiver.url, "--timeout", 0.5):
        for attempt in accepts:
            decide(daemon, attempt)
        for attempt in ("308/no", "404/no", "503/no", "fine/no"):
            decide(daemon, attempt, 0.1)
        rejects = ["308/no", "404/no", *["503/no"] * 5, "fine/no"]
        posted = receiver.attempts_up_to("fine/no")
    assert sorted(posted[: len(accepts)]) == sorted(accepts)
    assert posted[len(accepts) :] == rejects
    assert {path for path, _, _ in receiver.requests} == {"/"}
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 9


@pytest.mark.slow
@pytest.mark.parametrize(("ahead", "score"), [("side/1", 0.1), ("front/1", 0.1), ("side/1", 0.9)])
def test_an_accept_waits_behind_nothing_and_nothing_overtakes_it(daemon, ahead, score):
    released = threading.Event()

    def answer(_, decision):
        if decision["attempt"] == ahead:
            released.wait(30)

    with Receiver(answer) as receiver, Webhook(daemon, receiver.url, "--timeout", 10):
        decide(daemon, ahead, score)
        receiver.attempts_up_to(ahead)
        decide(daemon, "front/no", 0.1)
        decide(daemon, "front/yes")
        assert receiver.attempts_up_to("front/yes") == [ahead, "front/yes"]
        assert "no answer" not in (daemon.folder / "bridge.log").read_text()
        released.set()
        assert receiver.attempts_up_to("front/no") == [ahead, "front/yes", "front/no"]


def test_a_folder_with_one_cursor_loses_nothing_and_repeats_no_accept(daemon):
    (daemon.folder / "bridge").mkdir()
    with daemon.reader(cursor_file=daemon.folder / "bridge" / "cursor") as earlier:
        decide(daemon, "door/sent")
        assert earlier.read(30)
    decide(daemon, "door/yes")
    decide(daemon, "door/no", 0.1)
    with Receiver() as receiver, Webhook(daemon, receiver.url):
        assert receiver.attempts_up_to("door/no") == ["door/yes", "door/no"]


@pytest.mark.slow
def test_an_accept_that_expires_while_the_server_is_down_is_never_posted():
    (port,) = free_ports(1)
    with (
        ThrowawayDaemon(POLICY.format(1.5)) as daemon,
        Webhook(daemon, f"http://127.0.0.1:{port}") as process,
    ):
        decide(daemon, "door/stale")
        process.said("cannot connect")
        time.sleep(1.5)
        with Receiver(port=port) as receiver:
            decide(daemon, "door/next", 0.1)
            assert receiver.attempts_up_to("door/next") == ["door/next"]


@pytest.mark.slow
def test_killed_while_it_waits_for_the_answer_it_repeats_a_reject_but_no_accept(daemon):
    killed = threading.Semaphore(0)
    victims = {"door/yes", "door/no"}

    def answer(_, decision):
        if decision["attempt"] in victims:
            victims.remove(decision["attempt"])
            process.kill()
            killed.release()

    with Receiver(answer) as receiver, Webhook(daemon, receiver.url) as process:
        for attempt, score in (("door/yes", 0.9), ("door/no", 0.1)):
            decide(daemon, attempt, score)
            assert killed.acquire(timeout=30)
            process.start()
        decide(daemon, "last", 0.1)
        assert receiver.attempts_up_to("last") == ["door/yes", "door/no", "door/no", "last"]


@needs("openssl")
def test_the_advised_secret_is_read_as_a_receivers_library_reads_it(tmp_path):
    (advice,) = re.findall("`(.*)`", refusal("bridge", "webhook", "http://127.0.0.1:1/"))
    subprocess.run(advice, shell=True, cwd=tmp_path, check=True)
    secret = read_secret(tmp_path / "hook.secret")
    assert signing_key(secret) == base64.b64decode(secret.removeprefix(b"whsec_"))
