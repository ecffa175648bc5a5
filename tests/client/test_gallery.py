"""`EmbeddingExpert` as a gallery: candidates, small galleries, changes while running, files."""

import copy
import json
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fusiond_client.models import EmbeddingExpert

FACES = np.random.default_rng(0).normal(size=(300, 64))


def gallery_of(people, samples=1, **options):
    random = np.random.default_rng(1)
    gallery = EmbeddingExpert(**options)
    for person in range(people):
        gallery.enrol(person, FACES[person] + random.normal(0, 0.4, (samples, 64)))
    return gallery


def test_candidates_match_a_plain_search_through_any_changes():
    random = np.random.default_rng(2)
    gallery = EmbeddingExpert()
    plain = {}
    for _ in range(400):
        name = str(random.integers(60))
        if name in plain and random.random() < 0.5:
            gallery.forget(name)
            del plain[name]
        else:
            vector = random.normal(size=8)
            gallery.enrol(name, vector)
            plain[name] = vector / np.linalg.norm(vector)
        probe = random.normal(size=8)
        cosines = {name: vector @ probe / np.linalg.norm(probe) for name, vector in plain.items()}
        best = sorted(cosines, key=cosines.get, reverse=True)[:10]
        found = gallery.candidates(probe)
        assert found["gallery"] == len(plain)
        assert list(found["candidates"]) == best
        assert found["candidates"] == pytest.approx({n: cosines[n] for n in best}, abs=1e-5)


def test_an_empty_gallery_lists_nobody_and_ties_do_not_lengthen_a_list():
    gallery = EmbeddingExpert()
    assert gallery.candidates(FACES[0]) == {"candidates": {}, "gallery": 0}
    for twin in range(5):
        gallery.enrol(twin, FACES[0])
    assert len(gallery.candidates(FACES[0], count=2)["candidates"]) == 2


@pytest.mark.parametrize(("people", "samples"), [(9, 1), (2, 1), (1, 1), (1, 5)])
def test_a_small_gallery_tells_its_owner_from_strangers(people, samples):
    gallery = gallery_of(people, samples, background=FACES[100:])
    owner = gallery.opinion(FACES[0] + np.random.default_rng(3).normal(0, 0.4, 64), 0)
    assert owner["score"] > 0.99
    assert owner["density"] > gallery.min_density
    assert max(gallery.opinion(stranger, 0)["score"] for stranger in FACES[10:100]) < 0.5


def test_one_person_alone_has_raw_scores_but_no_guessed_probability():
    gallery = gallery_of(1)
    assert gallery.similarity(FACES[0], 0) > 0.8
    assert list(gallery.candidates(FACES[0])["candidates"]) == ["0"]
    with pytest.raises(ValueError, match="give a background"):
        gallery.opinion(FACES[0], 0)


def test_the_probability_follows_the_gallery():
    gallery = gallery_of(2, samples=3)
    probe = FACES[0] + FACES[5]
    before = gallery.opinion(probe, 0)["score"]
    gallery.enrol(1, FACES[0] + 0.8 * FACES[6] + 0.1 * FACES[7:10])
    assert gallery.opinion(probe, 0)["score"] < 0.5 < before


@pytest.mark.parametrize(
    ("person", "vectors", "cause"),
    [
        (0, np.ones(63), "64 numbers"),
        (0, np.full(64, np.nan), "finite"),
        (0, np.empty((0, 64)), "one vector"),
        (0, [FACES[0], -FACES[0]], "cancel out"),
        ("", FACES[0], "1 to 256 bytes"),
        ("x" * 257, FACES[0], "1 to 256 bytes"),
        (True, FACES[0], "text, an integer or a UUID"),
    ],
)
def test_a_refused_enrolment_changes_nothing(person, vectors, cause):
    gallery = gallery_of(3)
    before = gallery.candidates(FACES[0])
    with pytest.raises(ValueError, match=cause):
        gallery.enrol(person, vectors)
    assert gallery.candidates(FACES[0]) == before


def test_two_short_vectors_are_not_read_as_one_probe():
    with pytest.raises(ValueError, match="one vector, not 2"):
        gallery_of(3).candidates(FACES[0].reshape(2, 32))


def test_a_score_keeps_its_name_while_another_thread_enrols_and_forgets():
    axes = np.eye(12)
    gallery = EmbeddingExpert()
    for person, axis in enumerate(axes):
        gallery.enrol(person, axis)

    def churn():
        for person in np.random.default_rng(0).integers(1, 12, 3000):
            gallery.forget(person)
            gallery.enrol(person, axes[person])

    probe = np.arange(1.0, 13)
    expected = probe / np.linalg.norm(probe)
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as pool:
            churning = pool.submit(churn)
            while not churning.done():
                for name, cosine in gallery.candidates(probe, 12)["candidates"].items():
                    assert abs(cosine - expected[int(name)]) < 1e-5
            churning.result()
    finally:
        sys.setswitchinterval(usual_interval)


def test_a_saved_or_copied_gallery_gives_the_same_answers(tmp_path):
    gallery = gallery_of(20, samples=3, background=FACES[100:], gated_share=0.2)
    gallery.enrol("Zoë\n", FACES[50])
    gallery.forget(3)
    path = tmp_path / "gallery"
    path.touch(0o644)
    gallery.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    for other in (EmbeddingExpert.load(path), copy.deepcopy(gallery)):
        assert other.people == gallery.people
        assert other.candidates(FACES[50]) == gallery.candidates(FACES[50])
        assert other.opinion(FACES[60], 1) == gallery.opinion(FACES[60], 1)
        assert other.min_density == gallery.min_density
    EmbeddingExpert().save(path)
    assert EmbeddingExpert.load(path).people == []


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    gallery_of(2).save(tmp_path / "gallery")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        gallery_of(3).save(tmp_path / "gallery")
    assert EmbeddingExpert.load(tmp_path / "gallery").people == ["0", "1"]
    assert [path.name for path in tmp_path.iterdir()] == ["gallery"]


def header(**fields):
    fields = {"version": 1, "names": ["a", "b"], "gated_share": 0.01} | fields
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"header": header(version=3)}, "version 3"),
        ({"header": header(names=["a", "a"])}, "distinct"),
        ({"counts": np.array([1, 2])}, "match up"),
        ({"samples": np.full((2, 2), np.nan, np.float32)}, "length 1"),
        ({"samples": np.array([{}, {}])}, "pickle"),
    ],
)
def test_version_1_opens_and_a_file_that_departs_from_it_is_refused(tmp_path, changed, cause):
    arrays = {
        "header": header(),
        "counts": np.array([1, 1]),
        "samples": np.eye(2, dtype=np.float32),
        "background": np.empty((0, 0)),
    }
    path = tmp_path / "gallery.npz"
    np.savez(path, **arrays)
    assert EmbeddingExpert.load(path).similarity([0, 1], "b") == 1
    np.savez(path, **arrays | changed)
    with pytest.raises(ValueError, match=cause):
        EmbeddingExpert.load(path)


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    gallery = gallery_of(2)
    path = tmp_path / "gallery"
    gallery.save(path)
    sound = path.read_bytes()
    for place in range(0, len(sound), 3):
        flipped = bytearray(sound)
        flipped[place] ^= 0x10
        for damaged in (sound[:place], flipped):
            path.write_bytes(damaged)
            try:
                loaded = EmbeddingExpert.load(path)
            except ValueError as error:
                assert str(path) in str(error)
            else:
                assert loaded.candidates(FACES[0]) == gallery.candidates(FACES[0])
