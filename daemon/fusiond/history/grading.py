"""How the decisions that were really issued stand against their labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from fusiond.backend.ledger import StoredLabel
from fusiond.history.archive import Archive
from fusiond.history.labels import TRUTHS, Labels, kind_of
from fusiond.policy.routes import Routes

KINDS = (*TRUTHS, "misidentified")
# High, since an alert looks again after every label.
ALERT_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Tally:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by outcome and kind
    least_false_accept_rate: float = 0.0  # at ALERT_CONFIDENCE


def tallies(archive: Archive, labels: Labels, routes: Routes) -> dict[str, Tally]:
    """For each route, of what its model decided. With no model, of what its very policy did."""
    in_force = {route.name: route.policy for route in routes}

    @cache
    def is_current(name: str, hash_: str) -> bool:
        policy = in_force.get(name)
        if policy is None or policy.trained is None:
            return policy is not None and policy.hash == hash_
        return archive.policy(hash_).trained == policy.trained

    current: defaultdict[str, list[StoredLabel]] = defaultdict(list)
    for label in labels.by_decision.values():
        if is_current(label.policy_name, label.policy):
            current[label.policy_name].append(label)
    return {name: _tally(current[name]) for name in in_force}


def _tally(labels: list[StoredLabel]) -> Tally:
    counts = Counter((label.outcome, kind_of(label)) for label in labels)
    return Tally(counts, _least_rate(label for label in labels if label.truth == "impostor"))


def _least_rate(impostors: Iterable[StoredLabel]) -> float:
    """Clopper and Pearson's lower bound. A visit's decisions are near copies: one trial."""
    accepts: defaultdict[tuple[str, int], list[bool]] = defaultdict(list)
    for label in impostors:
        accepts[label.attempt, label.visit].append(label.outcome == "accept")
    wrong = sum(sum(of_visit) / len(of_visit) for of_visit in accepts.values())
    if not wrong:
        return 0.0
    # Only now, since the daemon has no other use for it.
    from scipy.special import betaincinv

    return float(betaincinv(wrong, len(accepts) - wrong + 1, 1 - ALERT_CONFIDENCE))
