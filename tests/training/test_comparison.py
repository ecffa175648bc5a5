"""Two models on the same attempts, groups beside the whole, and what the report says of itself."""

import json
import re

import numpy as np
import pytest

from commands import json_from, refusal, run, write_rows
from fusiond.evaluation.comparison import paired_interval
from fusiond.evaluation.people import People
from galleries import Door, long_rows
from populations import trials


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    table = write_rows(folder / "train.csv", trials(0))
    write_rows(folder / "test.csv", trials(1))
    alone = ["--ignore", "voice", "--ignore", "finger"]
    for name, options in {
        "face": [*alone, "--far", 0.02],
        "loose": [*alone, "--far", 0.2],
        "others": ["--ignore", "face", "--far", 0.02],
    }.items():
        run("train", table, *options, "--combiner", "linear", "-o", folder / f"{name}.json")
    return folder


def comparing(folder, old, new):
    models = ["--model", folder / f"{old}.json", "--model", folder / f"{new}.json"]
    return ["eval", folder / "test.csv", *models]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("face", "others", "better"),
        ("others", "face", "worse"),
        ("face", "loose", "trade"),
        ("face", "face", "unclear"),
    ],
)
def test_the_verdict_and_the_rates_of_each_model_alone(folder, old, new, verdict):
    found = json_from(*comparing(folder, old, new))["comparison"]
    assert (found["verdict"], found["unmatched"]) == (verdict, 0)
    alone = json_from("eval", folder / "test.csv", "--model", folder / f"{old}.json")["systems"][-1]
    for name in ("far", "frr"):
        low, high = found["rates"][name]["difference_interval"]
        assert low < found["rates"][name]["new"] - alone[name] < high
        assert found["rates"][name]["old"] == alone[name]


def test_the_interval_covers_the_true_change_when_errors_cluster_by_person():
    random = np.random.default_rng(0)
    person = np.arange(60).repeat(20)
    people = People(person, person, np.arange(len(person)))
    covered = 0
    for _ in range(300):
        before, after = (
            random.random(len(person)) < random.beta(1, odds, 60)[person] for odds in (9, 19)
        )
        low, high = paired_interval(before, after, people)
        covered += low < 0.05 - 0.1 < high
    assert 0.93 < covered / 300 < 1


def test_searches_are_compared_with_each_other_and_nothing_else(folder):
    visits = write_rows(folder / "visits.csv", long_rows(Door.of(1, 40).members(3)))
    run("train", visits, "--far", 0.1, "-o", folder / "search.json")
    twice = ["--model", folder / "search.json"] * 2
    rates = json_from("eval", visits, *twice)["comparison"]["rates"]
    assert {name: own["difference"] for name, own in rates.items()} == dict.fromkeys(
        ("fpir", "fnir", "misidentified"), 0
    )
    assert "cannot be compared" in refusal(
        "eval", visits, *twice[:2], "--model", folder / "face.json"
    )
    assert "or twice" in refusal("eval", visits, *twice, *twice)


def test_the_report_names_its_date_its_models_and_its_counts(folder):
    run(*comparing(folder, "face", "others"), "--report", folder / "report.html")
    page = (folder / "report.html").read_text()
    assert re.search(r"Made on 20\d\d-\d\d-\d\d", page)
    for name in ("face", "others"):
        assert json.loads((folder / f"{name}.json").read_text())["sha256"] in page
    for words in (
        "in 2,040 attempts",
        "40 claimed",
        "The new model is better: fewer false rejects",
    ):
        assert words in page


def test_groups_have_counts_and_the_worst_is_set_beside_the_whole(tmp_path):
    refused = {"north": (1, 30), "south": (4, 10)}
    rows = [
        {
            "label": "genuine",
            "subject": f"{site}{n // 2}",
            "site": site,
            "face": 0.9 - (n < wrong) / 2,
        }
        for site, (wrong, count) in refused.items()
        for n in range(count)
    ]
    rows += [{"label": "impostor", "subject": "x", "site": "north", "face": 0.1}]
    rows = [row | {"attempt": f"a{number}"} for number, row in enumerate(rows)]
    given = ("eval", write_rows(tmp_path / "t.csv", rows), "--by", "site")
    figures = json_from(*given)
    assert figures["group_counts"]["south"] == {
        "people": 5,
        "windows": 10,
        "impostor": 0,
        "genuine": 10,
    }
    assert list(figures["worst_groups"]) == ["frr"]
    worst = figures["worst_groups"]["frr"]
    assert (worst["group"], worst["errors"], worst["ratio"]) == ("south", 4, 0.4 / (5 / 40))
    assert re.search(r"south +4 of 10 +40% \(.*12.5% +3.20", run(*given).stdout)
