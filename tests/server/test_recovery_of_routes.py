"""What a single daemon's store keeps of several policies and of locks."""

import dataclasses
import shutil
import sqlite3
from contextlib import closing
from itertools import groupby
from random import Random

import pytest

from commands import json_from, run
from engine import naive
from engine.scenarios import random_policy, random_rows
from fusiond.errors import StoreError
from fusiond.policy.routes import Route, Routes
from fusiond.standalone.database import FILE_NAME, FORMAT_VERSION
from golden.test_golden import DOOR, restored
from one_round import tell_in_one_round
from seeding import seeds
from serving import site_for

ANN = {"expert": "face", "attempt": "a", "score": 0.9, "claim": "ann", "end": True}


@pytest.mark.parametrize("seed", seeds(range(0, 16, 2), quick=2))
def test_routes_decide_as_they_would_alone_through_restarts(seed):
    random = Random(seed)
    routes = [Route(name, f"{name}/", random_policy(random, visits=True)) for name in "abc"]
    rows = []
    expected = []
    for route in routes:
        own = random_rows(random, route.policy)
        own = [row | {"attempt": route.prefix + row["attempt"]} for row in own]
        rows += own
        expected += naive.decide(route.policy, own)
    rows.sort(key=lambda row: row["time"])
    with site_for(start=False) as site:
        site.config = dataclasses.replace(site.config, routes=Routes(routes))
        site.start()
        start = site.wall - 100
        sensor = site.connect()
        for time, together in groupby(rows, key=lambda row: row["time"]):
            site.advance(start + time - site.wall)
            assert not tell_in_one_round(
                sensor, *(site.with_classes(row) | {"time": site.wall} for row in together)
            )
            if random.random() < 0.2:
                site.restart()
                sensor = site.connect()
        site.advance(10)
        found = sorted(site.decisions(), key=lambda decision: decision["attempt"])
    expected.sort(key=lambda decision: decision["attempt"])
    for decision, wanted in zip(found, expected, strict=True):
        decision["time"] -= start
        assert {name: decision[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)


def test_a_route_that_went_idle_decides_nothing_twice_after_a_restart():
    """Recovery finds only the second half of its window, which `end` from both experts closed."""
    lab = """
    [policies.lab]
    prefix = "lab/"
    window = {seconds = 6, cooldown_seconds = 0, visits = false}
    experts = {face = {}, voice = {}}
    """
    with site_for("[experts.face]" + lab) as site:
        sensor = site.connect()
        # This one's deadline is the route's last entry, and comes before that of the next.
        sensor.tell(ANN | {"attempt": "lab/0"})
        site.advance(1)
        sensor.tell(ANN | {"attempt": "lab/1"})
        site.advance(4)
        sensor.tell(ANN | {"attempt": "lab/1", "expert": "voice"})
        site.advance(1)
        site.advance(2)
        sensor.tell(ANN)
        site.restart()
        site.advance(1)
        assert [decision["attempt"] for decision in site.decisions()] == ["lab/1", "lab/0", "a"]


def test_a_lock_outlasts_a_reboot_retention_and_a_backup():
    with site_for("[experts.face]") as site:
        site.stop()
        run("lock", "ann", "-c", site.config_path)
        site.boot_id = "boot-2"
        site.start()
        site.advance(1_000 * 86_400)
        run("backup", site.folder / "copy", "-c", site.config_path)
        site.stop()
        shutil.rmtree(site.config.state_dir)
        (site.folder / "copy").rename(site.config.state_dir)
        site.start()
        site.connect().tell(ANN)
        assert [decision["reason"] for decision in site.decisions()] == ["locked"]


def format_of(site):
    with closing(sqlite3.connect(site.config.state_dir / FILE_NAME)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_the_first_format_is_migrated_only_by_a_writer():
    with restored(DOOR) as site:
        run("export", "-c", site.config_path)
        assert format_of(site) == 1
        run("lock", "zoe", "-c", site.config_path)
        assert format_of(site) == FORMAT_VERSION
        assert json_from("lock", "-c", site.config_path)[0]["name"] == "zoe"
        assert "none differs" in run("replay", site.config_path).stderr


def as_after_a_crash(site):
    """Leaves the state folder as it is while the daemon runs."""
    state = site.config.state_dir
    copy = site.folder / "crashed"
    copy.mkdir()
    for name in (FILE_NAME, f"{FILE_NAME}-wal", "progress"):
        shutil.copy(state / name, copy)
    site.stop()
    shutil.rmtree(state)
    copy.rename(state)


def test_a_backup_is_refused_beside_the_log_of_the_store_that_it_replaced():
    with site_for("[experts.face]") as site:
        run("backup", site.folder / "copy", "-c", site.config_path)
        site.connect().tell(ANN)
        as_after_a_crash(site)
        shutil.copy(site.folder / "copy" / FILE_NAME, site.config.state_dir)
        with pytest.raises(StoreError, match="left from another store"):
            site.start()


def test_damage_to_a_quiet_daemons_log_loses_nothing():
    with site_for("[experts.face]") as site:
        sensor = site.connect()
        for number in range(20):
            sensor.tell(ANN | {"attempt": f"door/{number}"})
        site.advance(1)
        as_after_a_crash(site)
        log = site.config.state_dir / f"{FILE_NAME}-wal"
        content = bytearray(log.read_bytes())
        content[len(content) // 2] ^= 0xFF
        log.write_bytes(content)
        site.start()
        assert len(site.decisions()) == 20
