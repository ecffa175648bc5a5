"""Labels that come late, and the audit record, against a real daemon and a real cluster."""

import json
import os
import signal
import time

import pytest

from commands import json_from, needs, refusal, rows_from, run, write_rows
from engine.people import two_step_policy
from fusiond.backends import open_archive
from fusiond.history.labels import Labels
from fusiond.keys import add_key
from fusiond.policy.model_file import ModelFile, write_model
from fusiond_client import label
from fusiond_client.testing import ThrowawayDaemon
from history.test_forget import send
from rig import Nats, free_ports
from serving import site_for

TCP = f"tcp://127.0.0.1:{free_ports(1)[0]}"
FACE = "[experts.face]\n"
SEARCH = '[fusion]\ntask = "search"\n[experts.face]\ninput = "similarity"\nthreshold = 0.8\n'


def come(site, *visits):
    """Each is an attempt, a claim and a score. Returns the ids of all decisions."""
    sensor = site.connect()
    for attempt, claim, score in visits:
        send(sensor, "face", attempt, score=score, claim=claim, end=True)
        site.advance(30)
    return [decision["id"] for decision in site.decisions()]


def stored(place):
    with open_archive(place) as archive:
        return {id_: own.truth for id_, own in Labels(archive).by_decision.items()}


def tell(site, *statements, connection=None):
    fields = ("id", "label", "subject")
    message = {"label": [dict(zip(fields, own, strict=False)) for own in statements]}
    return (connection or site.connect()).ask(message)


def audited(config):
    lines = run("audit", "-c", config, "--json").stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_a_later_label_replaces_an_earlier_one_even_once_all_is_pruned():
    with site_for(FACE) as site:
        first, second = come(site, ("a", "ann", 0.9), ("b", "bo", 0.1))
        assert tell(site, (first, "genuine"), ("b", "genuine")) == {"labelled": 2}
        site.advance(100 * 86_400)
        assert not site.decisions()
        site.restart()
        for _ in range(2):
            assert tell(site, ("a", "impostor")) == {"labelled": 1}
        assert stored(site.config_path) == {first: "impostor", second: "genuine"}
        assert len(audited(site.config_path)) == 2


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ((1, "genuin"), "genuine"),
        ((99, "genuine"), "no decision"),
        ((-1, "genuine"), "no decision"),
        (((1 << 64) - 1, "genuine"), "no decision"),
        (("door", "genuine"), "2 visits"),
        ((1, "genuine", "bo"), "not who was claimed"),
        ((1, "impostor", "ANN"), "no impostor"),
        ((1, "impostor", " "), "blank"),
    ],
)
def test_one_bad_label_is_named_and_none_is_stored(bad, cause):
    with site_for(FACE) as site:
        come(site, ("door", "ann", 0.9), ("door", "bo", 0.9))
        reply = tell(site, (2, "genuine"), bad)
        assert reply["error"] == "bad_value"
        assert reply["message"].startswith("label[1]")
        assert cause in reply["message"]
        assert stored(site.config_path) == {}


def test_a_key_labels_only_under_its_own_prefixes(tmp_path):
    with site_for(FACE, daemon=f'metrics = ""\nendpoint = "{TCP}"', start=False) as site:
        keys = {}
        for name, rights in {"guard": {"label": ("lab/",)}, "door": {"read": ("",)}}.items():
            add_key(site.config.state_dir, name, tmp_path / name, endpoints=(TCP,), **rights)
            keys[name] = json.loads((tmp_path / name).read_text())
        site.start()
        lab, vault = come(site, ("lab/1", "ann", 0.9), ("vault/1", "ann", 0.9))
        guard, door = (site.connect(keys[name]) for name in ("guard", "door"))
        assert tell(site, (lab, "attack"), connection=door)["error"] == "forbidden"
        assert "no decision" in tell(site, (vault, "attack"), connection=guard)["message"]
        forged = {"label": [{"id": lab, "label": "attack"}], "by": "user root"}
        assert guard.ask(forged) == {"labelled": 1}
        event = {"time": 0.0, "action": "lock", "by": "user root"}
        assert guard.ask({"record": event})["error"] == "forbidden"
        assert stored(site.config_path) == {lab: "attack"}
        assert [line["by"][:10] for line in audited(site.config_path)] == ["key guard@"]


def test_the_list_of_visits_shows_outcomes_and_comes_back_as_labels(tmp_path):
    with site_for(SEARCH) as site:
        sensor = site.connect()
        for score in (0.9, 0.5):
            send(sensor, "face", "door", candidates={"ann": score, "bo": 0.1}, gallery=2, end=True)
            site.advance(30)
        site.stop()
        config = ("-c", site.config_path)
        visits = rows_from("visits", *config)
        assert [(v["decision"], v["outcome"]) for v in visits] == [("1", "accept"), ("2", "reject")]
        visits[0]["label"] = "genuine"
        visits[1]["label"] = "Imposter"
        file = tmp_path / "who.csv"
        assert "line 2: nobody was" in refusal("label", "--file", write_rows(file, visits), *config)
        visits[0]["subject"] = "ann"
        assert "2 decisions" in run("label", "--file", write_rows(file, visits), *config).stdout
        shown = [(v["label"], v["subject"]) for v in rows_from("visits", *config)]
        assert shown == [("genuine", "ann"), ("impostor", "")]
        windows = json_from("eval", site.config_path)["windows"]
        assert (windows["genuine"], windows["impostor"]) == (1, 1)


def test_somebody_who_lingers_is_labelled_throughout_and_learned_from_once():
    with site_for(FACE) as site:
        sensor = site.connect()
        for step in range(100):
            send(sensor, "face", "door", score=0.1 + step / 1e3, claim="ann")
            site.advance(0.1)
        site.advance(30)
        decisions = come(site, ("other", "bo", 0.9))
        assert len(decisions) > 2
        assert len(rows_from("visits", "-c", site.config_path)) == 2
        assert tell(site, ("door", "impostor"), ("other", "genuine"))["labelled"] == len(decisions)
        windows = json_from("eval", site.config_path)["windows"]
        assert (windows["genuine"], windows["impostor"]) == (1, 1)


def test_a_label_in_a_session_covers_only_what_its_decision_judged():
    with site_for('[window]\nkind = "sliding"\nseconds = 1\nhop_seconds = 1\n' + FACE) as site:
        sensor = site.connect()
        for step in range(40):
            send(sensor, "face", "desk", score=(0.9 if step < 20 else 0.2) - step / 1e3)
            site.advance(0.1001)
        site.advance(30)
        assert tell(site, (1, "genuine"), (4, "impostor")) == {"labelled": 2}
        figures = json_from("eval", site.config_path)
        assert (figures["windows"]["genuine"], figures["windows"]["impostor"]) == (1, 1)
        assert figures["systems"][-1]["far"] == figures["systems"][-1]["frr"] == 0


def test_an_answered_step_up_is_no_false_reject(tmp_path):
    write_model(ModelFile(two_step_policy(), timed=False), tmp_path / "m.json")
    with site_for(f'[fusion]\nmodel = "{tmp_path / "m.json"}"\n') as site:
        sensor = site.connect()
        for expert in ("face", "voice", "iris"):
            send(sensor, expert, "a", score=0.6, claim="ann", end=True)
        assert [decision["outcome"] for decision in site.decisions()] == ["undecided", "accept"]
        tell(site, ("a", "genuine"))
        assert stored(site.config_path) == {2: "genuine"}


def test_a_confirmation_is_audited_and_explained_but_takes_no_label():
    with site_for('[window]\nkind = "sliding"\nseconds = 1\nhop_seconds = 1\n' + FACE) as site:
        confirm = {"claim": "ann", "attempt": "desk", "time": site.wall, "session": True}
        assert "error" not in site.connect().ask({"confirm": confirm})
        assert "confirmation" in tell(site, (1, "genuine"))["message"]
        assert "some other way" in json_from("explain", 1, "-c", site.config_path)["sentence"]
        (line,) = audited(site.config_path)
        assert (line["action"], line["person"]) == ("confirm", "ann")


def test_in_a_closed_set_the_subject_is_the_class():
    with site_for('[fusion]\nclasses = ["ann", "bo"]\n' + FACE) as site:
        sensor = site.connect()
        for attempt, ann in (("a", 0.9), ("b", 0.2), ("c", 0.7), ("d", 0.6)):
            posterior = {"posterior": [ann, 1 - ann], "classes": ["ann", "bo"]}
            send(sensor, "face", attempt, **posterior, end=True)
        assert "classes" in tell(site, ("a", "genuine", "cy"))["message"]
        tell(site, (1, "genuine", "ann"), (2, "genuine", "bo"), (3, "genuine", "bo"), (4, "attack"))
        assert json_from("eval", site.config_path)["windows"] == {"ann": 1, "bo": 2}


def story(daemon):
    """Everything that is audited happens to Annika, who is then forgotten."""
    config = ("-c", daemon.config)
    with daemon.expert("face") as face, daemon.reader() as reader:
        ids = []
        for attempt, claim in (("a", "annika"), ("b", "bo")):
            face.publish(attempt, 0.9, claim=claim, end=True)
            ids.append(reader.wait_for(attempt).id)
    run("label", ids[0], "genuine", *config)
    assert label("b", "impostor", subject="Annika", endpoint=daemon.endpoint) == 1
    run("lock", "Annika", *config)
    run("unlock", "annika", *config)
    run("lock", "Annika", *config)
    assert [line["person"] for line in audited(daemon.config)[2:]] == ["Annika"] * 3
    with open_archive(daemon.config) as archive:
        following = Labels(archive)
        assert "Erased 1 labels" in run("forget", "annika", *config).stdout
        following.refresh()
        assert {n: own.subject for n, own in following.by_decision.items()} == {ids[1]: None}
    run("unlock", "annika", *config)
    os.kill(daemon.process.pid, signal.SIGHUP)
    give_up = time.monotonic() + 20
    while len(lines := audited(daemon.config)) < 8 and time.monotonic() < give_up:
        time.sleep(0.05)
    actions = ["label", "label", "lock", "unlock", "lock", "forget", "unlock", "reload"]
    assert [line["action"] for line in lines] == actions
    assert lines[2]["by"].startswith("user ")
    with open_archive(daemon.config) as archive:
        assert "annika" not in repr(list(archive.events())).lower()


@pytest.mark.slow
def test_the_record_of_a_daemon_keeps_no_forgotten_name():
    with ThrowawayDaemon(FACE) as daemon:
        story(daemon)


@pytest.mark.slow
@needs("nats-server")
def test_the_record_of_a_cluster_keeps_no_forgotten_name():
    with Nats(1) as nats, ThrowawayDaemon(FACE + nats.section(more="partitions = 3")) as daemon:
        story(daemon)


def test_key_changes_are_recorded_before_any_daemon_has_run(tmp_path):
    with site_for(FACE, start=False) as site:
        config = ("-c", site.config_path)
        run("keys", "add", "guard", "--label", "", "--endpoint", TCP, "-o", tmp_path / "k", *config)
        run("keys", "remove", "guard", *config)
        site.start()
        assert come(site, ("a", "ann", 0.9)) == [1]
        lines = audited(site.config_path)
        assert [(line["action"], line["detail"][:5]) for line in lines] == [
            ("add key", "guard"),
            ("remove key", "guard"),
        ]
