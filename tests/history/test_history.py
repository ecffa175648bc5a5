import dataclasses
from itertools import groupby, islice
from random import Random

import pytest

from commands import json_from, refusal, rows_from, run, write_rows
from engine.scenarios import random_policy, random_rows
from fusiond.policy.routes import Route, Routes
from fusiond_client.testing import ThrowawayDaemon
from populations import rates, trials
from seeding import seeds
from serving import TWO_EXPERTS, site_for

DAY = 86_400


def visit(sensor, attempt, score=0.9, **fields):
    both = (
        {"expert": e, "attempt": attempt, "score": score, "end": True} for e in ("face", "voice")
    )
    assert not sensor.tell(*(message | fields for message in both))


@pytest.mark.parametrize("seed", seeds(range(12), quick=4))
def test_replay_explain_and_export_agree_with_what_was_decided(seed):
    random = Random(seed)
    policy = random_policy(random)
    with site_for(start=False) as site:
        site.config = dataclasses.replace(
            site.config, routes=Routes([Route("default", "", policy)])
        )
        site.start()
        start, sensor, rows = site.wall - 100, site.connect(), random_rows(random, policy)
        for time, together in groupby(rows, key=lambda row: row["time"]):
            site.advance(start + time - site.wall)
            assert not sensor.tell(
                *(site.with_classes(row) | {"time": site.wall} for row in together)
            )
        site.advance(10)
        live, folder = site.decisions(), site.config.state_dir
        replayed = rows_from("replay", folder)
        assert [
            (int(r["id"]), r["reason"], r["was_reason"], r["score"] and float(r["score"]))
            for r in replayed
        ] == [
            (d["id"], d["reason"], d["reason"], "" if d["score"] is None else d["score"])
            for d in live
        ]
        assert len(rows_from("export", "--state", folder)) == len(rows)
        for decision in [d for d in live if d["score"] is not None][:5]:
            found = json_from("explain", decision["id"], "--state", folder)
            scores = found["arithmetic"]["scores"]
            score = max(scores.values()) if policy.task.winner_is_person else scores["genuine"]
            assert min(max(score, 0), 1) == pytest.approx(decision["score"])
            gated = sum(row["fate"] == "gated" for row in found["observations"])
            assert gated == sum(expert["gated"] for expert in decision["experts"].values())
            assert decision["reason"] in run("explain", decision["id"], "--state", folder).stdout


@pytest.mark.slow
def test_day_one_from_recording_to_a_trained_model(tmp_path):
    kinds = {"face": "similarity", "voice": "similarity", "finger": "distance"}
    shadows = "".join(f'[experts.{n}]\nrole = "shadow"\ninput = "{k}"\n' for n, k in kinds.items())
    rows, model = trials(0, 30), tmp_path / "model.json"

    def send(rows):
        long = [
            {"attempt": r["attempt"], "claim": r["claim"], "expert": e, "score": r[e], "end": True}
            for r in rows
            for e in kinds
        ]
        run("send", write_rows(tmp_path / "live.csv", long), "-c", daemon.config)

    # Hundreds of impostors try the same few claims within a second.
    settings = "[window]\nseconds = 60\ncooldown_seconds = 0\n[lockout]\nenabled = false\n"
    with ThrowawayDaemon(settings + shadows) as daemon:
        send(rows)
        run("export", "-c", daemon.config, "-o", tmp_path / "scores.csv")
        labels = write_rows(
            tmp_path / "labels.csv", [{n: r[n] for n in ("attempt", "subject")} for r in rows]
        )
        run(
            "train",
            tmp_path / "scores.csv",
            "--labels",
            labels,
            "-c",
            daemon.config,
            "--far",
            0.02,
            "-o",
            model,
        )
        tried = rows_from("replay", daemon.state_dir, "--model", model, "-c", daemon.config)
        assert {row["was"] for row in tried} == {"undecided"}
        assert (len(tried), rates(tried)[0] <= 0.02, rates(tried)[1] < 0.2) == (
            len(rows),
            True,
            True,
        )

        daemon.kill()
        daemon.config.write_text(
            daemon.config.read_text().replace(shadows, f'[fusion]\nmodel = "{model}"')
        )
        daemon.start()
        with daemon.reader() as reader:
            send([row | {"attempt": row["attempt"] + "/again"} for row in rows])
            live = {}
            while len(live) < len(rows):
                live |= {d.attempt.removesuffix("/again"): d.decided for d in reader.read(20)}
    assert live == {row["attempt"]: row["outcome"] for row in tried}


def files_holding(folder, text):
    return [
        path.name
        for path in folder.iterdir()
        if path.is_file() and text.encode() in path.read_bytes()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("running", [True, False])
def test_forget_leaves_no_trace_and_harms_nobody_else(running):
    random, claims = Random(0), [f"person-{n:03}" for n in range(300)]
    with ThrowawayDaemon(f"[window]\nseconds = 600\n[lockout]\n{TWO_EXPERTS}") as daemon:
        with daemon.expert("face") as face, daemon.expert("voice") as voice:
            for number in range(1500):
                claim = claims[number] if number < 300 else random.choice(claims)
                for expert in (face, voice):
                    expert.publish(
                        f"door/{claim}/{number}",
                        random.random() * 0.7,
                        claim=claim,
                        end=number % 300 > 0,
                    )
                    if random.random() < 0.3:
                        expert.flush()
        before = rows_from("replay", daemon.state_dir)
        if not running:
            daemon.kill()
        for claim in claims[:300:30]:
            assert files_holding(daemon.state_dir, claim)
            assert "Erased 0" not in run("forget", claim, "-c", daemon.config).stdout
            assert not files_holding(daemon.state_dir, claim)
        daemon.kill()
        daemon.start()
        with daemon.reader(cursor="oldest") as reader:
            kept = [(r["id"], r["reason"]) for r in before if r["claim"] not in claims[:300:30]]
            assert [(str(d.id), d.reason) for d in islice(reader, len(kept))] == kept
        assert [(r["id"], r["reason"]) for r in rows_from("replay", daemon.state_dir)] == kept


def test_rows_that_come_after_forget_do_not_reopen_the_window_on_restart():
    with ThrowawayDaemon(f"[window]\nseconds = 600\n{TWO_EXPERTS}") as daemon:
        with daemon.expert("face") as face, daemon.expert("voice") as voice:
            face.publish("a", 0.1, claim="ann")
            face.flush()
            run("forget", "ann", "-c", daemon.config)
            face.publish("a", 0.9, end=True)
            face.flush()
            daemon.kill()
            daemon.start()
            voice.publish("a", 0.9, end=True)
        with daemon.reader(cursor="oldest") as reader:
            assert reader.read(0.3) == []


def test_retention_by_age_is_separate_for_observations_and_decisions(site):
    visit(site.connect(), "old")
    cursor = (
        site.connect().ask({"read": {"after": 0, "prefix": "none"}})["next"].replace("-1", "-0")
    )
    site.advance(31 * DAY)
    visit(site.connect(), "new")
    site.advance(1)
    assert {row["attempt"] for row in rows_from("export", "-c", site.config_path)} == {"new"}
    assert [d["attempt"] for d in site.decisions()] == ["old", "new"]
    assert "they were pruned" in run("explain", 1, "-c", site.config_path).stdout
    site.advance(60 * DAY)
    assert [d["attempt"] for d in site.decisions()] == ["new"]
    assert "may have been pruned" in refusal("explain", 1, "-c", site.config_path)
    assert site.connect().ask({"read": {"after": cursor}})["error"] == "bad_cursor"


def test_retention_by_size_keeps_the_file_from_growing():
    with site_for(
        f"[retention]\nobservation_megabytes = 0.2\ndecision_megabytes = 0.2\n{TWO_EXPERTS}"
    ) as site:
        sensor, sizes = site.connect(), []
        for number in range(120):
            visit(sensor, [f"door/{number}/{n}" for n in range(500)])
            site.advance(5)
            sizes.append((site.config.state_dir / "fusiond.db").stat().st_size)
        assert sizes[-1] <= sizes[60] * 1.1
        assert site.decisions()[-1]["id"] == 120 * 500


def test_a_backup_taken_live_opens_whole_and_repeats_no_id(site):
    visit(sensor := site.connect(), "a")
    run("backup", site.folder / "copy", "-c", site.config_path)
    assert "not empty" in refusal("backup", site.folder / "copy", "-c", site.config_path)
    visit(sensor, "lost")
    issued, cursor = site.decisions(), sensor.ask({"read": {}})["next"]
    site.stop()
    site.config.state_dir.rename(site.folder / "broken")
    (site.folder / "copy").rename(site.config.state_dir)
    site.start()
    visit(sensor := site.connect(), "b")
    first, second = site.decisions()
    assert first | {"expires": None} == issued[0] | {"expires": None}
    assert first["expires"] <= site.wall
    assert second["id"] > issued[-1]["id"]
    assert sensor.ask({"read": {"after": cursor}})["error"] == "bad_cursor"
