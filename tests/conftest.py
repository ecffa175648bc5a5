import os

import pytest

from serving import site_for


@pytest.fixture
def site():
    with site_for() as running:
        yield running


def pytest_sessionfinish(session):
    """A test skips when an outside program is absent. CI installs them all, so none may skip."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FUSIOND_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nFUSIOND_NO_SKIPS is set, and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
