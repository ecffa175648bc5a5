"""`replay` and `export`: in pieces, across clock steps, and on a terminal."""

import os
import pty
import tracemalloc
from contextlib import closing

import pytest

from commands import rows_from, run
from fusiond.columns.records import records
from fusiond.history import pieces
from fusiond.history.replay import reproduce
from fusiond.history.what_if import what_if
from fusiond.standalone.archive import FolderArchive
from serving import site_for

FACE = "[experts.face]\n"
HOSTILE = "\x1b]0;title\x07\x9b2J\u202eann"


def send(sensor, attempt, score=0.9, **fields):
    assert not sensor.tell({"expert": "face", "attempt": attempt, "score": score, **fields})


@pytest.mark.slow
@pytest.mark.parametrize("window", ["", '[window]\nkind = "sliding"\nhop_seconds = 1.0\n'])
def test_the_size_of_the_pieces_changes_nothing(window, monkeypatch):
    monkeypatch.setattr("fusiond.timeline.sequencer.DECISIONS_PER_MESSAGE", 3)
    with site_for(window + FACE) as site:
        sensor = site.connect()
        for number in range(12):
            send(sensor, [f"{number}/{n}" for n in range(number % 8 + 1)], number / 12)
            site.advance(0.7)
        site.advance(4)
        live = [(d["attempt"], d["reason"], d["reason"]) for d in site.decisions()]
        for at_once in (500, 2, 1):
            monkeypatch.setattr(pieces, "_RECORDS_AT_ONCE", at_once)
            for options in ([], ["-c", site.config_path]):
                rows = rows_from("replay", site.config.state_dir, *options)
                assert [(r["attempt"], r["reason"], r["was_reason"]) for r in rows] == live


@pytest.mark.slow
@pytest.mark.parametrize("another_policy", [False, True])
def test_memory_does_not_grow_with_the_history(another_policy, monkeypatch):
    monkeypatch.setattr(pieces, "_RECORDS_AT_ONCE", 10)

    def peak_after_more_visits(count):
        for number in range(count):
            send(sensor, f"{count}/{number}", end=True)
            site.advance(1)
        with closing(FolderArchive(site.config.state_dir, "")) as archive:
            tracemalloc.start()
            made = (
                what_if(archive, site.config.routes[0].policy)
                if another_policy
                else reproduce(archive)
            )
            assert sum(map(len, made.frames)) >= count
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak

    with site_for(FACE) as site:
        sensor = site.connect()
        short = peak_after_more_visits(30)
        assert peak_after_more_visits(200) < short + 200 * 1_000


def test_a_stored_decision_that_its_rows_do_not_give_is_reported():
    def flipped(page):
        page.reason = page.reason * 0 + 100
        return page

    with site_for(FACE) as site:
        send(site.connect(), "a", end=True)
        with closing(FolderArchive(site.config.state_dir, "")) as archive:
            archive.amend_pages([1], flipped)
        assert "1 from reject to accept" in run("replay", site.config.state_dir).stderr


def test_replay_of_an_export_equals_live_with_old_frames_and_clock_steps(tmp_path):
    policy = f'[window]\nseconds = 1.0\n{FACE}[experts.live]\nrole = "liveness"'
    with site_for(policy) as site:
        sensor = site.connect()
        for number, (age, step) in enumerate([(0, 0), (3.3, 0), (0, 900), (0.4, -5000), (0, 0)]):
            old = {"expert": "live", "attempt": str(number), "score": 0.9, "time": site.wall - age}
            assert not sensor.tell(old)
            site.wall += step
            site.advance(0.25)
            send(sensor, str(number), time=site.wall)
            site.advance(3)
        run("export", "-c", site.config_path, "-o", tmp_path / "rows.csv")
        live = [(d["attempt"], d["reason"]) for d in site.decisions()]
        assert len({reason for _, reason in live}) > 1
        rows = rows_from("replay", tmp_path / "rows.csv", "-c", site.config_path)
        assert [(row["attempt"], row["reason"]) for row in rows] == live


def test_export_and_replay_give_the_true_times_after_a_night_switched_off():
    with site_for(FACE) as site:
        times = []
        for boot in ("boot-2", "boot-3"):
            send(site.connect(), boot, end=True)
            times.append(site.wall)
            site.stop()
            site.wall += 40_000
            site.boot_id = boot
            site.start()
        exported = rows_from("export", "-c", site.config_path)
        replayed = rows_from("replay", site.config_path, "-c", site.config_path)
        for rows in (exported, replayed):
            assert [float(row["time"]) for row in rows] == pytest.approx(times, abs=0.01)
        assert [row["was"] for row in replayed] == ["accept", "accept"]


@pytest.mark.parametrize("command", ["export", "replay"])
def test_a_terminal_gets_control_characters_spelled_out_and_a_pipe_gets_them_whole(command):
    policy = '[fusion]\nclasses = ["\\u001b[2Jbo", "cy"]\n' + FACE
    with site_for(policy) as site:
        row = {"attempt": HOSTILE, "claim": HOSTILE, "posterior": [0.9, 0.1], "end": True}
        row["classes"] = ["\x1b[2Jbo", "cy"]
        assert not site.connect().tell({"expert": "face", **row})
        source = ["export", "-c"] if command == "export" else ["replay"]
        assert rows_from(*source, site.config_path)[0]["claim"] == HOSTILE
        ours, theirs = pty.openpty()
        run(*source, site.config_path, "-o", os.ttyname(theirs))
        os.write(theirs, b"the end")
        shown = b""
        while not shown.endswith(b"the end"):
            shown += os.read(ours, 65536)
        os.close(ours)
        os.close(theirs)
    assert shown.decode().replace("\r\n", "").isprintable()
    assert rb"\x1b]0;title\x07" in shown
    assert rb"\x1b[2Jbo" in shown


def test_pages_that_are_decoded_together_come_as_they_do_alone():
    def whole(group):
        return [(group.legend, repr(record)) for record in records(group)]

    with site_for(FACE + '[policies.lab]\nprefix = "lab/"\nexperts = {face = {}}\n') as site:
        sensor = site.connect()
        for number in range(12):
            attempts = [f"{'lab/' * (number % 2)}{number}/{n}" for n in range(number % 3 + 1)]
            captured = {"time": site.wall - 0.5} if number % 5 == 0 else {}
            send(sensor, attempts, number / 12, end=True, **captured)
            site.advance(1)
        with closing(FolderArchive(site.config.state_dir, "")) as archive:
            alone = list(pieces.placed_pages(archive))
            (together,) = pieces.page_pieces(archive)
        assert 2 <= len(together.groups) <= 4
        assert together.each(whole) == [row for _, page in alone for row in whole(page)]
        assert together.places.tolist() == [place for place, page in alone for _ in page.id]
        replayed = rows_from("replay", site.config.state_dir)
        assert [int(row["id"]) for row in replayed] == [d["id"] for d in site.decisions()]
