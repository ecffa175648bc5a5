"""The key file, when the disk or the cluster fails."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from commands import run
from fusiond import keys
from fusiond.cli import main
from fusiond.errors import InputError
from serving import site_for


def adding(site, name):
    scope = ["--read", "", "--endpoint", "tcp://127.0.0.1:1"]
    return ["keys", "add", name, "-c", str(site.config_path), *scope, "-o", f"{site.folder}/{name}"]


def files(site):
    return {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 100, 400], ids=["none", "half a file", "credentials only"])
def test_a_failed_add_leaves_no_file(room):
    with site_for(start=False) as site:
        assert CliRunner().invoke(main, adding(site, "first")).exit_code == 0
        before = files(site)
        failed = subprocess.run(
            [sys.executable, "-B", "-m", "fusiond", *adding(site, "second")],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
        assert (failed.returncode, "Traceback" in failed.stderr) == (1, False)
        assert files(site) == before


def test_an_add_that_the_cluster_refuses_leaves_no_file(monkeypatch, tmp_path):
    @contextmanager
    def changed_meanwhile(_):
        yield tmp_path
        raise InputError("the keys were changed meanwhile")

    monkeypatch.setattr("fusiond.cli.keys._current_keys", changed_meanwhile)
    with site_for(start=False) as site:
        before = files(site)
        assert "meanwhile" in CliRunner().invoke(main, adding(site, "first")).output
        assert files(site) == before


def test_a_key_is_listed_whole_and_removed_while_the_policy_is_broken():
    prefix = "site/" + "x" * 90
    with site_for(start=False) as site:
        run(*adding(site, "stolen"), "--label", prefix)
        with site.config_path.open("a") as file:
            file.write('[policies.lab]\nprefix = "lab/"\nfusion.model = "missing.json"\n')
        assert prefix in run("keys", "list", "-c", site.config_path).stdout
        run("keys", "remove", "stolen", "-c", site.config_path)
        assert keys.read_keys(site.config.state_dir).keys == []


def test_a_file_that_was_there_is_left_alone():
    with site_for(start=False) as site:
        (site.folder / "first").write_text("mine")
        assert "exists already" in CliRunner().invoke(main, adding(site, "first")).output
        assert (site.folder / "first").read_text() == "mine"


def test_keys_come_back_after_a_passing_error(tmp_path):
    keys.add_key(tmp_path, "k", tmp_path / "k", endpoints=())
    keyring = keys.Keyring(tmp_path)
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, allowed[1]))
    try:
        with pytest.raises(InputError):
            keyring.refresh()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, allowed)
    assert keyring.refresh()
    assert len(keyring.keys) == 1
