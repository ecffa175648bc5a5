import json
import logging
import re
import subprocess
from random import Random
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from commands import ROOT, needs, run, write_rows
from fusiond.server.logs import RateLimit
from fusiond_client import Expert
from fusiond_client.testing import ThrowawayDaemon
from galleries import Door, long_rows
from populations import trials
from rig import eventually, fetch, free_ports, program
from serving import TWO_EXPERTS, site_for

PROMETHEUS = ROOT / "config/prometheus"
EXPERTS = ("face", "voice", "finger")


def scraped(port):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return {
        (s.name.removeprefix("fusiond_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }


@pytest.fixture(scope="module")
def modelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    run("train", write_rows(folder / "t.csv", trials(0)), "--far", 0.02, "-o", folder / "m.json")
    return f'[fusion]\nmodel = "{folder}/m.json"\n'


def test_counts_are_right_and_hold_nothing_personal():
    (port,) = free_ports(1)
    with site_for(TWO_EXPERTS + "min_density = 0.5", f'metrics = "127.0.0.1:{port}"') as site:
        who = {"attempt": "secret-door", "claim": "secret-ann"}
        site.connect().tell(
            who | {"expert": "face", "score": [0.9375, 0.9375], "end": [False, True]},
            who
            | {"expert": "voice", "score": [0.25, 0.5], "density": [1, 0.1], "end": [False, True]},
            who | {"expert": "face", "score": 0.5},
            who | {"expert": "secret-expert", "score": 0.5},
        )
        metrics, text = scraped(port), fetch(port, "/metrics")[1]
    expected = {
        ("observations_total", "face"): 3,
        ("gated_observations_total", "voice"): 1,
        ("late_observations_total",): 1,
        ("refusals_total", "unknown_expert"): 1,
        ("decisions_total", "accept", "above_threshold"): 1,
        ("expert_disagreements_total", "voice"): 1,
        ("expert_score_bucket", "face", "0.9"): 1,
        ("time_to_decision_seconds_count",): 1,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert not re.search("secret|9375|expert_score_sum", text)
    documented = (ROOT / "docs/monitoring.md").read_text()
    assert [
        n for n in re.findall(r"# TYPE fusiond_(\w+)", text) if f"`{n}`" not in documented
    ] == []


def test_health_tells_of_a_stuck_loop_and_readiness_of_a_failing_store(monkeypatch):
    (port,) = free_ports(1)

    def codes():
        return fetch(port, "/-/healthy")[0], fetch(port, "/-/ready")[0]

    with site_for(daemon=f'metrics = "127.0.0.1:{port}"') as site:
        assert codes() == (200, 200)
        site.since_boot += 6
        assert codes() == (503, 503)
        site.advance(0)
        site.daemon._backend._store.query("PRAGMA query_only = ON")
        site.connect().tell({"expert": "face", "attempt": "a", "score": 0.5})
        site.advance(1)
        assert codes() == (200, 503)
        site.daemon._backend._store.query("PRAGMA query_only = OFF")
        site.advance(1)
        assert codes() == (200, 200)


def test_drift_shows_a_shifted_matcher_but_not_a_different_mix_of_people(modelled):
    (port,) = free_ports(1)
    genuine = [row for row in trials(1) if row["label"] == "genuine"]
    with site_for(modelled, f'metrics = "127.0.0.1:{port}"') as site:
        for expert, change in (("face", lambda s: s), ("voice", lambda s: 62 + (s - 72) / 5)):
            scores = [change(float(row[expert])) for row in genuine]
            attempts = [f"a{n}" for n in range(len(scores))]
            site.connect().tell({"expert": expert, "attempt": attempts, "score": scores})
        metrics = scraped(port)
    assert (
        metrics["expert_drift_ratio", "face"] < 0.12 < 0.3 < metrics["expert_drift_ratio", "voice"]
    )
    assert metrics["expert_drift_evidence", "face"] < 6 < metrics["expert_drift_evidence", "voice"]


def test_one_dead_camera_in_twenty_shows():
    port, tcp = free_ports(2)
    with site_for(
        daemon=f'metrics = "127.0.0.1:{port}"\nendpoint = "tcp://127.0.0.1:{tcp}"', start=False
    ) as site:
        for n in range(20):
            run(
                "keys",
                "add",
                f"cam{n}",
                "-c",
                site.config_path,
                "--expert",
                "face",
                "--write",
                "",
                "-o",
                site.folder / f"{n}.key",
            )
        site.start()
        cameras = [
            site.connect(json.loads((site.folder / f"{n}.key").read_text())) for n in range(20)
        ]
        for alive in (cameras, cameras[1:], cameras[1:]):
            for camera in alive:
                camera.ask({"ping": 1, "expert": "face"})
            site.advance(6)
        metrics = scraped(port)
    assert (
        metrics["sensor_silent_seconds", "face", "cam0"],
        metrics["sensors_connected", "face"],
    ) == (18, 19)


@pytest.mark.slow
@needs("promtool")
def test_the_rules_pass_their_cases_and_each_has_advice():
    for arguments in (["test", "rules", "alerts.test.yml"], ["check", "config", "prometheus.yml"]):
        subprocess.run(["promtool", *arguments], cwd=PROMETHEUS, check=True)
    for alert in re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()):
        assert alert in (PROMETHEUS / "alerts.test.yml").read_text()
        assert alert in (ROOT / "docs/operations.md").read_text()


@pytest.mark.slow
@needs("prometheus")
def test_every_dashboard_query_returns_data_from_a_real_prometheus(modelled, tmp_path):
    port, tcp, web = free_ports(3)
    visits = write_rows(tmp_path / "visits.csv", long_rows(Door.of(1, 30, noise=0.4).members(4)))
    run("train", visits, "--far", 0.05, "-o", tmp_path / "gate.json")
    gate = f'[policies.gate]\nprefix = "gate/"\nfusion.model = "{tmp_path}/gate.json"\n'
    daemon = ThrowawayDaemon(
        modelled + gate, daemon=f'metrics = "127.0.0.1:{port}"\nendpoint = "tcp://127.0.0.1:{tcp}"'
    )
    scope = [f"--expert={name}" for name in EXPERTS]
    run("keys", "add", "door", "-c", daemon.config, *scope, "--write", "", "-o", tmp_path / "key")
    scrape = (
        (PROMETHEUS / "prometheus.yml")
        .read_text()
        .replace("9747", str(port))
        .replace("15s", "500ms")
    )
    (tmp_path / "p.yml").write_text(scrape.replace("alerts.yml", str(PROMETHEUS / "alerts.yml")))
    panels = json.loads((ROOT / "config/grafana/dashboard.json").read_text())["panels"]
    waiting = {
        t["expr"]
        .replace("$instance", ".*")
        .replace("$policy", ".*")
        .replace("$__rate_interval", "1m")
        for p in panels
        for t in p["targets"]
    }
    command = [
        program("prometheus"),
        f"--config.file={tmp_path}/p.yml",
        f"--storage.tsdb.path={tmp_path}/db",
    ]
    rows, random = trials(1), Random(0)

    def has_data(query):
        status, body = fetch(web, "/api/v1/query?" + urlencode({"query": query}))
        return status == 200 and any(
            r["value"][1] != "NaN" for r in json.loads(body)["data"]["result"]
        )

    def all_answered():
        for row in random.sample(rows, 30):
            attempt = str(random.random())
            for expert in experts:
                expert.publish(attempt, row[expert.name], end=True)
        experts[0].publish("", 0.5)
        experts[0].publish("gate", candidates={}, gallery=30)
        waiting.difference_update(filter(has_data, list(waiting)))
        return not waiting

    with daemon, subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{web}"]) as server:
        experts = [
            Expert(name, credentials=tmp_path / "key", on_error=lambda _: None) for name in EXPERTS
        ]
        try:
            eventually(all_answered)
            lint = subprocess.run(
                ["promtool", "check", "metrics"], input=fetch(port, "/metrics")[1], text=True
            )
        finally:
            server.kill()
            for expert in experts:
                expert.close()
    assert (waiting, lint.returncode) == (set(), 0)


def test_logs_are_one_line_each_and_rate_limited():
    now = [0.0]
    limit = RateLimit(lambda: now[0])

    def logged(message, *arguments):
        record = logging.LogRecord("fusiond", logging.INFO, "", 0, message, arguments, None)
        return limit.filter(record) and record.getMessage()

    assert [logged("bad %s", "a\nb") for _ in range(10)] == ["bad a\\nb"] * 3 + [False] * 7
    assert logged("other") == "other"
    now[0] = 61
    assert logged("bad %s", "c") == "bad c (7 like it were left out)"
