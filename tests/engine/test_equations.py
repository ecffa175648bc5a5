"""Each pool and rule, against values worked out from its equation."""

import pytest

from building import batch_of, policy_of, records
from fusiond.engine.offline import decide

THREE = "[experts.a]\n[experts.b]\n[experts.c]\n"
NAMES = 'classes = ["ann", "bo", "cy"]\n'


def decision(toml, rows):
    (only,) = records(decide(policy_of(toml), batch_of(rows)))
    return only


def opinions(*scores, **fields):
    return [{"expert": e, "score": s, **fields} for e, s in zip("abc", scores, strict=False)]


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ("mean", (0.2 + 0.9 + 0.7 + 0.6) / 4),
        ("inverse_variance", (0.2 * 1 + 0.9 * 10 + 0.7 * 5 + 0.6 * 4) / 20),
        ("quality", (0.2 * 0 + 0.9 * 1 + 0.7 * 1 + 0.6 * 3) / 5),
        ("median", 0.65),
        ("min", 0.2),
        ("max", 0.9),
        ("best_third", 0.8),
    ],
)
def test_pools(pool, expected):
    frames = [(0.2, 1.0, 0), (0.9, 0.1, 1), (0.7, 0.2, 1), (0.6, 0.25, 3)]
    rows = [{"expert": "a", "score": s, "variance": v, "quality": q} for s, v, q in frames]
    found = decision(f'[fusion]\npool = "{pool}"\n[experts.a]', rows)
    assert found["score"] == pytest.approx(expected)


def test_a_variance_of_zero_is_floored():
    rows = [{"expert": "a", "score": s, "variance": 0.0} for s in (0.2, 0.6)]
    found = decision('[fusion]\npool = "inverse_variance"\n[experts.a]', rows)
    assert found["score"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("pool", "expected"), [("min", 0.4 / 0.6), ("max", 0.8 / 1.6), ("median", 0.5 / 0.8)]
)
def test_order_pools_work_per_class_and_are_renormalised(pool, expected):
    frames = [[0.8, 0.1, 0.1], [0.5, 0.4, 0.1], [0.4, 0.2, 0.4]]
    rows = [{"expert": "a", "posterior": frame} for frame in frames]
    found = decision(f'[fusion]\n{NAMES}pool = "{pool}"\n[experts.a]', rows)
    assert (found["winner"], found["score"]) == ("ann", pytest.approx(expected))


@pytest.mark.parametrize(
    ("rule", "priors", "expected"),
    [
        ("product", [0.5, 0.5], 0.162 / (0.162 + 0.028)),
        ("product", [0.2, 0.8], (0.162 / 0.64) / (0.162 / 0.64 + 0.028 / 0.04)),
        ("sum", [0.5, 0.5], 0.6),
        ("sum", [0.2, 0.8], (-2 * 0.8 + 1.8 + 1) / 3),
        ("density_sum", [0.5, 0.5], (0.5 + 0.5 * (0.4 + 0.1 - 0.2) + 1) / 3),
        ("density_sum", [0.2, 0.8], (0.8 + 0.5 * (0.1 - 0.2 - 0.5) + 1) / 3),
        ("max", [0.5, 0.5], 0.9 / (0.9 + 0.7)),
        ("min", [0.5, 0.5], 0.3 / (0.3 + 0.1)),
        ("median", [0.5, 0.5], 0.6),
        ("vote", [0.5, 0.5], 2 / 3),
    ],
)
def test_rules(rule, priors, expected):
    toml = f'[fusion]\nrule = "{rule}"\nexpert_priors = {priors}\n{THREE}'
    found = decision(toml, opinions(0.9, 0.6, 0.3, density=0.5))
    assert found["score"] == pytest.approx(expected)
    assert found["outcome"] == ("accept" if expected > 0.5 else "reject")


@pytest.mark.parametrize(
    ("rule", "weight", "expected"),
    [
        ("shared_product", "", (0.54 / 0.8) / (0.54 / 0.8 + 0.04 / 0.2)),
        ("shared_sum", "", (-0.8 + 1.5 + 0.5) / 2),
        ("shared_sum", "weight = -0.5", (-0.4 + 1.5 + (2 - 1.5) / 2) / 2),
    ],
)
def test_shared_rules(rule, weight, expected):
    toml = f'[fusion]\nrule = "{rule}"\n{THREE}role = "shared"\n{weight}'
    assert decision(toml, opinions(0.9, 0.6, 0.8))["score"] == pytest.approx(expected)
    assert decision(toml, opinions(0.9, 0.6))["reason"] == "required_missing"


def test_weights_are_scaled_among_the_experts_present():
    toml = (
        "[fusion]\nmin_experts = 2\n[experts.a]\nweight = 3\n[experts.b]\n[experts.c]\nweight = 9"
    )
    assert decision(toml, opinions(0.8, 0.4))["score"] == pytest.approx(0.7)


def test_rounding_never_turns_a_tie_into_an_accept():
    assert (0.8 + 0.8 + 0.8) / 3 > 0.8
    found = decision(f"[fusion]\nthreshold = 0.8\n{THREE}", opinions(0.8, 0.8, 0.8))
    assert found["outcome"] == "reject"


def test_a_tied_expert_abstains():
    found = decision(f'[fusion]\nrule = "vote"\n{THREE}', opinions(0.9, 0.5, 0.5))
    assert (found["winner"], found["score"]) == ("genuine", pytest.approx(1 / 3))


@pytest.mark.parametrize(("rule", "scores"), [("product", (0, 1, 1)), ("vote", (0.5, 0.5, 0.5))])
def test_a_zero_total_is_undecided(rule, scores):
    found = decision(f'[fusion]\nrule = "{rule}"\n{THREE}', opinions(*scores))
    assert (found["reason"], found["score"]) == ("no_support", None)


def test_the_product_does_not_underflow():
    experts = "".join(f"[experts.e{n}]\n" for n in range(40))
    posteriors = [[1e-300, 1, 1e-301], [1, 1e-301, 1e-301]] * 20
    rows = [{"expert": f"e{n}", "posterior": p} for n, p in enumerate(posteriors)]
    assert decision(f'[fusion]\n{NAMES}rule = "product"\n{experts}', rows)["winner"] == "ann"


def test_identification_rejects_a_claim_to_be_someone_else():
    toml, row = f"[fusion]\n{NAMES}[experts.a]", {"expert": "a", "posterior": [0.1, 0.8, 0.1]}
    assert decision(toml, [row | {"claim": "bo"}])["outcome"] == "accept"
    assert decision(toml, [row | {"claim": "ann"}])["reason"] == "wrong_identity"


def test_claims_count_before_gating():
    rows = [
        {"expert": "a", "score": 0.9, "density": 0.9, "claim": "ann"},
        {"expert": "a", "score": 0.9, "density": 0.0},
    ]
    assert decision("[experts.a]\nmin_density = 0.1", rows)["reason"] == "claim_conflict"


def test_a_deadline_fires_before_an_observation_of_the_same_instant():
    rows = [{"expert": "a", "score": s, "time": t} for s, t in [(0.2, 0.1), (1.0, 0.1 + 0.2)]]
    assert decision("[window]\nseconds = 0.2\n[experts.a]", rows)["observations"] == 1
