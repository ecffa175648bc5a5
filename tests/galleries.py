"""Made-up people at a door, and the candidate lists that two matchers send of them."""

from dataclasses import dataclass, replace

import numpy as np

from fusiond.columns.arrays import ranks_within
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT
from fusiond.config import Settings
from fusiond.engine.offline import decide
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.train import train

EXPERTS = ["face", "voice"]
FEATURES = 12


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Door:
    """A person is a vector for each expert. A visit adds noise to it, and each frame adds more."""

    random: np.random.Generator
    people: np.ndarray  # those enrolled, by experts by features
    noise: float = 0.5
    frames: int = 1
    frame_noise: float = 0.0
    listed: int = 10
    lift: float = 0.0  # added to every score, as good conditions do
    conditions: float = 0.0  # how much that differs from visit to visit

    @classmethod
    def of(cls, seed, members, **settings):
        random = np.random.default_rng(seed)
        return cls(random, random.normal(size=(members, len(EXPERTS), FEATURES)), **settings)

    def but(self, **settings):
        return replace(self, **settings)

    def with_gallery(self, size):
        """The first of these people, and new ones if they are too few."""
        more = self.random.normal(size=(max(size - len(self.people), 0), *self.people.shape[1:]))
        return self.but(people=np.concatenate([self.people[:size], more]))

    def members(self, visits):
        who = np.arange(len(self.people)).repeat(visits)
        return self._table(self.people[who], [f"p{number}" for number in who])

    def strangers(self, count):
        vectors = self.random.normal(size=(count, *self.people.shape[1:]))
        return self._table(vectors, [f"s{number}" for number in range(count)])

    def _table(self, vectors, subjects):
        visits = vectors + self.noise * self.random.normal(size=vectors.shape)
        seen = visits[:, :, None].repeat(self.frames, axis=2)
        seen += self.frame_noise * self.random.normal(size=seen.shape)
        scores = unit(seen) @ unit(self.people).transpose(1, 2, 0)
        if self.conditions:
            scores += self.conditions * self.random.normal(size=(*scores.shape[:2], 1, 1))
        scores = scores.reshape(-1, len(self.people)) + self.lift
        best = (-scores).argsort(axis=1)[:, : self.listed]
        visit = np.arange(len(vectors), dtype=np.int32).repeat(len(EXPERTS) * self.frames)
        expert = np.tile(np.arange(len(EXPERTS), dtype=np.int32).repeat(self.frames), len(vectors))
        names = [f"p{number}" for number in range(len(self.people))]
        kind = subjects[0][0]
        batch = Batch(
            attempt=Coded([f"{kind}-visit-{number}" for number in range(len(vectors))], visit),
            expert=Coded(EXPERTS, expert),
            score=np.full(len(visit), np.nan),
            gallery=np.full(len(visit), float(len(self.people))),
            candidate=Coded(names, best.astype(np.int32)),
            candidate_score=np.take_along_axis(scores, best, axis=1),
        )
        return Table(batch, facts={"subject": Coded.of(subjects)[visit]})


def trained(table, far=0.05, **options):
    return train(table, Settings(), Options(far=far, **options)).file.policy


def trained_unguarded(table, far=0.05, **options):
    """With no guards against a stolen factor, which would hide a fault in the first ceiling."""
    return trained(table, far, stolen_far=None, **options)


def accepted(policy, table):
    """The share of its windows."""
    return float((decide(policy, table.batch).outcome == ACCEPT).mean())


def claiming(table, names):
    """With a claim for each attempt."""
    return replace(
        table, batch=replace(table.batch, claim=Coded.of(names)[table.batch.attempt.codes])
    )


def in_time(table, seconds=1.5):
    """Visits one after another. Each expert's frames are spread over the visit's first seconds."""
    batch = table.batch
    cells = batch.attempt.codes * len(EXPERTS) + batch.expert.codes
    share = ranks_within(cells, cells.max() + 1) / np.bincount(cells)[cells]
    time = 20.0 * batch.attempt.codes + seconds * share
    return some_rows(replace(table, batch=replace(batch, time=time)), time.argsort(kind="stable"))


def some_rows(table, rows):
    return Table(table.batch[rows], facts={"subject": table.facts["subject"][rows]})


def long_rows(table):
    """As a file holds them."""
    batch = table.batch
    columns = (batch.attempt, table.facts["subject"], batch.expert, batch.candidate)
    lists = zip(*(column.tolist() for column in columns), batch.candidate_score, strict=True)
    return [
        {"attempt": attempt, "subject": subject, "expert": expert, "frame": frame}
        | {"candidate": name, "score": round(float(score), 6), "gallery": int(batch.gallery[frame])}
        for frame, (attempt, subject, expert, names, scores) in enumerate(lists)
        for name, score in zip(names, scores, strict=True)
    ]
