"""`forget` beside other people, beside readers, and when it is cut short."""

from contextlib import closing
from itertools import count
from random import Random

import pytest

from commands import rows_from, run
from fusiond.engine.presence_marks import without_person
from fusiond.history.forget import forget
from fusiond.standalone.archive import FolderArchive
from fusiond.standalone.store import SqliteStore
from seeding import seeds
from serving import TWO_EXPERTS, site_for

LIVE_FACE = '[experts.face]\n[experts.live]\nrole = "liveness"\n'
CLASSES = '[fusion]\nclasses = ["ann", "bo"]\n'
SHADOWS = '[experts.face]\nrole = "shadow"\n[experts.live]\nrole = "shadow"\n'
LONG = "[window]\nseconds = 600\n"


def sliding(changes_only=False):
    window = '[window]\nkind = "sliding"\nseconds = 1.0\nhop_seconds = 0.25\n'
    return f"{window}changes_only = {str(changes_only).lower()}\n"


class SiteArchive(FolderArchive):
    """For a daemon that answers only while the test turns it."""

    def __init__(self, site):
        super().__init__(site.config.state_dir, site.config.local_endpoint)
        self._site = site

    def close_windows(self, person):
        assert "forgotten" in self._site.connect().ask({"forget": person})


def forget_at(site, person):
    with closing(SiteArchive(site)) as archive:
        return forget(archive, person)


def send(sensor, expert, attempt, **fields):
    assert not sensor.tell({"expert": expert, "attempt": attempt, **fields})


def sit(site, people, attempt="desk", step=0.1):
    """A frame for each. The liveness score says whose it was, and None is an empty chair."""
    sensor = site.connect()
    for person in people:
        if person and site.config.routes[0].policy.task.needs_posteriors:
            posterior = [0.9, 0.1] if person == "ann" else [0.1, 0.9]
            send(sensor, "face", attempt, posterior=posterior, classes=["ann", "bo"])
        elif person:
            send(sensor, "face", attempt, score=0.9, claim=person)
        send(sensor, "live", attempt, score={"ann": 0.75, "bo": 0.875, None: 0.625}[person])
        site.advance(step)


def exported(site):
    return rows_from("export", "--state", site.config.state_dir)


def files_holding(site, text):
    files = site.config.state_dir.glob("fusiond.db*")
    return [path.name for path in files if text.encode() in path.read_bytes()]


def is_of(person, decision):
    return person in (decision["claim"], decision["winner"])


@pytest.mark.parametrize("seed", seeds(range(8), quick=2))
def test_people_who_share_a_desk_keep_their_decisions_and_what_they_rest_on(seed):
    random = Random(seed)
    fusion = CLASSES if seed % 4 == 3 else ""
    with site_for(sliding(changes_only=seed % 4 == 1) + fusion + LIVE_FACE) as site:
        stays = ["ann", "bo", None, "ann", "bo"]
        random.shuffle(stays)
        for person in stays:
            sit(site, [person] * random.randint(9, 14), step=0.17)
            if random.random() < 0.3:
                site.wall += 40  # the wall clock is stepped
        site.advance(random.choice([0, 3]))
        site.connect().ask({"forget": "ann"})
        before = site.decisions()
        rows_before = exported(site)

        forget_at(site, "ann")

        after = site.decisions()
        of_bo = [d for d in before if is_of("bo", d)]
        assert of_bo
        assert [d for d in after if is_of("bo", d)] == of_bo
        assert not [d for d in after if is_of("ann", d)]
        liveness = [
            sum(row["score"] == "0.75" for row in rows) for rows in (rows_before, exported(site))
        ]
        assert liveness[1] < liveness[0]
        if not fusion:
            assert "ann" not in {row["claim"] for row in exported(site)}
        result = run("replay", site.config.state_dir)
        assert "none differs" in result.stderr
        replayed = {int(row["id"]): row for row in rows_from("replay", site.config.state_dir)}
        for decision in (d for d in of_bo if d["reason"] != "forgotten"):
            assert float(replayed[decision["id"]]["live.pooled"]) == pytest.approx(
                decision["experts"]["live"]["pooled"]
            )


@pytest.mark.parametrize("changes_only", [True, False])
@pytest.mark.parametrize("next_comes", ["nothing", "an empty window", "bo"])
def test_a_reader_who_holds_her_accept_still_learns_that_it_ended(changes_only, next_comes):
    with site_for(sliding(changes_only) + LIVE_FACE) as site:
        sit(site, ["ann"] * 6)
        reply = site.connect().ask({"read": {"after": 0}})
        assert reply["decisions"][-1]["outcome"] == "accept"
        sit(site, ["bo"] * 15 if next_comes == "bo" else [])
        site.advance(3 if next_comes == "an empty window" else 0)

        for _ in range(2):
            forget_at(site, "ann")
            site.restart()
            ending, *rest = site.connect().ask({"read": {"after": reply["next"]}})["decisions"]
            assert ending["attempt"] == "desk"
            assert (ending["outcome"], ending["reason"]) == ("undecided", "forgotten")
            assert [ending[name] for name in ("claim", "winner", "score", "llr")] == [None] * 4
            assert ending["experts"]["face"] == {"count": 0, "gated": 0, "pooled": None}
            assert {d["claim"] for d in rest} == ({"bo"} if next_comes == "bo" else set())
        assert not files_holding(site, "ann")
        assert "forgotten" in run("explain", ending["id"], "-c", site.config_path).stdout


@pytest.mark.parametrize(("changes_only", "left"), [(False, "pc/forgotten"), (True, "pc/ann")])
def test_an_ending_keeps_a_name_in_its_id_only_where_nothing_else_ends_the_session(
    changes_only, left
):
    with site_for(sliding(changes_only) + LIVE_FACE) as site:
        sit(site, ["ann"] * 6, "pc/ann")
        erased = forget_at(site, "ann")
        assert [d["attempt"] for d in site.decisions()] == [left]
        assert erased.endings_with_name == changes_only
        assert exported(site) == []


def test_an_open_window_that_she_leads_is_never_decided_for_her():
    with site_for(CLASSES + "[experts.face]") as site:
        sensor = site.connect()
        send(sensor, "face", "a", posterior=[0.99, 0.01], classes=["ann", "bo"])
        send(sensor, "face", "b", posterior=[0.01, 0.99], classes=["ann", "bo"])
        forget_at(site, "ann")
        site.advance(4)
        assert [(d["winner"], d["outcome"]) for d in site.decisions()] == [("bo", "accept")]
        assert [row["attempt"] for row in exported(site)] == ["b"]


def test_the_person_before_her_at_a_door_keeps_his_visit():
    with site_for(LIVE_FACE) as site:
        sensor = site.connect()
        send(sensor, "live", "door", score=0.9, end=True)
        send(sensor, "face", "door", score=0.9, claim="bo", end=True)
        send(sensor, "face", "door", score=0.9, claim="ann")
        before = site.decisions()
        assert forget_at(site, "ann").observations == 1
        assert site.decisions() == before
        assert [row["reason"] for row in rows_from("replay", site.config_path)] == [
            "above_threshold"
        ]


def test_the_next_visitor_at_a_door_keeps_his_visit_and_no_sign_of_hers():
    def remembered():
        with closing(SiteArchive(site)) as archive:
            marks = [entry.marks for entry in archive.entries(0)]
        return {name for name in ("ann", "bo") for own in marks if without_person(own, name)}

    with site_for("[window]\nseconds = 1.0\nvisits = true\n" + LIVE_FACE) as site:
        sit(site, ["ann"] * 15 + ["bo"] * 15, "door")
        site.advance(5)
        hers, his = site.decisions()
        assert (hers["outcome"], his["outcome"]) == ("accept", "accept")
        assert remembered() == {"ann", "bo"}
        forget_at(site, "ann")
        assert remembered() == {"bo"}
        assert site.decisions() == [his]
        assert [row["id"] for row in rows_from("replay", site.config_path)] == [str(his["id"])]
        assert "none differs" in run("replay", site.config_path).stderr


@pytest.mark.parametrize("stay", [1, 15])
def test_whoever_comes_just_after_the_forget_stores_no_sign_of_her(stay):
    with site_for("[window]\nseconds = 1.0\n" + LIVE_FACE) as site:
        sit(site, ["ann"] * stay, "door")
        forget_at(site, "ann")
        sit(site, ["bo"] * 3, "door")
        with closing(SiteArchive(site)) as archive:
            assert not any(without_person(entry.marks, "ann") for entry in archive.entries(0))


def test_his_half_of_a_conflict_stays_and_is_not_judged_on_its_own():
    with site_for(LONG + "[fusion]\nmin_experts = 1\n" + TWO_EXPERTS) as site:
        sensor = site.connect()
        send(sensor, "face", "door", score=0.9, claim="bo", end=True)
        send(sensor, "voice", "door", score=0.9, claim="ann", end=True)
        forget_at(site, "ann")
        site.restart()
        site.advance(601)
        assert site.decisions() == []
        assert [row["claim"] for row in exported(site)] == ["bo"]


@pytest.mark.parametrize(
    ("name", "attempt", "hers"),
    [("ann", "door/ann", True), ("ann", "annex", False), ("1", "door-1", False)],
)
def test_claimless_windows_go_only_if_their_id_is_named_after_her(name, attempt, hers):
    with site_for(LIVE_FACE) as site:
        sensor = site.connect()
        send(sensor, "face", attempt, score=0.9, claim=name)
        site.advance(5)
        send(sensor, "live", attempt, score=0.9)
        site.advance(5)
        forget_at(site, name)
        assert len(site.decisions()) == len(exported(site)) == (0 if hers else 1)


class Killed(Exception):
    pass


def visits(site):
    sensor = site.connect()
    for attempt, person in (("d/ann/1", "ann"), ("d/2", "bo"), ("d/3", "ann")):
        send(sensor, "live", attempt, score=0.9)
        send(sensor, "face", attempt, score=0.9, claim=person, end=True)
        send(sensor, "live", attempt, score=0.9, end=True)


def turns_at_a_desk(site):
    sit(site, ["ann", "ann", "bo", "bo", "bo", "bo"], step=0.4)
    site.advance(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "story"),
    [
        (LONG + SHADOWS, visits),
        (LONG + LIVE_FACE, visits),
        (sliding() + LIVE_FACE, turns_at_a_desk),
        (sliding() + CLASSES + LIVE_FACE, turns_at_a_desk),
    ],
    ids=["shadows", "attempts", "sliding", "identification"],
)
def test_a_second_run_finishes_one_that_was_killed_after_any_write(policy, story, monkeypatch):
    write = SqliteStore.replace

    def what_is_left(writes_before_kill):
        """None once the first run gets to its end."""
        writes = count()

        def write_or_die(*arguments):
            if next(writes) == writes_before_kill:
                raise Killed
            write(*arguments)

        with site_for(policy) as site, monkeypatch.context() as patch:
            story(site)
            issued = len(site.decisions())
            patch.setattr(SqliteStore, "replace", write_or_die)
            try:
                forget_at(site, "ann")
            except Killed:
                site.restart()
                site.advance(601)
                assert all(d["id"] <= issued for d in site.decisions()), "decided a second time"
                forget_at(site, "ann")
            else:
                if writes_before_kill is not None:
                    return None
            return site.decisions(), exported(site)

    decisions, rows = what_is_left(None)
    assert decisions
    assert "ann" not in repr((decisions, [list(row.values()) for row in rows]))
    for kill_at in count():
        left = what_is_left(kill_at)
        if left is None:
            break
        assert left == (decisions, rows), kill_at
    assert kill_at > 4
