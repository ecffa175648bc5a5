"""Centring on a cohort, and the ways in which an impostor's own template could get into it."""

import numpy as np
import pytest

from fusiond_client.models import Cohort

RANDOM = np.random.default_rng(0)
PEOPLE = RANDOM.normal(size=(14, 6))
SAMPLES = PEOPLE[:, None] + RANDOM.normal(0, 0.3, (14, 4, 6))


def distances(probes, template):
    return np.linalg.norm(probes - template, axis=1)


def cohort_of(members, compare=distances):
    cohort = Cohort(compare, {f"P{n}": (PEOPLE[n], SAMPLES[n]) for n in members}, distance=True)
    cohort.enrol("p0", PEOPLE[0])
    return cohort


def test_a_score_is_the_formula_on_logarithms_of_distances():
    def similarity(probe, person):
        return -np.log(np.linalg.norm(probe - PEOPLE[person]))

    members = range(2, 14)
    z = sorted(np.mean([similarity(probe, 0) for probe in SAMPLES[n]]) for n in members)[-3:]
    expected = []
    for probe in SAMPLES[1]:
        t = sorted(similarity(probe, n) for n in members)[-3:]
        expected.append(similarity(probe, 0) - (sum(t) + sum(z)) / 6)
    found = cohort_of(members).scores(SAMPLES[1], claim="p0", subject="p1")
    assert found == pytest.approx(expected)


def test_an_impostor_and_a_claim_in_the_cohort_score_as_outsiders_do():
    inside, outside = (
        cohort_of(members).scores(SAMPLES[1], claim="p0", subject="p1")
        for members in (range(14), range(2, 14))
    )
    assert inside == pytest.approx(outside)


@pytest.mark.parametrize("subject", [None, "", "unknown"])
def test_no_score_is_given_without_who_it_was(subject):
    with pytest.raises(ValueError, match="use publish"):
        cohort_of(range(14)).scores(SAMPLES[1], claim="p0", subject=subject)


def test_the_cohort_cannot_go_by_other_names_than_the_enrolled():
    templates = list(PEOPLE)
    cohort = Cohort(distances, {f"c{n}": (templates[n], SAMPLES[n]) for n in range(14)})
    with pytest.raises(ValueError, match="another name"):
        cohort.enrol("ann", templates[3])


@pytest.mark.parametrize("failure", [0, -1, np.nan, np.inf])
def test_a_matcher_that_fails_gives_no_score(failure):
    def compare(probes, template):
        return [failure] if len(probes) == 1 else distances(probes, template)

    with pytest.raises(ValueError, match="finite"):
        cohort_of(range(14), compare).scores(SAMPLES[0, :1], claim="p0", subject="p0")


def test_somebody_forgotten_cannot_be_claimed():
    cohort = cohort_of(range(14))
    cohort.forget("P0")
    with pytest.raises(ValueError, match="not enrolled"):
        cohort.scores(SAMPLES[0], claim="p0", subject="p0")
