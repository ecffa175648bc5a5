"""Random policies and streams. Times are multiples of 1/4, so that instants often coincide."""

from itertools import product

from msgspec.structs import replace

from fusiond.policy.pools import POOLS
from fusiond.policy.rules import RULES
from fusiond.policy.schema import Expert, Fusion, Policy, Window
from fusiond.policy.search_model import Limits, ListScale, Rung, SearchModel


def random_policy(random, visits=False):
    rule, sliding = random.choice(list(RULES)), random.random() < 0.5
    classes = random.choice([("impostor", "genuine")] * 2 + [("ann", "bo", "cy")])
    matchers = random.randint(1, 3)
    roles = ["matcher"] * matchers + ["shared"] * RULES[rule].shared * random.randint(1, 2)
    roles += [role for role in ("liveness", "shadow") if random.random() < 0.25]
    experts = {
        f"e{number}": Expert(
            role=role,
            weight=random.choice([None, 0.5, 3.0]) if role == "matcher" else None,
            required=role == "matcher" and random.random() < 0.2,
            min_count=random.choice([1, 1, 1, 2]),
            min_density=random.choice([None, 0.2]),
            min_quality=random.choice([None, None, 0.3]),
            pool=random.choice([None, None, None, *POOLS]),
        )
        for number, role in enumerate(roles)
    }
    window = Window(
        kind="sliding" if sliding else "attempt",
        seconds=random.choice([1.0, 2.0, 3.0]),
        hop_seconds=random.choice([0.25, 0.75, 1.0]) if sliding else None,
        cooldown_seconds=random.choice([0.0, 1.0]),
        changes_only=sliding and random.random() < 0.5,
        max_observations=random.choice([12, 10_000]),
        max_age_seconds=1000.0,
        visits=visits and not sliding and random.random() < 0.6,
    )
    fusion = Fusion(
        rule=rule,
        pool=random.choice(list(POOLS)),
        threshold=random.choice([0.5, 0.6]),
        stay_threshold=random.choice([None, 0.35]) if sliding else None,
        min_experts=random.choice([None, random.randint(1, matchers)]),
        classes=classes,
        expert_priors=random.choice([None, (0.25, 0.75) if len(classes) == 2 else (0.5, 0.3, 0.2)]),
    )
    return Policy(experts, window, fusion)


def random_search_policy(random, visits=True):
    plain = random_policy(random, visits)
    experts = {}
    for number in range(random.randint(1, 2)):
        experts[f"e{number}"] = Expert(
            input=random.choice(["similarity", "distance"]),
            threshold=random.choice([0.4, 0.5]),
            min_count=random.choice([1, 1, 2]),
            min_density=random.choice([None, 0.2]),
            pool=random.choice(list(POOLS)),
        )
    fusion = Fusion(task="search", min_experts=random.choice([None, 1]))
    if random.random() < 0.3:
        experts["live"] = Expert(role="liveness")
    if random.random() < 0.5:
        experts["badge"] = Expert(role="claim", required=random.random() < 0.3)
    if random.random() < 0.4:
        return Policy(experts, plain.window, fusion)
    matchers = [name for name, expert in experts.items() if expert.role == "matcher"]
    for name in matchers:
        experts[name] = replace(experts[name], threshold=None, pool="mean")
    model = random_search_model(random, {name: experts[name] for name in matchers})
    return Policy(experts, plain.window, fusion, search_model=model)


def random_search_model(random, matchers):
    """Some kinds of window, and some sizes of gallery, have no threshold."""
    scales = {}
    for name, expert in matchers.items():
        # With its sign turned, a distance here is the similarity less 1.
        shift = 0 if expert.input == "similarity" else -1
        discount = random.random()
        scales[name] = ListScale(
            depth=random.randint(1, 5),
            gallery=random.choice([3.0, 4.0, 7.0]),
            slope=8.0,
            discount=discount,
            offset=-3 - 8 * shift * (1 - discount),
            absent=-random.uniform(0.5, 3),
            low=0.2 + shift,
            usual=0.3 + shift,
            high=0.5 + shift,
            highest=0.98 + shift,
            few_frames=random.randint(1, 2),
            many_frames=random.randint(2, 5),
        )
    sets = dict.fromkeys([tuple(matchers), tuple(matchers)[:1]])
    limits = []
    for names, cautious, brief in product(sets, (False, True), (False, True)):
        rungs = (Rung(4, random.uniform(0, 3)), Rung(6, random.uniform(1, 4)))
        claim = random.choice([None, 0.0, 1.0, 2.0])
        limits.append(Limits(names, cautious, brief, claim, rungs[: random.choice([0, 1, 2, 2])]))
    return SearchModel(scales, tuple(limits[random.choice([0, 0, 1]) :]), 0.05, 0.95)


def random_list(random, expert, visitor):
    """Of any length and in any order. The visitor mostly scores best."""
    people = ["ann", "bo", "cy", "unknown"]
    scores = {
        name: random.uniform(0.3, 1) if name == visitor else random.uniform(0, 0.7)
        for name in people
    }
    listed = sorted(scores, key=scores.get, reverse=True)[: random.choice([0, 1, 1, 2, 4, 4])]
    random.shuffle(listed)
    return {n: scores[n] if expert.input == "similarity" else 1 - scores[n] for n in listed}


def random_search_rows(random, policy):
    rows = random_rows(random, policy)
    visitor = "ann"
    for row in rows:
        expert = policy.experts[row["expert"]]
        if random.random() < 0.03:
            visitor = random.choice(["ann", "bo", "unknown", None])
        if expert.role == "claim":
            row.pop("score", None)
            row["claim"] = row.get("claim", "ann")
        elif random.random() < 0.97:
            row.pop("claim", None)
        if expert.role == "matcher" and row.pop("score", None) is not None:
            row["candidates"] = random_list(random, expert, visitor)
            row["gallery"] = random.choices([4, 6, 9], [30, 3, 1])[0]
    return rows


def random_rows(random, policy):
    rows, time, claim = [], 100.0, random.choice([None, "ann"])
    attempts = [f"door/{n}" for n in range(random.randint(1, 3))]
    for _ in range(random.randint(1, 200)):
        time += random.choices([0, 0.25, 1, 4], [80, 16, 3, 1])[0]
        if random.random() < 0.03:
            claim = random.choice([None, "ann", "bo"])
        name = random.choice(policy.names)
        row = {"attempt": random.choice(attempts), "expert": name, "time": time}
        row |= {"claim": claim} if claim else {}
        row |= {"end": True} if random.random() < 0.15 else {}
        if "end" not in row or random.random() < 0.5:
            if policy.task.needs_posteriors and policy.experts[name].role != "liveness":
                shares = [random.choice([0, 1, 5, random.random()]) for _ in range(2)] + [0.5]
                row["posterior"] = [share / sum(shares) for share in shares]
            else:
                row["score"] = random.choice([0, 0.5, 1] + [random.uniform(0.2, 1)] * 12)
            row["density"], row["variance"] = random.random(), random.uniform(0.01, 1)
            row["quality"] = random.choice([0, 0.3, 1, 2])
        rows.append(row)
    return rows


def random_cuts(random, rows, within_instants=False):
    places = [
        place
        for place in range(1, len(rows))
        if within_instants or rows[place]["time"] > rows[place - 1]["time"]
    ]
    cuts = sorted(random.sample(places, random.randint(0, min(len(places), 40))))
    return [rows[a:b] for a, b in zip([0, *cuts], [*cuts, len(rows)], strict=True)]
