"""fusiond and fusiond-client both provide `fusiond_client`, and can come and go in any order."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from commands import ROOT

PROJECTS = {"fusiond": ROOT, "fusiond-client": ROOT / "clients"}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    built = {}
    for name, project in PROJECTS.items():
        folder = tmp_path_factory.mktemp(name)
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
        subprocess.run(build, cwd=project, check=True)
        (built[name],) = folder.glob("*.whl")
    return built


class Environment:
    """A new virtual environment, which borrows this one's dependencies to stay off the network."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        (self.packages,) = folder.glob("lib/*/site-packages")
        # Python reads .pth files in order of name, so this folder comes last on the path.
        (self.packages / "zz.pth").write_text(sysconfig.get_path("purelib"))

    def python(self, *arguments):
        command = [self.folder / "bin" / "python", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def install(self, wheel):
        self.python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-I", wheel)

    def folder_of_the_client(self):
        found = self.python("-c", "import fusiond_client as client; print(client.__file__)")
        return Path(found.strip()).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("removed", PROJECTS)
def test_removing_one_distribution_leaves_the_other_working(wheels, tmp_path, removed):
    (kept,) = PROJECTS.keys() - {removed}
    environment = Environment(tmp_path)
    environment.install(wheels[kept])
    environment.install(wheels[removed])
    # The daemon must get the client of its own release, whichever was installed last.
    assert environment.folder_of_the_client() == environment.packages

    environment.python("-m", "pip", "uninstall", "-y", removed)
    assert environment.folder_of_the_client().is_relative_to(environment.packages)
    if kept == "fusiond":
        assert "valid" in environment.python(
            "-m", "fusiond", "check", "-c", ROOT / "config" / "pair.toml"
        )


def test_the_clients_lowest_versions_are_the_daemons_which_ci_tries():
    daemon, client = (
        tomllib.loads((project / "pyproject.toml").read_text())["project"]
        for project in PROJECTS.values()
    )
    wanted = client["dependencies"] + client["optional-dependencies"]["models"]
    assert set(wanted) <= set(daemon["dependencies"])
    assert client["requires-python"] == daemon["requires-python"]
