"""The door opens for the person in front of it, and soon."""

import pytest

from building import batch_of, policy_of, records
from fusiond.config.file import with_defaults
from fusiond.engine.engine import Engine
from fusiond.engine.offline import decide

FACE = "[experts.face]\n"
SEARCH = '[fusion]\ntask = "search"\n[experts.face]\ninput = "similarity"\nthreshold = 0.8\n'
VOICE = '[experts.voice]\ninput = "similarity"\nthreshold = 0.75\n'
BADGE = '[experts.badge]\nrole = "claim"\nrequired = true\n'
LIVE = '[experts.live]\nrole = "liveness"\n'
PATIENT = "[window]\nearly = false\n"


def frames(start, stop, expert="face", **fields):
    tenths = range(round(start * 10), round(stop * 10))
    return [{"expert": expert, "time": tenth / 10, "age": 0.0} | fields for tenth in tenths]


def sees(name, score=0.95):
    return {"candidates": {name: score, "zed": 0.5}, "gallery": 9}


def swipe(time, name):
    return [{"expert": "badge", "time": time, "claim": name}]


def in_order(rows):
    return batch_of(sorted(rows, key=lambda row: row["time"]))


def decided(toml, rows):
    return records(decide(with_defaults(policy_of(toml)), in_order(rows)))


def accepts(toml, rows):
    found = (d for d in decided(toml, rows) if d["outcome"] == "accept")
    return [(d["claim"] or d["winner"], round(d["time"], 2)) for d in found]


def reasons(toml, rows):
    return [decision["reason"] for decision in decided(toml, rows)]


def accept_stands(toml, rows):
    engine = Engine(with_defaults(policy_of(toml)))
    batch = in_order(rows)
    decisions = engine.step(batch, float(batch.time[-1]), punctual=True).decisions
    (window,) = decisions.window[decisions.outcome == 2]
    return not engine.present(["a"]).withdraws(window)[0]


@pytest.mark.parametrize("apart", [1.5, 1.8, 2.5, 5.0])
def test_each_member_of_a_queue_is_let_in_on_their_third_frame(apart):
    names = [f"p{n}" for n in range(6)]
    starts = [n * apart for n in range(6)]
    faces = [
        r for n, at in zip(names, starts, strict=True) for r in frames(at, at + 1.5, **sees(n))
    ]
    expected = [(name, round(at + 0.2, 2)) for name, at in zip(names, starts, strict=True)]
    assert accepts(SEARCH, faces) == expected
    swipes = [row for n, at in zip(names, starts, strict=True) for row in swipe(at - 0.01, n)]
    assert accepts(SEARCH + BADGE, swipes + faces) == expected


@pytest.mark.parametrize(
    ("scale", "shift", "input_"), [(100, 7, "similarity"), (-3, 5, "distance")]
)
def test_the_margin_is_the_same_in_any_units(scale, shift, input_):
    def waits(scale, shift, input_):
        toml = f'[fusion]\ntask = "search"\n[experts.face]\ninput = "{input_}"\n'
        toml += f"threshold = {0.8 * scale + shift}"
        lists = ({"ann": s * scale + shift, "zed": 0.5 * scale + shift} for s in (0.95, 0.87, 0.83))
        return [accepts(toml, frames(0, 3, candidates=own, gallery=9))[0][1] for own in lists]

    assert waits(scale, shift, input_) == waits(1, 0, "similarity") == [0.2, 0.4, 1.0]


def test_a_strangers_few_lucky_frames_open_nothing():
    lucky = frames(0, 0.4, **sees("ann", 0.83)) + frames(0.4, 2, **sees("ann", 0.7))
    assert accepts(SEARCH, lucky) == []
    last = frames(0, 1, **sees("bo", 0.6)) + frames(1, 1.2, **sees("ann", 0.83))
    assert accepts(SEARCH, last) == []


def test_only_a_search_decides_early_unless_the_policy_says_otherwise():
    assert accepts(PATIENT + SEARCH, frames(0, 4, **sees("ann"))) == [("ann", 3.0)]
    scores = frames(0, 4, score=0.95, claim="ann")
    assert accepts(FACE, scores) == [("ann", 3.0)]
    assert accepts("[window]\nearly = true\n" + FACE, scores) == [("ann", 0.2)]
    classes = '[window]\nearly = true\n[fusion]\nclasses = ["ann", "bo"]\n' + FACE
    assert accepts(classes, frames(0, 4, posterior=[0.05, 0.95])) == [("bo", 0.2)]


@pytest.mark.parametrize("spoken", [1.0, 2.9, 3.0, 3.5, 4.6])
@pytest.mark.parametrize("score", [0.77, 0.99])
def test_the_door_opens_once_the_last_sensor_has_spoken(spoken, score):
    clip = [{"expert": "voice", "time": spoken, "age": 0.0} | sees("ann", score)]
    ((name, time),) = accepts(SEARCH + VOICE, frames(0, 9, **sees("ann")) + clip)
    assert name == "ann"
    assert spoken <= time <= spoken + (0.2 if score > 0.9 else 1.3)


@pytest.mark.parametrize("handover", [0.5, 1.5, 2.6])
@pytest.mark.parametrize(
    ("toml", "member", "stranger"),
    [
        (PATIENT + SEARCH, sees("ann", 0.99), sees("bo", 0.7)),
        (PATIENT + SEARCH, sees("ann", 0.99), sees("ann", 0.7)),
        (FACE, {"score": 0.99}, {"score": 0.45}),
        (FACE, {"score": 0.99, "claim": "ann"}, {"score": 0.45, "claim": "ann"}),
        (FACE, {"score": 0.99, "claim": "ann"}, {"score": 0.45, "claim": "bo"}),
    ],
)
def test_no_accept_is_issued_once_a_stranger_has_stepped_up(toml, member, stranger, handover):
    rows = frames(0, handover, **member) + frames(handover, handover + 2, **stranger)
    assert accepts(toml, rows) == []


@pytest.mark.parametrize(
    ("next_rows", "stands"),
    [
        (frames(1, 3, **sees("ann")), True),
        (frames(2.3, 3, **sees("ann")), True),
        (frames(1, 1.2, **sees("bo", 0.3)) + frames(1.2, 2, **sees("ann")), True),
        (frames(1, 1.3, **sees("bo", 0.3)), False),
        (frames(1, 1.3, **sees("ann", 0.3)), False),
        (frames(2, 2.1, **sees("ann", 0.3)), False),
        (frames(1, 1.1, **sees("bo")), False),
    ],
)
def test_an_accept_stands_only_while_its_person_is_there(next_rows, stands):
    assert accept_stands(SEARCH, frames(0, 1, **sees("ann")) + next_rows) == stands


def verdict(time, name):
    return [{"expert": "face", "time": time, "score": 0.9, "claim": name, "end": True}]


@pytest.mark.parametrize(
    ("toml", "rows"),
    [
        (FACE, verdict(0, "bo") + verdict(0.5, "ann") + verdict(1, "bo")),
        (
            SEARCH,
            frames(0, 0.5, **sees("bo"))
            + frames(0.5, 1.6, **sees("ann"))
            + frames(1.6, 2, **sees("bo")),
        ),
    ],
)
def test_somebody_who_comes_back_does_not_get_the_accept_of_the_one_between(toml, rows):
    engine = Engine(with_defaults(policy_of(toml)))
    decisions = engine.step(in_order(rows), rows[-1]["time"], punctual=True).decisions
    _, between = decisions.window[decisions.outcome == 2]
    assert engine.present(["a"]).withdraws(between)[0]


def test_somebody_who_comes_back_after_an_end_is_told_that_they_have_had_their_accept():
    rows = verdict(0, "bo") + verdict(0.5, "ann") + verdict(1, "bo")
    assert reasons(FACE, rows) == ["above_threshold", "above_threshold", "same_visit"]


def test_a_window_that_is_cut_short_rejects_if_it_would_have():
    rows = frames(0, 1, score=0.2, claim="ann") + frames(1, 2, score=0.9, claim="bo")
    rows += frames(2, 3, score=0.9, claim="cy")
    assert reasons(FACE, rows) == ["below_threshold", "two_visits", "above_threshold"]


def test_a_stranger_who_follows_with_no_gap_is_judged_alone():
    found = decided(SEARCH, frames(0, 1, **sees("ann")) + frames(1, 3, **sees("bo", 0.6)))
    assert [d["reason"] for d in found] == ["early_accept", "unknown_person"]


@pytest.mark.parametrize("after", [frames(2.2, 5, "live", score=0.02), []])
@pytest.mark.parametrize("early", ["true", "false"])
def test_a_live_person_does_not_vouch_for_the_photograph_that_they_hold_up_next(after, early):
    rows = frames(0, 2.2, "live", score=0.99) + after + frames(2.2, 5, score=0.95, claim="ann")
    assert accepts(f"[window]\nearly = {early}\n" + FACE + LIVE, rows) == []
    alive = frames(0, 5, "live", score=0.99) + frames(2.2, 5, score=0.95, claim="ann")
    assert len(accepts(f"[window]\nearly = {early}\n" + FACE + LIVE, alive)) == 1


def test_a_swipe_is_judged_on_whoever_is_there_at_the_swipe():
    passer_by = frames(0, 2, **sees("bo", 0.4))
    assert accepts(SEARCH + BADGE, passer_by + swipe(2.2, "ann") + frames(2.2, 5, **sees("ann")))
    gone = frames(0, 2, **sees("ann"))
    assert not accepts(SEARCH + BADGE, gone + swipe(2.5, "ann"))
    assert not accepts(
        SEARCH + BADGE, gone + swipe(2.05, "ann") + frames(2.1, 4, **sees("bo", 0.4))
    )


def test_every_swipe_gets_an_answer_and_a_card_that_is_held_gets_one():
    ann = frames(0, 13, **sees("ann"))
    assert len(accepts(SEARCH + BADGE, swipe(0, "ann") + swipe(9, "ann") + ann)) == 2
    assert len(accepts(SEARCH + BADGE, frames(0, 2, "badge", claim="ann") + ann)) == 1
    assert len(decided(SEARCH + BADGE, swipe(0, "ann") + swipe(1, "ann") + swipe(2, "bo"))) == 3


def test_a_badge_and_a_verdict_that_come_together_may_come_in_either_order():
    face = {"expert": "face", "end": True} | sees("ann")
    for time in (0.99, 1.01):
        assert accepts(SEARCH + BADGE, [*swipe(1, "ann"), face | {"time": time}])


def test_a_lone_end_opens_nothing():
    end = [{"expert": "voice", "time": 0, "end": True}]
    assert decided(SEARCH + VOICE, end) == []
    visit = frames(1, 3, **sees("bo")) + frames(2, 2.1, "voice", **sees("bo", 0.99))
    assert [name for name, _ in accepts(SEARCH + VOICE, end + visit)] == ["bo"]


def test_a_sensor_with_nothing_to_say_may_end_first():
    rows = [{"expert": "voice", "time": 0, "end": True}]
    rows += [{"expert": "face", "time": 0.01, "score": 0.9, "claim": "ann", "end": True}]
    assert accepts("[fusion]\nmin_experts = 1\n" + FACE + "[experts.voice]", rows) == [
        ("ann", 0.01)
    ]


def test_somebody_who_stays_turned_away_fails_no_try():
    rows = frames(0, 3.5, score=0.95, claim="ann") + frames(3.5, 30, score=0.2, claim="ann")
    assert reasons(FACE, rows) == ["above_threshold"]
    rows = frames(0, 1, **sees("ann")) + frames(1, 30, **sees("ann", 0.6))
    assert reasons(SEARCH, rows) == ["early_accept"]


def test_frames_that_a_stall_held_up_start_no_second_visit():
    held = [r | {"time": 7.5, "age": 7.5 - r["time"]} for r in frames(3.1, 4.5, score=0.95)]
    assert reasons(FACE, frames(0, 3.1, score=0.95) + held) == ["above_threshold"]


def test_two_members_side_by_side_are_no_stranger_and_get_one_accept_each_at_most():
    together = frames(0, 5, **sees("ann")) + frames(0, 5, **sees("bo"))
    assert reasons(SEARCH, together) == ["two_visits", "early_accept"]
    rows = frames(0, 9, **sees("ann")) + frames(1, 3, **sees("bo"))
    assert [name for name, _ in accepts(SEARCH, rows)] == ["ann", "bo"]


def test_a_visit_keeps_its_number_while_a_stranger_stays_or_a_member_is_recognised_late():
    def visits(rows):
        return decide(with_defaults(policy_of(SEARCH)), in_order(rows)).visit.tolist()

    stranger = frames(0, 10, **sees("bo", 0.4))
    assert visits(stranger) == [0, 0, 0]
    assert visits(stranger + frames(10, 12, **sees("ann"))) == [0, 0, 0, 0]
    assert visits(stranger + frames(14, 15, **sees("bo", 0.4))) == [0, 0, 0, 100]


@pytest.mark.parametrize(
    "last", [frames(2, 2.1, **sees("ann", 0.81)), frames(3.2, 3.3, end=True, **sees("ann", 0.81))]
)
def test_one_frame_under_another_name_lets_nobody_in(last):
    assert accepts(SEARCH, frames(0, 2, **sees("cy", 0.6)) + last) == []
    assert accepts(SEARCH, frames(0, 2, **sees("bo")) + last) == [("bo", 0.2)]


def test_the_live_persons_own_poor_frames_do_not_widen_what_liveness_vouches_for():
    rows = frames(0, 2, "live", score=0.99) + frames(2, 5, "live", score=0.02)
    rows += frames(0, 0.1, score=0.3, claim="ann") + frames(2, 5, score=0.95, claim="ann")
    assert reasons(FACE + LIVE, rows)[0] == "liveness_failed"


@pytest.mark.parametrize(
    ("toml", "member", "stranger"),
    [
        ("[fusion]\nthreshold = 0.8\n" + FACE, {"score": 0.99}, {"score": 0.55}),
        (FACE + "min_density = 0.1", {"score": 0.9, "density": 1}, {"score": 0.9, "density": 0}),
        (
            '[fusion]\nclasses = ["ann", "bo", "cy"]\n' + FACE,
            {"posterior": [0.98, 0.01, 0.01]},
            {"posterior": [0.4, 0.3, 0.3]},
        ),
    ],
)
@pytest.mark.parametrize("every", [1, 5])
def test_a_tailgater_is_told_by_the_policys_own_bar_at_any_frame_rate(
    toml, member, stranger, every
):
    assert accepts(toml, frames(0, 2, **member)[::every])
    assert accepts(toml, (frames(0, 2, **member) + frames(2, 3, **stranger))[::every]) == []


def test_a_member_whose_frames_are_often_poor_is_not_taken_to_have_gone():
    def scored(scores):
        return [row | {"score": s} for row, s in zip(frames(0, 3)[::3], scores, strict=True)]

    assert accepts(FACE, scored([0.9, 0.4, 0.9, 0.9, 0.4, 0.9, 0.9, 0.9, 0.4, 0.4]))
    assert not accepts(FACE, scored([0.9] * 8 + [0.4, 0.4]))


def test_a_glance_away_is_no_stranger():
    rows = (
        frames(0, 1, **sees("ann"))
        + frames(1, 1.8, **sees("cy", 0.5))
        + frames(1.8, 5, **sees("ann"))
    )
    assert reasons(SEARCH, rows) == ["early_accept"]
    assert accept_stands(SEARCH, rows)


@pytest.mark.parametrize("leader", ["ann", "cy"])
@pytest.mark.parametrize("lag", [0, 0.6])
def test_walking_up_costs_neither_time_nor_a_voice_clip(leader, lag):
    faces = frames(0, 1, **sees(leader, 0.6)) + frames(1, 5, **sees("ann"))
    assert accepts(SEARCH, faces) == [("ann", 1.2)]
    clip = [{"expert": "voice", "time": 0.8 + lag, "age": lag} | sees("ann")]
    assert accepts(SEARCH + VOICE, faces + clip) == [("ann", max(1.2, round(0.8 + lag, 2)))]


def test_a_swipe_that_was_held_up_is_judged_on_the_frames_since_it():
    late = [{"expert": "badge", "time": 2.0, "age": 1.0, "claim": "ann"}]
    assert accepts(SEARCH + BADGE, frames(0, 2, **sees("ann")) + late) == [("ann", 2.0)]
    rows = frames(0, 0.7, **sees("ann", 0.99)) + frames(0.7, 2, **sees("ann", 0.79))
    assert accepts(PATIENT + SEARCH + BADGE, rows + late) == []


def test_whoever_follows_somebody_forgotten_is_still_a_newcomer():
    engine = Engine(with_defaults(policy_of(SEARCH)))
    engine.step(in_order(frames(0, 1, **sees("ann"))), 0.9)
    engine.forget("ann")
    decisions = engine.step(in_order(frames(1, 2, **sees("bo"))), 1.9).decisions
    assert [(d["outcome"], d["winner"]) for d in records(decisions)] == [("accept", "bo")]


def test_a_crowd_gets_one_accept():
    rows = [row for name in ("ann", "bo", "cy") for row in frames(0, 9, **sees(name))]
    assert reasons(SEARCH, rows) == ["two_visits", "early_accept"]


def test_an_end_on_every_frame_buys_no_tries_and_no_second_accept():
    wavering = [
        r | {"score": 0.6 if n % 10 == 5 else 0.4} for n, r in enumerate(frames(0, 2, end=True))
    ]
    assert reasons(FACE, wavering) == ["below_threshold"] * 2
    assert len(accepts(FACE, frames(0, 30, score=0.9, claim="ann", end=True)[::15])) == 1


def test_a_sensor_may_put_end_on_every_frame():
    assert reasons(FACE, frames(0, 5, score=0.9, claim="ann", end=True)) == ["above_threshold"]
    assert len(decided(FACE, frames(0, 2, score=0.1, claim="ann", end=True))) == 2


def test_a_lucky_frame_with_an_end_does_not_shed_the_poor_ones_before_it():
    lucky, poor = sees("ann", 0.85), sees("ann", 0.6)
    rows = frames(0, 0.1, **lucky) + frames(0.1, 0.3, **poor) + frames(0.3, 0.4, end=True, **poor)
    rows += frames(0.4, 0.5, **poor) + frames(0.5, 0.6, end=True, **lucky)
    rows += frames(0.6, 0.7, "live", score=0.99, end=True)
    assert accepts(SEARCH + LIVE, rows) == []


def test_a_member_right_behind_the_end_of_a_stranger_who_had_one_lucky_frame_is_let_in():
    poor = sees("ann", 0.6)
    rows = frames(0, 0.3, **poor) + frames(0.3, 0.4, **sees("ann", 0.81)) + frames(0.4, 0.6, **poor)
    rows += frames(0.6, 0.7, end=True, **poor) + frames(0.7, 1.1, **sees("ann"))
    rows += frames(1.1, 1.2, end=True, **sees("ann")) + frames(
        1.2, 1.3, "live", score=0.99, end=True
    )
    assert accepts(SEARCH + LIVE, rows) == [("ann", 1.2)]


@pytest.mark.parametrize(
    ("toml", "lucky", "poor"),
    [(SEARCH, sees("ann", 0.85), sees("ann", 0.6)), (FACE, {"score": 0.6}, {"score": 0.1})],
)
@pytest.mark.parametrize("pause", [1.2, 2.0])
def test_a_lucky_frame_of_an_earlier_try_does_not_vouch_for_another(toml, lucky, poor, pause):
    rows = frames(0, 0.1, **lucky) + frames(0.1, 0.3, **poor) + frames(0.3, 0.4, end=True, **poor)
    again = 0.3 + pause
    rows += frames(again, again + 0.1, **poor) + frames(again + 0.1, again + 0.2, end=True, **lucky)
    assert accepts(toml, rows) == []


def test_somebody_whose_liveness_failed_may_try_again_with_one_frame():
    def one_try(time, live):
        verdict = frames(time, time + 0.1, "live", score=live, end=True)
        return verdict + frames(time + 0.1, time + 0.2, end=True, **sees("ann"))

    assert accepts(SEARCH + LIVE, one_try(0, 0.1) + one_try(2, 0.99)) == [("ann", 2.1)]


def take(start, stop, expert="face", **fields):
    rows = frames(start, stop, expert, **fields)
    rows[-1]["end"] = True
    return rows


@pytest.mark.parametrize(("good_frames", "accepted"), [(1, 0), (2, 0), (3, 1)])
def test_good_frames_straight_after_a_strangers_end_need_to_be_three(good_frames, accepted):
    stop = 0.4 + good_frames / 10
    rows = take(0, 0.4, **sees("ann", 0.6)) + take(0.4, stop, **sees("ann", 0.85))
    assert (
        len(accepts(SEARCH + LIVE, rows + take(stop, stop + 0.1, "live", score=0.99))) == accepted
    )


@pytest.mark.parametrize(
    ("toml", "lucky", "poor"),
    [(SEARCH, sees("ann", 0.85), sees("ann", 0.6)), (FACE, {"score": 0.6}, {"score": 0.1})],
)
def test_the_cooldown_does_not_shed_the_poor_frames_before_a_lucky_one(toml, lucky, poor):
    rows = take(0, 0.6, **poor) + frames(1.3, 1.5, **poor) + take(1.5, 1.6, **lucky)
    assert accepts(toml, rows) == []


def test_a_member_proves_a_window_that_a_lucky_posterior_of_another_opened():
    classes = '[fusion]\nclasses = ["ann", "bo"]\nthreshold = 0.7\n' + FACE
    poor = {"posterior": [0.5, 0.5]}
    rows = take(0, 0.6, **poor) + frames(1.3, 1.5, **poor) + frames(1.5, 1.6, posterior=[0.8, 0.2])
    assert accepts(classes, rows + take(1.6, 2.6, posterior=[0.02, 0.98])) == [("bo", 2.5)]


def test_the_verdict_on_a_try_that_began_in_the_cooldown_vouches_for_nobody_else():
    stranger = take(0, 0.2, **sees("cy", 0.6)) + take(0.2, 0.3, "live", score=0.99)
    member = take(0.8, 1.6, **sees("cy")) + take(1.6, 1.7, "live", score=0.99)
    photograph = take(1.8, 2.3, **sees("bo")) + take(2.3, 2.4, "live", score=0.1)
    assert accepts(SEARCH + LIVE, stranger + member + photograph) == [("cy", 1.6)]


def test_a_verdict_given_in_the_cooldown_is_not_replaced_by_the_next_persons():
    def photograph(start, stop):
        return take(start, start + 0.1, "live", score=0.1) + take(start + 0.1, stop, score=0.9)

    rows = photograph(0, 0.2) + photograph(0.8, 1.4) + take(1.4, 1.5, "live", score=0.99)
    assert accepts(FACE + LIVE, rows) == []


def test_a_photograph_that_outstays_the_cooldown_does_not_take_the_next_verdict():
    photograph = take(0, 0.1, "live", score=0.1) + take(0.1, 4.3, **sees("bo"))
    member = take(4.5, 4.6, "live", score=0.99) + take(4.6, 5.5, **sees("cy"))
    assert [name for name, _ in accepts(SEARCH + LIVE, photograph + member)] == ["cy"]


@pytest.mark.parametrize("after_last_frame", [0.03, 0.09])
def test_a_slow_verdict_on_a_member_does_not_vouch_for_the_photograph_behind(after_last_frame):
    member = take(0, 0.5, **sees("ann"))
    photograph = frames(0.8, 1.4, **sees("bo"))
    late = take(1, 1.1, "live", score=0.99, age=0.6 - after_last_frame)
    rows = sorted(member + photograph + late, key=lambda row: row["time"])
    assert accepts(SEARCH + LIVE, rows) == []


def test_the_end_of_a_members_slow_stream_is_no_verdict_on_the_photograph_behind():
    member = take(0, 0.5, **sees("ann")) + take(0.5, 1.1, "live", score=0.99, age=0.5)
    rows = sorted(member + frames(0.8, 1.4, **sees("bo")), key=lambda row: row["time"])
    assert [name for name, _ in accepts(SEARCH + LIVE, rows)] == ["ann"]


@pytest.mark.parametrize(("iris_score", "accepted"), [(0.1, []), (0.95, ["bo"])])
def test_a_members_slow_stream_costs_the_next_person_no_other_sensors_row(iris_score, accepted):
    toml = "[fusion]\nmin_experts = 1\n" if iris_score < 0.5 else ""
    toml += PATIENT + "seconds = 2\n" + FACE + "[experts.iris]\n" + LIVE
    rows = frames(0.1, 0.2, claim="ann", score=0.9) + frames(1, 1.3, claim="bo", score=0.7)
    rows += frames(1.1, 1.2, "live", score=0.95, age=1)
    rows += take(1.2, 1.3, "iris", claim="bo", score=iris_score, age=0.3)
    rows += frames(1.9, 2, "live", score=0.95, age=0.9)
    assert [name for name, _ in accepts(toml, rows)] == accepted


def captures(*timed, expert="live", age):
    return [{"expert": expert, "time": at + age, "age": age, "score": score} for at, score in timed]


@pytest.mark.parametrize("ends_on_its_own", [False, True])
def test_a_streams_last_row_is_no_verdict_even_if_it_alone_is_late(ends_on_its_own):
    stream = captures((0.12, 0.99), (0.42, 0.99), (0.84, 0.99), age=0.6)
    if ends_on_its_own:
        stream.append({"expert": "live", "time": 1.45})
    stream[-1]["end"] = True
    rows = take(0, 0.8, **sees("ann")) + frames(1.1, 1.7, **sees("bo")) + stream
    assert [name for name, _ in accepts(SEARCH + LIVE, rows)] == ["ann"]


@pytest.mark.parametrize(
    ("own", "accepted"), [([(0.97, 0.99)], True), ([(0.99, 0.2), (1.2, 0.8), (1.4, 0.3)], False)]
)
def test_liveness_from_just_before_a_first_frame_counts_after_a_slow_stream(own, accepted):
    rows = take(0.4, 0.6, **sees("ann")) + take(1, 1.5, **sees("bo"))
    rows += captures((0.45, 0.99), *own, age=1.1)
    assert ("bo" in dict(accepts(SEARCH + LIVE, rows))) == accepted


def test_a_verdict_is_the_same_whether_its_end_is_on_it_or_follows_it():
    rows = frames(1, 1.3, **sees("ann")) + frames(2, 2.3, **sees("bo"))
    for verdict in captures((1, 0.99), (1.9, 0.99), age=0.5):
        rows += [verdict, {"expert": "live", "time": verdict["time"], "age": 0.5, "end": True}]
    assert [name for name, _ in accepts(SEARCH + LIVE, rows)] == ["ann", "bo"]


@pytest.mark.parametrize("captured", [0.55, 0.7, 0.85])
def test_a_late_verdict_that_could_be_on_the_person_before_vouches_for_nobody(captured):
    rows = take(0, 0.5, **sees("ann")) + take(1, 2, **sees("bo"))
    rows += take(1.5, 1.6, "live", score=0.99, age=1.5 - captured)
    assert accepts(SEARCH + LIVE, rows) == []
    own = take(2.5, 2.6, "live", score=0.99, age=0.4)
    assert accepts(SEARCH + LIVE, rows + own) == [("bo", 2.5)]


def test_a_verdict_too_long_after_a_passer_by_is_on_the_next_person():
    rows = take(0, 0.5, **sees("ann")) + take(1.2, 2, **sees("bo"))
    rows += take(1.5, 1.6, "live", score=0.99, age=0.5)
    assert [name for name, _ in accepts(SEARCH + LIVE, rows)] == ["bo"]


@pytest.mark.parametrize("after_a_retry", [False, True])
def test_a_verdict_that_no_frames_follow_upsets_nobody_later(after_a_retry):
    def visit(start, stop, name, score=0.95, liveness=0.99):
        verdict = take(stop, stop + 0.1, "live", score=liveness)
        return frames(start, stop, **sees(name, score)) + verdict

    if after_a_retry:
        rows = visit(0, 1.1, "ann", score=0.6) + visit(2, 2.6, "ann")
    else:
        rows = take(2.6, 2.7, "live", score=0.99)
    rows += visit(7, 8.1, "bo") + visit(8.5, 9.6, "cy", liveness=0.1) + visit(13, 14, "di")
    assert [name for name, _ in accepts(SEARCH + LIVE, rows) if name != "ann"] == ["bo", "di"]


def test_a_stray_verdict_and_a_stranger_upset_nobody_later():
    rows = take(0, 0.1, "live", score=0.99) + frames(0.3, 1.1, **sees("cy", 0.6))
    rows += take(1.2, 1.3, "live", score=0.99)
    for place in range(4):
        start = 1.4 + 2 * place
        rows += frames(start, start + 1, **sees(f"p{place}"))
        rows += take(start + 1.1, start + 1.2, "live", score=0.99)
    assert [name for name, _ in accepts(SEARCH + LIVE, rows)] == ["p0", "p1", "p2", "p3"]
