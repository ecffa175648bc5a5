"""The ceiling by Monte Carlo, on normal scores, where a threshold's true rate is known.

At 95% confidence one training in 20 may pass the rate. The limits leave room for the simulation's
own noise, and each test fails when the safeguard that it names is taken out.
"""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom

from fusiond.evaluation.people import People
from fusiond.training.ceiling import ceiling

FAR = 0.01


def true_rates(sample, trainings=300, **options):
    """`sample` draws scores of variance 1 with their people. A refusal accepts nobody."""
    random = np.random.default_rng(0)
    thresholds = np.array(
        [ceiling(*sample(random), FAR, 0.95, **options) for _ in range(trainings)]
    )
    return ndtr(-np.nan_to_num(thresholds, nan=np.inf))


def strangers(count):
    each = np.arange(count)
    return lambda random: (random.normal(size=count), People(each, each, each))


def repeaters(count, imitators, imitated, skill=0.0, weakness=0.0):
    """`skill` and `weakness` are the shares of the variance that belong to the two people."""

    def sample(random):
        real = random.integers(imitators, size=count)
        claimed = random.integers(imitated, size=count)
        scores = random.normal(0, np.sqrt(1 - skill - weakness), count)
        scores += random.normal(0, np.sqrt(skill), imitators)[real]
        scores += random.normal(0, np.sqrt(weakness), imitated)[claimed]
        return scores, People(imitators + claimed, real, np.arange(count))

    return sample


def chance_that_a_new_sample_is_over(count):
    return binom.sf(int(count * FAR), count, true_rates(strangers(count), 600)).mean()


def test_too_few_attempts_show_no_rate():
    assert (true_rates(strangers(150)) > FAR).mean() <= 0.05


def test_a_new_sample_as_large_stays_under_the_rate():
    assert chance_that_a_new_sample_is_over(5_000) <= 0.05


def test_the_threshold_is_itself_one_of_the_errors():
    assert chance_that_a_new_sample_is_over(475) <= 0.05


def test_the_margin_is_no_wider_than_it_needs_to_be():
    assert np.median(true_rates(strangers(5_000))) > 0.65 * FAR


def test_errors_that_cluster_count_as_fewer_trials():
    sample = repeaters(8_000, imitators=400, imitated=4_000, skill=0.8)
    assert (true_rates(sample, 150) > FAR).mean() <= 0.1


def test_clustering_that_is_measured_on_few_people_is_widened():
    def sample(random):
        scores, people = repeaters(6_000, 3, 3, skill=0.04)(random)
        return scores, People(people.real, people.real, people.attempt)

    assert (true_rates(sample, 500, new_people=False) > FAR).mean() <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(repeaters(3_000, 5, 100, skill=0.2), id="five imitators"),
        pytest.param(repeaters(3_000, 500, 4, weakness=0.2), id="four imitated"),
        pytest.param(repeaters(320, 4, 100, skill=0.3), id="past the highest score"),
        pytest.param(repeaters(3_000, 2, 100, skill=0.2), id="two imitators"),
    ],
)
def test_few_people_widen_the_margin(sample):
    assert (true_rates(sample) > FAR).mean() <= 0.08


@pytest.mark.parametrize("visitors", [10, 30])
def test_so_do_visitors_who_claim_nobody_and_are_alike_at_each_visit(visitors):
    def sample(random):
        scores, people = repeaters(1_500, visitors, 1, skill=0.7)(random)
        return scores, People(people.real, people.real, people.attempt)

    assert (true_rates(sample) > FAR).mean() <= 0.08


def test_windows_that_are_taken_anyway_use_up_the_rate():
    scores, people = strangers(5_000)(np.random.default_rng(0))
    taken = scores.argsort().argsort() < 20
    alone = (scores > ceiling(scores, people, FAR, 0.95)).sum()
    together = (taken | (scores > ceiling(scores, people, FAR, 0.95, taken))).sum()
    assert together == alone
