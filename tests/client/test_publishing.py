"""What `publish` takes, when it takes it, and what becomes of it after a fork or a failure."""

import asyncio
import enum
import multiprocessing
import time
import uuid
from decimal import Decimal

import numpy as np
import pytest

from fusiond_client import (
    AsyncExpert,
    BufferFullError,
    Expert,
    FusiondError,
    InvalidValueError,
    Session,
    UnreachableError,
    values,
)
from fusiond_client.batching import Block
from fusiond_client.testing import ThrowawayDaemon


@pytest.fixture(scope="module")
def daemon():
    policy = "[window]\nseconds = 600\nmax_age_seconds = 60\n[experts.face]\n"
    with ThrowawayDaemon(policy) as running:
        yield running


class Door(str, enum.Enum):  # noqa: UP042 - `str` of this older kind gives "Door.FRONT"
    FRONT = "front"


@pytest.mark.parametrize(
    "half", [np.float32(0.5), np.longdouble(0.5), np.array([[0.5]]), np.array(0.5), Decimal("0.5")]
)
def test_one_number_in_any_form_is_a_float(half):
    assert (type(values.number("score", half)), values.number("score", half)) == (float, 0.5)


def test_ids_become_text():
    given = [7, np.int64(7), np.array([7]), np.str_("ann"), Door.FRONT, uuid.UUID(int=1)]
    wanted = ["7", "7", "7", "ann", "front", "00000000-0000-0000-0000-000000000001"]
    assert [values.text("claim", value) for value in given] == wanted


NOT_NUMBERS = [True, np.True_, np.array([True]), "0.9", b"1", 1j, np.ones(2), np.ma.masked, 10**400]
WRONG = [{field: value} for field in ("score", "density", "time") for value in NOT_NUMBERS]
WRONG += [{field: value} for field in ("attempt", "claim") for value in (True, 1.0, b"a", ["a"])]
WRONG += [{"posterior": value} for value in ("01", {0.1, 0.9}, [False, True], 0.9, np.ones((2, 2)))]
WRONG += [{"end": "false"}, {"attempt": None}]


def test_the_rest_is_refused_at_the_call(daemon):
    with daemon.expert("face", on_error=pytest.fail) as face:
        for wrong in WRONG:
            with pytest.raises(InvalidValueError, match=next(iter(wrong))):
                face.publish(**{"attempt": "wrong", "score": 0.9} | wrong)
        for wrong in ([True, False], np.array([True, False]), [0.5] * 3, ["0.5", "0.5"]):
            with pytest.raises(InvalidValueError, match="score"):
                face.publish_many(["wrong", "wrong"], wrong)
        assert face.pending == 0


def test_values_count_as_they_were_at_the_call():
    daemon = ThrowawayDaemon("[window]\nmax_age_seconds = 60\n[experts.face]")
    score = np.array([0.25])
    posterior = [0.75, 0.25]
    attempts = ["many"]
    face = daemon.expert("face")
    face.publish("view", score.squeeze(), end=True)
    face.publish("list", posterior=posterior, classes=["impostor", "genuine"], end=True)
    face.publish_many(attempts, score, end=True)
    score[:] = 0.99
    posterior.reverse()
    attempts[0] = "other"
    with daemon, face, daemon.reader() as reader:
        assert [reader.wait_for(name).score for name in ("view", "list", "many")] == [0.25] * 3


def test_a_mapping_is_read_by_name(daemon):
    with daemon.expert("face") as face, daemon.reader() as reader:
        face.publish("named", posterior={"genuine": 0.25, "impostor": 0.75})
        face.publish("named", posterior={"impostor": 0.75, "genuine": 0.25})
        face.publish("named", posterior=np.array([0.75, 0.25]), classes=["impostor", "genuine"])
        flipped = np.array([[0.25, 0.75]])
        face.publish_many("named", posterior=flipped, classes=["genuine", "impostor"], end=True)
        decision = reader.wait_for("named")
    assert (decision.observations, decision.score) == (4, 0.25)


def test_arrays_keep_their_order_among_rows_and_are_cut_to_fit(daemon):
    attempts = [f"{'long' * 50}/{number % 5}" for number in range(25_000)]
    heard = []
    with daemon.expert("face", on_error=heard.append) as face, daemon.reader() as reader:
        face.publish(attempts[0], 0.5, claim=7)
        face.publish_many(attempts, np.full(25_000, 0.5, np.float32), claim=7, density=0.5)
        face.publish_many(attempts[:5], [0.5, None, 0.5, 0.5, 0.5], claim=[7] * 5, end=True)
        face.publish_many(["new", "old"], 0.5, time=[time.time(), time.time() - 100], end=True)
        face.publish_many([], [])
        decisions = [reader.wait_for(attempt) for attempt in attempts[:3]]
    assert [d.observations for d in decisions] == [5002, 5000, 5001]
    assert {d.claim for d in decisions} == {"7"}
    assert [(error.code, error.attempts) for error in heard] == [("stale", ("old",))]


def test_arrays_respect_the_buffer(daemon):
    async def publish():
        async with AsyncExpert("face", daemon.endpoint, buffer=4, block=True) as face:
            await face.publish_many("buffer", [0.5] * 10)

    with daemon.expert("face", buffer=4) as face, pytest.raises(BufferFullError):
        face.publish_many("buffer", [0.5] * 5)
    asyncio.run(publish())
    with daemon.expert("face", buffer=4, block=True) as face, daemon.reader() as reader:
        face.publish_many("buffer", [0.5] * 10, end=[False] * 9 + [True])
        assert reader.wait_for("buffer").observations == 20


def test_a_failed_thread_is_noticed_by_every_call(daemon, monkeypatch):
    monkeypatch.setattr(Block, "message", lambda *_: 1 / 0)
    face = daemon.expert("face", on_error=lambda _: None)
    face.publish("a", 0.5)
    for call in (face.flush, lambda: face.publish("a", 0.5), face.close):
        with pytest.raises(FusiondError, match="thread failed"):
            call()


def test_wait_for_says_when_the_visits_own_frames_cannot_be_stored(daemon):
    face = Expert("face", f"ipc://{daemon.folder}/nobody")
    face.publish("stuck", 0.5)
    with daemon.reader() as reader, pytest.raises(UnreachableError, match="frames"):
        reader.wait_for("stuck", 0.1)
    with pytest.raises(UnreachableError):
        face.close(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_inherited_clients_raise_and_new_ones_work(daemon):
    def child():
        for call in (
            lambda: face.publish("forked", 0.1),
            lambda: face.publish_many("forked", [0.1]),
            face.flush,
            reader.read,
            lambda: reader.wait_for("forked"),
            lambda: session.good,
        ):
            with pytest.raises(FusiondError, match="before a fork"):
                call()
        face.close()
        reader.close()
        daemon.expert("face").publish("forked", 0.75, end=True)

    with (
        daemon.expert("face") as face,
        daemon.reader() as reader,
        Session("forked", daemon.endpoint) as session,
    ):
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(30)
        assert process.exitcode == 0
        assert reader.wait_for("forked").score == 0.75
