"""How soon the drift alert sees a shifted matcher, and how often it fires on healthy traffic.

Usage: drift.py TRAIN TEST [FAR]

The tables hold real scores or candidate lists, of different people. A model is trained on the
first. Traffic is drawn from the second, with several shares of impostors, and goes through the
daemon's own counting. Each matcher in turn is shifted just enough to raise the false-accept rate
on TEST fivefold, after healthy traffic has filled every span.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from fusiond.cli.sources import load_labelled
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT
from fusiond.config import Settings, with_defaults
from fusiond.engine.offline import decide
from fusiond.evaluation.labels import row_labels
from fusiond.evaluation.truth import GENUINE, IMPOSTOR
from fusiond.policy.schema import Policy
from fusiond.server.monitoring.drift import SPANS
from fusiond.server.monitoring.experts import ExpertFigures
from fusiond.tables.request import TableFiles
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.train import train

RULES = (Path(__file__).parents[1] / "config/prometheus/alerts.yml").read_text()
ALERT = float(re.findall(r"drift_evidence > ([\d.]+)", RULES)[0])
SHARES = (0.0, 0.05, 0.2, 0.5, 1.0)  # of impostors
HEALTHY = 20_000  # attempts at each share
SCRAPED_EVERY = 100  # attempts
WITHIN = 500
RUNS = 10


class Traffic:
    """Attempts drawn at random from a table, each under a new id."""

    def __init__(self, policy: Policy, table: Table) -> None:
        self.policy = policy
        codes = table.batch.attempt.codes
        self._rows = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        self.row_label = row_labels(table, policy)
        label = self.row_label[[rows[0] for rows in self._rows]]
        self._genuine = (label == GENUINE).nonzero()[0]
        self._impostors = (label == IMPOSTOR).nonzero()[0]
        self._random = np.random.default_rng(0)
        self._ids = count()

    def send(self, figures: ExpertFigures, batch: Batch, share: float, attempts: int) -> None:
        genuine = self._random.choice(self._genuine, attempts)
        impostors = self._random.choice(self._impostors, attempts)
        chosen = np.where(self._random.random(attempts) < share, impostors, genuine)
        rows = [self._rows[attempt] for attempt in chosen]
        codes = np.arange(attempts).repeat([len(own) for own in rows])
        ids = Coded([str(next(self._ids)) for _ in rows], codes)
        figures.add(replace(batch[np.concatenate(rows)], attempt=ids), 0.0)
        figures.drift.tick()

    def evidence(
        self, figures: ExpertFigures, batch: Batch, share: float, attempts: int
    ) -> Iterator[float]:
        """The most that any expert shows, at each scrape."""
        for _ in range(attempts // SCRAPED_EVERY):
            self.send(figures, batch, share, SCRAPED_EVERY)
            yield max(reading.evidence for reading in figures.drift.readings().values())

    def fires(self, healthy: Batch, changed: Batch, share: float) -> bool:
        figures = ExpertFigures(self.policy, 0.0)
        self.send(figures, healthy, share, max(SPANS))
        return any(found > ALERT for found in self.evidence(figures, changed, share, WITHIN))


def shifted(policy: Policy, batch: Batch, expert: str, spreads: float) -> Batch:
    """Towards genuine, by so many standard deviations of that expert's scores."""
    own = batch.expert.codes == batch.expert.names.index(expert)
    sign = -1 if policy.experts[expert].input == "distance" else 1
    if batch.candidate_score is None:
        step = sign * spreads * np.nanstd(batch.score[own])
        return replace(batch, score=batch.score + step * own)
    step = sign * spreads * np.nanstd(batch.candidate_score[own])
    return replace(batch, candidate_score=batch.candidate_score + step * own[:, None])


def accepts(policy: Policy, impostors: Batch) -> int:
    return int((decide(policy, impostors).outcome == ACCEPT).sum())


def fivefold(policy: Policy, impostors: Batch, expert: str) -> float | None:
    """The least shift that does it, to a tenth. A search may take every shift off again."""
    wanted = 5 * max(accepts(policy, impostors), 1)
    for spreads in np.geomspace(0.05, 10, 56):
        if accepts(policy, shifted(policy, impostors, expert, spreads)) >= wanted:
            return float(spreads)
    return None


def main(training: str, testing: str, far: float) -> None:
    table = load_labelled(TableFiles([training]), None)
    liveness = tuple({"liveness"} & set(table.batch.expert.names))
    options = Options(far=far, liveness=liveness)
    policy = with_defaults(train(table, Settings(), options).file.policy)
    table = load_labelled(TableFiles([testing]), policy.names).fitted_to(policy)
    traffic = Traffic(policy, table)
    healthy = table.batch
    impostors = healthy[traffic.row_label == IMPOSTOR]
    print(f"{accepts(policy, impostors)} of {len(impostors.attempt.names):,} impostors accepted\n")
    print("| Impostors |", " | ".join(f"{share:.0%}" for share in SHARES), "|")
    print("|---" * (len(SHARES) + 1) + "|")

    figures = ExpertFigures(policy, 0.0)
    cells = []
    for share in SHARES:
        found = np.array(list(traffic.evidence(figures, healthy, share, HEALTHY)))
        alerts = (np.diff(found > ALERT, prepend=False) & (found > ALERT)).sum()
        cells.append(f"{alerts} ({found.max():.1f})")
    print(f"| Alerts in {HEALTHY:,} healthy (most evidence) |", " | ".join(cells), "|", flush=True)

    for name in np.array(policy.names)[policy.has_role["matcher"]].tolist():
        spreads = fivefold(policy, impostors, name)
        if spreads is None:
            print(f"| No shift of {name} raises the rate fivefold |")
            spreads = 0.5
        changed = shifted(policy, healthy, name, spreads)
        fired = [sum(traffic.fires(healthy, changed, s) for _ in range(RUNS)) for s in SHARES]
        cells = [f"{runs} of {RUNS}" for runs in fired]
        print(f"| {name} by {spreads:.2f} sd, seen in {WITHIN} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]) if sys.argv[3:] else 0.001)
