"""The observations, gating, policy and arithmetic behind one stored decision."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.batch import Batch
from fusiond.columns.decisions import Decisions
from fusiond.columns.records import records
from fusiond.engine.offline import rows_at
from fusiond.errors import InputError
from fusiond.fusion.combining import combine
from fusiond.fusion.judge import verdicts_on
from fusiond.fusion.pooling import Pooled, gate_and_calibrate, pool_at
from fusiond.fusion.rows import IGNORED, has_fate
from fusiond.fusion.search.arithmetic import arithmetic as search_arithmetic
from fusiond.fusion.steps import OF_FIRST_STEP, of_first_experts
from fusiond.history.archive import Archive, decision_with
from fusiond.history.facts import stored_facts
from fusiond.history.labels import Labels, visit_id
from fusiond.history.lists import candidate_lists
from fusiond.history.sentence import sentence
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry

_HALF_A_MICROSECOND = 5e-7
_NOT_SHOWN = ("attempt", "candidate", "candidate_score")


def explain(archive: Archive, id_: int, labels: Labels | None = None) -> dict[str, Any]:
    """Plain data, as `--json` prints it. Without the observations, there is no arithmetic."""
    decision = decision_with(archive, id_)
    if decision is None:
        raise InputError(f"no decision has the id {id_}: it may have been pruned or forgotten")
    policy = archive.policy(decision.legend.policy)
    record = records(decision)[0]
    label = (labels or Labels(archive)).by_decision.get(id_)
    found = {
        "sentence": sentence(record, policy),
        "decision": msgspec.to_builtins(record),
        "label": label and {"label": label.truth, "subject": label.subject},
        "policy_name": decision.legend.route,
        "policy": _settings(policy),
        "by_earlier_release": decision.legend.by_earlier_release,
        "observations": None,
        "arithmetic": None,
    }
    batch, fates = _observations(archive, decision, policy)
    if batch is None or not set(batch.expert.names) <= set(policy.names):
        return found
    rows = rows_at(policy, batch, np.arange(len(batch)), decision.rows, fates)
    look = int(decision.look[0])
    pooled = pool_at(policy, rows, look if look >= 0 else None)
    found["observations"] = _rows(policy, batch, pooled, has_fate(fates, IGNORED))
    if policy.task.needs_lists:
        found["arithmetic"] = search_arithmetic(policy, pooled, look if look >= 0 else None)
    elif policy.first_step and _is_on_first_step(policy, pooled):
        found["arithmetic"] = _arithmetic(policy.first_step, of_first_experts(policy, pooled))
    else:
        found["arithmetic"] = _arithmetic(policy, pooled)
    return found


def _is_on_first_step(policy: Policy, pooled: Pooled) -> bool:
    """The stored reason may not say, as when a lock took its place."""
    return verdicts_on(policy, pooled).reason[0] in OF_FIRST_STEP


def decision_at(archive: Archive, place: str) -> int:
    """The id of the decision on which the latest visit of an attempt or a door stands.

    That is its accept, or else its last decision. `place` may also be a visit's id.
    """
    latest: tuple[float, str] | None = None
    standing: dict[str, tuple[bool, int]] = {}
    door = place.removesuffix("/") + "/"
    for decision in stored_facts(archive):
        visit = visit_id(decision.attempt, decision.visit)
        if place != visit and not f"{decision.attempt}/".startswith(door):
            continue
        rank = (decision.outcome == "accept", decision.id)
        standing[visit] = max(standing.get(visit, rank), rank)
        # Only one partition's decisions are sure to be stored in the order of their making.
        if latest is None or decision.time >= latest[0] or archive.partitions == 1:
            latest = decision.time, visit
    if latest is None:
        raise InputError(f"no decision is stored for the attempt or door {place!r}")
    return standing[latest[1]][1]


def _settings(policy: Policy) -> dict[str, Any]:
    """With the defaults, which the stored form leaves out."""
    return {
        "window": asdict(policy.window),
        "fusion": asdict(policy.fusion),
        "experts": {name: asdict(expert) for name, expert in policy.experts.items()},
        "lockout": asdict(policy.lockout) if policy.lockout else None,
    }


def _observations(
    archive: Archive, decision: Decisions, policy: Policy
) -> tuple[Batch | None, Ints]:
    """The rows that it judged, timed from its start, and their fates. None if any is gone."""
    wanted = int(decision.rows[0])
    start = float(decision.start[0])
    parts: list[Batch] = []
    fates: list[Ints] = []
    found = 0
    for entry in _entries(archive, decision, policy) if wanted else ():
        own = entry.windows == decision.window[0]
        parts.append(replace(entry.batch[own], time=np.full(own.sum(), entry.now - start)))
        fates.append(entry.fate_of_each[own])
        found += int(own.sum())
        if found >= wanted:
            return Batch.join(parts)[:wanted], np.concatenate(fates)[:wanted]
    return None, np.zeros(0, np.int8)


def _entries(archive: Archive, decision: Decisions, policy: Policy) -> Iterator[Entry]:
    """Those that hold rows of its window."""
    start = float(decision.start[0])
    partition = int(decision.id[0]) % archive.partitions
    for entry in archive.entries(partition, start - _HALF_A_MICROSECOND):
        if entry.now > start + policy.longest_window_seconds:
            break
        if len(entry.batch) and decision.window[0] in entry.windows:
            yield entry


def _rows(policy: Policy, batch: Batch, pooled: Pooled, theirs: Bools) -> list[dict[str, Any]]:
    rows = pooled.kept.rows
    passed, values = gate_and_calibrate(policy, rows)
    fate = np.where(rows.scored, np.where(passed, "past the trained count", "gated"), "no opinion")
    if policy.model is None:
        fate[rows.scored & passed] = "of another moment"
    fate[pooled.kept.index] = "pooled"
    fate[theirs] = "of another step or person" if policy.second_step else "somebody else's"
    fate[policy.has_role["claim"][rows.expert]] = "claim"
    scaled = np.array([bool(policy.model and n in policy.model.scales) for n in policy.names])
    columns = batch.columns() | {
        "ratio": np.where(scaled[rows.expert] & passed, values, np.nan),
        "fate": fate,
    }
    lists = {name: column.tolist() for name, column in columns.items() if name not in _NOT_SHOWN}
    lists["candidates"] = candidate_lists(batch)
    return [
        {name: value for name, value in zip(lists, row, strict=True) if is_given(value)}
        for row in zip(*lists.values(), strict=True)
    ]


def is_given(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _arithmetic(policy: Policy, pooled: Pooled) -> dict[str, Any]:
    combined = combine(policy, pooled)
    present = pooled.present[:, 0]
    values = pooled.value if pooled.posterior is None else pooled.posterior
    names = [name for name, here in zip(policy.names, present, strict=True) if here]
    found: dict[str, Any] = {
        "pools": dict(zip(policy.names, policy.pools, strict=True)),
        "pooled": dict(zip(names, values[present, 0].tolist(), strict=True)),
        "combiner": policy.model.combiner if policy.model else policy.fusion.rule,
        "scores": dict(zip(policy.fusion.classes, combined.scores[0].tolist(), strict=True)),
        "llr": float(combined.llr[0]),
    }
    model = policy.model
    if model is None:
        return found
    stage = model.score(pooled.evidence, pooled.present).stage[0]
    if stage < 0:
        return found
    for name, part in (("stage", model.stages[stage]), ("liveness", model.liveness)):
        if part:
            found[name] = msgspec.to_builtins(part)
            found[name]["experts"] = [policy.names[expert] for expert in part.experts]
    return found
