"""One report for each stranger, and none for a member."""

import json
import time
from types import SimpleNamespace

import pytest

from bridges.around import Receiver, bridge
from commands import run
from fusiond.bridges import strangers as module
from fusiond.bridges.strangers import Strangers
from fusiond_client.testing import ThrowawayDaemon

UNKNOWN = "unknown_person"
ACCEPT = "above_threshold"


def decision(second, reason, visit=1, attempt="front", claim=None):
    decided = "accept" if reason == ACCEPT else "reject"
    return SimpleNamespace(
        time=second, reason=reason, decided=decided, visit=visit, attempt=attempt, claim=claim
    )


def reported(*decisions, live):
    """Their times. Unless it is `live`, they are read as a backlog."""
    now = 0.0
    strangers = Strangers(4, lambda: now)
    reports = []
    for each in decisions:
        if live:
            now = each.time
            reports += strangers.when_caught_up()
        reports += strangers.add(each)
    now += 4
    return [report.time for report in reports + strangers.when_caught_up()]


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize(
    ("decisions", "expected"),
    [
        ([(3, UNKNOWN), (6, UNKNOWN), (9, UNKNOWN), (12, UNKNOWN)], [3]),
        ([(3, UNKNOWN), (8, "locked_out"), (11, "locked_out")], [3, 8]),
        ([(3, UNKNOWN), (6, UNKNOWN), (6.5, ACCEPT), (9, UNKNOWN)], [6.5]),
        ([(3, UNKNOWN), (4, "same_visit")], [4]),
        ([(3, UNKNOWN), (4, "two_visits")], [4]),
        ([(3, UNKNOWN), (8, ACCEPT)], [3, 8]),
        ([(3, UNKNOWN), (4, ACCEPT, 2), (5, UNKNOWN, 3), (6, UNKNOWN, 4)], [3, 4, 5, 6]),
        ([(3, UNKNOWN), (4, ACCEPT, 1, "back")], [4, 3]),
        ([(3, "locked_out", 1, "front", "ann"), (4, "locked_out", 1, "front", "ann")], [3, 4]),
        ([(1, ACCEPT, None), (2, UNKNOWN, None), (3, ACCEPT, None)], [1, 2, 3]),
    ],
)
def test_what_is_reported(decisions, expected, live):
    assert reported(*(decision(*fields) for fields in decisions), live=live) == expected


def test_a_report_is_not_lost_when_its_visit_is_forgotten(monkeypatch):
    monkeypatch.setattr(module, "MAX_REMEMBERED_VISITS", 2)
    crowd = [decision(n / 10, UNKNOWN, attempt=str(n)) for n in range(5)]
    assert reported(*crowd, live=True) == [each.time for each in crowd]


SEARCH = """
[window]
seconds = 0.5
[fusion]
task = "search"
[experts.face]
input = "similarity"
threshold = 0.8
"""


@pytest.mark.slow
def test_through_a_daemon_a_killed_webhook_and_watch():
    with ThrowawayDaemon(SEARCH) as daemon, daemon.expert("face") as face, Receiver() as receiver:
        secret = daemon.folder / "secret"
        secret.write_text("s" * 32)
        with bridge(daemon, "webhook", receiver.url, "--secret-file", secret) as process:
            process.said("the daemon answers")
            for frame in range(20):
                face.publish("stranger", candidates={"ann": 0.3}, gallery=5)
                face.publish("late", candidates={"bo": 0.3 if frame < 10 else 0.95}, gallery=5)
                time.sleep(0.1)
            receiver.attempts_up_to("late")
            process.kill()
            process.start()
            receiver.attempts_up_to("stranger")
        with daemon.reader(cursor="oldest") as reader:
            windows = [d.attempt for d in reader.read(30) if d.reason == UNKNOWN]
        lines = run("watch", "-c", daemon.config, "--all", "-n", 1).stdout
    assert windows.count("stranger") > 1
    assert "late" in windows
    posted = [json.loads(body) for _, _, body in receiver.requests]
    assert [each["attempt"] for each in posted if each["reason"] == UNKNOWN] == ["stranger"]
    assert "accept" in lines
