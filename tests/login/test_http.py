import http.client
import json
import re
import signal
import ssl
from contextlib import closing, contextmanager

import pytest

from bridges.around import bridge, certificate
from commands import needs, refusal
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually, free_ports

TOKEN = "0123456789abcdef0123456789abcdef"
GOOD = {"claim": "ann", "scores": {"face": 0.9, "voice": [1, {"score": 0.8, "quality": 2}]}}


class Caller:
    def __init__(self, port, tls=None):
        self.port = port
        self.tls = tls

    def connect(self):
        if self.tls:
            return closing(http.client.HTTPSConnection("localhost", self.port, context=self.tls))
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, body, path="/v1/verify", token=TOKEN, method="POST", headers=()):
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        content = json.dumps(body) if isinstance(body, dict) else body
        with self.connect() as connection:
            connection.request(method, path, content, sent | dict(headers))
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def is_up(self):
        try:
            return self.ask(None, "/openapi.json", method="GET")
        except ConnectionError:
            return False


@contextmanager
def serving(daemon, *options, tls=None):
    (port,) = free_ports(1)
    secret = daemon.folder / "token"
    secret.write_text(TOKEN + "\r\n")
    url = f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"
    with bridge(daemon, "http", url, "--secret-file", secret, *options) as process:
        caller = Caller(port, tls)
        caller.bridge = process
        eventually(caller.is_up)
        yield caller


@pytest.fixture(scope="module")
def daemon():
    with ThrowawayDaemon("[experts.face]\n[experts.voice]\n[lockout]\nfailures = 2\n") as running:
        yield running


@pytest.fixture(scope="module")
def caller(daemon):
    with serving(daemon, "--prefix", "login/", "--timeout", 2) as calling:
        yield calling


def test_the_answer_is_the_bridges_message_as_it_is_described(caller):
    status, answer = caller.ask(GOOD)
    assert (status, answer["outcome"], answer["event_type"]) == (200, "accept", "accept")
    assert (answer["door"], answer["observations"]) == ("login", 3)
    _, description = caller.ask(None, "/openapi.json", token=None, method="GET")
    schemas = description["components"]["schemas"]
    assert set(schemas["Decision"]["properties"]) == set(answer)
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(description))) == set(schemas)
    assert {"/v1/verify", "/v1/confirm"} <= set(description["paths"])


def test_a_login_is_labelled_by_its_id_or_its_attempt(caller):
    _, answer = caller.ask(GOOD)
    for id_ in (answer["id"], answer["attempt"]):
        assert caller.ask({"id": id_, "label": "attack"}, "/v1/label") == (200, {"labelled": 1})
    for bad in ({"label": "maybe"}, {"id": "never"}, {"id": 1 << 70}, {"subject": "bo"}):
        assert caller.ask({"id": answer["id"], "label": "genuine"} | bad, "/v1/label")[0] == 422


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], TOKEN + "0", "é"])
@pytest.mark.parametrize("path", ["/v1/verify", "/v1/confirm", "/v1/label"])
def test_a_bad_token_gets_401(caller, path, token):
    assert caller.ask(GOOD, path, token)[0] == 401


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"claim": "ann", "scores": {"face": NaN}}', 400, "malformed"),
        (b'{"claim": "\xff"}', 400, "(?i)utf-8"),
        ({"scores": {"face": 0.9}}, 422, "claim"),
        (GOOD | {"claim": ""}, 422, "claim"),
        (GOOD | {"score": 1}, 422, "score"),
        (GOOD | {"scores": {"face": True}}, 422, "bool"),
        (GOOD | {"scores": {"face": 1.5}}, 422, "0 to 1"),
        (GOOD | {"scores": {"fase": 0.9}}, 422, "fase"),
        (GOOD | {"scores": {"face": [1] * 2000}}, 413, "frames"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(caller, body, status, cause):
    found, answer = caller.ask(body)
    assert found == status
    assert re.search(cause, answer["message"])


def test_an_oversized_body_is_refused_before_it_is_sent_or_as_it_grows(caller):
    assert caller.ask(None, headers={"Content-Length": str(10**12)})[0] == 413
    assert caller.ask(iter([b" " * 70_000]))[0] == 413


def test_an_outage_gets_503_and_the_retry_is_judged_once(daemon, caller):
    login = GOOD | {"attempt": "retried"}
    caller.ask(GOOD)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        assert caller.ask(login)[0] == 503
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert caller.ask(login)[1]["id"] == caller.ask(login)[1]["id"]
    assert caller.ask(login | {"claim": "bo"})[0] == 409
    assert not re.search("ann|retried", caller.bridge.log.read_text())


@needs("openssl")
def test_it_serves_tls_and_stops_cleanly(daemon):
    crt, key = certificate(daemon.folder)
    tls = ssl.create_default_context(cafile=crt)
    with serving(daemon, "--certificate-file", crt, "--key-file", key, tls=tls) as caller:
        assert caller.ask(GOOD)[1]["outcome"] == "accept"
        caller.bridge.process.terminate()
        assert caller.bridge.process.wait(30) == 0


def test_it_does_not_start_unprotected(tmp_path):
    secret = tmp_path / "token"
    secret.write_text("short")
    start = ("bridge", "http", "--endpoint", f"ipc://{tmp_path}/s")
    assert "--secret-file" in refusal(*start, "http://127.0.0.1:1")
    assert "at least 16" in refusal(*start, "http://127.0.0.1:1", "--secret-file", secret)
    secret.write_text(TOKEN)
    assert "plain text" in refusal(*start, "http://0.0.0.0:1", "--secret-file", secret)
    assert "--certificate-file" in refusal(*start, "https://127.0.0.1:1", "--secret-file", secret)
