"""Small slips in a controller or a sensor must not open the door."""

import asyncio
import pickle
import time

import numpy as np
import pytest

from fusiond_client import (
    AsyncReader,
    BufferFullError,
    InvalidValueError,
    RefusedError,
    UnreachableError,
)
from fusiond_client.labels import means_nobody
from fusiond_client.testing import ThrowawayDaemon


@pytest.fixture(scope="module")
def daemon():
    with ThrowawayDaemon("[window]\nmax_age_seconds = 50\n[experts.face]") as running:
        yield running


def admit_ann(daemon, door):
    with daemon.expert("face") as face:
        face.publish(door, 0.9, claim="ann", end=True)


@pytest.mark.slow
def test_a_since_taken_once_does_not_give_an_accept_again_after_a_restart(daemon):
    began = time.time() - 1
    admit_ann(daemon, "loop")
    with daemon.reader() as reader:
        assert reader.wait_for("loop", since=began).accepted
        daemon.kill()
        daemon.start()
        with pytest.raises(TimeoutError):
            reader.wait_for("loop", 1, since=began)
        with pytest.raises(InvalidValueError, match=r"time\.time"):
            reader.wait_for("loop", 1, since=time.monotonic())


def test_a_forgotten_await_is_an_error_and_not_a_yes(daemon):
    async def control():
        async with AsyncReader(daemon.endpoint) as reader:
            with pytest.raises(TypeError, match="await"):
                bool(reader.wait_for("task"))
            cancelled = asyncio.create_task(reader.wait_for("nobody"))
            assert await asyncio.create_task(reader.wait_for("task"))
            cancelled.cancel()
            with pytest.raises(asyncio.CancelledError):
                await cancelled

    admit_ann(daemon, "task")
    asyncio.run(control())


def test_a_classifiers_output_needs_its_class_names(daemon):
    of_an_impostor = np.array([[0.01, 0.99]])
    classes = np.array(["genuine", "impostor"])
    with daemon.expert("face") as face, daemon.reader() as reader:
        for unnamed in (of_an_impostor, of_an_impostor[0], [0.01, 0.99]):
            with pytest.raises(InvalidValueError, match="classes_"):
                face.publish("door", posterior=unnamed)
        for unnamed in (of_an_impostor, [[0.01, 0.99]]):
            with pytest.raises(InvalidValueError, match="classes_"):
                face.publish_many(["door"], posterior=unnamed)
        face.publish("door", posterior=of_an_impostor, classes=classes, end=True)
        assert reader.wait_for("door").score == pytest.approx(0.01)


def test_which_names_mean_nobody():
    nobody = ["negative", "Rejected", "spoofed", "impostors", "UNK", "not_recognized", "N/A", "NaN"]
    nobody += [
        "unknown_face_1",
        "Unknown Person 2",
        "non-member",
        "undefined",
        "forgotten-12",
        "-1",
    ]
    people = ["0", "1", "17", "Nan", "Nils", "Nas", "NO1234", "Pa", "user1", "person 2", "Noor"]
    assert [name for name in nobody if not means_nobody(name)] == []
    assert [name for name in people if means_nobody(name)] == []


def test_an_accept_expires_while_it_waits_for_a_stalled_controller():
    policy = "[window]\nmax_age_seconds = 1\n[experts.face]"
    with (
        ThrowawayDaemon(policy) as daemon,
        daemon.expert("face") as face,
        daemon.reader() as reader,
    ):
        face.publish("warm-up", 0.1, end=True)
        assert reader.read(30)
        assert not reader.read(0.05)  # its read goes on waiting at the daemon
        face.publish("door", 0.9, end=True)
        face.flush()
        time.sleep(1.1)
        assert [decision.outcome for decision in reader.read(30)] == ["expired"]


@pytest.mark.parametrize(
    "error",
    [
        RefusedError("stale", "too old", ("a", "b")),
        InvalidValueError("score must be a number"),
        UnreachableError("no daemon answers"),
        BufferFullError("no room"),
    ],
)
def test_an_error_survives_the_way_out_of_a_worker_process(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
