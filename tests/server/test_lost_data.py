"""A damaged write-ahead log, an unfinished backup, and a disk that is really full."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from fusiond.backend import witness
from fusiond.errors import StoreError
from fusiond.standalone.backup import back_up
from fusiond.standalone.database import FILE_NAME
from serving import site_for

FACE = "[experts.face]\n"
DISK_BYTES = 16 << 20


def visit(site, attempt):
    site.connect().tell({"expert": "face", "attempt": attempt, "score": 0.9, "end": True})
    return site.decisions()[-1]["id"]


def crash(site):
    """Leave the files as a kill would."""
    state = site.config.state_dir
    shutil.copytree(state, site.folder / "copy", ignore=shutil.ignore_patterns("sock", "*-shm"))
    site.stop()
    shutil.rmtree(state)
    (site.folder / "copy").rename(state)


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_damaged_log_is_reported_and_no_id_is_used_again(power_cut, caplog):
    with site_for(FACE) as site:
        progress = site.config.state_dir / witness.FILE_NAME
        issued = [visit(site, attempt) for attempt in "abcde"]
        last_written_back = progress.read_bytes()
        issued += [visit(site, attempt) for attempt in "fg"]
        crash(site)
        log = site.config.state_dir / f"{FILE_NAME}-wal"
        content = bytearray(log.read_bytes())
        content[len(content) // 3] ^= 1
        log.write_bytes(content)
        if power_cut:
            progress.write_bytes(last_written_back)
            site.boot_id = "boot-2"
        site.start()
        assert len(site.decisions()) < len(issued)
        assert "has lost acknowledged data" in caplog.text
        assert visit(site, "later") > max(issued)


def test_a_kill_or_a_clean_reboot_skips_no_id_and_reports_no_loss(caplog):
    with site_for(FACE) as site:
        assert visit(site, "a") == 1
        crash(site)
        site.start()
        assert visit(site, "b") == 2
        site.boot_id = "boot-2"
        site.restart()
        assert visit(site, "c") == 3
    assert "lost" not in caplog.text


def test_a_backup_that_was_cut_short_is_not_an_empty_store(site, monkeypatch):
    def cut_short(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", cut_short)
        back_up(site.config.state_dir, site.folder / "backup")
    site.stop()
    shutil.rmtree(site.config.state_dir)
    (site.folder / "backup").rename(site.config.state_dir)
    with pytest.raises(StoreError, match="never finished"):
        site.start()


def as_if_small(folder):
    used = sum(path.stat().st_size for path in folder.iterdir())
    return SimpleNamespace(total=DISK_BYTES, free=max(DISK_BYTES - used, 0))


@pytest.fixture
def small_disk(monkeypatch):
    """A site on a tmpfs. For a user who may not mount one, the disk only says that it is small."""
    with site_for(FACE, start=False) as site, ExitStack() as stack:
        state = site.config.state_dir
        state.mkdir()
        try:
            mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", state]
            subprocess.run(mount, capture_output=True, check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", state], check=True)
        except (OSError, subprocess.CalledProcessError):
            monkeypatch.setattr(shutil, "disk_usage", as_if_small)
        stack.callback(site.stop)
        site.start()
        yield site


def is_stored(site):
    rows = {"expert": "face", "attempt": os.urandom(8).hex(), "score": [0.5] * 5000}
    replies = site.connect().tell(rows)
    site.advance(4)
    return not replies


def fill_from_outside(site):
    state = site.config.state_dir
    with suppress(OSError):
        (state / "filler").write_bytes(bytes(shutil.disk_usage(state).free))


def send_until_refused(site):
    assert not all(is_stored(site) for _ in range(1000))
    for _ in range(20):
        is_stored(site)
    assert not is_stored(site)


@pytest.mark.slow
@pytest.mark.parametrize("from_outside", [False, True])
def test_a_full_disk_recovers_when_retention_is_lowered(small_disk, from_outside):
    site = small_disk
    assert all(is_stored(site) for _ in range(100))
    decided = site.decisions()
    if from_outside:
        fill_from_outside(site)
    send_until_refused(site)
    site.restart(FACE + "[retention]\nobservation_megabytes = 1")
    for _ in range(50):
        site.advance(0.2)
    assert all(is_stored(site) for _ in range(10))
    assert [d["id"] for d in site.decisions()][: len(decided)] == [d["id"] for d in decided]


def test_a_full_disk_recovers_when_space_is_freed(small_disk):
    site = small_disk
    fill_from_outside(site)
    send_until_refused(site)
    site.restart()
    assert not is_stored(site)
    (site.config.state_dir / "filler").unlink()
    site.advance(1)
    assert is_stored(site)
