import asyncio
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import psutil
import pytest

from commands import needs, run
from fusiond_client import (
    AsyncReader,
    AsyncVerifier,
    FusiondError,
    InvalidValueError,
    RefusedError,
    UnreachableError,
    Verifier,
)
from fusiond_client.testing import ThrowawayDaemon
from rig import Nats, free_ports

POLICY = """
[experts.face]
[experts.voice]
[policies.vault]
prefix = "vault/"
[policies.vault.experts.face]
min_quality = 0.5
"""
GOOD = {"face": 0.9, "voice": 0.8}
POOR = {"face": 0.1, "voice": 0.2}


@pytest.fixture(scope="module")
def daemon():
    with ThrowawayDaemon(POLICY) as running:
        yield running


def scores_of(number):
    return (GOOD, POOR, {"face": 0.9, "voice": 7.0})[number % 3]


def check(number, answer):
    if number % 3 == 2:
        assert answer.code == "bad_value"
    else:
        assert (answer.claim, answer.accepted) == (f"u{number}", number % 3 == 0)


def test_threads_share_a_verifier_and_each_gets_its_own_answer(daemon):
    def log_in(number):
        try:
            return verifier.verify(f"u{number}", scores_of(number))
        except RefusedError as error:
            return error

    with Verifier(daemon.endpoint) as verifier, ThreadPoolExecutor(20) as threads:
        for number, answer in enumerate(threads.map(log_in, range(300))):
            check(number, answer)


def test_tasks_share_one_connection_and_cancelling_some_harms_no_other(daemon):
    async def main():
        async with AsyncVerifier(daemon.endpoint) as verifier, AsyncReader(daemon.endpoint) as r:
            await verifier.verify("ann", GOOD)
            files = psutil.Process().num_fds()
            calls = [verifier.verify(f"u{n}", scores_of(n), attempt=n) for n in range(300)]
            doomed = [verifier.verify("ann", GOOD), r.wait_for("never")]
            waits = [r.wait_for(n) for n in range(0, 300, 3)]
            tasks = list(map(asyncio.create_task, doomed + waits + calls))
            await asyncio.sleep(0)
            for task in tasks[:2]:
                task.cancel()
            assert psutil.Process().num_fds() < files + 10
            answers = await asyncio.gather(*tasks[2:], return_exceptions=True)
            with pytest.raises(TypeError, match="await"):
                bool(verifier.verify("ann", POOR))
        assert [d.claim for d in answers[:100]] == [f"u{n}" for n in range(0, 300, 3)]
        for number, answer in enumerate(answers[100:]):
            check(number, answer)

    asyncio.run(main())


def test_a_prefix_picks_the_policy_and_values_may_be_frames_or_opinions(daemon):
    with Verifier(daemon.endpoint, prefix="vault/") as verifier:
        frames = [{"score": np.float32(0.9), "quality": 1}, {"score": 0.1, "quality": 0.1}]
        decision = verifier.verify(7, {"face": frames}, attempt="x")
        assert (decision.attempt, decision.policy_name, decision.claim) == ("vault/x", "vault", "7")
        assert decision.accepted
        assert decision.experts["face"][:2] == (1, 1)
        assert verifier.verify(7, {"face": frames}, attempt="vault/x").id == decision.id
    with Verifier(daemon.endpoint) as verifier:
        assert verifier.verify("bo", {"face": np.full(4, 0.9), "voice": 1}).observations == 5


@pytest.mark.parametrize(
    "scores", [{"face": True}, {"face": None}, {"face": "0.9"}, {"face": {"scor": 1}}, [0.9]]
)
def test_what_is_not_a_score_is_refused_at_once(scores):
    with Verifier("ipc:///nonexistent") as verifier, pytest.raises(InvalidValueError):
        verifier.verify("ann", scores)


def test_with_no_daemon_it_raises_and_closing_ends_the_calls(tmp_path):
    with ThreadPoolExecutor(3) as threads:
        with Verifier(f"ipc://{tmp_path}/s") as verifier:
            calls = [threads.submit(verifier.verify, "ann", GOOD, timeout=None) for _ in range(3)]
            with pytest.raises(UnreachableError, match="no daemon answers"):
                verifier.verify("ann", GOOD, timeout=0.05)
        for call in calls:
            with pytest.raises(FusiondError, match="closed"):
                call.result(5)


def test_a_daemon_that_has_forgotten_the_sender_still_judges(daemon):
    with Verifier(daemon.endpoint) as verifier:
        verifier._desk._seq = verifier._desk._acknowledged = 40
        assert verifier.verify("ann", GOOD).accepted


def test_a_login_stamped_by_a_wrong_clock_goes_again(daemon):
    with Verifier(daemon.endpoint) as verifier:
        verifier.verify("ann", GOOD)
        clock = verifier._desk.link.clock
        clock.least -= 100
        clock.most -= 100
        assert verifier.verify("ann", GOOD).accepted


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_gets_a_connection_of_its_own(daemon):
    with Verifier(daemon.endpoint) as verifier:
        verifier.verify("ann", GOOD)
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=verifier.verify, args=("ann", GOOD))
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        assert verifier.verify("ann", GOOD).accepted


def test_a_retry_after_a_timeout_is_judged_once(daemon):
    with Verifier(daemon.endpoint) as verifier, daemon.reader(cursor="oldest", prefix="once") as r:
        verifier.verify("ann", GOOD)
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(UnreachableError):
                verifier.verify("cy", POOR, attempt="once", timeout=0.1)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        decision = verifier.verify("cy", POOR, attempt="once")
        assert r.read(5) + r.read(0.1) == [decision]


@pytest.mark.slow
@needs("nats-server")
def test_on_a_cluster_logins_outlive_their_node_and_an_attempt_serves_one():
    with Nats(1) as nats:
        policy = "[window]\nmax_age_seconds = 60\n" + POLICY + nats.section()
        with ThrowawayDaemon(policy) as a, ThrowawayDaemon(policy) as b:
            with Verifier(a.endpoint) as at_a, Verifier(b.endpoint) as at_b:

                def outcome(verifier, scores):
                    try:
                        return verifier.verify("cy", scores, attempt="x", timeout=60).outcome
                    except RefusedError as error:
                        return error.code

                with ThreadPoolExecutor(2) as threads:
                    both = list(threads.map(outcome, (at_a, at_b), (GOOD, POOR)))
                assert both in (["accept", "attempt_used"], ["attempt_used", "reject"])
            with Verifier([a.endpoint, b.endpoint]) as verifier, ThreadPoolExecutor(10) as threads:
                calls = [threads.submit(verifier.verify, n, POOR, timeout=90) for n in range(60)]
                calls[15].result()
                a.kill()
                decisions = [call.result() for call in calls]
            assert [decision.claim for decision in decisions] == list(map(str, range(60)))
            with b.reader(cursor="oldest") as reader:
                stored = list(islice(reader, 61))
                stored += reader.read(1)
            assert len(stored) == 61


@pytest.mark.slow
def test_over_tcp_only_a_key_with_the_right_confirms_and_that_starts_a_session():
    policy = POLICY + (
        '[policies.desk]\nprefix = "desk/"\n[policies.desk.experts.keys]\n'
        '[policies.desk.window]\nkind = "sliding"\nseconds = 5\nhop_seconds = 0.2\n'
        "[policies.desk.fusion]\nthreshold = 0.9\nstay_threshold = 0.3\n"
    )
    section = f'metrics = ""\nendpoint = ["tcp://127.0.0.1:{free_ports(1)[0]}"]'
    daemon = ThrowawayDaemon(policy, daemon=section)
    key = daemon.folder / "web.key"
    rights = ["--expert", "face", "--expert", "voice", "--write", "in/", "--read", "in/"]
    run("keys", "add", "web", "-c", daemon.config, "-o", key, *rights, "--confirm", "desk/")
    with daemon, Verifier(credentials=key) as verifier, daemon.reader(prefix="desk/") as reader:
        assert verifier.verify("ann", GOOD, attempt="in/1").accepted
        with pytest.raises(RefusedError, match="forbidden"):
            verifier.confirm("ann", attempt="in/2")
        verifier.confirm("ann", attempt="desk/1")
        with daemon.expert("keys") as keys:
            keys.publish("desk/1", 0.5, claim="ann")
        assert next(d for d in reader if d.score == 0.5).reason == "stayed_accepted"
