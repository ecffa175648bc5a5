"""Cells of text that the tables of every task have."""

from collections.abc import Callable

from fusiond.evaluation.results import Figures, TextTable
from fusiond.evaluation.systems import title_of
from fusiond.terminal import percent


def title(system: Figures) -> str:
    return title_of(system["name"], system["kind"])


def with_interval(system: Figures, name: str) -> str:
    if system[name] is None:
        return "-"
    low, high = system[f"{name}_interval"]
    return f"{percent(system[name])} ({percent(low)} to {percent(high)})"


def by_group(
    heading: str, figures: Figures, cells: Callable[[Figures], dict[str, str]]
) -> TextTable:
    """The last system's cells in each group, after the group's counts."""
    rows = []
    for name, systems in figures["groups"].items():
        counts = figures["group_counts"][name].items()
        own = {kind: f"{count:,}" for kind, count in counts if count is not None}
        rows.append((name, own | cells(systems[-1])))
    return TextTable.of(f"{heading}, for {title(figures['systems'][-1])}", rows)


def effort(system: Figures) -> dict[str, str]:
    frames = " / ".join(f"{mean:.3g}" for mean in system["frames"].values())
    return {"undecided": percent(system["undecided"]), "frames": frames}
