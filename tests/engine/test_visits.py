"""With the door's name as the attempt: one accept a visit, and a decision for the next person."""

import pytest

from building import batch_of, policy_of, records
from fusiond.engine.engine import Engine
from fusiond.engine.offline import decide

DOOR = '[window]\nvisits = true\n[experts.face]\n[experts.live]\nrole = "liveness"\n'
GALLERY = DOOR + '[fusion]\nclasses = ["ann", "bo", "unknown"]'


def standing(start, stop, live=0.9, **face):
    """Ten frames a second from each camera."""
    return [
        {"attempt": "front", "time": tenth / 10} | row
        for tenth in range(round(start * 10), round(stop * 10))
        for row in ({"expert": "face"} | face, {"expert": "live", "score": live})
    ]


def decided(toml, rows, *fields):
    decisions = records(decide(policy_of(toml), batch_of(rows)))
    return [tuple(decision[field] for field in fields) for decision in decisions]


@pytest.mark.parametrize("claim", [{}, {"claim": "ann"}])
def test_standing_at_the_door_gives_one_accept(claim):
    rows = standing(0, 60, score=0.9, **claim)
    assert decided(DOOR, rows, "outcome") == [("accept",)]
    assert len(decided(DOOR.replace("true", "false"), rows, "outcome")) == 15


def test_coming_back_later_is_another_visit():
    rows = standing(0, 5, score=0.9, claim="ann") + standing(8, 10, score=0.9, claim="ann")
    assert decided(DOOR, rows, "outcome") == [("accept",), ("accept",)]


def test_looking_away_for_a_moment_is_the_same_visit():
    rows = standing(0, 5, score=0.9) + standing(5, 6.5, score=0.4) + standing(6.5, 20, score=0.9)
    assert decided(DOOR, rows, "reason") == [("above_threshold",), ("below_threshold",)]


def test_a_visit_goes_on_through_somebody_elses_try():
    rows = standing(0, 5, score=0.9, claim="ann") + standing(5, 5.1, score=0.1, claim="bo")
    rows += standing(5.1, 20, score=0.9, claim="ann")
    assert decided(DOOR, rows, "outcome").count(("accept",)) == 1


@pytest.mark.parametrize("handover", [3.1, 5.0, 6.3, 8.7])
def test_the_next_claim_is_judged_at_once_on_its_own_frames(handover):
    rows = standing(0, handover, score=0.99, claim="ann")
    rows += standing(handover, handover + 1, score=0.3, claim="bo")
    assert decided(DOOR, rows, "outcome", "claim", "score", "observations")[1:] == [
        ("reject", "bo", pytest.approx(0.3), 20)
    ]


@pytest.mark.parametrize("handover", [3.1, 5.0, 6.3, 8.7])
def test_the_first_persons_liveness_does_not_vouch_for_the_next(handover):
    rows = standing(0, handover, live=1.0, posterior=[0.9, 0.05, 0.05])
    rows += standing(handover, handover + 1.5, live=0.45, posterior=[0.05, 0.9, 0.05])
    assert decided(GALLERY, rows, "reason", "winner") == [
        ("above_threshold", "ann"),
        ("liveness_failed", "bo"),
    ]


def test_a_stranger_behind_a_member_is_rejected():
    rows = standing(0, 6.5, score=0.99) + standing(6.5, 8.5, score=0.3)
    assert decided(DOOR, rows, "outcome", "score")[1:] == [("reject", pytest.approx(0.3))]


def test_the_last_visitors_slow_liveness_does_not_vouch_for_a_photograph():
    def face(tenth):
        claim = "ann" if tenth < 32 else "bo"
        return {"expert": "face", "time": tenth / 10, "score": 0.95, "claim": claim}

    def live(tenth):
        score = 0.95 if tenth < 32 else 0.02
        return {"expert": "live", "time": 1 + tenth / 10, "age": 1.02, "score": score}

    def outcomes(liveness_frames):
        rows = [*map(face, range(36)), *map(live, range(liveness_frames))]
        return decided(DOOR, sorted(rows, key=lambda row: row["time"]), "claim", "reason")

    assert outcomes(36) == [("ann", "above_threshold"), ("bo", "liveness_failed")]
    assert outcomes(32) == [("ann", "above_threshold"), ("bo", "required_missing")]


def test_scores_after_an_experts_end_are_somebody_elses():
    pair = "[window]\nvisits = true\n[experts.face]\n[experts.voice]\n"
    ann = [{"expert": "face", "score": 0.99, "end": True, "time": 0}] * 10
    voice = [{"expert": "voice", "score": 0.3, "end": True, "time": 2}]
    stranger = [{"expert": "face", "score": 0.05, "time": 2}]
    assert decided(pair, ann + voice, "outcome") == [("accept",)]
    assert decided(pair, ann + stranger + voice, "outcome", "reason") == [
        ("undecided", "too_few_experts"),
        ("reject", "below_threshold"),
    ]


def test_a_visit_that_is_ended_gets_another_accept():
    engine = Engine(policy_of(DOOR))

    def stand(start, stop):
        rows = standing(start, stop, score=0.9, claim="ann")
        return [
            d["outcome"]
            for d in records(engine.step(batch_of(rows), stop, punctual=True).decisions)
        ]

    assert engine.visit_at("front", 0) == []
    assert stand(0, 10) == ["accept"]
    engine.end_visits(engine.visit_at("front", 10))
    assert stand(10, 30) == ["accept"]


def test_a_new_policy_says_each_sessions_outcome_again():
    sliding = '[window]\nkind = "sliding"\nhop_seconds = 1\nchanges_only = true\n[experts.face]\n'
    engine = Engine(policy_of(sliding))

    def score_until(stop):
        frame = {"expert": "face", "score": 0.9, "claim": "ann"}
        rows = [frame | {"time": stop - ago} for ago in (3, 2, 1)]
        return [d["outcome"] for d in records(engine.step(batch_of(rows), stop - 1).decisions)]

    assert score_until(3) == ["accept"]
    assert score_until(6) == []
    engine.adopt(policy_of(sliding + "[fusion]\nthreshold = 0.55\n"), 5)
    assert list(engine.sessions().values()) == ["ann"]
    assert score_until(9) == ["accept"]


@pytest.mark.parametrize("start", [2_140, 4_290, 1_800_000_000])
def test_a_visit_goes_on_through_a_reject_at_any_time_of_the_clock(start):
    rows = standing(0, 4, score=0.9) + standing(4, 6.5, score=0.05) + standing(6.5, 20, score=0.9)
    later = [row | {"time": row["time"] + start} for row in rows]
    assert decided(DOOR, later, "outcome") == [("accept",), ("reject",)]
