"""A search again, one person at a time and with no numpy, as a reference."""

import math
from collections import Counter

TIE = 1e-12


def sign(expert):
    return 1 if expert.input == "similarity" else -1


def scale_of(policy, row):
    return policy.search_model.scales.get(row["expert"]) if policy.search_model else None


def ranked(policy, row):
    """Names and scores, best first, with the sign of a distance turned."""
    turn = sign(policy.experts[row["expert"]])
    listed = [(name, turn * score) for name, score in row["candidates"].items()]
    return sorted(listed, key=lambda entry: -entry[1])


def passes_gate(policy, row):
    expert = policy.experts[row["expert"]]
    scale = scale_of(policy, row)
    if scale and row.get("candidates") and ranked(policy, row)[0][1] > scale.highest:
        return False
    return ("candidates" in row or "score" in row) and row["density"] >= (expert.min_density or 0)


def best_on(expert, row):
    return max(
        row["candidates"], key=lambda name: sign(expert) * row["candidates"][name], default=None
    )


def margin(expert, frames, person, pool):
    """How far past the threshold the person's pooled score is, or None if it cannot be pooled."""
    threshold = sign(expert) * expert.threshold
    values = []
    for frame in frames:
        turned = {name: sign(expert) * score for name, score in frame["candidates"].items()}
        values.append(turned.get(person, min([threshold, *turned.values()])))
    value = pool(expert.pool, frames, values)
    return None if value is None else value - threshold


def on_most_lists(frames, person):
    return 2 * sum(person in frame["candidates"] for frame in frames) > len(frames)


def by_vendor_thresholds(policy, kept, present, claim, pool):
    """The best person, and all who pass."""
    matchers = {name: e for name, e in policy.experts.items() if e.role == "matcher"}
    frames = [row for row in kept if row["expert"] in matchers]
    of = {name: [row for row in frames if row["expert"] == name] for name in matchers}
    listed = {person for row in frames for person in row["candidates"]}
    people = {p for p in listed if any(on_most_lists(own, p) for own in of.values())}
    people.update([best_on(matchers[r["expert"]], r) for r in frames if r["candidates"]][:1])
    voting = [name for name in matchers if name in present]

    standing = {}
    for person in [claim] if claim else people:
        margins = {name: margin(matchers[name], of[name], person, pool) for name in voting}
        votes = sum(on_most_lists(of[name], person) and margins[name] > TIE for name in voting)
        standing[person] = (votes, sum(margins.values()))
    passing = [person for person, (votes, _) in standing.items() if votes == len(voting) > 0]
    ranked = sorted(standing, key=standing.get, reverse=True)
    tied = len(ranked) > 1 and math.dist(standing[ranked[0]], standing[ranked[1]]) <= TIE
    return None if tied or not ranked else ranked[0], passing


def depth_for(scale, row):
    return round(scale.depth * min(1, row["gallery"] / scale.gallery))


def is_shallow(policy, row):
    scale = scale_of(policy, row)
    enough = max(math.ceil(scale.depth / 2), min(scale.depth, 2))
    return bool(row["candidates"]) and min(depth_for(scale, row), len(row["candidates"])) < enough


def ratios(policy, row, cautious):
    """The llr of each person in the places that count."""
    scale = scale_of(policy, row)
    depth = min(scale.depth, len(row["candidates"])) if cautious else depth_for(scale, row)
    used = ranked(policy, row)[:depth]
    found = {}
    for name, score in used:
        rivals = [theirs for other, theirs in used if other != name]
        rivals += [used[-1][1]] * (depth - len(used))
        reference = scale.usual if cautious else scale.low
        if rivals:
            reference = max(reference, sum(rivals) / len(rivals))
        if cautious:
            strong = used[: max(depth_for(scale, row), 3)]
            others = [theirs for other, theirs in strong if other != name][: len(strong) - 1]
            if others:
                reference = max(reference, sum(others) / len(others))
        level = scale.discount * reference
        if reference > scale.high:
            caught_up = min(reference - scale.high, scale.high - scale.usual)
            level += (1 - scale.discount) * (reference - scale.high + caught_up)
        found[name] = scale.slope * (score - level) + scale.offset
    return found


def gain_needed(model, frames, cautious, claim):
    """None if it was not trained."""
    count = Counter(row["expert"] for row in frames)
    brief = any(number < model.scales[name].few_frames for name, number in count.items())
    sets = [limits.experts for limits in model.limits if set(count) <= set(limits.experts)]
    if not sets or not frames:
        return None
    kind = (min(sets, key=len), cautious, brief)
    for limits in model.limits:
        if (limits.experts, limits.cautious, limits.brief) == kind:
            gallery = max(row["gallery"] for row in frames)
            covering = [rung.threshold for rung in limits.search if rung.gallery >= gallery]
            return limits.claim if claim else next(iter(covering), None)
    return None


def by_model(policy, kept, present, claim):
    """The best person, all who pass (None if that was not trained), and the score."""
    model = policy.search_model
    frames = [row for row in kept if row["expert"] in model.scales and row["expert"] in present]
    count = Counter(row["expert"] for row in frames)
    cautious = any(is_shallow(policy, row) for row in frames)
    surpluses = {}
    for row in frames:
        scale = scale_of(policy, row)
        counted = min(count[row["expert"]], scale.many_frames)
        trust = counted / (counted + 1) * (scale.many_frames + 1) / scale.many_frames
        for name, llr in ratios(policy, row, cautious).items():
            if claim in (None, name):
                surplus = (trust * llr - scale.absent) / count[row["expert"]]
                surpluses.setdefault(name, []).append(surplus)
    gains = {name: sum(max(each, 0) for each in own) for name, own in surpluses.items()}
    standing = {name: gains[name] or max(surpluses[name]) for name in gains}
    best = [name for name in standing if standing[name] >= max(standing.values()) - TIE]
    winner = claim or (best[0] if len(best) == 1 else None)

    llr = max(gains.values(), default=0) + sum(model.scales[name].absent for name in count)
    score = 1 / (1 + math.exp(-llr)) if frames else None
    needed = gain_needed(model, frames, cautious, claim)
    if needed is None:
        return winner, None, score
    return winner, [name for name, gain in gains.items() if gain > needed + TIE], score


def judge(policy, rows, pool):
    experts = policy.experts
    kept = [row for row in rows if passes_gate(policy, row)]
    present = {row["expert"] for row in rows if experts[row["expert"]].role == "claim"}
    live = True
    for name, expert in experts.items():
        own = [row for row in kept if row["expert"] == name]
        scores = [row.get("score", 0) for row in own]
        value = pool(expert.pool or "mean", own, scores) if len(own) >= expert.min_count else None
        if value is not None:
            present.add(name)
            live &= expert.role != "liveness" or value > 0.5 + TIE

    claims = {row["claim"] for row in rows if "claim" in row}
    claim = next(iter(claims)) if len(claims) == 1 else None
    if policy.search_model:
        winner, passing, score = by_model(policy, kept, present, claim)
    else:
        winner, passing = by_vendor_thresholds(policy, kept, present, claim, pool)
        score = float(bool(passing))
    matchers = [name for name, expert in experts.items() if expert.role == "matcher"]
    required = {name for name, e in experts.items() if e.required or e.role == "liveness"}
    if len(claims) > 1:
        reason = "claim_conflict"
    elif len(rows) > policy.window.max_observations:
        reason = "overflow"
    elif not live:
        reason = "liveness_failed"
    elif required - present:
        reason = "required_missing"
    elif len(present.intersection(matchers)) < (policy.fusion.min_experts or len(matchers)):
        reason = "too_few_experts"
    elif passing is None:
        reason = "not_trained"
    elif not passing:
        reason = "below_threshold" if claim else "unknown_person"
    elif winner == "unknown":
        reason = "unknown_person"
    else:
        reason = "ambiguous" if len(passing) > 1 else "above_threshold"
    return {
        "reason": reason,
        "claim": claim,
        "winner": winner,
        "score": score,
        "observations": sum(row["expert"] in present for row in kept),
    }
