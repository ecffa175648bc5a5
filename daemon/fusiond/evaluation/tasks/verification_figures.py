"""One system's figures in verification. docs/evaluation.md defines each."""

import math

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.errors import InputError
from fusiond.evaluation.measures import Curve, act_dcf, cllr, threshold_at
from fusiond.evaluation.results import Errors, Figures, Sample, rates
from fusiond.evaluation.systems import System
from fusiond.evaluation.tasks.base import Run
from fusiond.evaluation.truth import ATTACK, GENUINE, IMPOSTOR, LABELS
from fusiond.limits import MAX_EVALUATION_GROUPS

_FIXED_FARS = (0.01, 0.001, 0.0001)
_FIXED_APCERS = (0.1, 0.05, 0.01)
_UNTYPED = "attack"
_ERRORS_ON = {"far": IMPOSTOR, "frr": GENUINE, "attack_accept_rate": ATTACK}


def errors_of(system: System, run: Run) -> dict[str, Errors]:
    if system.accepted is None:
        return {}
    label = run.windows.label
    wrong = system.accepted != (label == GENUINE)
    return {name: Errors(label == own, wrong, run.people) for name, own in _ERRORS_ON.items()}


def figures_of(system: System, sample: Sample, run: Run) -> Figures:
    places = {label: sample.side(label)[0] for label in range(len(LABELS))}
    # A spoof detector is often scored on no impostors at all, and is then measured on attacks.
    meets_impostors = not system.undecided[places[IMPOSTOR]].all()
    against = IMPOSTOR if meets_impostors or not len(places[ATTACK]) else ATTACK
    figures = _at_threshold(system, sample, run)
    figures["against"] = LABELS[against]
    figures |= _over_thresholds(system, places[GENUINE], places[against], run)
    figures |= _against_attacks(system, sample)
    figures["pooled_eer"] = figures["eer"]
    if figures["attack_eer"] is not None and against == IMPOSTOR:
        others = np.concatenate([places[IMPOSTOR], places[ATTACK]])
        figures["pooled_eer"] = _curve(system, places[GENUINE], others).eer
    figures["undecided"] = float(system.undecided[sample.index].mean())
    figures["frames"] = {
        LABELS[label]: float(system.frames[own].mean()) for label, own in places.items() if len(own)
    }
    return figures


def _curve(system: System, genuine: Ints, others: Ints) -> Curve:
    return Curve.of(system.measure[genuine], system.measure[others])


def _in_own_units(system: System, threshold: float | None) -> float | None:
    if threshold is None or not math.isfinite(threshold):
        return None
    return system.direction * threshold


def _at_threshold(system: System, sample: Sample, run: Run) -> Figures:
    figures: Figures = {
        "threshold": _in_own_units(system, system.threshold),
        "accepts": "above" if system.direction > 0 else "below",
    }
    return figures | rates(_ERRORS_ON, errors_of(system, run), sample)


def _over_thresholds(system: System, genuine: Ints, others: Ints, run: Run) -> Figures:
    fars = sorted({*_FIXED_FARS, *filter(None, [run.far])}, reverse=True)
    figures: Figures = dict.fromkeys(
        ("eer", "eer_threshold", "min_dcf", "act_dcf", "cllr", "min_cllr")
    )
    figures["frr_at_far"] = {f"{far:g}": None for far in fars}
    figures["threshold_at_far"] = {f"{far:g}": None for far in fars}
    if not len(genuine) or not len(others):
        return figures

    costs = run.questions.costs
    curve = _curve(system, genuine, others)
    scores = system.measure[others]
    figures["eer"] = curve.eer
    figures["eer_threshold"] = _in_own_units(system, threshold_at(scores, curve.eer))
    figures["min_dcf"] = curve.min_dcf(costs)
    figures["min_cllr"] = curve.min_cllr
    for far in fars:
        if far * len(others) >= 1:
            figures["frr_at_far"][f"{far:g}"] = curve.frr_at(far)
            threshold = _in_own_units(system, threshold_at(scores, far))
            figures["threshold_at_far"][f"{far:g}"] = threshold
    if system.llr is not None:
        figures["cllr"] = cllr(system.llr[genuine], system.llr[others])
        believed = np.where(np.isfinite(system.measure), system.llr, -np.inf)
        figures["act_dcf"] = act_dcf(believed[genuine], believed[others], costs)
    return figures


def _against_attacks(system: System, sample: Sample) -> Figures:
    """APCER is by type of attack, and that of a system is its worst, as in ISO/IEC 30107-3."""
    genuine, _ = sample.side(GENUINE)
    attacks, _ = sample.side(ATTACK)
    figures: Figures = dict.fromkeys(("attack_eer", "apcer", "bpcer"))
    figures |= {"bpcer_at_apcer": {}, "attack_types": {}}
    if not len(attacks):
        return figures
    types = _by_type(attacks, sample)
    accepted: Bools | None = system.accepted
    curves = {}
    if len(genuine):
        figures["attack_eer"] = _curve(system, genuine, attacks).eer
        curves = {name: _curve(system, genuine, own) for name, own in types.items()}
        for apcer in _FIXED_APCERS:
            if apcer * min(map(len, types.values())) >= 1:
                worst = max(curve.frr_at(apcer) for curve in curves.values())
                figures["bpcer_at_apcer"][f"{apcer:g}"] = worst
        if accepted is None:
            threshold = threshold_at(system.measure[attacks], figures["attack_eer"])
            accepted = system.measure > threshold
    for name, own in types.items():
        figures["attack_types"][name] = {
            "windows": len(own),
            "apcer": None if accepted is None else float(accepted[own].mean()),
            "eer": curves[name].eer if curves else None,
        }
    if accepted is not None:
        figures["apcer"] = max(found["apcer"] for found in figures["attack_types"].values())
        figures["bpcer"] = float((~accepted[genuine]).mean()) if len(genuine) else None
    return figures


def _by_type(attacks: Ints, sample: Sample) -> dict[str, Ints]:
    column = sample.fact("attack_type")
    if column is None:
        return {_UNTYPED: attacks}
    kinds = column[attacks]
    if len(kinds.names) > MAX_EVALUATION_GROUPS:
        raise InputError(
            f"attack_type has more than {MAX_EVALUATION_GROUPS} values: give --ignore attack_type"
        )
    names = np.array([*kinds.names, _UNTYPED])[kinds.codes]
    return {str(name): attacks[names == name] for name in np.unique(names)}
