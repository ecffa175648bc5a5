"""Random people at doors, as sensors see them. Times are whole multiples of 1/64 s."""

from msgspec.structs import replace

from building import policy_of
from fusiond.config.file import with_defaults
from fusiond.policy.combiners import Product
from fusiond.policy.model import FirstStep, Model, Scale, Stage

TICK = 1 / 64
MEMBERS = ("ann", "bo", "cy")
SEARCH = '[fusion]\ntask = "search"\n[experts.face]\ninput = "similarity"\nthreshold = 0.5\n'
POLICIES = [
    "[experts.face]\n",
    "[experts.face]\n[experts.voice]\n",
    '[window]\nearly = true\n[experts.face]\n[experts.live]\nrole = "liveness"\n',
    '[fusion]\nclasses = ["ann", "bo", "cy"]\n[experts.face]\n[experts.old]\nrole = "shadow"\n',
    SEARCH,
    SEARCH + '[experts.badge]\nrole = "claim"\n',
    SEARCH + '[experts.badge]\nrole = "claim"\nrequired = true\n[experts.live]\nrole = "liveness"',
    SEARCH + '[experts.voice]\ninput = "similarity"\nthreshold = 0.5\n',
]


def two_step_policy(toml=""):
    """A face above 0.8 accepts and one under 0.1 rejects. All three must average over 0.5."""
    policy = with_defaults(policy_of(toml + "\n[experts.face]\n[experts.voice]\n[experts.iris]"))
    scales = dict.fromkeys(policy.names, Scale((0.0, 1.0), (-5.0, 5.0)))
    face = Stage((0,), Product((1.0,), (0.0,)), (3.0, 3.0))
    whole = Stage((0, 1, 2), Product((1.0, 1.0, 1.0), (0.0,)), (0.0, 0.0))
    levels = ((1, 1, 1), (50, 50, 50))
    model = Model("likelihood_ratio", scales, levels, (whole,), first=FirstStep(face, -4.0))
    return replace(policy, model=model)


def random_door_policy(random):
    policy = with_defaults(policy_of(random.choice(POLICIES)))
    if random.random() < 0.3:
        policy = two_step_policy(f"[window]\nstep_up_seconds = {random.choice([2, 20])}")
    window = replace(
        policy.window,
        seconds=random.choice([1.0, 3.0]),
        cooldown_seconds=random.choice([0.0, 1.0]),
        max_observations=random.choice([20, 10_000, 10_000]),
    )
    return replace(policy, window=window)


def _opinion(random, policy, expert, name, is_genuine):
    is_good = is_genuine != (random.random() < 0.1)
    score = random.uniform(0.55, 1) if is_good else random.uniform(0, 0.45)
    if policy.experts[expert].role == "liveness":
        return {"score": random.choice([0.99, 0.99, 0.9, 0.1])}
    if policy.task.needs_lists:
        leader = name if is_genuine or random.random() < 0.5 else random.choice(MEMBERS)
        return {"candidates": {leader: score, "zed": score - 0.2}, "gallery": 9}
    if policy.task.needs_posteriors:
        leader = name if is_good else random.choice(MEMBERS)
        return {"posterior": [0.8 if member == leader else 0.1 for member in MEMBERS]}
    return {"score": score}


def random_visitors(random, policy, slow=True):
    """Rows in the order of their arrival. With `slow`, some were captured earlier."""
    rows = []
    for door in ("front", "side")[: random.randint(1, 2)]:
        time = 100.0
        claims = random.random() < 0.6 and not policy.task.needs_lists
        ends = random.choice([0, 0, 0.5, 1])
        for _ in range(random.randint(2, 8)):
            time += random.choice([0, 1, 8, 24, 80, 200, 700, 3000]) * TICK
            name = random.choice(MEMBERS)
            is_genuine = random.random() < 0.7
            ticks = random.choice([1, 20, 60, 100, 300])
            step = random.choice(["first", "first", "second", "both"])
            for expert, section in policy.experts.items():
                if policy.second_step and step == (
                    "first" if expert in policy.second_step else "second"
                ):
                    continue
                own = {"attempt": door, "expert": expert}
                if section.role == "claim":
                    if random.random() < 0.8:
                        rows.append(own | {"claim": name, "time": time + random.choice([0, TICK])})
                    continue
                lag = random.choice([0, 0, 0, 4, 40]) * TICK * slow
                own |= {"claim": name} if claims else {}
                own |= {"age": lag} if lag else {}
                for tick in range(0, ticks, random.choice([6, 6, 12, 100])):
                    opinion = _opinion(random, policy, expert, name, is_genuine)
                    rows.append(own | opinion | {"time": time + tick * TICK + lag})
                if random.random() >= ends:
                    continue
                # After a short stay, the last frame itself carries the `end`.
                if ticks <= 20:
                    rows[-1]["end"] = True
                else:
                    rows.append(own | {"end": True, "time": time + ticks * TICK + lag})
            time += ticks * TICK
    return sorted(rows, key=lambda row: row["time"])


def random_queue(random, policy):
    """People close behind each other, and a liveness sensor that gives each one verdict."""
    rows = []
    time = 100.0
    lag = random.choice([0, 0, 4, 40]) * TICK
    for _ in range(6):
        name = random.choice(MEMBERS)
        is_genuine = random.random() < 0.7
        face = {"attempt": "front", "expert": "face", "age": 0.0}
        ticks = random.choice([20, 40, 90])
        for tick in range(0, ticks, 6):
            opinion = _opinion(random, policy, "face", name, is_genuine)
            rows.append(face | opinion | {"time": time + tick * TICK})
        rows[-1]["end"] = random.random() < 0.5
        captured = time + random.choice([-20, -20, 8, ticks + 12]) * TICK
        live = {"attempt": "front", "expert": "live", "age": lag, "time": captured + lag}
        rows.append(live | _opinion(random, policy, "live", name, is_genuine))
        if random.random() < 0.5:
            rows.append(live | {"time": live["time"] + TICK})
        rows[-1]["end"] = True
        time += (ticks + random.choice([12, 36, 60])) * TICK
    return sorted(rows, key=lambda row: row["time"])
