"""Starts the demo's processes, shows decisions as they come, and scores the run."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from rich.console import Console

from fusiond.backends import open_archive
from fusiond.columns.batch import Batch
from fusiond.columns.decisions import ACCEPT
from fusiond.config import read_settings
from fusiond.demo import script, vowels
from fusiond.engine.offline import decide
from fusiond.history.export import stored_table
from fusiond.policy.schema import Expert, Policy
from fusiond.tables.write import observations_frame, write_frames
from fusiond.terminal import console, percent, table, text
from fusiond_client import Decision, FusiondError, Reader
from fusiond_client.testing import ThrowawayDaemon

_SHOWN = 24  # of the decisions
# Half of all claims are false, so lockout would shut the speakers out within seconds.
_POLICY = """
[window]
seconds = 20
max_age_seconds = 20
[fusion]
min_experts = 2
[lockout]
enabled = false
"""


def run_demo(seconds: float, save: list[Path]) -> None:
    """The labelled scores are shared out among the files in `save`."""
    screen = console()
    screen.print(text(vowels.CREDIT, "dim"))
    attempts = script.attempts(vowels.load("test"))
    observations = _run_verification(screen, attempts, seconds)
    _save(observations, attempts, save)
    if save and seconds == 0:
        # Only the files are wanted, and the other parts add nothing to them.
        return
    # Only now, so that loading scikit-learn here does not hold up the first lines.
    from fusiond.demo.logins import run_logins
    from fusiond.demo.search import run_search

    run_search(screen)
    run_logins(screen, observations, attempts)


def _run_verification(
    screen: Console, attempts: list[script.Attempt], seconds: float
) -> pl.DataFrame:
    """Returns the scores that the daemon stored."""
    screen.print(
        "\nThree expert processes are each fitting a classifier to 4 of 12 cepstral coefficients..."
    )
    with ExitStack() as stack:
        experts = {name: _start(name, stack) for name in script.EXPERTS}
        gates = {
            name: process.stdout and process.stdout.readline() for name, process in experts.items()
        }
        if not all(gates.values()):
            raise FusiondError("an expert process failed to start")
        sections = (f"[experts.{name}]\nmin_density = {gate}" for name, gate in gates.items())
        daemon = stack.enter_context(ThrowawayDaemon(_POLICY + "".join(sections)))
        reader = stack.enter_context(daemon.reader(cursor="oldest"))
        start = time.time() + 0.2
        for process in experts.values():
            print(start, seconds, daemon.endpoint, file=process.stdin, flush=True)
        screen.print(
            f"They stream {len(attempts)} claims to a daemon, half of them false. Some decisions:\n"
        )
        live = _follow(screen, reader, attempts)
        with open_archive(daemon.state_dir) as archive:
            stored = stored_table(archive)
        batch = stored.batch[~np.isnan(stored.batch.score)]
        screen.print("", _results(read_settings(daemon.config).policy(), batch, attempts, live))
    return observations_frame(replace(batch, end=None, time=None), stored.classes)


def _start(name: str, stack: ExitStack) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "fusiond.demo.expert", name]
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    stack.callback(process.kill)
    return process


def _follow(screen: Console, reader: Reader, attempts: list[script.Attempt]) -> dict[str, bool]:
    place = {attempt.id: number for number, attempt in enumerate(attempts)}
    fault_begins = next(number for number, attempt in enumerate(attempts) if attempt.faulty)
    accepted: dict[str, bool] = {}
    while len(accepted) < len(attempts):
        decisions = reader.read(timeout=30)
        if not decisions:
            raise FusiondError("the experts stopped before the end")
        for decision in decisions:
            accepted[decision.attempt] = decision.decided == "accept"
            number = place[decision.attempt]
            if number == fault_begins:
                screen.print(
                    text(""),
                    text(
                        f"A simulated fault begins: noise on the input of {script.FAULTY!r}.",
                        "bold yellow",
                    ),
                    text(""),
                    sep="\n",
                )
            if (number - fault_begins) % (len(attempts) // _SHOWN) == 0:
                screen.print(*_line(decision, attempts[number]))
    return accepted


def _line(decision: Decision, attempt: script.Attempt) -> Iterator[object]:
    right = (decision.decided == "accept") == attempt.genuine
    yield text(f"{attempt.id:8} {'genuine ' if attempt.genuine else 'impostor'}")
    yield text(f"{decision.decided:9}", "green" if right else "bold red")
    for name, expert in decision.experts.items():
        frames = expert.count + expert.gated
        if 2 * expert.gated > frames:
            yield text(f"{name} gated {expert.gated}/{frames}".ljust(len(name) + 12), "yellow")
        else:
            yield text(f"{name} {expert.pooled:.2f}".ljust(len(name) + 12))


def _save(frame: pl.DataFrame, attempts: list[script.Attempt], paths: list[Path]) -> None:
    """Both claims made with one utterance go to the same file."""
    labels = {attempt.id: "genuine" if attempt.genuine else "impostor" for attempt in attempts}
    frame = frame.with_columns(label=frame["attempt"].replace_strict(labels))
    for share, path in enumerate(paths):
        ids = [attempt.id for attempt in attempts if attempt.utterance % len(paths) == share]
        write_frames([frame.filter(pl.col("attempt").is_in(ids))], frame.columns, path)


def _results(
    policy: Policy, batch: Batch, attempts: list[script.Attempt], live: dict[str, bool]
) -> object:
    """The last row is the daemon's own decisions. The others replay what it stored."""
    known = {attempt.id: attempt for attempt in attempts}

    def row(name: str, ids: list[str], accepted: list[bool]) -> list[str]:
        wrong = np.array(accepted) != [known[id_].genuine for id_ in ids]
        faulty = np.array([known[id_].faulty for id_ in ids])
        return [name, *(percent(round(wrong[some].mean(), 3)) for some in (~faulty, faulty))]

    def ungated(name: str, *experts: str) -> list[str]:
        own = np.isin(batch.expert.codes, [batch.expert.names.index(expert) for expert in experts])
        made = decide(Policy({expert: Expert() for expert in experts}, policy.window), batch[own])
        return row(name, made.attempt.tolist(), (made.outcome == ACCEPT).tolist())

    rows = [row("single frames", batch.attempt.tolist(), (batch.score > 0.5).tolist())]
    rows += [ungated(f"expert {name!r} alone", name) for name in script.EXPERTS]
    rows += [
        ungated("fused, without the gate", *script.EXPERTS),
        row("fused, with the gate", list(live), list(live.values())),
    ]
    return table(
        f"Error over {len(attempts)} claims and {len(batch):,} frames",
        ["", "clean", "with the fault"],
        rows,
    )
