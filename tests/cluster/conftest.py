import itertools
from contextlib import ExitStack, closing

import pytest

from cluster.driving import Driver
from commands import needs
from rig import Nats

_numbers = itertools.count()


@pytest.fixture(scope="module")
def one_server():
    with Nats(1) as server:
        yield server


def _drivers(folder, section):
    with ExitStack() as stack:
        yield lambda policy: stack.enter_context(
            closing(Driver(folder / str(next(_numbers)), section, policy))
        )


def _new_cluster(server):
    return server.section(more=f'name = "d{next(_numbers)}"\npartitions = 2')


@pytest.fixture(
    params=["sqlite", pytest.param("jetstream", marks=[pytest.mark.slow, needs("nats-server")])]
)
def driver_for(request, tmp_path):
    in_cluster = request.param == "jetstream"
    section = _new_cluster(request.getfixturevalue("one_server")) if in_cluster else ""
    yield from _drivers(tmp_path, section)


@pytest.fixture
def node_for(one_server, tmp_path):
    """Each call starts another node of one cluster."""
    yield from _drivers(tmp_path, _new_cluster(one_server))
