"""The steps for upgrading a matcher, in docs/training.md, work as they are written."""

import json
import re
import shlex

import numpy as np
import pytest

from commands import ROOT, json_from, rows_from, run, write_rows
from rig import fetch, free_ports
from serving import site_for

PAGE = (ROOT / "docs/training.md").read_text().split("## Upgrading a matcher")[1].split("\n## ")[0]
RECORDING, SWITCHED = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = [shlex.split(line) for line in re.findall(r"^fusiond (.*)", PAGE, re.MULTILINE)]


def attempts(seed, count=1_500):
    """The second version is the better, and on another scale."""
    random = np.random.default_rng(seed)
    genuine = np.arange(count) % 3 == 0
    scores = {"1": random.normal(3.0 * genuine), "2": 50 + 10 * random.normal(5.0 * genuine)}
    return [f"{seed}/{n}" for n in range(count)], genuine.astype(int), scores


def send(site, ids, scores):
    rows = [
        {"expert": "face", "version": version, "attempt": ids, "score": list(own), "end": True}
        for version, own in scores.items()
    ]
    assert not site.connect().tell(*rows)
    site.advance(5)


@pytest.mark.slow
def test_record_compare_switch_and_go_back(monkeypatch):
    def serve(policy):
        site.configure(policy)
        assert site.daemon.reload(lambda: site.config)

    def outcome(attempt, scores):
        send(site, [attempt], scores)
        return next(d["outcome"] for d in site.decisions() if d["attempt"] == attempt)

    with site_for("[experts.face]\n") as site:
        monkeypatch.chdir(site.folder)
        _, labels, scores = attempts(0)
        rows = [{"label": own, "face": s} for own, s in zip(labels, scores["1"], strict=True)]
        run("train", write_rows(site.folder / "t.csv", rows), "--far", 0.01, "-o", "old.json")

        serve(RECORDING)
        assert outcome("before", {"2": [105.0], "1": [0.0]}) == "reject"
        for seed, name in enumerate(("some.csv", "others.csv"), 1):
            ids, labels, scores = attempts(seed)
            send(site, ids, {version: own.tolist() for version, own in scores.items()})
            rows = [{"attempt": id_, "label": own} for id_, own in zip(ids, labels, strict=True)]
            write_rows(site.folder / name, rows)

        train, compare, replay = (
            [site.config_path if word == "site.toml" else word for word in command]
            for command in COMMANDS
        )
        run(*train)
        assert json_from(*compare)["comparison"]["verdict"] == "better"
        assert "from reject to accept" in run(*replay).stderr

        serve(SWITCHED)
        assert outcome("switched", {"1": [0.0], "2": [105.0]}) == "accept"
        assert outcome("old alone", {"1": [4.0]}) == "undecided"
        serve(RECORDING)
        assert outcome("back", {"2": [105.0], "1": [0.0]}) == "reject"


def test_a_key_for_the_plain_name_serves_its_versions_and_no_other_expert():
    port, tcp = free_ports(2)
    policy = '[experts."face@2.1"]\n[experts."voice@2.1"]\n'
    daemon = f'metrics = "127.0.0.1:{port}"\nendpoint = "tcp://127.0.0.1:{tcp}"'
    with site_for(policy, daemon, start=False) as site:
        key = site.folder / "key"
        run("keys", "add", "cam", "-c", site.config_path, "--expert=face", "--write=", "-o", key)
        site.start()
        camera = site.connect(json.loads(key.read_text()))
        assert "pong" in camera.ask({"ping": 1, "expert": "face"})
        site.advance(30)

        def errors(expert, version):
            row = {"attempt": "a", "score": 0.9, "time": site.wall}
            replies = camera.tell(row | {"expert": expert, "version": version})
            return [reply["error"] for reply in replies]

        assert errors("face", "2.1") == []
        assert errors("face", "1") == ["unknown_expert"]
        assert errors("voice", "2.1") == ["forbidden"]
        site.advance(2)
        assert 'silent_seconds{expert="face",key="cam"} 2.0' in fetch(port, "/metrics")[1]
        assert [row["expert"] for row in rows_from("export", "-c", site.config_path)] == [
            "face@2.1"
        ]

        wide = write_rows(site.folder / "t.csv", [{"face@2.1": 0.9, "voice@2.1": 0.8}])
        assert rows_from("replay", wide, "-c", site.config_path)[0]["outcome"] == "accept"
