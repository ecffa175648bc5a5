"""How often a trained search lets in more strangers than it promised, on made-up people.

Usage: PYTHONPATH=tests python benchmarks/search_promise.py [TRAININGS]

Each training is on new people, and its true rate is taken from 2,000 new strangers. At 95%
confidence, one training in twenty may be over. The models have no guards against a stolen factor,
which could only lower the rates.
"""

import sys

import numpy as np

from fusiond.engine.offline import rows_at
from fusiond.errors import InputError
from fusiond.fusion.pooling import pool
from fusiond.fusion.search.evidence import Pairs, evidence_of, gains_needed
from fusiond.fusion.search.trained import pooled_lists
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table
from galleries import Door, accepted, trained_unguarded

FAR = 0.05
STRANGERS = 2_000
RISE = 0.4  # past which no further rise helps
PEOPLE_AND_VISITS = ((120, 1), (30, 4), (30, 20), (10, 20))
NOISES = {"much": 0.6, "little": 0.2}


def false_claims(policy: Policy, strangers: Table) -> float:
    """The share accepted, if each stranger claims to be each member."""
    batch = strangers.batch
    assert batch.gallery is not None
    rows = rows_at(policy, batch, slice(None), np.bincount(batch.attempt.codes))
    evidence = evidence_of(policy, pooled_lists(policy, pool(policy, rows), policy.modelled))
    needed = gains_needed(policy, evidence, np.ones(STRANGERS, bool))
    pairs = Pairs.of(evidence.entries)
    return float((pairs.gain > needed[pairs.window]).sum() / (STRANGERS * batch.gallery[0]))


def rates(seed: int, people: int, visits: int, noise: float) -> list[float]:
    """Strangers admitted: by a search, by a claim, and with every score raised. Members refused."""
    door = Door.of(seed, people, noise=noise)
    policy = trained_unguarded(door.members(visits), FAR)
    if not policy.largest_gallery:
        raise InputError("only claims are trained")
    strangers = door.strangers(STRANGERS)
    refused = 1 - accepted(policy, door.members(visits))
    raised = accepted(policy, door.but(lift=RISE).strangers(STRANGERS))
    return [accepted(policy, strangers), false_claims(policy, strangers), raised, refused]


def main(trainings: int) -> None:
    print("people visits differ  trained  over: search  claim  raised   admitted  refused")
    for people, visits in PEOPLE_AND_VISITS:
        for differ, noise in NOISES.items():
            found = []
            for seed in range(trainings):
                try:
                    found.append(rates(seed, people, visits, noise))
                except InputError:
                    continue
            search, claim, raised, refused = np.array(found).T
            print(
                f"{people:6} {visits:6} {differ:6} {len(found):8} {(search > FAR).mean():13.1%} "
                f"{(claim > FAR).mean():6.1%} {(raised > FAR).mean():7.1%} "
                f"{search.mean():10.1%} {refused.mean():8.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
