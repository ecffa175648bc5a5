"""A gallery tells of wrong samples, people enrolled twice, and vectors from another model."""

import json
import warnings

import numpy as np
import pytest

from fusiond_client.models import Doubt, EmbeddingExpert, GalleryWarning

# What other tests left open may be collected during these.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
FACES = np.random.default_rng(0).normal(size=(41, 128))
COMMON = FACES[40]


@pytest.fixture(params=[0, 3], ids=["strangers at 0", "strangers at 0.85"])
def photos(request):
    random = np.random.default_rng(1)
    return lambda *who: (
        request.param * COMMON + FACES[list(who)] + random.normal(0, 0.5, (len(who), 128))
    )


@pytest.fixture
def gallery(photos):
    gallery = EmbeddingExpert()
    for who in range(12):
        gallery.enrol(who, photos(who, who, who))
    assert gallery.check() == []
    return gallery


@pytest.mark.parametrize(
    ("who", "odd"),
    [
        ((20, 21), (0, 1)),
        ((20, 21, 20), (1,)),
        ((20, 20, 3, 20), (2,)),
        ((21, 21, 20, 20, 20), (0, 1)),
    ],
)
def test_somebody_elses_samples_are_named(gallery, photos, who, odd):
    with pytest.warns(GalleryWarning, match="'ann'"):
        gallery.enrol("ann", photos(*who))
    assert Doubt("odd_sample", "ann", samples=odd) in gallery.check()


def test_nobody_is_enrolled_where_the_warning_is_an_error(gallery, photos):
    with pytest.raises(GalleryWarning):
        gallery.enrol("ann", photos(20, 21))
    assert "ann" not in gallery.people


def test_the_check_finds_what_was_enrolled_before_anything_could_show_it(photos):
    gallery = EmbeddingExpert()
    gallery.enrol("ann", photos(20, 20, 21))
    for who in range(4):
        gallery.enrol(who, photos(who, who))
    assert gallery.check() == [Doubt("odd_sample", "ann", samples=(2,))]


def test_a_duplicate_is_told_from_a_look_alike(gallery, photos):
    gallery.enrol("with-glasses", photos(4, 4, 4))
    gallery.enrol("sister", photos(7, 7, 7) + 0.45 * (FACES[30] - FACES[7] / 2))
    assert gallery.check() == [
        Doubt("duplicate", "4", "with-glasses"),
        Doubt("look_alike", "7", "sister"),
    ]


def test_a_pair_is_found_where_everybody_has_one_sample(photos):
    gallery = EmbeddingExpert()
    for name, who in enumerate([*range(12), 5]):
        gallery.enrol(name, photos(who))
    assert [(doubt.person, doubt.other) for doubt in gallery.check()] == [("5", "12")]


def test_forms_of_a_name_are_one_person_who_is_never_replaced_by_accident():
    gallery = EmbeddingExpert()
    gallery.enrol("Zoë", FACES[0])
    with pytest.raises(ValueError, match="another form"):
        gallery.enrol("zoe\u0308", FACES[1])
    assert gallery.similarity(FACES[0], "ZOË") == pytest.approx(1)
    gallery.forget("zoë ")
    gallery.enrol("ZOË", FACES[1])
    assert gallery.people == ["ZOË"]


def test_a_saved_gallery_opens_only_for_its_own_model(tmp_path):
    gallery = EmbeddingExpert(model="old-net")
    gallery.enrol("ann", FACES[0])
    gallery.save(tmp_path / "g.npz")
    for model in (None, "new-net"):
        with pytest.raises(ValueError, match="old-net"):
            EmbeddingExpert.load(tmp_path / "g.npz", model=model)
    assert EmbeddingExpert.load(tmp_path / "g.npz", model="old-net").people == ["ann"]


def test_a_file_of_version_1_opens_whole_and_can_be_given_its_model(tmp_path):
    path = tmp_path / "g.npz"
    header = json.dumps({"version": 1, "names": ["Ann", "ann"], "gated_share": 0.01})
    np.savez(
        path,
        header=np.frombuffer(header.encode(), np.uint8),
        counts=np.array([1, 1]),
        samples=np.eye(2, dtype=np.float32),
        background=np.empty((0, 0)),
    )
    gallery = EmbeddingExpert.load(path)
    assert [gallery.similarity([1, 0], name) for name in ("Ann", "ann")] == [1, 0]
    assert gallery.check() == [Doubt("duplicate", "Ann", "ann")]
    with pytest.raises(ValueError, match="several forms"):
        gallery.similarity([1, 0], "ANN")
    with warnings.catch_warnings(record=True, action="always") as said:
        EmbeddingExpert.load(path, model="net").save(path)
    assert "names no model" in str(said[0].message)
    assert EmbeddingExpert.load(path, model="net").people == ["Ann", "ann"]
