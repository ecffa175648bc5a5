"""A model that is tried on a history runs as the site would run it."""

import pytest

from commands import json_from, rows_from, run, write_rows
from populations import trials
from serving import site_for

OWN = """
[window]
cooldown_seconds = 0.0
[experts.face]
required = true
input = "similarity"
threshold = 0.15
[experts.iris]
role = "shadow"
input = "similarity"
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    table = write_rows(folder / "t.csv", trials(0, people=20))
    alone = ["--ignore", "voice", "--ignore", "finger", "--combiner", "linear"]
    run("train", table, *alone, "--far", 0.05, "-o", folder / "m.json")
    return folder / "m.json"


@pytest.mark.parametrize("lockout", ["failures = 10", "enabled = false"])
def test_the_model_that_ran_changes_nothing(model, lockout, caplog):
    with site_for(f'[fusion]\nmodel = "{model}"\n[lockout]\n{lockout}\n{OWN}') as site:
        sensor = site.connect()
        for number, score in enumerate([0.1] * 6 + [0.6]):
            row = {"attempt": f"login/{number}", "claim": "ann", "score": score, "end": True}
            assert not sensor.tell(row | {"expert": "iris"}, row | {"expert": "face"})
            site.advance(0.1)
        live = site.decisions()
        assert live[-1]["reason"] == "above_threshold"
        labels = [{"attempt": f"login/{n}", "label": int(n == 6)} for n in range(7)]
        labelled = ["--labels", write_rows(site.folder / "labels.csv", labels)]
        ran = site.config.routes[0].policy.hash
        for history in (site.config_path, site.config.state_dir):
            rows = rows_from("replay", history, "--model", model)
            assert [row["reason"] for row in rows] == [d["reason"] for d in live]
            for tried in ([], ["--model", model]):
                assert json_from("eval", history, *labelled, *tried)["policy"] == ran

        (site.folder / "other.toml").write_text(f'[fusion]\nmodel = "{model}"')
        rows = rows_from("replay", site.config_path, "-c", site.folder / "other.toml")
        assert rows[-1]["reason"] == "locked_out"
    assert "left out" not in caplog.text
