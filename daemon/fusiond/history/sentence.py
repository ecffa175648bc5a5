"""Why a decision fell as it did, in one sentence that a guard could read.

It needs only the decision and its policy, so it outlasts the observations.
"""

from typing import Literal, NamedTuple

import msgspec

from fusiond.columns.records import ExpertRecord, Record
from fusiond.policy.schema import Policy

_OPENINGS = {"accept": "Accepted", "reject": "Refused", "undecided": "Not decided"}
_CAUSES = {
    "key_removed": "a sensor's key was removed meanwhile",
    "forgotten": "the person's data was erased",
    "policy_changed": "the settings were changed meanwhile",
    "window_empty": "the sensors stopped seeing anybody",
    "late": "the readings were too old by the time that they were judged",
    "locked": "this person is locked by hand",
    "locked_out": "there had been too many failed tries",
    "claim_conflict": "the sensors disagreed on who was claimed",
    "overflow": "the sensors sent too many readings",
    "not_trained": "the model was not trained for these sensors, frames or this many people",
    "no_support": "the sensors flatly contradicted each other",
    "ambiguous": "two people matched",
    "wrong_identity": "the best match was not the person claimed",
    "two_visits": "somebody else may have stepped up",
    "frames_missing": "a sensor had not delivered all its frames",
    "same_visit": "this person was accepted already on this visit",
    "step_up": "the first step was not enough, so a second was asked for",
    "abandoned": "the second step that was asked for never came",
    "confirmed": "the person was verified some other way",
    "stayed_accepted": "the score dipped, but not far enough to end the session",
}


class _Reading(NamedTuple):
    margin: float  # negative if it fell short
    expert: str
    value: float
    needed: float
    is_evidence: bool  # a model's log-likelihood ratio, and not the sensor's own score


def sentence(record: Record, policy: Policy) -> str:
    """Names and ids in it are users' text, and need escaping."""
    who = record.claim or (record.winner if policy.task.winner_is_person else None)
    is_known = record.claim or record.outcome == "accept"
    as_whom = (
        f" {'for' if record.outcome == 'undecided' else 'as'} {who}" if who and is_known else ""
    )
    return f"{_OPENINGS[record.outcome]}{as_whom}: {_cause(record, policy)}."


def _cause(record: Record, policy: Policy) -> str:
    if record.reason in _CAUSES:
        return _CAUSES[record.reason]
    experts = msgspec.convert(msgspec.to_builtins(record.experts), dict[str, ExpertRecord])
    if record.reason in ("too_few_experts", "required_missing"):
        return _missing(experts, policy)
    if record.reason == "liveness_failed":
        weakest = min(_readings(experts, policy, "liveness"), default=None)
        return "it did not look like a live person" + (f", as {_told(weakest)}" if weakest else "")
    if record.outcome == "undecided":
        return record.reason.replace("_", " ")
    return _by_scores(record, policy, min(_readings(experts, policy, "matcher"), default=None))


def _missing(experts: dict[str, ExpertRecord], policy: Policy) -> str:
    if not policy.has_role["matcher"].any():
        return "the sensors are only being recorded"
    absent = [
        f"all that {name} sent was too poor to use" if own.gated else f"{name} sent nothing"
        for name, own in experts.items()
        if not own.count and policy.experts[name].role not in ("shadow", "claim")
    ]
    return " and ".join(absent) or "too few sensors had a reading"


def _readings(
    experts: dict[str, ExpertRecord], policy: Policy, role: Literal["matcher", "liveness"]
) -> list[_Reading]:
    if role == "matcher" and policy.task.needs_posteriors:
        return []
    found = []
    for place, name in enumerate(policy.names):
        value = experts[name].pooled
        if value is not None and policy.has_role[role][place]:
            needed = float(policy.neutral[place])
            margin = (value - needed) * float(policy.direction[place])
            found.append(_Reading(margin, name, value, needed, bool(policy.calibrated[place])))
    return found


def _by_scores(record: Record, policy: Policy, weakest: _Reading | None) -> str:
    accepted = record.outcome == "accept"
    if policy.task.needs_lists and record.winner is None:
        return "no one person stood out on the sensors' lists"
    if weakest and policy.on_vendor_threshold.any():
        # The fused score is then only a yes or a no.
        if accepted or weakest.margin <= 0:
            return _told(weakest)
        return "the sensors did not agree on one known person for long enough"
    total = record.score if record.llr is None else record.llr
    if total is None or record.threshold is None:
        return record.reason.replace("_", " ")
    measure = "the combined score" if record.llr is None else "the evidence"
    overall = f"{measure} was {_against(total, record.threshold, total - record.threshold)}"
    if not accepted and total > record.threshold:
        overall += ", but it did not single out one known person on enough sensors"
    if weakest is None or accepted:
        return overall
    return f"{overall}, and {weakest.expert} was weakest, at {weakest.value:.3g}"


def _told(reading: _Reading) -> str:
    if reading.is_evidence:
        return f"{reading.expert} gave evidence of {reading.value:.3g}"
    return f"{reading.expert} scored {_against(reading.value, reading.needed, reading.margin)}"


def _against(value: float, needed: float, margin: float) -> str:
    side = "clear of" if margin > 0 else "short of"
    return f"{value:.3g}, which is {abs(margin):.2g} {side} the {needed:.3g} needed"
