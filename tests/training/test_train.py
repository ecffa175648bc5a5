import json
import math
from random import Random

import numpy as np
import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from fusiond.training.combiners import COMBINERS
from populations import rates, trials
from serving import site_for

EXPERTS = ("face", "voice", "finger")


@pytest.fixture
def trained(tmp_path):
    """Trains on rows, and gives a function from other rows to their decisions."""

    def train(rows, *options):
        model = tmp_path / "model.json"
        output = run(
            "train", write_rows(tmp_path / "train.csv", rows), "-o", model, *options
        ).stdout

        def decide(rows):
            return rows_from("replay", write_rows(tmp_path / "test.csv", rows), "--model", model)

        decide.output, decide.model = output, model
        return decide

    return train


def attempt(name, **scores):
    return {"attempt": name, "face": 0.5, "voice": 75, "finger": 0.45} | scores


@pytest.mark.slow
@pytest.mark.parametrize("combiner", COMBINERS)
def test_every_combiner_beats_each_expert_and_keeps_its_rate(trained, tmp_path, combiner):
    decide = trained(trials(0), "--far", 0.02, "--combiner", combiner)
    far, frr = rates(decide(trials(1)))
    assert (far <= 0.02, frr < 0.25) == (True, True)
    *others, model = json_from("eval", tmp_path / "test.csv", "--model", decide.model)["systems"]
    assert model["eer"] < 0.6 * min(s["eer"] for s in others if s["kind"] == "expert")
    assert model["far"] == pytest.approx(far)


@pytest.mark.parametrize("combiner", COMBINERS)
def test_every_combiner_identifies(trained, combiner):
    def rows(seed):
        random = np.random.default_rng(seed)
        for number in range(300):
            row = {"label": "xyz"[number % 3]}
            for expert, skill in (("a", 2.0), ("b", 2.0), ("c", 0.0)):
                odds = np.exp(random.normal(0, 1.2, 3) + skill * (np.arange(3) == number % 3))
                row |= {f"{expert}:{k}": p for k, p in zip("xyz", odds / odds.sum(), strict=True)}
            yield row

    decisions = trained(list(rows(0)), "--combiner", combiner)(list(rows(1)))
    assert np.mean([d["winner"] == "xyz"[n % 3] for n, d in enumerate(decisions)]) > 0.85


@pytest.mark.slow
def test_polarity_and_failure_codes_are_learned_and_training_repeats(trained):
    rows = trials(0)
    for row in Random(0).sample(rows, 30):
        row["finger"] = -1
    decide = trained(rows, "--far", 0.02, "--min-experts", 2)
    assert "distance" in decide.output
    assert "code -1" in decide.output
    cases = [
        attempt("code", finger=-1),
        attempt("rubbish", voice=65535),
        attempt("poor", face=-999),
    ]
    code, rubbish, poor = decide(cases)
    assert (code["finger.gated"], rubbish["voice.gated"], poor["face.gated"]) == ("1", "1", "0")
    assert float(poor["face.pooled"]) < 0
    assert decide([attempt("a", voice=65535, finger=0)])[0]["reason"] == "too_few_experts"
    first = decide.model.read_bytes()
    assert trained(rows, "--far", 0.02, "--min-experts", 2).model.read_bytes() == first


def test_a_better_score_never_hurts(trained):
    decide = trained(trials(0), "--far", 0.02)
    sweep = [attempt(f"a{n}", face=face) for n, face in enumerate(np.linspace(-1, 0.8, 50))]
    ratios = [float(decision["llr"]) for decision in decide(sweep)]
    assert ratios == sorted(ratios)
    assert ratios[0] < ratios[-1]


def test_plain_regression_is_chosen_where_it_is_clearly_better(trained):
    random, rows = np.random.default_rng(0), []
    for number in range(1500):
        shared, genuine = random.normal(0, 3), number % 3 == 0
        signal = shared + 2 * genuine + random.normal(0, 0.3)
        rows.append({"label": int(genuine), "a": signal, "b": shared + 0.3 * genuine})
    assert "Under linear" in trained(rows, "--far", 0.02, "--factor", "a,b").output


@pytest.mark.slow
def test_the_ceiling_holds_with_early_looks_and_other_counts_and_sets(trained):
    over = 0
    for seed in range(3):
        decide = trained(trials(seed, frames=6), "--far", 0.02, "--early", "--min-experts", 1)
        usual = decide(trials(seed + 10, frames=6))
        assert np.mean([int(d["observations"]) for d in usual]) < 9
        assert {"early_accept", "early_reject"} <= {d["reason"] for d in usual}
        assert rates(usual)[1] < 0.15
        alone = [row | {"face": "", "voice": ""} for row in trials(seed + 20, frames=6)]
        harder = [
            usual,
            *map(decide, (alone, trials(seed + 30, frames=1), trials(seed + 40, frames=20))),
        ]
        over += sum(rates(decisions)[0] > 0.02 for decisions in harder)
    assert over <= 1


def test_frames_past_the_trained_count_add_no_chances(trained):
    decide = trained(trials(0, frames=3), "--far", 0.02, "--pool", "max")
    poor = [attempt("a", face=0.1, voice=40, finger=1.3)] * 3
    (decision,) = decide([*poor, attempt("a")])
    assert (decision["outcome"], decision["observations"]) == ("reject", "9")


def test_a_set_that_training_never_saw_cannot_accept(trained):
    rows = [row | {"voice" if n % 2 else "finger": ""} for n, row in enumerate(trials(0))]
    decide = trained(rows, "--far", 0.02, "--min-experts", 2)
    reasons = [d["reason"] for d in decide([attempt("a", voice=""), attempt("b", face="")])]
    assert reasons == ["above_threshold", "not_trained"]


def test_no_match_is_good_enough_to_buy_off_liveness(trained):
    random, rows = np.random.default_rng(0), trials(0)
    rows += [
        r | {"attempt": f"x{r['attempt']}", "label": "spoof"}
        for r in rows
        if r["label"] == "genuine"
    ]
    rows = [row | {"alive": random.normal(-3 if row["label"] == "spoof" else 3)} for row in rows]
    decide = trained(rows, "--far", 0.02, "--liveness", "alive")
    best = {"face": 0.75, "voice": 95, "finger": 0.25}
    cases = [attempt(f"a{n}", alive=alive, **best) for n, alive in enumerate((3, -3, ""))]
    assert [d["outcome"] for d in decide(cases)] == ["accept", "reject", "undecided"]


def test_reported_densities_get_a_gate(trained):
    random = Random(0)
    decide = trained(
        [row | {"face.density": random.uniform(0.1, 1)} for row in trials(0)], "--far", 0.02
    )
    cases = [attempt("a") | {"face.density": 0.5}, attempt("b") | {"face.density": 0.01}]
    assert [d["face.gated"] for d in decide(cases)] == ["0", "1"]


@pytest.mark.slow
def test_a_sliding_policy_is_trained_and_its_impostors_are_timed(trained, tmp_path):
    (config := tmp_path / "sliding.toml").write_text(
        '[window]\nkind = "sliding"\nseconds = 2\nhop_seconds = 1'
    )

    def timed(seed):
        return [row | {"time": n % 8 / 2} for n, row in enumerate(trials(seed, 25, frames=8))]

    decide = trained(timed(0), "-c", config, "--far", 0.02, "--stay-far", 0.1)
    decisions = decide(timed(1))
    assert rates(decisions)[0] <= 0.025
    assert "stayed_accepted" in {d["reason"] for d in decisions}
    sessions = json_from("eval", tmp_path / "test.csv", "--model", decide.model)["sessions"]
    assert (sessions["impostor_sessions"], sessions["seconds_to_lock"]["median"]) == (600, 1.0)
    assert sessions["ever_accepted"] < 0.1


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        (lambda row: row, ["--far", 0.0001], "the lowest it supports is --far 0.002"),
        (lambda row: row | {"label": "genuine"}, [], "one class only"),
        (lambda row: row | {"voice": 3}, [], "voice is constant"),
        (lambda row: row | {"attempt": row["claim"]}, [], "conflicting labels"),
        (lambda row: row | {"label": "genuin"}, [], "did you mean 'genuine'"),
        (lambda row: {"face": row["face"]}, [], "needs a label column"),
        (lambda row: row, ["--liveness", "voice"], "needs attempts labelled attack"),
        (lambda row: row | {"spoof": 0.02}, ["--liveness", "spoof"], "not of a spoof"),
        (lambda row: row, ["--combiner", "linaer"], "did you mean 'linear'"),
        (lambda row: row, ["--min-experts", 4], "3 matchers"),
    ],
)
def test_what_cannot_be_trained_is_named(tmp_path, change, options, named):
    table = write_rows(tmp_path / "t.csv", list(map(change, trials(0))))
    assert named in refusal("train", table, "--far", 0.02, *options, "-o", tmp_path / "m.json")
    assert not (tmp_path / "m.json").exists()


def test_reused_attempt_ids_are_named_as_the_cause_of_too_little_data(tmp_path):
    rows = [row | {"attempt": "door", "time": 100 * n} for n, row in enumerate(trials(0))]
    table = write_rows(tmp_path / "t.csv", rows)
    assert "its own id" in refusal("train", table, "-o", tmp_path / "m.json")


def test_a_model_is_checked_on_load_and_against_the_configuration(trained, tmp_path):
    model, config = trained(trials(0), "--far", 0.02).model, tmp_path / "c.toml"
    good = model.read_text()

    def check(more=""):
        config.write_text(
            f'[daemon]\nstate_dir = "/nonexistent"\n[fusion]\nmodel = "model.json"\n{more}'
        )
        return "check", "-c", config

    for more in (
        "threshold = 0.5",
        "min_experts = 1",
        "[experts.face]\nweight = 2",
        '[experts.finger]\ninput = "similarity"',
    ):
        assert "contradicts the model" in refusal(*check(more))
    assert 'needs role = "shadow"' in refusal(*check("[experts.iris]"))
    run(*check('[window]\nseconds = 9\n[lockout]\n[experts.iris]\nrole = "shadow"'))
    model.write_text(json.dumps(json.loads(good), indent=4))
    run(*check())
    edited = json.loads(good)
    edited["policy"]["model"]["stages"][0]["thresholds"] = [-9]
    for content, named in (
        (json.dumps(edited), "checksum"),
        (good[:-99], "damaged"),
        ("[]", "not a fusiond model"),
        (good.replace('"version": 3', '"version": 99'), "format 99"),
    ):
        model.write_text(content)
        assert named in refusal(*check())


@pytest.mark.slow
def test_a_model_decides_live_as_it_does_in_replay(trained):
    decide = trained(trials(0, frames=5), "--far", 0.02, "--early", "--min-experts", 2)
    random = Random(1)
    rows = [
        row | ({"voice": 9999} if random.random() < 0.1 else {}) for row in trials(1, 6, frames=7)
    ]
    offline = {
        d["attempt"]: (d["reason"], float(d["llr"]), int(d["observations"])) for d in decide(rows)
    }
    with site_for(f'[fusion]\nmodel = "{decide.model}"') as site:
        sensor = site.connect()
        for row in rows:
            assert not sensor.tell(
                *({"attempt": row["attempt"], "expert": e, "score": float(row[e])} for e in EXPERTS)
            )
            if random.random() < 0.01:
                site.restart()
                sensor = site.connect()
        site.advance(3)
        live = site.decisions()
        early = next(d for d in live if d["reason"] == "early_accept")
        explained = json_from("explain", early["id"], "-c", site.config_path)
        assert "stage" in run("explain", early["id"], "-c", site.config_path).stdout
    assert {d["attempt"]: (d["reason"], d["llr"], d["observations"]) for d in live} == offline
    assert math.isclose(explained["arithmetic"]["llr"], early["llr"])


def test_rubbish_in_training_widens_the_density_gate(trained):
    random, rows = Random(0), []
    for row in trials(0, genuine=30):
        broken = {"face": random.uniform(0, 0.6), "face.density": random.uniform(0, 0.01)}
        rows.append(
            row | (broken if random.random() < 0.4 else {"face.density": random.uniform(0.1, 1)})
        )
    decide = trained(rows, "--far", 0.02, "--min-experts", 2)
    cases = [attempt("a") | {"face.density": 0.5}, attempt("b") | {"face.density": 0.006}]
    assert [d["face.gated"] for d in decide(cases)] == ["0", "1"]


def test_the_top_of_a_weak_coarse_scale_is_no_failure_code(trained):
    random = np.random.default_rng(0)
    rows = [
        row | {"weak": min(random.integers(20) + (row["label"] == "genuine"), 19)}
        for row in trials(0)
    ]
    assert "code" not in trained(rows, "--far", 0.02).output
