"""The engine again, one observation at a time and with no numpy, as a reference."""

import math
import statistics
from typing import NamedTuple

from building import batch_of, records
from engine import naive_search
from fusiond.engine import offline

TIE = 1e-12


def pool(name, rows, values):
    if name in ("mean", "quality", "inverse_variance"):
        weights = [
            1 if name == "mean" else r["quality"] if name == "quality" else 1 / r["variance"]
            for r in rows
        ]
        total = sum(weights)
        return sum(w * v for w, v in zip(weights, values, strict=True)) / total if total else None
    if name == "last":
        return values[-1]
    if name == "best_third":
        return statistics.mean(sorted(values, reverse=True)[: math.ceil(len(values) / 3)])
    return {"median": statistics.median, "min": min, "max": max}[name](values)


def pooled_posterior(policy, name, rows):
    kind = policy.experts[name].pool or policy.fusion.pool
    if "score" in rows[0]:
        value = pool(kind, rows, [r["score"] for r in rows])
        return None if value is None else [1 - value, value]
    classes = range(len(policy.fusion.classes))
    values = [pool(kind, rows, [r["posterior"][k] for r in rows]) for k in classes]
    return None if None in values or not sum(values) else [v / sum(values) for v in values]


class Opinions(NamedTuple):
    posteriors: list  # of each matcher
    prior: list
    weights: list
    densities: list


def product(given, k):
    return given.prior[k] ** (1 - len(given.posteriors)) * math.prod(q[k] for q in given.posteriors)


def weighted_sum(given, k):
    pairs = zip(given.weights, given.posteriors, strict=True)
    return (1 - len(given.posteriors)) * given.prior[k] + sum(w * q[k] for w, q in pairs)


def density_sum(given, k):
    pairs = zip(given.densities, given.posteriors, strict=True)
    return given.prior[k] + sum(d * (q[k] - given.prior[k]) for d, q in pairs)


def votes(given, k):
    return sum(q[k] > max(q[:k] + q[k + 1 :]) + TIE for q in given.posteriors)


def of_all(function):
    return lambda given, k: function([q[k] for q in given.posteriors])


def shifted(support, count):
    return [(s + (count - sum(support)) / len(support)) / count for s in support]


def as_shares(support, count):
    return [s / sum(support) for s in support] if sum(support) else None


def per_voter(support, count):
    return [s / count for s in support] if sum(support) else None


# The support for a class, how supports become scores, and whether shared experts give the prior.
RULES = {
    "product": (product, as_shares, False),
    "sum": (weighted_sum, shifted, False),
    "density_sum": (density_sum, shifted, False),
    "max": (of_all(max), as_shares, False),
    "min": (of_all(min), as_shares, False),
    "median": (of_all(statistics.median), as_shares, False),
    "vote": (votes, per_voter, False),
    "shared_product": (product, as_shares, True),
    "shared_sum": (weighted_sum, shifted, True),
}


def scores(policy, matchers, shared, densities):
    support, as_scores, is_shared = RULES[policy.fusion.rule]
    count = len(matchers)
    classes = range(len(policy.fusion.classes))
    prior = policy.fusion.expert_priors or [1 / len(classes)] * len(classes)
    if is_shared:
        prior = [max(statistics.mean(q[k] for q in shared), 1e-6) for k in classes]
    weights = [policy.experts[name].weight or 1 for name in matchers]
    weights = [w * count / sum(weights) for w in weights]
    given = Opinions(list(matchers.values()), prior, weights, densities)
    return as_scores([support(given, k) for k in classes], count)


def judge(policy, rows, threshold=None):
    if policy.task.name == "search":
        return naive_search.judge(policy, rows, pool)
    threshold = policy.fusion.threshold if threshold is None else threshold
    identifies = policy.task.name == "identification"
    opinions = [r for r in rows if "score" in r or "posterior" in r]
    present, kept = {}, {}
    for name, expert in policy.experts.items():
        gated = expert.role != "shadow"
        kept[name] = [
            r
            for r in opinions
            if r["expert"] == name
            and not (gated and r["density"] < (expert.min_density or 0))
            and not (gated and r["quality"] < (expert.min_quality or 0))
        ]
        if len(kept[name]) >= expert.min_count and (
            p := pooled_posterior(policy, name, kept[name])
        ):
            present[name] = p

    def having(*roles):
        return [name for name, expert in policy.experts.items() if expert.role in roles]

    matchers = {name: present[name] for name in having("matcher") if name in present}
    shared = [present[name] for name in having("shared") if name in present]
    shared_missing = having("shared") and not shared
    densities = [statistics.mean(r["density"] for r in kept[name]) for name in matchers]
    fused = scores(policy, matchers, shared, densities) if matchers and not shared_missing else None
    claims = {
        r.get("claim")
        for r in rows
        if r["expert"] in having("matcher", "shared") and (r in opinions or "claim" in r)
    }
    claim = next(iter(claims)) if len(claims) == 1 else None
    seen = {r["claim"] for r in rows if r["expert"] in having("liveness") and "claim" in r}
    conflict = len(claims) > 1 or len((seen | claims) - {None}) > 1
    claim = None if conflict else claim
    named = claim or next(iter(seen), None)
    score = winner = None
    if fused:
        score = min(1, max(0, max(fused) if identifies else fused[1]))
        best = [k for k, s in enumerate(fused) if s >= max(fused) - TIE]
        winner = policy.fusion.classes[best[0]] if len(best) == 1 else None

    required = [n for n, e in policy.experts.items() if e.required or e.role == "liveness"]
    if conflict:
        reason = "claim_conflict"
    elif len(rows) > policy.window.max_observations:
        reason = "overflow"
    elif any(present[n][1] <= 0.5 + TIE for n in having("liveness") if n in present):
        reason = "liveness_failed"
    elif shared_missing or any(name not in present for name in required):
        reason = "required_missing"
    elif len(matchers) < (policy.fusion.min_experts or max(1, len(having("matcher")))):
        reason = "too_few_experts"
    elif score is None:
        reason = "no_support"
    elif identifies and winner and named not in (None, winner):
        reason = "wrong_identity"
    elif score > threshold + TIE and (winner or not identifies):
        reason = "above_threshold"
    else:
        reason = "below_threshold"
    pooled = sum(len(kept[name]) for name in present if name not in having("shadow"))
    return {
        "reason": reason,
        "claim": claim,
        "winner": winner,
        "score": score,
        "observations": pooled,
    }


def attempt_decisions(policy, rows):
    window = policy.window
    badges = {name for name, expert in policy.experts.items() if expert.role == "claim"}
    awaited = {
        name
        for name, expert in policy.experts.items()
        if expert.role != "shadow" and (expert.required or name not in badges)
    }
    while rows:
        opened, held, time = rows[0]["time"], [], rows[0]["time"] + window.seconds
        for row in rows:
            if row["time"] >= opened + window.seconds:
                break
            held.append(row)
            ended = {r["expert"] for r in held if r.get("end") or r["expert"] in badges}
            if ended >= awaited or len(held) > window.max_observations:
                time = row["time"]
                break
        yield judge(policy, held) | {"time": time}
        rows = [r for r in rows if r["time"] >= opened + window.seconds + window.cooldown_seconds]


def outcome(reason):
    if reason in ("above_threshold", "stayed_accepted"):
        return "accept"
    rejects = ("below_threshold", "claim_conflict", "liveness_failed", "wrong_identity")
    rejects += ("unknown_person", "ambiguous")
    return "reject" if reason in rejects else "undecided"


def person_in(policy, verdict):
    return verdict["claim"] or (verdict["winner"] if policy.task.winner_is_person else None)


def sliding_decisions(policy, rows):
    window, stay = policy.window, policy.fusion.stay_threshold
    while rows:
        time, before, held = rows[0]["time"], None, True
        while held:
            time += window.hop_seconds
            held = [r for r in rows if time - window.seconds <= r["time"] < time]
            verdict = judge(policy, held) | ({} if held else {"reason": "window_empty"})
            was = before and outcome(before["reason"])
            same = before and person_in(policy, before) == person_in(policy, verdict)
            may_stay = (
                was == "accept"
                and same
                and (verdict["claim"] or policy.task.name == "verification")
            )
            if stay is not None and may_stay and verdict["reason"] == "below_threshold":
                lenient = judge(policy, held, stay)["reason"]
                if lenient == "above_threshold":
                    verdict["reason"] = "stayed_accepted"
            now = outcome(verdict["reason"])
            if not window.changes_only or now != was or (now == "accept" and not same):
                yield verdict | {"time": time}
            before = verdict
        rows = [r for r in rows if r["time"] >= time]


def decide(policy, rows):
    """Visits have no second engine, so for them this is the real one, given all rows at once."""
    if policy.window.visits:
        return records(offline.decide(policy, batch_of([row | {"age": 0.0} for row in rows])))
    kind = attempt_decisions if policy.window.kind == "attempt" else sliding_decisions
    return [
        decision | {"attempt": attempt}
        for attempt in dict.fromkeys(row["attempt"] for row in rows)
        for decision in kind(policy, [row for row in rows if row["attempt"] == attempt])
    ]
