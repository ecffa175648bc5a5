"""Keys over TCP, and the limits that keep one key from starving the rest."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import zmq
from click.testing import CliRunner

from fusiond.cli import main
from fusiond.errors import InputError
from rig import free_ports
from serving import TWO_EXPERTS, site_for

SENSOR = ["--expert", "face", "--expert", "voice", "--write", "door-1/"]


def keys(site, *arguments):
    command = ["keys", *arguments, "-c", str(site.config_path)]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(CliRunner().invoke, main, command)
        # The command tells the daemon, and would wait seconds for one that stands still.
        while site.daemon and not running.done():
            site.daemon.run_round(0.001)
    result = running.result()
    assert result.exit_code == 0, result.output
    if site.daemon:
        site.daemon.chores()
    return result.output


def add_key(site, name, *scope):
    path = site.folder / f"{name}.key"
    path.unlink(missing_ok=True)
    keys(site, "add", name, *scope, "-o", str(path))
    return json.loads(path.read_text())


@contextmanager
def keyed_site(policy=TWO_EXPERTS):
    (port,) = free_ports(1)
    with site_for(policy, f'metrics = ""\nendpoint = "tcp://127.0.0.1:{port}"', False) as site:
        with pytest.raises(InputError, match="fusiond keys add"):
            site.start()
        credentials = add_key(site, "door-1", *SENSOR)
        site.start()
        yield site, credentials


def observation(site, **changes):
    return {"expert": "face", "attempt": "door-1/a", "score": 0.9, "time": site.wall} | changes


def codes(replies):
    return [reply.get("error", "ack") for reply in replies]


def test_secrets_are_private():
    with keyed_site() as (site, credentials):
        state = site.config.state_dir
        paths = [
            site.folder / "door-1.key",
            state / "keys.json",
            state / "fusiond.db",
            state / "sock",
        ]
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
        assert stat.S_IMODE(state.stat().st_mode) == 0o700
        assert credentials["secret_key"] not in (state / "keys.json").read_text()
        assert "door-1/*" in keys(site, "list")


def test_a_wrong_key_or_none_gets_nothing_in():
    with keyed_site() as (site, credentials):
        public, secret = (key.decode() for key in zmq.curve_keypair())
        stranger = site.connect(credentials | {"public_key": public, "secret_key": secret})
        plain = site.context.socket(zmq.DEALER)
        plain.connect(credentials["endpoints"][0])
        plain.send(b"\x80")
        stranger.send(observation(site), {"ping": 1})
        assert stranger.receive(0.5) is None
        assert not plain.poll(0)
        site.advance(3)
        assert site.decisions() == []


def test_a_key_does_only_what_it_was_given():
    with keyed_site() as (site, _):
        camera = site.connect(add_key(site, "camera", "--expert", "face", "--write", "door-1/"))
        door = site.connect(add_key(site, "lock", "--read", "door-1/", "--read", "lift/"))
        forbidden = [
            (camera, observation(site, expert="voice")),
            (camera, observation(site, attempt="door-2/a")),
            (camera, {"ping": 1, "expert": "voice"}),
            (camera, {"read": {"after": 0}}),
            (camera, {"status": True}),
            (camera, {"forget": "ann"}),
            (door, observation(site)),
            (door, {"read": {"prefix": "door-"}}),
            (door, {"read": {"attempt": "door-2/a"}}),
        ]
        assert {peer.ask(message)["error"] for peer, message in forbidden} == {"forbidden"}
        assert camera.ask(observation(site, time=None))["error"] == "missing_field"
        mixed = observation(site, attempt=["door-2/b", "door-1/b"], sender="s", seq=1)
        refusal, ack = camera.tell(mixed)
        assert (refusal["rows"], ack) == ([0], {"ack": 1})
        site.connect().tell(observation(site, attempt="door-2/c"))
        site.advance(3)
        assert [d["attempt"] for d in site.decisions()] == ["door-1/b", "door-2/c"]
        assert [d["attempt"] for d in door.ask({"read": {"after": 0}})["decisions"]] == ["door-1/b"]


def test_sender_ids_are_scoped_to_their_key():
    with keyed_site() as (site, credentials):
        for key in (credentials, add_key(site, "other", *SENSOR)):
            assert site.connect(key).tell(observation(site, sender="s", seq=1)) == [{"ack": 1}]
        site.advance(3)
        assert site.decisions()[0]["experts"]["face"]["count"] == 2


@pytest.mark.parametrize("running", [True, False])
def test_removing_a_key_shuts_it_out_and_voids_what_it_fed(running):
    with keyed_site() as (site, credentials):
        stolen = site.connect(add_key(site, "stolen", *SENSOR, "--read", ""))
        honest = site.connect(credentials)
        honest.tell(observation(site, attempt=["door-1/a", "door-1/b"]))
        honest.tell(observation(site, expert="voice", attempt="door-1/b"))
        stolen.tell(observation(site, expert="voice"), {"read": {"wait_seconds": 30}})
        if running:
            keys(site, "remove", "stolen")
            assert stolen.receive()["error"] == "forbidden"
            assert stolen.ask(observation(site, attempt="door-1/c"))["error"] == "forbidden"
            site.advance(0)
        else:
            site.stop()
            keys(site, "remove", "stolen")
        site.restart()
        site.advance(3)
        found = {d["attempt"]: d["reason"] for d in site.decisions()}
        assert found == {"door-1/a": "key_removed", "door-1/b": "above_threshold"}


def test_an_unreadable_key_file_admits_nobody():
    with keyed_site() as (site, credentials):
        sensor = site.connect(credentials)
        assert not sensor.tell(observation(site))
        (site.config.state_dir / "keys.json").write_text("{")
        site.daemon.chores()
        assert sensor.ask(observation(site))["error"] == "forbidden"


@pytest.mark.parametrize(
    ("limit", "attempts"),
    [
        ("open_windows_per_key = 100", [f"door-1/{n}" for n in range(100)]),
        ("open_megabytes_per_key = 1", [f"door-1/{n % 10}" for n in range(10_000)]),
    ],
    ids=["windows", "bytes"],
)
def test_a_key_at_its_limit_is_pushed_back_and_others_are_not(limit, attempts):
    with keyed_site(f"[limits]\n{limit}\n{TWO_EXPERTS}") as (site, credentials):
        noisy, quiet = site.connect(credentials), site.connect(add_key(site, "quiet", *SENSOR))
        for seq in range(1, 20):
            site.advance(0.1)
            (reply,) = noisy.tell(observation(site, attempt=attempts, sender="s", seq=seq))
            if "error" in reply:
                break
        assert limit.split()[0] in reply["message"]
        assert quiet.tell(observation(site, attempt="door-1/q", sender="s", seq=1)) == [{"ack": 1}]
        site.advance(12)
        assert noisy.tell(observation(site, sender="s", seq=seq)) == [{"ack": seq}]


def test_a_key_over_its_rate_is_pushed_back_and_others_are_not():
    with keyed_site(f"[limits]\nmegabytes_per_second_per_key = 0.01\n{TWO_EXPERTS}") as (site, key):
        noisy, heavy = site.connect(key), observation(site, attempt=["door-1/" + "x" * 90] * 10_000)
        replies = [noisy.ask(heavy | {"sender": "s", "seq": seq}) for seq in range(1, 7)]
        assert codes(replies) == ["ack"] * 5 + ["busy"]
        assert not site.connect(add_key(site, "quiet", *SENSOR)).tell(observation(site))


def test_senders_and_waiting_reads_are_bounded():
    limits = "[limits]\nsenders_per_key = 2\nwaiting_reads_per_key = 2\n"
    with site_for(limits + TWO_EXPERTS) as site:

        def new_sender(name):
            return codes(site.connect().tell(observation(site, sender=name, seq=1)))

        assert [new_sender(name) for name in "abc"] == [["ack"], ["ack"], ["busy"]]
        site.advance(11)
        assert new_sender("c") == ["ack"]
        readers = [site.connect() for _ in range(3)]
        replies = [codes(reader.tell({"read": {"wait_seconds": 30}})) for reader in readers]
        assert replies == [[], [], ["busy"]]


def test_a_window_that_overflowed_cannot_accept():
    with site_for("[window]\nmax_observations = 10\n[experts.face]") as site:
        site.connect().tell(observation(site, score=[0.9] * 11), observation(site, end=True))
        site.advance(3)
        assert [decision["reason"] for decision in site.decisions()] == ["overflow"]
