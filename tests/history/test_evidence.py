"""What an operator or an auditor gets from labels and decisions: rates, metrics and reasons."""

import json
import time
from datetime import datetime

import pytest
from scipy.stats import binom

from commands import json_from, refusal, run, write_rows
from fusiond.backends import open_archive
from fusiond.server import labelling
from history.test_forget import forget_at, send
from history.test_labels import FACE, SEARCH, come, tell
from operations.test_monitoring import EXPERTS, scraped
from populations import trials
from rig import free_ports
from serving import site_for


def test_issued_decisions_are_graded_once_everything_else_is_pruned():
    with site_for(FACE) as site:
        come(site, ("a", "ann", 0.9), ("b", "bo", 0.1), ("c", "cy", 0.8), ("d", "di", 0.7))
        assert "fusiond label" in refusal("eval", site.config_path, "--issued")
        tell(site, *((attempt, "genuine") for attempt in "abc"))
        (graded,) = json_from("eval", site.config_path)["grades"]
        assert graded["frr_counts"] == [1, 3]
        tell(site, ("d", "impostor"))
        site.advance(100 * 86_400)
        for options in ([], ["--issued"]):
            (graded,) = json_from("eval", site.config_path, *options)["grades"]
            assert (graded["frr_counts"], graded["far_counts"]) == ([1, 3], [1, 1])
        shown = " ".join(run("eval", site.config_path, "--issued").stdout.split())
        assert "false rejects 1 of 3" in shown
        assert "no random sample" in shown


def test_a_member_let_in_as_another_is_a_mistake_of_its_own_kind():
    with site_for(SEARCH) as site:
        send(site.connect(), "face", "door", candidates={"ann": 0.9}, gallery=2, end=True)
        tell(site, ("door", "genuine", "bo"))
        (graded,) = json_from("eval", site.config_path, "--issued")["grades"]
        assert (graded["misidentified"], graded["frr"]) == (1, 0)


def test_metrics_follow_a_relabelling_a_restart_and_a_change_of_model(tmp_path):
    models = []
    for far in (0.02, 0.05):
        models.append(f'[fusion]\nmodel = "{tmp_path}/{far}.json"\n')
        table = write_rows(tmp_path / "t.csv", trials(0))
        run("train", table, "--far", far, "-o", tmp_path / f"{far}.json")
    (port,) = free_ports(1)

    def counts():
        site.advance(0)
        return {k[1:]: v for k, v in scraped(port).items() if k[0] == "labelled_decisions" and v}

    with site_for(models[0], f'metrics = "127.0.0.1:{port}"') as site:
        sensor = site.connect()
        ranked = sorted(trials(1), key=lambda row: -sum(row[expert] for expert in EXPERTS))
        for number, row in enumerate(ranked[:4] + ranked[-6:]):
            for expert in EXPERTS:
                send(sensor, expert, f"a{number}", score=row[expert], end=True)
        tell(site, *((f"a{number}", "impostor") for number in range(10)))
        tell(site, ("a0", "genuine"))
        expected = {("genuine", "accept"): 1, ("impostor", "accept"): 3, ("impostor", "reject"): 6}
        assert counts() == expected
        site.restart(models[0] + "[window]\ncooldown_seconds = 7\n")
        assert counts() == expected
        metrics = scraped(port)
        assert metrics["promised_false_accept_ratio",] == 0.02
        assert binom.sf(2, 9, metrics["least_false_accept_ratio",]) == pytest.approx(0.001)
        site.configure(models[1])
        assert site.daemon.reload(lambda: site.config)
        assert counts() == {}
        assert scraped(port)["least_false_accept_ratio",] == 0


VENDORS = (
    '[experts.face]\ninput = "similarity"\nthreshold = 0.8\n'
    '[experts.voice]\ninput = "distance"\nthreshold = 0.3\n[fusion]\nmin_experts = 2\n'
)


@pytest.mark.parametrize(
    ("policy", "scores", "said"),
    [
        (VENDORS, (0.9, 0.45), "Refused as ann: voice scored 0.45, which is 0.15 short of the 0.3"),
        (VENDORS, (0.85, 0.1), "Accepted as ann: face scored 0.85, which is 0.05 clear of the 0.8"),
        (VENDORS, (0.9,), "Not decided for ann: voice sent nothing."),
        (FACE + "[experts.voice]\n", (0.4, 0.2), "needed, and voice was weakest, at 0.2."),
    ],
)
def test_explain_opens_with_the_sensor_that_fell_short(policy, scores, said):
    with site_for(policy) as site:
        sensor = site.connect()
        for expert, score in zip(("face", "voice"), scores, strict=False):
            send(sensor, expert, "lab/7", score=score, claim="ann", end=True)
        site.advance(3)
        assert said in " ".join(run("explain", "lab", "-c", site.config_path).stdout.split())[:150]


def test_explain_finds_the_latest_visit_of_an_attempt_or_a_door():
    with site_for(FACE) as site:
        come(site, *((attempt, "ann", 0.9) for attempt in ("lab/1", "lab/2", "labs", "1")))

        def found(*words):
            return json_from("explain", *words, "-c", site.config_path)["decision"]["id"]

        assert [found(id_) for id_ in ("lab/1", "lab", "labs", "lab/1/visit-0", 1)] == [
            1,
            2,
            3,
            1,
            1,
        ]
        assert found(1, "--attempt") == 4
        assert "no decision" in refusal("explain", "la", "-c", site.config_path)


def test_a_persons_export_has_all_of_theirs_and_nothing_of_others(tmp_path):
    with site_for(SEARCH) as site:
        sensor = site.connect()
        forget_at(site, "somebody before")
        for door, scores in (("front", (0.9, 0.125)), ("back", (0.25, 0.875))):
            listed = dict(zip(("annika", "boris"), scores, strict=True))
            send(sensor, "face", door, candidates=listed, gallery=2, end=True)
            site.advance(30)
        tell(site, (1, "genuine", "annika"), (2, "genuine", "boris"))
        for name in ("annika", "boris"):
            sensor.ask({"lock": name})
        site.stop()
        file = tmp_path / "annika.json"
        run("export", "--person", "Annika", "-c", site.config_path, "-o", file)
    found = json.loads(file.read_text())
    assert {len(items) for items in found.values()} == {1}
    assert found["observations"][0]["score_on_list"] == 0.9
    assert found["on_lists_of_others"][0]["score"] == 0.25
    assert not any(word in file.read_text() for word in ("boris", "back", "0.125", "0.875"))
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_persons_export_has_the_labels_that_were_replaced():
    with site_for(FACE) as site:
        come(site, ("a", "bo", 0.9))
        tell(site, (1, "impostor", "annika"))
        tell(site, (1, "genuine"))
        site.stop()
        exported = run("export", "--person", "annika", "-c", site.config_path).stdout
    (label,) = json.loads(exported)["labels"]
    assert (label["truth"], label["subject"], label["claim"]) == ("impostor", "annika", None)


def test_forgetting_a_name_in_an_attempt_keeps_the_mistakes_of_others():
    with site_for(FACE) as site:
        come(site, ("hall/1", None, 0.1), ("hall/2", "bo", 0.9), ("hall/3", None, 0.9))
        tell(site, (1, "impostor"), (2, "impostor", "Hall"), (3, "genuine"))
        site.advance(100 * 86_400)
        forget_at(site, "Hall")
        (graded,) = json_from("eval", site.config_path, "--issued")["grades"]
        assert (graded["far_counts"], graded["frr_counts"]) == ([1, 2], [0, 0])
        with open_archive(site.config_path) as archive:
            assert "hall" not in repr(list(archive.events())).lower()


def test_since_leaves_out_what_came_before_a_change(tmp_path):
    with site_for(FACE) as site:
        come(site, ("a", "ann", 0.9), ("b", "bo", 0.9), ("c", "cy", 0.8))
        since = ("--since", f"{datetime.fromtimestamp(site.wall - 1):%Y-%m-%d %H:%M:%S}")
        come(site, ("d", "di", 0.7), ("e", "ed", 0.1))
        tell(site, (1, "genuine"), (2, "impostor"), (3, "impostor"))
        model = ("-o", tmp_path / "model.json")
        assert "since then" in refusal("train", site.config_path, *since, *model)
        tell(site, (4, "genuine"), (5, "impostor"))
        assert json_from("eval", site.config_path)["attempts"] == 5
        assert json_from("eval", site.config_path, *since)["attempts"] == 2
        (graded,) = json_from("eval", site.config_path, "--issued", *since)["grades"]
        assert graded["far_counts"] == [0, 1]
        assert "Policy default (" in run("eval", site.config_path, "--issued").stdout
    table = write_rows(tmp_path / "t.csv", trials(0))
    assert "is for a history" in refusal("eval", table, *since)


def test_eval_says_when_a_model_is_measured_on_its_own_training_data(tmp_path):
    seen, unseen = (write_rows(tmp_path / f"{seed}.csv", trials(seed)) for seed in (0, 1))
    model = tmp_path / "model.json"
    run("train", seen, "--far", 0.05, "--combiner", "linear", "-o", model)
    for table, is_flattered in ((seen, True), (unseen, False)):
        notes = json_from("eval", table, "--model", model)["notes"]
        assert any("flatter" in note for note in notes) == is_flattered


def test_the_first_scrape_waits_for_the_counts_of_a_long_ledger(monkeypatch):
    count = labelling.tallies
    monkeypatch.setattr(labelling, "_SCRAPE_SECONDS", 0.0)
    monkeypatch.setattr(labelling, "tallies", lambda *given: time.sleep(0.05) or count(*given))
    (port,) = free_ports(1)
    with site_for(FACE, f'metrics = "127.0.0.1:{port}"') as site:
        come(site, ("a", "ann", 0.9))
        tell(site, (1, "genuine"))
        site.restart()
        assert scraped(port)["labelled_decisions", "genuine", "accept"] == 1
