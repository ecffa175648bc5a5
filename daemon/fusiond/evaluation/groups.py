"""Sorts windows into groups by any column, for `--by`, and finds the worst served."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.batch import Coded
from fusiond.errors import InputError
from fusiond.evaluation.results import ERROR_NAMES, Errors, Figures, TextTable
from fusiond.evaluation.truth import Labelled, one_spelling_each, unanimous
from fusiond.limits import MAX_EVALUATION_GROUPS
from fusiond.tables.table import Table
from fusiond.terminal import percent


def groups_by(name: str, table: Table, windows: Labelled) -> dict[str, Bools]:
    """For each value, its windows. A column with too many numbers is cut into quarters."""
    key = name.lower()
    column = table.facts.get(key, table.batch.columns().get(key))
    if column is None or (not isinstance(column, Coded) and column.ndim > 1):
        raise InputError(f"the table has no column {name!r}")
    if not isinstance(column, Coded):
        return _quarters(column.astype(float), windows)
    if key in ("claim", "subject"):
        column = one_spelling_each({key: column})[key]
    if len(column.names) > MAX_EVALUATION_GROUPS:
        try:
            values = np.array([*column.names, "nan"], float)
        except ValueError:
            raise InputError(
                f"{name} has more than {MAX_EVALUATION_GROUPS} values, too many to be groups"
            ) from None
        return _quarters(values[column.codes], windows)
    codes, _ = unanimous(column.codes[windows.index], windows.rows.sizes)
    return {value: codes == column.names.index(value) for value in sorted(column.names)}


def _quarters(values: Floats, windows: Labelled) -> dict[str, Bools]:
    """By each window's mean."""
    values = values[windows.index]
    count = len(windows.label)
    given = np.isfinite(values)
    window = windows.rows.window[given]
    rows = np.bincount(window, minlength=count)
    known = rows > 0
    if not known.any():
        return {}
    means = np.bincount(window, values[given], count) / np.maximum(rows, 1)
    quarter = np.quantile(means[known], [0.25, 0.5, 0.75]).searchsorted(means)
    groups = {}
    for number in np.unique(quarter[known]):
        own = known & (quarter == number)
        groups[f"{means[own].min():.10g} to {means[own].max():.10g}"] = own
    return groups


def worst_groups(groups: dict[str, Bools], errors: dict[str, Errors]) -> Figures:
    """For each kind of error that some group makes: the group with the highest rate of it."""
    worst = {}
    for kind, (at_stake, wrong, people) in errors.items():
        trials = {name: (own & at_stake).nonzero()[0] for name, own in groups.items()}
        rates = {name: float(wrong[own].mean()) for name, own in trials.items() if len(own)}
        if not any(rates.values()):
            continue
        name = max(rates, key=rates.__getitem__)
        own = trials[name]
        whole = float(wrong[at_stake].mean())
        worst[kind] = {
            "group": name,
            "errors": int(wrong[own].sum()),
            "windows": len(own),
            "rate": rates[name],
            "rate_interval": people[own].interval(wrong[own]),
            "whole": whole,
            "ratio": rates[name] / whole,
        }
    return worst


def worst_groups_table(worst: Figures) -> TextTable:
    rows = []
    for kind, own in worst.items():
        low, high = map(percent, own["rate_interval"])
        cells = {
            "group": own["group"],
            "errors": f"{own['errors']:,} of {own['windows']:,}",
            "rate": f"{percent(own['rate'])} ({low} to {high})",
            "in the whole table": percent(own["whole"]),
            "ratio": f"{own['ratio']:.2f}",
        }
        rows.append((ERROR_NAMES[kind], cells))
    return TextTable.of("The worst group for each error", rows)
