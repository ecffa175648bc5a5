import re

import pytest

from commands import json_from, run


def test_the_demo_shows_the_gate_catching_a_fault(tmp_path):
    halves = [tmp_path / "train.csv", tmp_path / "test.csv"]
    output = run("demo", "--seconds", 0, "--save", halves[0], "--save-test", halves[1]).stdout
    rows = {
        name.strip(): (float(a), float(b))
        for name, a, b in re.findall(r"(.+?) +([\d.]+)% +([\d.]+)%", output)
    }
    gated, ungated = rows["fused, with the gate"], rows["fused, without the gate"]
    assert gated[0] < rows["single frames"][0] / 3
    assert gated[1] < ungated[1] / 2
    assert all(words in output for words in ("CC BY 4.0", "simulated", "low gated"))
    assert "trained search" not in output
    assert [json_from("eval", half)["windows"]["genuine"] for half in halves] == [185, 185]
    attempts = [{line.split(",")[0] for line in half.read_text().splitlines()} for half in halves]
    assert attempts[0] & attempts[1] == {"attempt"}


@pytest.mark.slow
def test_the_demo_shows_a_search_turning_strangers_away_and_logins_that_step_up():
    output = run("demo", "--seconds", 0).stdout
    nearest, trained = re.findall(r"(\d+) of (\d+) +(\d+) of (\d+) +\d+ of", output)
    admitted, strangers, refused, members = map(int, trained)
    assert nearest[0] == nearest[1]
    assert admitted <= 0.2 * strangers
    assert refused < 0.3 * members
    members, impostors = (
        list(map(int, re.search(rf"{name} +(\d+) +(\d+) +(\d+) *\n", output).groups()))
        for name in ("members", "impostors")
    )
    assert min(members[:2]) > members[2]
    assert sum(impostors[:2]) <= 0.1 * sum(impostors)
