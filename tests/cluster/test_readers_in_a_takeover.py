"""While a partition changes hands, every node is behind, and turns reads away."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.driving import face
from fusiond_client import Reader
from rig import eventually
from serving import site_for

FACE = "[experts.face]\n"
each_kind_of_read = pytest.mark.parametrize(
    "read",
    [lambda reader: reader.read(20)[0], lambda reader: reader.wait_for("door", 20)],
    ids=["following", "waiting"],
)


@pytest.fixture
def sites():
    """The first is behind."""
    with site_for(FACE) as first, site_for(FACE) as second:
        first.daemon._backend.behind_seconds = lambda: 3.0
        yield first, second


def serve_until(sites, condition):
    def has_happened():
        for site in sites:
            site.daemon.run_round(0)
        return condition()

    eventually(has_happened, 10)


def reader_of(sites):
    return Reader([site.config.local_endpoint for site in sites], cursor="oldest")


@each_kind_of_read
def test_a_reader_stays_with_a_node_that_is_behind_for_a_moment(sites, read, monkeypatch):
    monkeypatch.setattr("fusiond_client.link._PATIENCE", 30)
    first, _ = sites
    with ThreadPoolExecutor() as pool, reader_of(sites) as reader:
        reading = pool.submit(read, reader)
        serve_until(sites, lambda: first.daemon._monitor.refusals["unavailable"] >= 2)
        first.connect().tell(face("door", end=True))
        serve_until(sites, reading.done)
        assert reading.result().attempt == "door"


@each_kind_of_read
def test_a_reader_leaves_a_node_that_stays_behind(sites, read, monkeypatch):
    monkeypatch.setattr("fusiond_client.link._PATIENCE", 0.3)
    _, second = sites
    second.connect().tell(face("door", end=True))
    with ThreadPoolExecutor() as pool, reader_of(sites) as reader:
        reading = pool.submit(read, reader)
        serve_until(sites, reading.done)
        assert reading.result().attempt == "door"
