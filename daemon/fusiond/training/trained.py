"""What training gives back, whatever the task."""

from dataclasses import dataclass

from fusiond.policy.model_file import ModelFile

SETS_SHOWN = 16  # of experts, in a listing of thresholds


@dataclass(frozen=True)
class Listing:
    """A small table of text, for the user to check."""

    title: str
    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Trained:
    """The model, with what was inferred and what is promised."""

    file: ModelFile
    listings: list[Listing]
    notes: list[str]
