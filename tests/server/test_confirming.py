"""A peer's word that somebody was verified some other way."""

import json

import pytest

from commands import rows_from, run
from rig import free_ports
from serving import site_for

POLICIES = """
[lockout]
failures = 1
seconds = 600
[experts.face]
[policies.desks]
prefix = "desk/"
[policies.desks.window]
kind = "sliding"
seconds = 4
hop_seconds = 1
changes_only = {changes_only}
[policies.desks.fusion]
threshold = 0.8
stay_threshold = 0.4
[policies.desks.experts.face]
"""


class Desk:
    def __init__(self, site):
        self.site = site
        self._heard = 0

    def ask(self, message):
        return self.site.connect().ask(message)

    def confirm(self, attempt="desk/1", claim="ann", **fields):
        own = {"attempt": attempt, "claim": claim, "time": self.site.wall, "tag": 7}
        own["session"] = True
        return self.ask({"confirm": own | fields})

    def score(self, attempt, score, claim="ann", **fields):
        row = {"expert": "face", "attempt": attempt, "score": score, "claim": claim}
        assert not self.site.connect().tell(row | {"time": self.site.wall} | fields)

    def type(self, score, seconds=1, claim="ann"):
        for _ in range(seconds):
            self.site.advance(0.5)
            if score is not None:
                self.score("desk/1", score, claim)
            self.site.advance(0.5)
        return self.news()

    def log_in(self, score):
        self.score(f"login-{self._heard}", score, end=True)
        return self.news()

    def news(self):
        found = self.site.decisions()[self._heard :]
        self._heard += len(found)
        return [decision["reason"] for decision in found]


@pytest.fixture
def desk(request):
    with site_for(POLICIES.format(changes_only=getattr(request, "param", "false"))) as site:
        yield Desk(site)


changes_only = pytest.mark.parametrize("desk", ["true"], indirect=True)


def test_it_clears_a_lockout_for_good_and_accepts_no_login(desk):
    assert desk.log_in(0.1) + desk.log_in(0.9) == ["below_threshold", "locked_out"]
    reply = desk.confirm("any", "ANN", session=False)
    assert reply == {"confirmed": True, "tag": 7, "time": desk.site.wall}
    desk.site.restart()
    assert desk.log_in(0.9) == ["above_threshold"]


def test_a_session_starts_accepted_and_forgets_the_scores_before(desk):
    assert desk.type(0.0, 3) == ["below_threshold"] * 2
    desk.confirm()
    assert desk.news() == ["confirmed"]
    assert desk.type(None) == ["confirmed"]
    desk.site.restart()
    assert desk.type(0.5, 6) == ["confirmed"] + ["stayed_accepted"] * 5
    assert desk.type(0.0, 2)[-1] == "below_threshold"
    assert desk.type(0.5, 5)[-1] == "below_threshold"
    assert "none differs" in run("replay", desk.site.config_path).stderr
    exported = rows_from("export", "-c", desk.site.config_path, "--policy", "desks")
    assert "confirms" not in exported[0]


def test_it_starts_no_session_unasked(desk):
    assert desk.confirm(session=False)["confirmed"]
    assert desk.type(None, 2) == []


def test_it_does_not_last_without_scores(desk):
    desk.confirm()
    assert desk.type(None, 6) == ["confirmed"] * 5 + ["window_empty"]


def test_it_vouches_for_nobody_else(desk):
    desk.confirm()
    assert desk.type(0.5, claim="bo") == ["confirmed", "below_threshold"]


@changes_only
def test_a_reject_after_it_is_said_though_the_last_hop_was_one_too(desk):
    assert desk.type(0.0, 2) == ["below_threshold"]
    desk.confirm()
    assert desk.type(0.0, 2) == ["confirmed", "below_threshold"]


@changes_only
def test_a_lock_ends_the_session_at_once_and_no_confirmation_lifts_it(desk):
    desk.confirm()
    desk.ask({"lock": "ann"})
    assert desk.news() == ["confirmed", "locked"]
    assert desk.confirm()["error"] == "forbidden"
    assert desk.type(0.9, 2) == ["locked"]


def test_scores_start_no_session_during_a_lockout(desk):
    desk.log_in(0.1)
    assert desk.type(0.9, 3) == ["locked_out"] * 2
    desk.site.restart()
    assert desk.type(0.9, 2) == ["locked_out"] * 2
    desk.confirm()
    assert desk.type(0.9, 2)[-1] == "above_threshold"


@changes_only
def test_the_accept_is_said_once_the_lockout_is_over(desk):
    desk.log_in(0.1)
    assert set(desk.type(0.9, 3)) == {"locked_out"}
    desk.ask({"unlock": "ann"})
    assert desk.type(0.9, 3)[-1] == "above_threshold"


def test_a_guesser_elsewhere_does_not_end_a_session(desk):
    desk.type(0.9, 2)
    desk.site.advance(0.01)
    desk.log_in(0.1)
    assert set(desk.type(0.9, 12)) == {"above_threshold"}
    desk.site.restart()
    assert set(desk.type(0.9, 2)) == {"above_threshold"}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"time": 1.0}, "stale"),
        ({"time": float("nan")}, "stale"),
        ({"claim": " "}, "bad_value"),
        ({"claim": "Unknown"}, "bad_value"),
        ({"attempt": ""}, "bad_value"),
        ({"attempt": "login/desk/1"}, "bad_value"),
    ],
)
def test_a_bad_one_is_refused_under_its_tag(desk, fields, code):
    reply = desk.confirm(**fields)
    assert (reply["error"], reply["tag"]) == (code, 7)
    assert not desk.news()


def test_a_sensor_cannot_send_one_as_a_row(desk):
    row = {"expert": "face", "attempt": "desk/1", "claim": "ann", "confirms": True}
    assert desk.ask(row)["error"] == "unknown_field"


def test_a_key_needs_the_right_under_that_prefix():
    daemon = f'metrics = ""\nendpoint = "tcp://127.0.0.1:{free_ports(1)[0]}"'
    with site_for(POLICIES.format(changes_only="false"), daemon, start=False) as site:
        rights = {"sensor": ("--expert", "face", "--write", ""), "app": ("--confirm", "desk/a/")}
        for name, own in rights.items():
            run("keys", "add", name, "-c", site.config_path, "-o", site.folder / name, *own)
        site.start()

        def reply(name, attempt):
            connection = site.connect(json.loads((site.folder / name).read_text()))
            own = {"attempt": attempt, "claim": "ann", "time": site.wall, "session": True}
            return connection.ask({"confirm": own})

        assert reply("sensor", "desk/a/1")["error"] == "forbidden"
        assert reply("app", "desk/b/1")["error"] == "forbidden"
        assert reply("app", "desk/a/1")["confirmed"]
        assert [decision["reason"] for decision in site.decisions()] == ["confirmed"]
