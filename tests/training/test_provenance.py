"""A model says what made it."""

import json
from importlib.metadata import version

import polars as pl

from commands import ROOT, run, write_rows
from fusiond.policy.model_file import read_model
from populations import trials


def test_the_hash_follows_the_rows_and_not_their_file(tmp_path):
    def made_from(table):
        run("train", table, "--far", 0.1, "--combiner", "linear", "-o", tmp_path / "m.json")
        content = json.loads((tmp_path / "m.json").read_text())
        assert content["release"] == version("fusiond")
        return content["data_sha256"]

    rows = trials(0, people=16, genuine=4)
    first = made_from(write_rows(tmp_path / "t.csv", rows))
    pl.read_csv(tmp_path / "t.csv").write_parquet(tmp_path / "t.parquet")
    assert made_from(tmp_path / "t.parquet") == first
    for change in ({"face": 0.2}, {"subject": "p3"}):
        changed = [*rows[:-5], rows[-5] | change, *rows[-4:]]
        assert made_from(write_rows(tmp_path / "u.csv", changed)) != first


def test_a_released_model_is_known_by_the_checksum_in_its_file():
    paths = sorted((ROOT / "tests/golden").glob("*/stores/*/model.json"))
    stated = [json.loads(path.read_text())["sha256"] for path in paths]
    assert stated
    assert [read_model(path).sha256 for path in paths] == stated
