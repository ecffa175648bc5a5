"""A quick run of the door simulation, and proof that it notices when a safeguard is taken away."""

from dataclasses import replace

import pytest

from door_simulation import (
    CONTROLLERS,
    NeedlessRefusal,
    WrongOpening,
    asking,
    asking_after_a_missed_visitor,
    queueing,
    simulate,
)
from fusiond.engine.engine import Engine
from fusiond.engine.windows import Present
from fusiond.server.reading.read_replies import ReadReply
from fusiond.server.reading.readers import Readers
from fusiond.server.reading.tickets import Tickets
from fusiond_client import in_process
from fusiond_client.cursor_file import CursorFile
from fusiond_client.feed import Feed


def seeds_of(controller, count):
    return range(CONTROLLERS.index(controller), count * len(CONTROLLERS), len(CONTROLLERS))


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("controller", CONTROLLERS, ids=lambda controller: controller.__name__)
def test_the_door_opens_for_each_member_who_is_there_and_nobody_else(controller, count):
    assert sum(map(simulate, seeds_of(controller, count))) > 0


def hand_out_again(monkeypatch):
    take = Tickets.take

    def take_under_one_ticket(self, attempt, asker):
        return take(self, attempt, replace(asker, ticket="any"))

    monkeypatch.setattr(Tickets, "take", take_under_one_ticket)


def ignore_later_rows(monkeypatch):
    monkeypatch.setattr(Engine, "present", lambda _, attempts: Present.unknown(len(attempts)))


def ignore_frames_in_flight(monkeypatch):
    monkeypatch.setattr("fusiond_client.visit.undelivered", lambda _: [])


def overlook_refused_frames(monkeypatch):
    monkeypatch.setattr(in_process, "note_refused", lambda *_: None)


def compare_since_with_the_decision(monkeypatch):
    take = Readers._take_visit

    def take_visit(self, reading, found):
        return take(self, reading, found) and {"visit_seconds": found.fields()["ages"][0]}

    monkeypatch.setattr(Readers, "_take_visit", take_visit)


def expire_by_the_wall_clock(monkeypatch):
    add = ReadReply.add

    def add_by_wall(self, page, rows):
        add(self, page, rows)
        left = page.decisions.expires[list(rows)] - self._clock.wall()
        self._seconds_left[-len(rows) :] = left.tolist()

    monkeypatch.setattr(ReadReply, "add", add_by_wall)


def save_the_cursor_afterwards(monkeypatch):
    monkeypatch.setattr(CursorFile, "spend", lambda *_: None)


def trust_accepts_from_before_the_reader(monkeypatch):
    make = Feed.__init__
    monkeypatch.setattr(Feed, "__init__", lambda *given, spent, **_: make(*given, spent=spent))


def keep_quiet_about_trouble(monkeypatch):
    monkeypatch.setattr(Readers, "_trouble", lambda _: None)


# Each with a seed that shows it. Should timing spoil that one, more of its controller follow.
UNDONE = {
    hand_out_again: 1,
    overlook_refused_frames: 401,
    compare_since_with_the_decision: 175,
    expire_by_the_wall_clock: 182,
    save_the_cursor_afterwards: 2,
    trust_accepts_from_before_the_reader: 47,
    keep_quiet_about_trouble: 53,
}


@pytest.mark.slow
@pytest.mark.parametrize("undo", UNDONE, ids=lambda undo: undo.__name__)
def test_it_fails_without_each_safeguard(undo, monkeypatch):
    undo(monkeypatch)
    with pytest.raises(WrongOpening):
        for seed in range(UNDONE[undo], 1_000, len(CONTROLLERS)):
            simulate(seed)


@pytest.mark.parametrize("undo", [ignore_later_rows, ignore_frames_in_flight])
def test_a_missed_accept_would_go_to_the_next_visitor_without_each_safeguard(undo, monkeypatch):
    simulate(1, asking_after_a_missed_visitor)
    undo(monkeypatch)
    with pytest.raises(WrongOpening):
        simulate(1, asking_after_a_missed_visitor)


@pytest.mark.slow
def test_it_notices_members_who_are_kept_waiting(monkeypatch):
    monkeypatch.setattr("fusiond.fusion.judge.has_margin", lambda *_: False)
    with pytest.raises(NeedlessRefusal):
        for seed in range(0, 60, 3):
            simulate(seed, queueing)


def test_a_strangers_lists_just_after_a_restart_do_not_get_the_accept_from_before():
    simulate(45, asking)
