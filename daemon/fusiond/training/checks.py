"""Refusals that every task shares. Each names what the table lacks."""

import math
from collections.abc import Sequence

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import Reason
from fusiond.errors import InputError
from fusiond.evaluation.people import People
from fusiond.evaluation.truth import Labelled
from fusiond.policy.schema import Policy
from fusiond.training.ceiling import FEW_PEOPLE, attempts_needed, lowest_rate

FEWEST_ATTEMPTS = 8  # of each label
LEAST_ACCEPTED = 0.05  # of the windows that should be

# For a search by few people. More visits by the same ones show nothing new about strangers.
HOUSEHOLD_ADVICE = (
    "More visits by the same people will not help. A household should stay on fixed thresholds. "
    "To train, label a few visits each by guests, who need not be enrolled but each need a "
    f"subject of their own: aim for {FEW_PEOPLE} people in all"
)


def reused_ids_hint(policy: Policy, people: People) -> str:
    """The end of a message about too few attempts, if the cause is likely to be their ids."""
    if policy.window.kind == "attempt" and len(people) > 2 * people.attempts:
        return ". Windows that share an id count as one attempt: give each attempt its own id"
    return ""


def check_several_classes(windows: Labelled, names: Sequence[str]) -> None:
    found = np.unique(windows.label[windows.label >= 0])
    if len(found) < 2:
        raise InputError(f"the table has one class only: every label is {names[found[0]]}")


def advised_rate(attempts: float, confidence: float) -> float:
    """The lowest that they can show, rounded up to two figures so that it works as printed."""
    lowest = lowest_rate(attempts, confidence)
    step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
    return math.ceil(lowest / step - 1e-9) * step


def check_rate_is_supported(
    far: float, confidence: float, attempts: int, kind: str, hint: str = ""
) -> None:
    """`attempts` of this `kind`, such as "impostor", must be enough to show the rate."""
    needed = attempts_needed(far, confidence)
    if attempts >= needed:
        return
    lowest = advised_rate(attempts, confidence)
    raise InputError(
        f"a FAR of {far:g} needs {needed:,} {kind} attempts, and the table has "
        f"{attempts:,}: the lowest it supports is --far {lowest:.2g}{hint}"
    )


def check_liveness_points_up(policy: Policy, windows: Labelled, live: Bools) -> None:
    """A spoof probability in a liveness expert's place would let only spoofs in."""
    failed = (windows.decisions.reason[live] == Reason.LIVENESS_FAILED).mean()
    if failed > 0.5:
        untrained = (policy.has_role["liveness"] & ~policy.modelled).nonzero()[0]
        raise InputError(
            f"{failed:.0%} of genuine windows fail the liveness test of "
            f"{', '.join(policy.names[e] for e in untrained)}: the score must be the probability "
            "of being live, not of a spoof"
        )


def check_can_accept(accepted: Bools, decided: Bools, far: float | None) -> None:
    """Given the windows that should be accepted. A model that accepts nobody keeps any ceiling."""
    if accepted.mean() > LEAST_ACCEPTED:
        return
    if not decided.any():
        advice = "too few windows have the needed experts: raise --far, or lower --min-experts"
    elif far is None:
        advice = "lower fusion.threshold, or use better matchers"
    else:
        advice = f"to keep --far {far:g} it needs more people or better matchers. Or raise --far"
    raise InputError(
        f"the model would accept only {accepted.mean():.1%} of the table's own genuine windows, "
        f"so none was written: {advice}"
    )
