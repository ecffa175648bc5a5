"""Which observations a policy cannot take, and why. The wire and table files share these checks.

Messages name the cause and never repeat a score.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress, starmap

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.columns.batch import QUALIFIERS, Batch
from fusiond.errors import suggestion
from fusiond.fusion.list_validity import faults_in_lists
from fusiond.limits import MAX_MAGNITUDE
from fusiond.policy.schema import Policy
from fusiond_client.wire import Code

POSTERIOR_TOLERANCE = 0.01
ROUNDING = 1e-6  # a few steps of a float32 near 1: how far a probability may be out of range


@dataclass(frozen=True, slots=True)
class Fault:
    code: Code
    message: str
    rows: Bools


def faults(policy: Policy, batch: Batch) -> list[Fault]:
    """Everything wrong with a batch. A row may have several faults; the first is the clearest."""
    return [fault for fault in _check(policy, batch) if fault.rows.any()]


def says_nothing(policy: Policy, batch: Batch) -> Bools:
    """The rows with no opinion, no `end` and no badge's claim."""
    empty: Bools = np.isnan(batch.score)
    if batch.posterior is not None:
        empty &= np.isnan(batch.posterior[:, 0])
    if batch.gallery is not None:
        empty &= np.isnan(batch.gallery)
    if batch.end is not None:
        empty &= ~batch.end
    if batch.claim is not None and "claim" in policy.roles:
        from_badge = _sent_by(policy, batch, policy.has_role["claim"])
        empty &= ~(from_badge & (batch.claim.codes >= 0))
    return empty


def _sent_by(policy: Policy, batch: Batch, experts: Bools) -> Bools:
    """Which rows are from these of the policy's experts."""
    chosen = set(compress(policy.names, experts))
    return np.array([name in chosen for name in batch.expert.names], bool)[batch.expert.codes]


def _outside(column: Floats, low: float, high: float) -> Bools:
    """NaN means "not given", and is never outside."""
    return (column < low) | (column > high)


def _check(policy: Policy, batch: Batch) -> Iterator[Fault]:
    sent_by = partial(_sent_by, policy, batch)
    if unknown := [name for name in batch.expert.names if name not in policy.experts]:
        strangers = ~sent_by(np.ones(len(policy.names), bool))
        message = "unknown expert"
        if len(unknown) == 1:
            name = unknown[0][:64]
            message += f" {name!r}: {suggestion(name, policy.names)}"
        yield Fault(Code.UNKNOWN_EXPERT, message, strangers)

    improbable = _outside(batch.score, -ROUNDING, 1 + ROUNDING)
    if improbable.any():
        absurd = _outside(batch.score, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        yield Fault(Code.BAD_VALUE, "score must be a finite number, not NaN or infinity", absurd)
        message = (
            "score must be a probability, from 0 to 1; for raw scores, set the expert's input "
            "and threshold, or run `fusiond train`"
        )
        yield Fault(Code.BAD_VALUE, message, improbable & sent_by(~policy.raw))
    for name, high in QUALIFIERS.items():
        if (column := getattr(batch, name)) is not None:
            allowed = "from 0 to 1" if high == 1 else "of 0 or more"
            message = f"{name} must be a finite number {allowed}"
            yield Fault(Code.BAD_VALUE, message, _outside(column, 0, high + ROUNDING))

    needs_posteriors = policy.task.needs_posteriors
    plain = batch.posterior is None and batch.gallery is None and batch.candidate is None
    if plain and not policy.task.winner_is_person and not policy.needs:
        return
    scored = ~np.isnan(batch.score)
    if needs_posteriors:
        message = "in identification a matcher gives a posterior, not a score"
        yield Fault(Code.MISSING_FIELD, message, scored & sent_by(policy.fused))
    if batch.posterior is not None:
        given = ~np.isnan(np.fmax.reduce(batch.posterior, axis=1))
        yield Fault(Code.BAD_VALUE, "give a score or a posterior, not both", given & scored)
        yield from _check_posteriors(policy, batch.posterior, given)
        scalar = policy.raw | (policy.has_role["liveness"] & needs_posteriors)
        message = "this expert gives a score, not a posterior"
        yield Fault(Code.BAD_VALUE, message, given & sent_by(scalar))
        scored |= given
    if policy.task.needs_lists:
        message = "in a search a matcher gives candidates and a gallery, not a score"
        yield Fault(Code.MISSING_FIELD, message, scored & sent_by(policy.has_role["matcher"]))
    if batch.gallery is not None or batch.candidate is not None:
        yield from starmap(Fault, faults_in_lists(batch))
    if batch.gallery is not None:
        listed = ~np.isnan(batch.gallery)
        may_list = policy.has_role["shadow"] | (
            policy.has_role["matcher"] & policy.task.needs_lists
        )
        message = 'candidates are for the matchers of a search: set fusion.task = "search"'
        yield Fault(Code.BAD_VALUE, message, listed & sent_by(~may_list))
        scored |= listed
    if "claim" in policy.roles:
        message = "this expert gives only a claim"
        yield Fault(Code.BAD_VALUE, message, scored & sent_by(policy.has_role["claim"]))
    for name, needed in policy.needs.items():
        column = getattr(batch, name)
        absent = scored & sent_by(needed) & (True if column is None else np.isnan(column))
        yield Fault(Code.MISSING_FIELD, f"{name} is missing, and the policy uses it", absent)


def _check_posteriors(policy: Policy, posterior: Floats, given: Bools) -> Iterator[Fault]:
    classes = len(policy.fusion.classes)
    if posterior.shape[1] != classes:
        yield Fault(Code.BAD_VALUE, posterior_length_message(classes), given)
        return
    in_range = (posterior.min(1) >= -ROUNDING) & (posterior.max(1) <= 1 + POSTERIOR_TOLERANCE)
    yield Fault(Code.BAD_VALUE, "posterior must hold finite numbers from 0 to 1", given & ~in_range)
    with np.errstate(invalid="ignore", over="ignore"):
        off = abs(posterior.sum(1) - 1) > POSTERIOR_TOLERANCE
    yield Fault(Code.BAD_VALUE, "posterior must sum to 1", off)


def posterior_length_message(classes: int) -> str:
    return f"posterior has the wrong length: it needs {classes} numbers, one for each class"
