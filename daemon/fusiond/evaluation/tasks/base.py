"""What the evaluation of a task must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from fusiond.columns.arrays import Ints
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions
from fusiond.evaluation.people import People
from fusiond.evaluation.plots import Plot
from fusiond.evaluation.results import Errors, Evaluation, Figures, Questions, Sample, TextTable
from fusiond.evaluation.stolen import Cast
from fusiond.evaluation.systems import System, of_verdicts
from fusiond.evaluation.truth import LABELS, Labelled
from fusiond.fusion.pooling import Pooled
from fusiond.policy.schema import Policy
from fusiond.tables.table import Table


@dataclass(frozen=True)
class Run:
    """A table that has been through the engine."""

    table: Table
    policy: Policy  # with no early looks
    served: Policy  # with them
    windows: Labelled
    people: People
    pooled: Pooled
    questions: Questions
    far: float | None  # the rate asked for, by the user or of the model


class Evaluator(ABC):
    """Labels a task's rows, measures systems on them, and shows the figures. It holds no state."""

    def label_names(self, policy: Policy) -> tuple[str, ...]:
        """What the numbers from `row_labels` stand for."""
        return LABELS

    @abstractmethod
    def row_labels(self, table: Table, policy: Policy) -> Ints:
        """For each row, its label or UNKNOWN."""

    def window_labels(self, label: Ints, facts: dict[str, Coded]) -> Ints:
        """From the label that each window's rows agree on, and the window's facts."""
        return label

    @abstractmethod
    def check_counts(self, counts: Ints) -> None:
        """Raise InputError unless so many windows of each label can be measured."""

    @abstractmethod
    def baselines(self, run: Run) -> list[System]:
        """What the policy is compared with: experts alone, then rules."""

    def of_policy(self, kind: str, decisions: Decisions, run: Run) -> System:
        """The policy itself, from its decision on each window."""
        return of_verdicts(kind, kind, decisions)

    @abstractmethod
    def errors(self, system: System, run: Run) -> dict[str, Errors]:
        """Each kind that the system makes at its threshold, by its key in `ERROR_NAMES`."""

    @abstractmethod
    def measure(self, system: System, sample: Sample, run: Run) -> Figures:
        """One system's figures, on all the labelled windows or on a group."""

    @abstractmethod
    def overall(self, systems: list[System], run: Run) -> Figures:
        """The figures that belong to no one system."""

    def cast(self, run: Run) -> Cast | None:
        """Who can stand for somebody with a stolen factor, if the task knows of impostors."""
        return None

    def people(self, windows: Labelled) -> Figures:
        """How many took part. A count is None where the table does not say."""
        known = windows.label >= 0
        return {
            "claimed": windows.count_of("claim", known),
            "subjects": windows.count_of("subject", known),
        }

    def notes(self, systems: list[System], run: Run) -> list[str]:
        """What the user should know before trusting the figures."""
        return []

    def describe_windows(self, figures: Figures) -> str:
        """A few words on the labels, for the headline."""
        return ", ".join(f"{n:,} {name}" for name, n in figures["windows"].items() if n)

    @abstractmethod
    def text_tables(self, figures: Figures) -> Iterator[TextTable]:
        """For the terminal and the report."""

    @abstractmethod
    def plots(self, evaluation: Evaluation) -> Iterator[Plot]:
        """For the report, the most telling first."""
