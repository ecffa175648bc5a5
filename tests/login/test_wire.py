"""The `verify` message, against a daemon that the test runs by hand."""

import json
from itertools import count
from unittest.mock import patch

import pytest

from fusiond.errors import StoreError
from fusiond.keys import add_key
from rig import free_ports
from serving import TWO_EXPERTS, site_for

GOOD = {"face": 0.9, "voice": 0.8}
POOR = {"face": 0.1, "voice": 0.2}


def login(attempt, scores=GOOD, claim="ann", **more):
    return {"attempt": attempt, "claim": claim, "scores": scores} | more


class Backend:
    def __init__(self, site, credentials=None, sender="s"):
        self.site = site
        self.connection = site.connect(credentials)
        self.sender = sender
        self.seqs = count(1)

    def tell(self, *logins, seq=None, time=None):
        """By attempt, each decision's reason or each error's code."""
        seq = seq or next(self.seqs)
        message = {"verify": logins, "sender": self.sender, "seq": seq}
        self.replies = self.connection.tell(message | {"time": time or self.site.wall})
        answers = {}
        for reply in self.replies:
            answers |= {d["attempt"]: d["reason"] for d in reply.get("decisions", ())}
            if "error" in reply:
                answers[reply.get("attempt")] = reply["error"]
        return answers


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        ({"face": 0.9, "voice": 1.5}, "bad_value"),
        ({"face": [0.9, float("nan")]}, "bad_value"),
        ({"face": 0.9, "voise": 0.9}, "unknown_expert"),
        ({"face": 0.9, "voice": {"score": 0.9, "quality": -1}}, "bad_value"),
        ({}, "missing_field"),
        ({"face": [], "voice": {}}, "missing_field"),
    ],
)
def test_a_bad_login_stores_nothing_and_costs_its_neighbours_nothing(bad, code):
    with site_for() as site:
        backend = Backend(site)
        answers = backend.tell(login("a"), login("b", bad), login("c", POOR))
        assert answers == {"a": "above_threshold", "b": code, "c": "below_threshold"}
        site.advance(10)
        assert [decision["attempt"] for decision in site.decisions()] == ["a", "c"]
        assert backend.tell(login("b")) == {"b": "above_threshold"}


def test_experts_with_no_score_are_not_waited_for():
    policy = TWO_EXPERTS + 'required = true\nversion = "7"\n[experts."finger@2"]\n'
    with site_for(policy) as site:
        assert Backend(site).tell(login("a", {"face": 0.9})) == {"a": "required_missing"}


def test_every_frame_counts_and_liveness_is_heard_before_an_early_look():
    policy = '[window]\nearly = true\n[experts.face]\n[experts.live]\nrole = "liveness"\n'
    with site_for(policy) as site:
        answers = Backend(site).tell(
            login("a", {"face": [0.99] * 20, "live": [0.99] * 20 + [0.0] * 60})
        )
        assert answers == {"a": "liveness_failed"}


def test_a_message_sent_again_is_answered_again_and_judged_once_even_after_a_restart():
    with site_for("[window]\ncooldown_seconds = 0\n" + TWO_EXPERTS) as site:
        logins = login("a", POOR, unique=True), login("b", claim="bo")
        sent = site.wall - 0.001
        answers = Backend(site).tell(*logins, time=sent)
        site.restart(downtime=2)
        assert Backend(site).tell(*logins, time=sent) == answers
        site.advance(100)
        assert Backend(site).tell(*logins, time=sent) == {}
        assert len(site.decisions()) == 2


def test_an_attempt_serves_one_login():
    with site_for() as site:
        one = Backend(site)
        other = Backend(site, sender="t")
        assert one.tell(login("a")) == {"a": "above_threshold"}
        site.advance(4)
        assert other.tell(login("a", dict(reversed(GOOD.items())))) == {"a": "above_threshold"}
        assert other.tell(login("a", POOR)) == {"a": "attempt_used"}
        assert other.tell(login("a", claim="bo")) == {"a": "attempt_used"}
        # As if that refusal had been lost.
        assert other.tell(login("a", POOR), seq=2) == {"a": "attempt_used"}
        site.restart()
        assert Backend(site, sender="t").tell(login("a", POOR), seq=2) == {"a": "attempt_used"}
        one = Backend(site, sender="u")
        one.tell(login("b"), login("b", POOR))
        assert [r["error"] for r in one.replies if "error" in r] == ["attempt_used"]
        assert [d["observations"] for d in site.decisions()] == [2, 2]


@pytest.mark.parametrize(("before", "downtime"), [(0, 30), (20, 2), (50, 5)])
def test_a_restart_does_not_shorten_the_minute_in_which_no_retry_is_judged(before, downtime):
    with site_for() as site:
        Backend(site).tell(login("a", POOR), login("b", claim="bo", unique=True))
        site.advance(before)
        Backend(site, sender="t").tell(login("c", claim="cy"))
        site.restart(downtime=downtime)
        backend = Backend(site, sender="u")
        answers = backend.tell(login("a", POOR), login("b", claim="bo", unique=True))
        assert answers == {"a": "attempt_used", "b": "above_threshold"}
        assert len(site.decisions()) == 3
        site.advance(61)
        assert backend.tell(login("a")) == {"a": "above_threshold"}


def test_failures_count_for_lockout():
    with site_for(TWO_EXPERTS + "[lockout]\nfailures = 2\n") as site:
        backend = Backend(site)
        backend.tell(login("a", POOR), login("b", POOR))
        assert backend.tell(login("c")) == {"c": "locked_out"}


def test_a_failed_commit_answers_nothing_and_the_resend_is_judged():
    with site_for() as site:
        backend = Backend(site)
        with patch.object(site.daemon._backend._store, "append", side_effect=StoreError("full")):
            assert backend.tell(login("a")) == {None: "unavailable"}
        site.advance(1)
        assert backend.tell(login("a"), seq=1) == {"a": "above_threshold"}


def test_a_mistake_in_the_message_uses_up_its_seq():
    with site_for() as site:
        backend = Backend(site)
        assert backend.tell(login("a", {"face": "high"})) == {None: "wrong_type"}
        assert backend.tell(login("a", {"face": [0.9] * 1001})) == {None: "too_large"}
        assert backend.tell(login("a")) == {"a": "above_threshold"}


def test_a_key_keeps_to_its_prefixes_and_excuses_only_its_own_experts():
    endpoint = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with site_for(daemon=f'metrics = ""\nendpoint = ["{endpoint}"]', start=False) as site:
        path = site.folder / "web.key"
        scope = {"experts": ("face",), "write": ("in/", "write/"), "read": ("in/", "read/")}
        add_key(site.config.state_dir, "web", path, endpoints=(endpoint,), **scope)
        site.start()
        backend = Backend(site, json.loads(path.read_text()))
        face = {"face": 0.9}
        logins = login("write/a", face), login("read/a", face), login("in/a"), login("in/b", face)
        assert backend.tell(*logins) == dict.fromkeys(["write/a", "read/a", "in/a"], "forbidden")
        site.advance(4)
        assert [d["attempt"] for d in backend.connection.receive()["decisions"]] == ["in/b"]
