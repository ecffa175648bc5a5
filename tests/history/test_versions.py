"""An expert's version goes from the wire to the model, and two are never mixed unsaid."""

import asyncio
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from fusiond.backends import open_archive
from fusiond.history.export import stored_table
from fusiond.policy.model_file import read_model
from fusiond_client import AsyncExpert
from fusiond_client.models import Cohort
from fusiond_client.testing import ThrowawayDaemon
from history.test_forget import send
from history.test_labelling import RECORD
from serving import site_for

QUICKLY = ["--far", 0.2, "--combiner", "linear", "--pool", "mean", "-o", "m.json"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(version):
    Path("chosen.toml").write_text(f'{RECORD}version = "{version}"\n')
    return "chosen.toml"


def test_a_history_and_its_export_keep_versions_apart():
    with site_for(RECORD) as site:
        sensor = site.connect()
        versions = [{}, {}, {"version": "1"}, {"version": "1"}, {"version": "2"}, {"version": "2"}]
        for n, version in enumerate(versions):
            send(sensor, "face", f"a{n}", score=n % 2 + n / 9, claim="ann", end=True, **version)
        site.advance(10)
        subjects = [{"attempt": f"a{n}", "subject": ["bo", "ann"][n % 2]} for n in range(6)]
        labels = ["--labels", write_rows(Path("who.csv"), subjects)]
        exported = rows_from("export", "-c", site.config_path)
        assert [row["version"] for row in exported] == ["", "", "1", "1", "2", "2"]

        for source in (site.config_path, write_rows(Path("all.csv"), exported)):
            for command in (["eval"], ["train", "-o", "m.json"]):
                said = refusal(*command, source, *labels)
                assert "no version and version '1' and version '2'" in said
            for options, count in (["-c", config("2")], 1), (["--ignore", "version"], 3):
                assert json_from("eval", source, *labels, *options)["windows"]["genuine"] == count
            run("eval", source, *labels, "--by", "version")
            assert "only of" in refusal("eval", source, *labels, "-c", config("3"))
            tried = rows_from("replay", source, "-c", config("2"))
            assert [row["attempt"] for row in tried] == ["a4", "a5"]


def test_rows_stored_with_no_version_have_that_of_their_policy():
    def as_released(entry):
        return replace(entry, batch=replace(entry.batch, version=None))

    with site_for(RECORD + 'version = "7"\n') as site:
        send(site.connect(), "face", "a", score=0.5, version="7")
        with open_archive(site.config_path) as archive:
            archive.amend_entries(0, dict(archive.placed_entries(0)), as_released)
            assert stored_table(archive).batch.version.tolist() == ["7"]


def test_a_model_learns_one_version_and_then_asks_for_it():
    random = np.random.default_rng(0)
    rows = [
        {"label": ["impostor", "genuine"][n % 2], "face.version": 1 + n // 100}
        | {name: random.normal(4 * (n % 2)) for name in ("face", "voice")}
        for n in range(200)
    ]
    assert "face has scores of" in refusal("train", write_rows(Path("t.csv"), rows), *QUICKLY)
    run("train", write_rows(Path("t.csv"), rows[100:]), *QUICKLY)
    experts = read_model(Path("m.json")).policy.experts
    assert (experts["face"].version, experts["voice"].version) == ("2", None)
    figures = json_from("eval", write_rows(Path("t.csv"), rows), "--model", "m.json")
    assert figures["windows"]["genuine"] == 50
    Path("m.json").rename("new.json")
    run("train", write_rows(Path("old.csv"), rows[:100]), *QUICKLY)
    both = ["--model", "m.json", "--model", "new.json"]
    assert "different versions of face" in refusal("eval", "t.csv", *both)


@pytest.mark.slow
def test_scores_centred_live_cannot_be_trained_on():
    people = {n: (float(n), np.array([n + 0.5])) for n in range(10)}
    cohort = Cohort(lambda probes, template: -abs(probes - template), people)
    cohort.enrol("ann", 20.0)
    probes = np.array([20.0])
    with pytest.raises(ValueError, match=r"\+cohort"):
        cohort.publish(SimpleNamespace(version=None), "a", probes, claim="ann")

    async def from_asyncio(endpoint):
        async with AsyncExpert("face", endpoint, version="1+cohort") as face:
            await cohort.publish(face, "b", probes, claim="ann", end=True)

    with ThrowawayDaemon(RECORD) as daemon:
        with daemon.expert("face", version="1+cohort") as face:
            cohort.publish(face, "a", probes, claim="ann", end=True)
        asyncio.run(from_asyncio(daemon.endpoint))
        assert [row["score"] for row in rows_from("export", "-c", daemon.config)] == ["11.75"] * 2
        labels = write_rows(Path("who.csv"), [{"attempt": "a", "subject": "3"}])
        assert "Cohort.scores" in refusal("train", daemon.config, "--labels", labels, *QUICKLY)
