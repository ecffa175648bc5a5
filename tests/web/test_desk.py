"""What the page lists, offers and stores, on the store of a real daemon."""

import random
from contextlib import closing, contextmanager
from datetime import date

import pytest

from commands import refusal, run
from fusiond.backends import open_archive
from fusiond.config import read_settings
from fusiond.history.labels import Labels
from fusiond.web import visits
from fusiond.web.desk import VISITS_ON_A_PAGE, Desk, GoneError
from fusiond.web.visits import Filter
from history.test_forget import send
from serving import site_for

NO_LOCKOUT = "[lockout]\nenabled = false\n"
FACE = NO_LOCKOUT + "[experts.face]\n"
SEARCH = FACE + 'input = "similarity"\nthreshold = 0.8\n[fusion]\ntask = "search"\n'
ANN = {"candidates": {"Ann": 0.9, "bo": 0.3}, "gallery": 2}
BO = {"candidates": {"bo": 0.9, "Ann": 0.2}, "gallery": 2}
STRANGER = {"candidates": {"Ann": 0.4, "bo": 0.3}, "gallery": 2}


@contextmanager
def desk_for(policy, snapshots=None):
    with (
        site_for(policy) as site,
        closing(Desk(read_settings(site.config_path), snapshots)) as desk,
    ):
        yield site, desk


def come(site, *people, door="front"):
    sensor = site.connect()
    for fields in people:
        send(sensor, "face", door, end=True, **fields)
        site.advance(30)


def linger(site, fields, seconds):
    sensor = site.connect()
    for _ in range(2 * seconds):
        send(sensor, "face", "front", **fields)
        site.advance(0.5)
    site.advance(30)


def cards(desk, before=None, **wanted):
    return desk.listing(Filter(**wanted), before).cards


def who(desk, **wanted):
    return [card.who for card in cards(desk, **wanted)]


def stored(site):
    with open_archive(site.config_path) as archive:
        return [(own.truth, own.subject) for own in Labels(archive).by_decision.values()]


def test_filters():
    with desk_for(SEARCH) as (site, desk):
        come(site, ANN, STRANGER)
        site.advance(86_400)
        assert who(desk) == [None, "Ann"]
        come(site, BO, door="back/7")
        site.stop()
        assert who(desk) == ["bo", None, "Ann"]
        assert who(desk, door="back") == who(desk, day=date.fromtimestamp(site.wall)) == ["bo"]
        assert who(desk, outcome="reject") == [None]
        assert who(desk, person="ANN") == ["Ann"]
        desk.label(cards(desk)[1].visit.id, "genuine", "Ann")
        assert who(desk, person="ann") == ["Ann", "Ann"]
        assert who(desk, unlabelled=True, door="front") == ["Ann"]


def test_somebody_who_lingers_is_one_visit_and_one_answer_labels_all_of_it():
    with desk_for("[window]\nseconds = 1\ncooldown_seconds = 0\n" + SEARCH) as (site, desk):
        linger(site, STRANGER, 20)
        decided = len(site.decisions())
        site.stop()
        (card,) = cards(desk)
        desk.label(card.visit.id, "impostor", None)
        assert decided > 16
        assert stored(site) == [("impostor", None)] * decided
        (plot,) = desk.detail(card.visit.id).plots
        assert plot.seconds > 15


def test_every_answer_that_is_offered_is_stored_and_shown():
    claimed = {"score": 0.9, "claim": "Ann"}
    classes = NO_LOCKOUT + '[fusion]\nclasses = ["Ann", "bo"]\n[experts.face]\n'
    for policy, people in [
        (SEARCH, [ANN, BO, STRANGER, STRANGER | {"claim": "bo"}]),
        (FACE, [claimed, claimed | {"score": 0.1}, {"score": 0.9}]),
        (classes, [{"posterior": [0.9, 0.1], "classes": ["Ann", "bo"]}]),
    ]:
        with desk_for(policy) as (site, desk):
            come(site, *people)
            site.stop()
            assert len(cards(desk)) == len(people)
            for card in cards(desk):
                (agreed,) = [answer for answer in card.answers if "y" in answer.keys]
                for answer in card.answers:
                    desk.label(card.visit.id, answer.truth, answer.subject)
                    shown = desk.detail(card.visit.id)
                    assert [a for a in card.answers if shown.card.is_given(a)] == [answer]
                    assert shown.plots[0].dots
                    if answer.truth != "attack" and answer.truth != agreed.truth:
                        assert shown.card.mistake
                    if answer == agreed:
                        assert not shown.card.mistake


def test_another_name_on_a_claim_makes_an_impostor():
    with desk_for(FACE) as (site, desk):
        come(site, {"score": 0.9, "claim": "ann"})
        site.stop()
        desk.label(cards(desk)[0].visit.id, "genuine", "bo")
        assert stored(site) == [("impostor", "bo")]


def test_a_plot_has_the_persons_scores_and_the_threshold():
    policy = SEARCH.replace("similarity", "distance").replace("0.8", "0.35")
    with desk_for(policy) as (site, desk):
        come(site, {"candidates": {"Ann": 0.1, "bo": 0.5, "cy": 0.9}, "gallery": 3})
        (plot,) = desk.detail(cards(desk)[0].visit.id).plots
        own, rival = plot.dots
        assert (own.score.name, own.score.value) == ("Ann", pytest.approx(0.1))
        assert (rival.score.name, rival.score.kind) == ("bo", "rival")
        assert (plot.line, plot.lower_is_better) == (0.35, True)
        assert rival.y < plot.line_y < own.y


def test_the_forgotten_and_the_pruned_leave_the_page_with_their_pictures(tmp_path):
    with desk_for(SEARCH, tmp_path) as (site, desk):
        come(site, BO, ANN)
        site.stop()
        ann, bo = (card.visit.id for card in cards(desk))
        (tmp_path / f"{ann}.jpg").write_bytes(b"picture")
        desk.label(bo, "genuine", "Ann")
        assert [card.has_picture for card in cards(desk)] == [True, False]
        assert desk.picture(ann) == b"picture"
        run("forget", "Ann", "-c", site.config_path)
        assert "Ann" not in repr(desk.listing(Filter(), None))
        with pytest.raises(GoneError):
            desk.picture(ann)
        site.start()
        site.advance(100 * 86_400)
        listing = desk.listing(Filter(), None)
        assert (listing.stored, listing.people, listing.doors) == (0, [], [])


def test_pages_hold_each_of_the_newest_visits_once(monkeypatch):
    monkeypatch.setattr(visits, "_MOST_VISITS", VISITS_ON_A_PAGE + 2)
    with desk_for(FACE) as (site, desk):
        names = [f"p{number}" for number in range(VISITS_ON_A_PAGE + 5)]
        come(site, *({"score": 0.9, "claim": name} for name in names))
        first = desk.listing(Filter(), None)
        second = desk.listing(Filter(), first.cards[-1].visit.id)
        assert (first.has_older, second.has_older) == (True, False)
        assert [card.who for card in first.cards + second.cards] == names[:2:-1]


def test_what_train_lacks_falls_with_each_label(monkeypatch):
    def lacking():
        return [need.lacking for need in desk.listing(Filter(), None).needs["default"].counts]

    with desk_for(SEARCH) as (site, desk):
        monkeypatch.setattr("time.time", lambda: site.wall)
        come(site, ANN, ANN)
        site.stop()
        assert lacking() == [30, 5]
        for card, spelling in zip(cards(desk), ["Ann", "ann"], strict=True):
            desk.label(card.visit.id, "genuine", spelling)
        assert lacking() == [28, 4]
        site.wall += 31 * 86_400
        assert lacking() == [30, 5]


@pytest.mark.slow
def test_train_refuses_while_one_label_is_lacking_and_works_with_it(tmp_path, monkeypatch):
    draw = random.Random(0)
    truths = ["genuine"] * 8 + ["impostor"] * 60
    scores = [draw.gauss(0.8 if truth == "genuine" else 0.2, 0.04) for truth in truths]
    with desk_for(FACE) as (site, desk):
        monkeypatch.setattr("time.time", lambda: site.wall)
        come(site, *({"score": score, "claim": f"p{n}"} for n, score in enumerate(scores)))
        site.stop()
        train = ("train", site.config_path, "--far", "0.05", "-o", tmp_path / "model.json")
        for id_, truth in enumerate(truths[:-1], 1):
            desk.label(id_, truth, None)
        counts = desk.listing(Filter(), None).needs["default"].counts
        assert [need.lacking for need in counts] == [0, 1]
        assert "has 59" in refusal(*train)
        desk.label(len(truths), "impostor", None)
        run(*train)
