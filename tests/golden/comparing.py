"""Unpacks golden files, and compares today's output with what their release gave."""

import json
import shutil
import tarfile
from contextlib import contextmanager

import pytest

from serving import site_for


def expected_of(golden):
    return json.loads((golden / "expected.json").read_text())


def unpack(archive, folder):
    folder.mkdir(mode=0o700)
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")


def assert_holds(found, expected, where=""):
    """A later release may add fields, and may round differently."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in found, f"{where}/{name} is missing"
            assert_holds(found[name], value, f"{where}/{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{where}: {found}"
        for place, value in enumerate(expected):
            assert_holds(found[place], value, f"{where}/{place}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=0, abs=1e-5), where
    else:
        assert found == expected, where


def with_numbers(rows):
    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    return [{name: cell(text) for name, text in row.items()} for row in rows]


def without(names, rows):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


@contextmanager
def restored(golden, archive="state.tar.gz", daemon='metrics = ""'):
    """A site that is upgraded a moment after the golden store was written, with no reboot."""
    with site_for(daemon=daemon, start=False) as site:
        for model in golden.glob("model.json"):
            shutil.copy(model, site.folder)
        site.configure((golden / "policy.toml").read_text())
        unpack(golden / archive, site.folder / "state")
        site.wall = expected_of(golden)["stopped_at"] + 0.25
        site.since_boot = site.wall - 1_749_999_950.0  # the boot_offset in each golden store
        yield site
