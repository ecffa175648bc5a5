"""Two models on the same windows: by how much their errors differ, and whether that is sure."""

import math

import numpy as np

from fusiond.columns.arrays import Bools, Ints, microseconds
from fusiond.errors import InputError
from fusiond.evaluation.people import People
from fusiond.evaluation.results import ERROR_NAMES, Errors, Evaluation, Figures, TextTable
from fusiond.terminal import percent


def compared(old: Evaluation, new: Evaluation) -> Figures:
    """Both are of one table and task. Only the windows that both cut from it are compared."""
    in_old, in_new = _same_windows(old, new)
    rates = {}
    for name, errors in new.errors.items():
        shared = old.errors[name].at_stake[in_old] & errors.at_stake[in_new]
        if shared.any():
            rates[name] = _difference(old.errors[name], in_old[shared], errors, in_new[shared])
    if not rates:
        raise InputError("the two models have no labelled window in common: compare their [window]")
    labelled = int((new.label[in_new] >= 0).sum())
    decided_once = old.systems[-1].undecided[in_old] != new.systems[-1].undecided[in_new]
    return {
        "windows": labelled,
        "unmatched": int((old.label >= 0).sum() + (new.label >= 0).sum()) - 2 * labelled,
        "undecided_by_one": int((decided_once & (new.label[in_new] >= 0)).sum()),
        "rates": rates,
        "verdict": _verdict(rates),
    }


def _same_windows(old: Evaluation, new: Evaluation) -> tuple[Ints, Ints]:
    """Their places in each. A window is known by its first row, and a sliding one by its hop."""

    def keys(evaluation: Evaluation) -> list[tuple[int, int]]:
        decisions = evaluation.decisions
        sliding = evaluation.policy.window.kind == "sliding"
        hops = microseconds(decisions.time) if sliding else np.full(len(decisions), -1)
        return list(zip(decisions.window.tolist(), hops.tolist(), strict=True))

    place_in_old = {key: place for place, key in enumerate(keys(old))}
    in_old = np.array([place_in_old.get(key, -1) for key in keys(new)], np.intp)
    return in_old[in_old >= 0], (in_old >= 0).nonzero()[0]


def _difference(old: Errors, in_old: Ints, new: Errors, in_new: Ints) -> Figures:
    before = old.wrong[in_old]
    after = new.wrong[in_new]
    return {
        "windows": len(after),
        "old": float(before.mean()),
        "new": float(after.mean()),
        "difference": float(after.mean() - before.mean()),
        "difference_interval": paired_interval(before, after, new.people[in_new]),
    }


def paired_interval(before: Bools, after: Bools, people: People) -> list[float]:
    """A 95% interval for the rise in an error rate, on the same trials.

    Errors that both make cancel. That leaves those gained and those lost, whose own intervals are
    joined by adding the squares of their margins (Newcombe's method).
    """
    gained = float((after & ~before).mean())
    lost = float((before & ~after).mean())
    gained_low, gained_high = people.interval(after & ~before)
    lost_low, lost_high = people.interval(before & ~after)
    # No trial is both, so the two rates are correlated by minus this.
    opposed = math.sqrt(gained * lost / ((1 - gained) * (1 - lost))) if gained and lost else 0.0

    def margin(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * opposed * one * other)

    rise = gained - lost
    return [
        rise - margin(gained - gained_low, lost_high - lost),
        rise + margin(gained_high - gained, lost - lost_low),
    ]


def _surely(rates: Figures) -> tuple[list[str], list[str]]:
    """The errors that fell, and those that rose."""
    fell = [ERROR_NAMES[name] for name, own in rates.items() if own["difference_interval"][1] < 0]
    rose = [ERROR_NAMES[name] for name, own in rates.items() if own["difference_interval"][0] > 0]
    return fell, rose


def _verdict(rates: Figures) -> str:
    fell, rose = _surely(rates)
    if fell:
        return "trade" if rose else "better"
    return "worse" if rose else "unclear"


def comparison_lines(comparison: Figures) -> list[str]:
    fewer, more = map(" and ".join, _surely(comparison["rates"]))
    verdicts = {
        "better": f"The new model is better: fewer {fewer}, and no error is shown to rise.",
        "worse": f"The new model is worse: more {more}, and no error is shown to fall.",
        "trade": f"The new model is a trade: fewer {fewer}, but more {more}.",
        "unclear": "These attempts do not show that either model is better.",
    }
    lines = [verdicts[comparison["verdict"]]]
    if comparison["unmatched"]:
        lines.append(f"{comparison['unmatched']:,} windows of just one model are not compared.")
    if comparison["undecided_by_one"]:
        lines.append(
            f"{comparison['undecided_by_one']:,} windows are undecided by just one model, and "
            "count as its refusals: check that both matchers ran throughout."
        )
    return lines


def comparison_table(comparison: Figures) -> TextTable:
    def signed(share: float) -> str:
        return f"{100 * share:+.3g}"

    rows = []
    for name, own in comparison["rates"].items():
        low, high = map(signed, own["difference_interval"])
        change = f"{signed(own['difference'])} ({low} to {high})"
        rates = (percent(own["old"]), percent(own["new"]))
        rows.append([ERROR_NAMES[name], f"{own['windows']:,}", *rates, change])
    headers = ["", "windows", "old", "new", "change in points, with its 95% interval"]
    return TextTable("Old and new on the same windows; all other tables are the new", headers, rows)
