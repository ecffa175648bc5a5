"""What an evaluation is asked, and what it is made of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions
from fusiond.evaluation.measures import Costs
from fusiond.evaluation.people import People
from fusiond.evaluation.systems import System
from fusiond.evaluation.truth import Labelled
from fusiond.policy.schema import Policy

Figures = dict[str, Any]

ERROR_NAMES = {
    "far": "false accepts",
    "frr": "false rejects",
    "attack_accept_rate": "attacks accepted",
    "attacks_accepted": "attacks accepted",
    "fpir": "strangers admitted",
    "fnir": "members missed",
    "misidentified": "members taken for another",
    "error": "wrong or missing winners",
}


class Errors(NamedTuple):
    """One kind of error. Each has an item for every window."""

    at_stake: Bools  # where it could be made
    wrong: Bools
    people: People


@dataclass(frozen=True)
class Questions:
    """The options of `fusiond eval`."""

    by: str | None = None  # a column to break the figures down by
    far: float | None = None  # the rate of interest, if not the model's
    costs: Costs = field(default_factory=Costs)
    raw_is_llr: bool = False  # raw scores are natural-log likelihood ratios


@dataclass(frozen=True)
class Evaluation:
    policy: Policy
    label: Ints
    systems: list[System]  # the policy itself is the last, if it fuses anything
    figures: Figures  # as `--json` prints them
    decisions: Decisions  # the windows
    errors: dict[str, Errors]  # the last system's, by the names of their rates


class TextTable(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, title: str, rows: list[tuple[str, dict[str, str]]]) -> "TextTable":
        """From each row's name, and its cells by header."""
        headers = list(dict.fromkeys(header for _, cells in rows for header in cells))
        filled = [[name, *(cells.get(header, "-") for header in headers)] for name, cells in rows]
        return cls(title, ["", *headers], filled)


class Sample:
    """Some of the labelled windows. What it works out of them is kept for all the systems."""

    def __init__(self, windows: Labelled, people: People, chosen: Bools) -> None:
        self.chosen = chosen
        self.index: Ints | slice = slice(None) if chosen.all() else chosen.nonzero()[0]
        self.label = windows.label[self.index]
        self.people = people if chosen.all() else people[chosen]
        self._windows = windows
        self._sides: dict[int, tuple[Ints, People]] = {}

    def side(self, label: int) -> tuple[Ints, People]:
        """Those with one label: their places among all the windows, and who took part."""
        if label not in self._sides:
            own = self.label == label
            places = np.arange(len(self._windows.label))[self.index][own]
            self._sides[label] = (places, self.people[own])
        return self._sides[label]

    def fact(self, name: str) -> Coded | None:
        """For all the windows."""
        return self._windows.facts.get(name)


def rate(name: str, errors: Bools | None, people: People) -> Figures:
    if errors is None or not len(errors):
        return {name: None, f"{name}_interval": None}
    return {name: float(errors.mean()), f"{name}_interval": people.interval(errors)}


def rates(names: Iterable[str], errors: dict[str, Errors], sample: Sample) -> Figures:
    """A rate is None where the system has no threshold, or the sample no such windows."""
    figures: Figures = {}
    for name in names:
        if name in errors:
            own = errors[name].at_stake & sample.chosen
            figures |= rate(name, errors[name].wrong[own], errors[name].people[own])
        else:
            figures |= rate(name, None, sample.people)
    return figures
