"""A property test runs on a few seeds by default, and on the rest with the slow tests."""

import pytest


def seeds(numbers, quick):
    slow = [pytest.param(number, marks=pytest.mark.slow) for number in numbers[quick:]]
    return [*numbers[:quick], *slow]
