"""Several policies in one daemon, and reloading them."""

import json
import logging
import signal
import socket
import struct
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from commands import run
from fusiond.config import load_config
from fusiond_client import request
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually, fetch, free_ports
from serving import site_for

FRONT = "[experts.face]\n"
LAB = """
[policies.lab]
prefix = "lab/"
fusion.threshold = 0.9
window.max_age_seconds = 1
experts.face.version = "2"
"""
PEOPLE = ["ann", "bo", "nobody"]
HALL = """
[policies.hall]
prefix = "hall/"
fusion.classes = ["ann", "bo", "nobody"]
experts.face = {}
experts.voice.role = "shadow"
"""
GATE = """
[policies.gate]
prefix = "gate/"
fusion.task = "search"
experts.face = {input = "similarity", threshold = 0.6}
"""
DESK = """
[policies.desk]
prefix = "desk/"
window = {kind = "sliding", seconds = 2, hop_seconds = 1, changes_only = true}
experts.face = {}
"""


def face(attempt, score=0.8, **fields):
    return {"expert": "face", "attempt": attempt, "score": score, "end": True} | fields


def outcomes(site):
    return {d["attempt"]: (d["policy_name"], d["outcome"]) for d in site.decisions()}


def metric(port, name, **labels):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    (value,) = [s.value for s in samples if s.name == f"fusiond_{name}" and s.labels == labels]
    return value


def reload(site, policies):
    site.config_path.write_text(site.config_path.read_text().split("[experts", 1)[0] + policies)
    return site.daemon.reload(lambda: load_config(site.config_path))


def test_one_batch_holds_the_rows_of_every_kind_of_policy():
    message = face(
        ["lab/1", "front", "hall/1", "gate", "lab", "laboratory"],
        [0.8, 0.8, None, None, 0.95, 0.8],
        posterior=[None, None, [0.1, 0.8, 0.1], None, None, None],
        classes=PEOPLE,
        candidates=[None, None, None, {"cy": 0.9}, None, None],
        gallery=9,
        version="2",
    )
    with site_for(FRONT + LAB + HALL + GATE) as site:
        assert site.connect().tell(message) == []
        assert outcomes(site) == {
            "lab/1": ("lab", "reject"),
            "lab": ("lab", "accept"),
            "front": ("default", "accept"),
            "laboratory": ("default", "accept"),
            "hall/1": ("hall", "accept"),
            "gate": ("gate", "accept"),
        }


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        (lambda _: {"version": "1"}, "wrong_version"),
        (lambda wall: {"version": "2", "time": wall - 3}, "stale"),
    ],
)
def test_each_row_is_checked_by_its_own_policy(fields, code):
    with site_for(FRONT + LAB) as site:
        (error,) = site.connect().tell(face(["a", "lab/1", "b", "lab/2"], **fields(site.wall)))
        assert (error["error"], error["rows"]) == (code, [1, 3])
        assert set(outcomes(site)) == {"a", "b"}


def test_packed_posteriors_take_their_width_from_the_attempt():
    three = struct.pack("<3d", 0.8, 0.1, 0.1)
    two = struct.pack("<2d", 0.1, 0.9)
    with site_for(FRONT + HALL) as site:
        (error,) = site.connect().tell(
            face("hall/1", None, posterior=three * 2, classes=PEOPLE, end=[False, True]),
            face(
                "front",
                None,
                posterior=two * 3,
                classes=["impostor", "genuine"],
                end=[False, False, True],
            ),
            face(["hall/2", "back"], None, posterior=three * 2, classes=PEOPLE),
        )
        counts = {d["attempt"]: d["observations"] for d in site.decisions()}
    assert (error["rows"], "classes" in error["message"]) == ([1], True)
    assert counts == {"hall/1": 2, "front": 3, "hall/2": 1}


def test_an_attempt_with_no_policy_is_refused():
    with site_for(LAB) as site:
        connection = site.connect()
        (error,) = connection.tell(face(["front", "lab/1"], version="2"))
        waiting = connection.ask({"read": {"attempt": "front", "ticket": "t"}})
        assert set(outcomes(site)) == {"lab/1"}
    assert error["rows"] == [0]
    assert "no policy" in error["message"]
    assert "no policy" in waiting["message"]


def test_pings_and_reads_follow_each_policy():
    with site_for(FRONT + HALL + DESK) as site:
        ask = site.connect().ask
        assert "pong" in ask({"ping": 1, "expert": "voice"})
        assert ask({"ping": 1, "expert": "gait"})["error"] == "unknown_expert"
        desk = site.config.routes.named("desk").policy.hash
        assert ask({"read": {"attempt": "desk/1"}})["changes_only"] == desk
        assert "changes_only" not in ask({"read": {"attempt": "front"}})


def test_a_key_for_a_door_covers_its_bare_name_and_no_longer_one():
    (port,) = free_ports(1)
    daemon = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{port}"'
    with site_for(FRONT, daemon, start=False) as site:
        rights = ["--expert", "face", "--write", "lab/", "--read", "lab/"]
        run("keys", "add", "lab", "-c", site.config_path, *rights, "-o", site.folder / "key")
        site.start()
        key = json.loads((site.folder / "key").read_text())
        sensor = site.connect(key)
        reader = site.connect(key)
        reader.send({"read": {"wait_seconds": 10}})
        assert reader.receive(0.2) is None
        site.connect().tell(face(["laboratory", "lab!", "la"]))
        (error,) = sensor.tell(face(["lab", "lab2", "la"], time=site.wall))
        assert (error["error"], error["rows"]) == ("forbidden", [1, 2])
        assert [d["attempt"] for d in reader.receive()["decisions"]] == ["lab"]
        assert reader.ask({"read": {"attempt": "lab", "ticket": "t"}})["decisions"]
        assert reader.ask({"read": {"prefix": "lab"}})["error"] == "forbidden"
        for asked in ({"lock": "ann"}, {"unlock": "ann"}, {"shut_out": True}):
            assert reader.ask(asked)["error"] == "forbidden"


def test_metrics_status_and_check_break_down_by_policy():
    (port,) = free_ports(1)
    with site_for(FRONT + HALL + GATE, f'metrics = "127.0.0.1:{port}"') as site:
        lists = face(["gate/1", "gate/2"], None, candidates=[{"secret": 0.9}, {}], gallery=[70, 5])
        site.connect().tell(face("front"), lists, face("gate/3", None, candidates={}, gallery=6))
        of_gate = {"expert": "face", "policy": "gate"}
        assert metric(port, "observations_total", expert="face", policy="default") == 1
        assert metric(port, "candidate_lists_total", **of_gate) == 3
        assert metric(port, "empty_candidate_lists_total", **of_gate) == 2
        assert metric(port, "gallery_size", **of_gate) == 70
        assert "secret" not in fetch(port, "/metrics")[1]
        status = site.connect().ask({"status": True})["status"]
        checked = run("check", "-c", site.config_path).output
    assert status["experts"]["face"]["observations"] == 4
    assert status["decisions"]["accept"] == 2
    assert status["policies"]["gate"]["decisions"]["accept"] == 1
    for line in ("prefix gate/", "task:      search", "nobody:    nobody", "30 s after 5 failures"):
        assert line in checked


def test_a_reload_swaps_policies_and_keeps_the_windows_of_the_untouched():
    with site_for(FRONT + LAB) as site:
        sensor = site.connect()
        sensor.tell(face(["front", "lab/1"], end=False, version="2"))
        assert reload(site, FRONT + GATE)
        assert sensor.tell(face("front"), face("gate", None, candidates={"cy": 1}, gallery=1)) == []
        found = {d["attempt"]: (d["reason"], d["observations"]) for d in site.decisions()}
        assert list(sensor.ask({"status": True})["status"]["policies"]) == ["default", "gate"]
    assert found["front"] == ("above_threshold", 2)
    assert found["lab/1"][0] == "policy_changed"
    assert found["gate"] == ("above_threshold", 1)


@pytest.mark.parametrize(
    "fault", ["nonsense", "[fusion]\nmodel = 'missing.json'", "[fusion]\nmodel = '~no-such-user/m'"]
)
def test_a_bad_file_changes_nothing_and_shows(fault, caplog):
    (port,) = free_ports(1)
    with site_for(FRONT, f'metrics = "127.0.0.1:{port}"') as site:
        assert not reload(site, FRONT + LAB + fault)
        site.connect().tell(face("lab/1"))
        assert outcomes(site) == {"lab/1": ("default", "accept")}
        assert metric(port, "last_reload_successful") == 0
        assert reload(site, FRONT + LAB)
        assert metric(port, "last_reload_successful") == 1
    assert "the reload failed" in caplog.text


def test_limits_follow_a_reload_and_a_socket_waits_for_a_restart(caplog):
    caplog.set_level(logging.WARNING)
    with site_for(FRONT) as site:
        limited = "[limits]\nwaiting_reads_per_key = 1\n"
        assert reload(site, f'endpoint = "ipc://other"\n{limited}{FRONT}')
        waiting = site.connect()
        waiting.tell({"read": {"wait_seconds": 30}})
        assert site.connect().ask({"read": {}})["error"] == "busy"
        assert waiting.ask({"status": True})["status"]["awaiting_restart"] == ["daemon.endpoint"]
    assert "need a restart: daemon.endpoint" in caplog.text


def test_sighup_reloads_and_tells_systemd(monkeypatch, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(20)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        with ThrowawayDaemon(FRONT) as daemon:
            daemon.config.write_text(daemon.config.read_text() + LAB)
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda: systemd.recv(999).startswith(b"RELOADING=1\nMONOTONIC_USEC="), 20)
            assert systemd.recv(999).startswith(b"READY=1")
            assert "lab (prefix lab/, verification)" in run("status", "-c", daemon.config).output


def test_sighup_while_starting_is_harmless():
    with site_for(FRONT, start=False) as site:
        command = [sys.executable, "-X", "importtime", "-m", "fusiond", "serve", "-c"]
        with subprocess.Popen([*command, site.config_path], stderr=subprocess.PIPE) as daemon:
            try:
                next(line for line in daemon.stderr if b"fusiond.server" in line)
                daemon.send_signal(signal.SIGHUP)
                assert any(b"reloaded" in line for line in daemon.stderr)
                assert "pong" in request({"ping": 1}, site.config.local_endpoint)
            finally:
                daemon.kill()
