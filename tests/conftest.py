import os

import pytest

from fusiond.server import daemon, pacing
from serving import site_for


@pytest.fixture
def site():
    with site_for() as running:
        yield running


@pytest.fixture(autouse=True)
def whole_pages(monkeypatch):
    """A daemon cuts a page short when its real time for readers is up, as on a busy machine."""
    for module in (daemon, pacing):
        monkeypatch.setattr(module, "ROUND_READ_SECONDS", 60.0)


def _tests_are_named(config):
    return config.args_source == pytest.Config.ArgsSource.ARGS


def pytest_configure(config):
    """A bare `pytest` leaves the slow tests out. Those that are asked for by path all run."""
    if not _tests_are_named(config):
        config.option.markexpr = config.option.markexpr or "not slow"
    # Workers inherit these. They fill the cores already, so more threads would only spin.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_xdist_auto_num_workers(config):
    """For a file or two, starting workers costs more than it saves."""
    return 0 if _tests_are_named(config) else None


def pytest_sessionfinish(session):
    """A test skips when an outside program is absent. CI installs them all, so none may skip."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FUSIOND_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nFUSIOND_NO_SKIPS is set, and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
