"""Genuine attempts refused with and without a cohort, on real typing. Prints a table.

Usage: cohort.py CSV [SPLITS]

CSV is Killourhy and Maxion's keystroke benchmark: 51 people, each with 8 days of 50 entries. Each
enrols on their first 200 entries. An attempt is 10 entries: any of the claimed person's later ones,
or the first of an impostor's day. A split trains on a random half of the people, who are the cohort
too, and is measured on the others.
"""

import sys
from itertools import product

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT
from fusiond.config import Settings
from fusiond.engine.offline import decide
from fusiond.errors import InputError
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.train import train
from fusiond_client.models import Cohort

FAR = 0.01
PEOPLE, ENTRIES, ENROLLED, DAY, ATTEMPT = 51, 400, 200, 50, 10
OWN = np.arange(ENROLLED, ENTRIES)
IMITATING = np.flatnonzero(np.arange(ENTRIES) % DAY < ATTEMPT)


def scaled_manhattan(typed: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
    usual = enrolled.mean(0)
    return (abs(typed - usual) / abs(enrolled - usual).mean(0)).mean(1)


def nearest_mahalanobis(typed: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(np.cov(enrolled, rowvar=False))
    whitening = axes / np.sqrt(variances)
    return cdist(typed @ whitening, enrolled @ whitening).min(1)


def all_distances(path: str) -> dict[str, np.ndarray]:
    """For each expert, templates by entries. The entries run person after person."""
    rows = pl.read_csv(path)
    hold = rows.select(pl.selectors.starts_with("H.")).to_numpy()
    flight = rows.select(pl.selectors.starts_with("UD.")).to_numpy()
    matchers = {
        "hold": (scaled_manhattan, hold),
        "flight": (scaled_manhattan, flight),
        "rhythm": (nearest_mahalanobis, np.c_[hold, flight]),
    }
    return {
        name: np.array([match(typed, own[:ENROLLED]) for own in np.split(typed, PEOPLE)])
        for name, (match, typed) in matchers.items()
    }


def probes(claim: int, subject: int) -> np.ndarray:
    return subject * ENTRIES + (OWN if claim == subject else IMITATING)


def raw(distances: np.ndarray, _: list[int]):
    return lambda claim, subject: distances[claim, probes(claim, subject)]


def centred(distances: np.ndarray, members: list[int]):
    """A template is a person's row of distances, and a probe is a place in it."""
    people = {f"p{n}": (distances[n], n * ENTRIES + IMITATING) for n in members}
    cohort = Cohort(lambda places, row: row[places], people, distance=True)
    for person, row in enumerate(distances):
        cohort.enrol(f"p{person}", row)
    return lambda claim, subject: cohort.scores(
        probes(claim, subject), claim=f"p{claim}", subject=f"p{subject}"
    )


def table(scorers: dict, people: list[int]) -> Table:
    pairs = list(product(people, people))
    blocks = [np.stack([score(*pair) for score in scorers.values()], 1).ravel() for pair in pairs]
    scores = np.concatenate(blocks)
    claim, subject = np.repeat(np.array(pairs, np.int32), list(map(len, blocks)), axis=0).T
    row = np.arange(len(scores), dtype=np.int32)
    attempt = row // (ATTEMPT * len(scorers))
    names = [f"p{number}" for number in range(PEOPLE)]
    batch = Batch(
        attempt=Coded(list(map(str, range(attempt[-1] + 1))), attempt),
        expert=Coded(list(scorers), row % len(scorers)),
        score=scores,
        claim=Coded(names, claim)[:],
    )
    return Table(batch, facts={"subject": Coded(names, subject)[:]})


def rates(distances: dict[str, np.ndarray], method, seed: int) -> tuple[float, float]:
    """The false accepts and the refusals among new people, or NaN if no model is written."""
    shuffled = np.random.default_rng(seed).permutation(PEOPLE)
    trained_on, new = (half.tolist() for half in np.array_split(shuffled, 2))
    scorers = {name: method(own, trained_on) for name, own in distances.items()}
    try:
        policy = train(table(scorers, trained_on), Settings(), Options(far=FAR)).file.policy
    except InputError:
        return np.nan, np.nan
    test = table(scorers, new)
    decisions = decide(policy, test.batch)
    genuine = decisions.claim == np.array(test.facts["subject"].tolist())[decisions.window]
    accepted = decisions.outcome == ACCEPT
    return accepted[~genuine].mean(), 1 - accepted[genuine].mean()


if __name__ == "__main__":
    distances = all_distances(sys.argv[1] if sys.argv[1:] else sys.exit(__doc__))
    splits = int(sys.argv[2]) if sys.argv[2:] else 10
    print("| Scores | Models written | FRR | FAR reached: mean, worst |")
    print("|---" * 4 + "|")
    for method in (raw, centred):
        found = np.array([rates(distances, method, seed) for seed in range(splits)])
        far, frr = found[~np.isnan(found[:, 0])].T
        reached = f"{far.mean():.2%}, {far.max():.2%}"
        print(f"| {method.__name__} | {len(far)} of {splits} | {frr.mean():.1%} | {reached} |")
