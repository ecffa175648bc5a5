"""The demo's last part: logins that ask a second expert only when the first is in doubt.

They use the scores that the first part stored before its fault. Half train a model of two steps,
and the others log in to a real daemon.
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from rich.console import Console

from fusiond.columns.batch import Batch, Coded
from fusiond.config import Settings
from fusiond.demo import script
from fusiond.policy.model_file import write_model
from fusiond.tables.table import Table
from fusiond.terminal import percent, table, text
from fusiond.training.options import Options
from fusiond.training.train import train
from fusiond_client import Decision, Verifier
from fusiond_client.testing import ThrowawayDaemon

_FIRST = "low"
_FAR = 0.1
_SHOWN = 8  # of the logins
# Half of all claims are false, so lockout would shut the speakers out.
_POLICY = '[window]\nmax_age_seconds = 20\n[lockout]\nenabled = false\n[fusion]\nmodel = "{}"\n'

_Scores = dict[str, dict[str, float]]  # by attempt and expert


def run_logins(screen: Console, observations: pl.DataFrame, attempts: list[script.Attempt]) -> None:
    scores = _mean_scores(observations)
    clean = [attempt for attempt in attempts if not attempt.faulty]
    recorded = [attempt for attempt in clean if attempt.utterance % 2 == 0]
    coming = [attempt for attempt in clean if attempt.utterance % 2 == 1]
    screen.print(
        f"\nNow logins, one call each. They begin with {_FIRST!r} alone. Training on "
        f"{len(recorded)} claims, to accept at most {percent(_FAR)} of impostors in all...\n"
    )
    options = Options(far=_FAR, first=(_FIRST,), factors=(tuple(script.EXPERTS),))
    trained = train(_table(recorded, scores), Settings(), options)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.json"
        write_model(trained.file, model)
        with (
            ThrowawayDaemon(_POLICY.format(model)) as daemon,
            Verifier(daemon.endpoint) as verifier,
        ):
            steps = [_log_in(verifier, attempt.claim, scores[attempt.id]) for attempt in coming]
    for attempt, decisions in zip(coming[:_SHOWN], steps, strict=False):
        screen.print(*_line(attempt, decisions))
    screen.print("", _results(coming, steps))


def _log_in(verifier: Verifier, claim: str, scores: dict[str, float]) -> list[Decision]:
    first = verifier.verify(claim, {_FIRST: scores[_FIRST]})
    if first.reason != "step_up":
        return [first]
    needed = {expert: scores[expert] for expert in first.needs}
    return [first, verifier.verify(claim, needed, attempt=first.attempt)]


def _mean_scores(observations: pl.DataFrame) -> _Scores:
    scores: _Scores = {}
    means = observations.group_by("attempt", "expert").agg(pl.col("score").mean())
    for attempt, expert, score in means.iter_rows():
        scores.setdefault(attempt, {})[expert] = score
    return scores


def _table(attempts: list[script.Attempt], scores: _Scores) -> Table:
    rows = [(attempt, expert) for attempt in attempts for expert in script.EXPERTS]
    batch = Batch(
        attempt=Coded.of([attempt.id for attempt, _ in rows]),
        expert=Coded.of([expert for _, expert in rows]),
        score=np.array([scores[attempt.id][expert] for attempt, expert in rows]),
    )
    labels = ["genuine" if attempt.genuine else "impostor" for attempt, _ in rows]
    return Table(batch, facts={"label": Coded.of(labels)})


def _line(attempt: script.Attempt, decisions: list[Decision]) -> list[object]:
    outcome = decisions[-1].decided
    is_right = (outcome == "accept") == attempt.genuine
    needs = decisions[0].needs
    return [
        text(f"{attempt.claim} {'genuine ' if attempt.genuine else 'impostor'}"),
        text(f"{outcome:9}", "green" if is_right else "bold red"),
        text(f"after a step-up to {' and '.join(needs)}", "yellow") if needs else text("at once"),
    ]


def _results(attempts: list[script.Attempt], steps: list[list[Decision]]) -> object:
    counts = Counter(
        (attempt.genuine, len(decisions) if decisions[-1].decided == "accept" else 0)
        for attempt, decisions in zip(attempts, steps, strict=True)
    )
    rows = [
        [name, *(str(counts[genuine, step]) for step in (1, 2, 0))]
        for name, genuine in (("members", True), ("impostors", False))
    ]
    return table(
        f"{len(attempts)} logins", ["", "in at once", "in after a step-up", "refused"], rows
    )
