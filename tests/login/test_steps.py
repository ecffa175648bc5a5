"""Step-up and confirmation, through a verifier and the HTTP bridge."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from commands import run, write_rows
from fusiond_client import RefusedError, Verifier
from fusiond_client.testing import ThrowawayDaemon
from login.test_http import serving

pytestmark = pytest.mark.slow
DOUBTFUL = 0.5


@pytest.fixture(scope="module")
def daemon():
    random = np.random.default_rng(0)
    rows = [
        {"label": label, "face": random.normal(mean, 0.1), "voice": random.normal(mean, 0.1)}
        for label, mean in [("genuine", 0.7), ("impostor", 0.3)] * 1000
    ]
    with tempfile.TemporaryDirectory() as folder:
        scores, model = Path(folder, "scores.csv"), Path(folder, "model.json")
        write_rows(scores, rows)
        options = ("--far", 0.005, "--first", "face", "--combiner", "likelihood_ratio")
        run("train", scores, *options, "-o", model)
        policy = (
            f'[fusion]\nmodel = "{model}"\n[lockout]\nfailures = 3\n'
            '[policies.hasty]\nprefix = "hasty/"\nwindow = {step_up_seconds = 0.1}\n'
            f'fusion = {{model = "{model}"}}\n'
        )
        with ThrowawayDaemon(policy) as running:
            yield running


@pytest.fixture
def verifier(daemon):
    with Verifier(daemon.endpoint) as own:
        yield own


def test_all_scores_at_once_need_no_second_call(verifier):
    decision = verifier.verify("ann", {"face": DOUBTFUL, "voice": 0.85})
    assert (decision.outcome, decision.observations) == ("accept", 2)


def test_the_second_factor_alone_is_not_enough(verifier):
    assert not verifier.verify("bo", {"voice": 0.95})


def test_the_claim_cannot_be_swapped(verifier):
    first = verifier.verify("cy", {"face": DOUBTFUL})
    assert (first.reason, first.needs) == ("step_up", ("voice",))
    assert verifier.verify("di", {"voice": 0.9}, attempt=first.attempt).reason == "claim_conflict"


def test_a_second_step_under_another_spelling_is_told_why(verifier):
    first = verifier.verify("Gus", {"face": DOUBTFUL})
    with pytest.raises(RefusedError, match="spelling"):
        verifier.verify("gus", {"voice": 0.9}, attempt=first.attempt)


def test_a_second_step_that_comes_too_late_is_told_why(daemon, verifier):
    with daemon.reader(prefix="hasty/") as reader:
        verifier.verify("hal", {"face": DOUBTFUL}, attempt="hasty/1")
        next(decision for decision in reader if decision.reason == "abandoned")
    with pytest.raises(RefusedError, match="second step is over"):
        verifier.verify("hal", {"voice": 0.9}, attempt="hasty/1")


def test_a_confirmation_says_when_it_cannot_start_the_session(daemon):
    with Verifier(daemon.endpoint, prefix="login/") as verifier:
        verifier.confirm("ida")
        with pytest.raises(RefusedError, match="no session can start at 'login/desk-1'"):
            verifier.confirm("ida", attempt="desk-1")


def test_a_step_may_be_repeated_but_not_tried_anew(verifier):
    def step(**scores):
        return verifier.verify("ed", scores, attempt="ed-1")

    assert step(face=DOUBTFUL) == step(face=DOUBTFUL)
    with pytest.raises(RefusedError, match="attempt_used"):
        step(face=0.9)
    with pytest.raises(RefusedError, match="bad_value"):
        step(voice=float("nan"))
    second = step(voice=0.2)
    assert (second.outcome, step(voice=0.2)) == ("reject", second)
    with pytest.raises(RefusedError, match="attempt_used"):
        step(voice=0.9)


def test_over_http_abandoned_step_ups_lock_out_and_a_confirmation_lets_in_again(daemon):
    def step(attempt=None, **scores):
        return caller.ask({"claim": "flo", "scores": scores, "attempt": attempt})[1]

    with serving(daemon, "--prefix", "web/") as caller:
        assert [step(face=DOUBTFUL)["reason"] for _ in range(4)] == ["step_up"] * 3 + ["locked_out"]
        assert caller.ask({"claim": "flo"}, "/v1/confirm") == (200, {"confirmed": True})
        first = step(face=DOUBTFUL)
        assert first["needs"] == ["voice"]
        assert step(first["attempt"], voice=0.85)["outcome"] == "accept"
        run("lock", "flo", "-c", daemon.config)
        assert caller.ask({"claim": "flo"}, "/v1/confirm")[0] == 403
