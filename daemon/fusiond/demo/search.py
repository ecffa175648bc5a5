"""The demo's second part: nobody claims a name, and some speakers are not enrolled at all.

The members' visits are cut in two. One half trains the search. The other half comes to a real
daemon, along with every utterance of the strangers, whom neither the experts nor training heard.
"""

import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from fusiond.columns.arrays import Floats
from fusiond.columns.batch import Batch, Coded
from fusiond.config import Settings
from fusiond.demo import script, vowels
from fusiond.policy.model_file import write_model
from fusiond.tables.table import Table
from fusiond.terminal import percent, table, text
from fusiond.training.options import Options
from fusiond.training.train import train
from fusiond_client import Decision, FusiondError
from fusiond_client.testing import ThrowawayDaemon

_STRANGERS = (4, 8)  # with more left out, too few members remain to train on
_FAR = 0.2
_SHOWN = 8  # of the decisions
_POLICY = '[window]\nseconds = 20\nmax_age_seconds = 20\n[fusion]\nmodel = "{}"\n'


@dataclass(frozen=True)
class _Visit:
    id: str
    speaker: str
    is_member: bool
    scores: dict[str, Floats]  # by expert: one for each member


def run_search(screen: Console) -> None:
    members, visits = _visits()
    recorded = [visit for visit in visits if visit.is_member][::2]
    recorded_ids = {visit.id for visit in recorded}
    coming = [visit for visit in visits if visit.id not in recorded_ids]
    screen.print(
        f"Now a search, with no claims: {len(members)} speakers are enrolled, and "
        f"{len(_STRANGERS)} are strangers. Training on {len(recorded)} visits by members, to admit "
        f"at most {percent(_FAR)} of strangers...\n"
    )
    # The experts all hear one voice, and every utterance was recorded in the same conditions.
    options = Options(far=_FAR, factors=(tuple(script.EXPERTS),), steady=True)
    trained = train(_table(members, recorded), Settings(), options)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.json"
        write_model(trained.file, model)
        with ThrowawayDaemon(_POLICY.format(model)) as daemon:
            decisions = _decided(daemon, members, coming)
    for visit in coming[:_SHOWN]:
        screen.print(*_line(visit, decisions[visit.id]))
    screen.print("", _results(members, coming, decisions))
    screen.print("So few people say little about strangers, so training chose a strict threshold.")


def _visits() -> tuple[list[str], list[_Visit]]:
    """An expert's score is the utterance's mean log-likelihood under a member's own Gaussian."""
    enrolment = vowels.load("train")
    spoken = vowels.load("test")
    enrolled = ~np.isin(enrolment.speaker, _STRANGERS)
    by_frame = {}
    for name, own in script.EXPERTS.items():
        gaussians = QuadraticDiscriminantAnalysis()
        gaussians.fit(enrolment.coefficients[enrolled, own], enrolment.speaker[enrolled])
        by_frame[name] = gaussians.decision_function(spoken.coefficients[:, own])
    visits = []
    utterances = np.random.default_rng(0).permutation(np.unique(spoken.utterance))
    for number, utterance in enumerate(utterances, 1):
        frames = spoken.utterance == utterance
        speaker = spoken.speaker[frames][0]
        scores = {name: of_frames[frames].mean(0) for name, of_frames in by_frame.items()}
        is_member = speaker not in _STRANGERS
        visits.append(_Visit(f"door/{number}", f"speaker{speaker}", is_member, scores))
    return [f"speaker{speaker}" for speaker in np.unique(enrolment.speaker[enrolled])], visits


def _table(members: list[str], visits: list[_Visit]) -> Table:
    rows = [(visit, expert) for visit in visits for expert in visit.scores]
    batch = Batch(
        attempt=Coded.of([visit.id for visit, _ in rows]),
        expert=Coded.of([expert for _, expert in rows]),
        score=np.full(len(rows), np.nan),
        gallery=np.full(len(rows), float(len(members))),
        candidate=Coded(members, np.tile(np.arange(len(members)), (len(rows), 1))),
        candidate_score=np.array([visit.scores[expert] for visit, expert in rows]),
    )
    return Table(batch, facts={"subject": Coded.of([visit.speaker for visit, _ in rows])})


def _decided(
    daemon: ThrowawayDaemon, members: list[str], visits: list[_Visit]
) -> dict[str, Decision]:
    decisions: dict[str, Decision] = {}
    with ExitStack() as stack:
        reader = stack.enter_context(daemon.reader(cursor="oldest"))
        for name in script.EXPERTS:
            expert = stack.enter_context(daemon.expert(name))
            for visit in visits:
                listed = zip(members, visit.scores[name], strict=True)
                expert.publish(visit.id, candidates=listed, gallery=len(members), end=True)
        while len(decisions) < len(visits):
            page = reader.read(timeout=30)
            if not page:
                raise FusiondError("the daemon stopped before the end")
            decisions |= {decision.attempt: decision for decision in page}
    return decisions


def _admitted_as(decision: Decision) -> str | None:
    return decision.winner if decision.decided == "accept" else None


def _line(visit: _Visit, decision: Decision) -> list[object]:
    right = _admitted_as(decision) == (visit.speaker if visit.is_member else None)
    return [
        text(f"{visit.id:8} {visit.speaker if visit.is_member else 'stranger'}"),
        text(f"{decision.decided:9}", "green" if right else "bold red"),
        text(f"nearest {decision.winner}, {decision.reason}"),
    ]


def _results(members: list[str], visits: list[_Visit], decisions: dict[str, Decision]) -> object:
    def row(name: str, admitted: list[str | None]) -> list[str]:
        errors: Counter[str] = Counter()
        for visit, person in zip(visits, admitted, strict=True):
            if not visit.is_member:
                errors["admitted"] += person is not None
            elif person is None:
                errors["refused"] += 1
            else:
                errors["mistaken"] += person != visit.speaker
        by_members = sum(visit.is_member for visit in visits)
        return [
            name,
            f"{errors['admitted']} of {len(visits) - by_members}",
            f"{errors['refused']} of {by_members}",
            f"{errors['mistaken']} of {by_members}",
        ]

    nearest: list[str | None] = [
        members[np.sum(list(visit.scores.values()), axis=0).argmax()] for visit in visits
    ]
    return table(
        f"A search over {len(visits)} visits",
        ["", "strangers admitted", "members refused", "taken for another"],
        [
            row("admit the nearest member", nearest),
            row("trained search", [_admitted_as(decisions[visit.id]) for visit in visits]),
        ],
    )
