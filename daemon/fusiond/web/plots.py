"""Each sensor's scores during a visit, laid out for an SVG. Positions are percentages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusiond.policy.schema import Policy
from fusiond_client.names import name_key

_MOST_DOTS = 300  # of one sensor
_MARGIN = 0.12  # of the scores' range, above and below


class Frame(NamedTuple):
    seconds: float
    row: dict[str, Any]  # as `explain` gives it


class _Score(NamedTuple):
    seconds: float
    value: float
    kind: str  # "own", "rival" or "unused"
    name: str | None


class Dot(NamedTuple):
    x: float
    y: float
    score: _Score


@dataclass(frozen=True)
class Plot:
    expert: str
    dots: list[Dot]
    seconds: float
    low: float
    high: float
    lower_is_better: bool
    line: float | None
    line_name: str
    line_y: float


def plots(policy: Policy, frames: Sequence[Frame], person: str | None) -> list[Plot]:
    """One for each expert but a badge reader, on the same axis of time."""
    start = min((frame.seconds for frame in frames), default=0.0)
    seconds = max([0.1, *(frame.seconds - start for frame in frames)])
    of_expert: defaultdict[str, list[Frame]] = defaultdict(list)
    for frame in frames:
        of_expert[frame.row["expert"]].append(Frame(frame.seconds - start, frame.row))
    return [
        _plot(policy, place, of_expert[name], person, seconds)
        for place, name in enumerate(policy.names)
        if policy.experts[name].role != "claim"
    ]


def _plot(
    policy: Policy, place: int, frames: list[Frame], person: str | None, seconds: float
) -> Plot:
    shown = frames[:: len(frames) // _MOST_DOTS + 1]
    scores = [score for frame in shown for score in _scores(policy, place, frame, person)]
    line, line_name = _line(policy, place)
    values = [score.value for score in scores] + ([] if line is None else [line])
    low = min(values, default=0.0)
    high = max(values, default=1.0)
    margin = _MARGIN * (high - low) or 0.1
    low -= margin
    high += margin

    def y(value: float) -> float:
        return round(100 * (high - value) / (high - low), 1)

    return Plot(
        expert=policy.names[place],
        dots=[Dot(round(2 + 96 * s.seconds / seconds, 1), y(s.value), s) for s in scores],
        seconds=seconds,
        low=low,
        high=high,
        lower_is_better=bool(policy.gives_distance[place]) and not _in_ratios(policy, place),
        line=line,
        line_name=line_name,
        line_y=0.0 if line is None else y(line),
    )


def _in_ratios(policy: Policy, place: int) -> bool:
    """A search's model weighs whole lists, so no single score has a ratio."""
    return bool(policy.calibrated[place]) and policy.search_model is None


def _line(policy: Policy, place: int) -> tuple[float | None, str]:
    expert = policy.experts[policy.names[place]]
    if _in_ratios(policy, place):
        return 0.0, "even odds"
    if policy.calibrated[place] or (policy.raw[place] and expert.threshold is None):
        return None, ""
    if expert.threshold is not None or expert.role == "liveness":
        return float(policy.neutral[place]), "threshold"
    if policy.trained or expert.role == "shadow":
        return None, ""
    return policy.fusion.threshold, "threshold, once fused"


def _scores(policy: Policy, place: int, frame: Frame, person: str | None) -> Iterator[_Score]:
    """Of a list: the person's score, and the best of the others'."""
    row = frame.row
    is_used = row["fate"] == "pooled" or policy.has_role["shadow"][place]
    own = "own" if is_used else "unused"
    listed = row.get("candidates") or {}
    if "posterior" in row and policy.task.needs_posteriors:
        listed = dict(zip(policy.fusion.classes, row["posterior"], strict=True))
    value = row.get("ratio" if _in_ratios(policy, place) else "score")
    if not listed and value is not None:
        yield _Score(frame.seconds, value, own, None)
    wanted = name_key(person) if person else None
    others = {}
    for name, score in listed.items():
        if name_key(name) == wanted:
            yield _Score(frame.seconds, score, own, name)
        else:
            others[name] = score
    if others:
        best = min if policy.gives_distance[place] else max
        rival = best(others, key=others.__getitem__)
        yield _Score(frame.seconds, others[rival], "rival", rival)
