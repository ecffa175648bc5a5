"""Which tries share a count of failures, and how long they wait."""

import sqlite3
from contextlib import closing
from itertools import count
from random import Random

import pytest

from fusiond.standalone.database import FILE_NAME
from fusiond.timeline.lockout import door_key
from fusiond_client.names import name_key
from serving import site_for

POLICY = "[lockout]\nfailures = 2\nseconds = 30\n[experts.face]"
_visits = count()


def visit(site, score, claim=None, door="front"):
    row = {"expert": "face", "attempt": f"{door}/{next(_visits)}", "score": score, "end": True}
    site.connect().tell(row | ({"claim": claim} if claim else {}))
    return site.decisions()[-1]["reason"]


def test_each_wait_is_longer_than_the_last():
    with site_for(POLICY) as site:
        visit(site, 0.1, "ann")
        for wait in (30, 60, 120):
            assert visit(site, 0.1, "ann") == "below_threshold"
            site.advance(wait - 1)
            assert visit(site, 0.9, "ann") == "locked_out"
            site.advance(1.5)
        assert visit(site, 0.9, "ann") == "above_threshold"


@pytest.mark.parametrize(
    "form",
    ["JOS\xc9", "jose\u0301", " jos\xe9\xa0", "jo\u200bs\xe9", "\uff4aose\u200d\u0301\ufe0f"],
)
def test_forms_of_a_name_share_a_count_until_it_is_forgotten(form):
    with site_for(POLICY) as site:
        visit(site, 0.1, "jos\xe9")
        visit(site, 0.1, form)
        site.restart()
        assert visit(site, 0.9, "Jos\xe9") == "locked_out"
        assert visit(site, 0.9, "jose") == "above_threshold"
        site.connect().ask({"forget": form})
        site.restart()
        assert visit(site, 0.9, "jos\xe9") == "above_threshold"


def test_a_key_is_its_own_key():
    random = Random(0)
    letters = [*"aZ \xdf\u0130\u0301\u0345\u200b\xa8\u2122\u3164\u1e9e\u03c2\ufb01", "\U0001d400"]
    for _ in range(3000):
        key = name_key("".join(random.choices(letters, k=4)))
        assert name_key(key) == key


def test_windows_with_no_claim_count_against_their_door_alone():
    with site_for(POLICY) as site:
        visit(site, 0.1)
        visit(site, 0.1)
        site.restart()
        for claim in ("front", door_key("front/1")):
            assert visit(site, 0.9, claim) == "above_threshold"
        assert visit(site, 0.9) == "locked_out"
        assert visit(site, 0.9, door="front/inner") == "above_threshold"


def test_doors_do_not_count_by_default():
    with site_for("[experts.face]") as site:
        assert {visit(site, 0.1) for _ in range(10)} == {"below_threshold"}


def test_counts_stored_under_unfolded_claims_carry_over():
    with site_for(POLICY) as site:
        site.stop()
        with closing(sqlite3.connect(site.config.state_dir / FILE_NAME)) as db, db:
            rows = [(claim, site.wall) for claim in ("Ann", "ANN ")]
            db.executemany("INSERT INTO lockouts (claim, failures, time) VALUES (?, 1, ?)", rows)
        site.start()
        assert visit(site, 0.9, "ann") == "locked_out"
        site.advance(31)
        assert visit(site, 0.9, "ann") == "above_threshold"
        site.restart()
        assert [visit(site, 0.1, "Ann") for _ in range(2)] == ["below_threshold"] * 2


def test_short_retention_ends_no_wait():
    with site_for("[retention]\ndecision_days = 1e-5\n" + POLICY) as site:
        visit(site, 0.1, "ann")
        visit(site, 0.1, "ann")
        site.advance(10)
        assert visit(site, 0.9, "ann") == "locked_out"
