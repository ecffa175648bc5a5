import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusiond.cli.options import attempt_option, echo_json, history_options, json_option
from fusiond.text import clock_time

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ITEMS_SHOWN = 12


@click.command("explain")
@click.argument("id_", metavar="ID")
@attempt_option
@history_options
@json_option
def command(
    id_: str, is_attempt: bool, config_path: Path | None, state: Path | None, as_json: bool
) -> None:
    """Show the observations, gating, policy and arithmetic behind a decision.

    ID is a decision's id, or an attempt, a door or a visit, of which the latest visit is shown.
    """
    from fusiond.backends import open_archive
    from fusiond.history.explain import decision_at, explain
    from fusiond.history.labels import decision_id
    from fusiond.terminal import console

    with open_archive(state or config_path) as archive:
        number = None if is_attempt else decision_id(id_)
        found = explain(archive, decision_at(archive, id_) if number is None else number)
    if as_json:
        echo_json(found)
    else:
        console().print(*_parts(found), sep="\n")


def _shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, dict):
        stated = {k: item for k, item in value.items() if item is not None and item is not False}
        return ", ".join(f"{name} {_shown(item)}" for name, item in stated.items())
    if isinstance(value, list | tuple):
        items = [_shown(item) for item in value[:_MOST_ITEMS_SHOWN]]
        if len(value) > _MOST_ITEMS_SHOWN:
            items.append("...")
        return f"[{', '.join(items)}]"
    return str(value)


def _parts(found: dict[str, Any]) -> Iterator["RenderableType"]:
    from fusiond.terminal import table, text

    decision = found["decision"]
    yield text(found["sentence"], "bold")
    yield text(f"Decision {decision['id']}: {decision['outcome']} ({decision['reason']})")
    who = _shown(
        {"attempt": decision["attempt"], "claim": decision["claim"], "winner": decision["winner"]}
    )
    yield text(f"{clock_time(decision['time'])}, {who}")
    if found["label"]:
        yield text(f"Labelled since: {_shown(found['label'])}")
    if found["by_earlier_release"]:
        yield text("An earlier release made it, whose windows did not follow people.")
    yield text("")
    yield table(
        f"Policy {found['policy_name']} ({decision['policy']})",
        ["section", "settings"],
        _sections(found),
    )
    rows = found["observations"]
    if rows:
        names = list(dict.fromkeys(["time", "expert", *(name for row in rows for name in row)]))
        cells = ([_shown(row.get(name)) for name in names] for row in rows)
        yield table("Observations, in seconds from the start", names, cells)
    else:
        yield text("No observations are stored for it: there were none, or they were pruned.")
    yield table("Arithmetic", ["step", "value"], _steps(decision, found["arithmetic"]))


def _sections(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    policy = found["policy"]
    fusion = policy["fusion"]
    if fusion["task"] == "search":
        fusion = {name: fusion[name] for name in ("task", "pool", "min_experts")}
    elif found["arithmetic"] and "stage" in found["arithmetic"]:
        # The model took the place of the other settings.
        fusion = {name: fusion[name] for name in ("pool", "min_experts", "classes")}
    yield "window", _shown(policy["window"])
    yield "fusion", _shown(fusion)
    if policy["lockout"]:
        yield "lockout", _shown(policy["lockout"])
    for name, expert in policy["experts"].items():
        yield f"experts.{name}", _shown(expert)


def _steps(decision: dict[str, Any], sums: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    pools = sums.get("pools") if sums else None
    for name, expert in decision["experts"].items():
        yield name, f"{pools[name]} of {_shown(expert)}" if pools else _shown(expert)
    if sums and "person" in sums:
        yield from _search_steps(sums)
    elif sums:
        for part in ("stage", "liveness"):
            if part in sums:
                yield part, _shown({k: v for k, v in sums[part].items() if "thresholds" not in k})
        yield sums["combiner"], _shown(sums["scores"])
    measure = "score" if decision["llr"] is None else "llr"
    threshold = _shown(decision["threshold"])
    yield measure, f"{_shown(decision[measure])}, against a threshold of {threshold}"


def _search_steps(sums: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield sums["combiner"], f"best is {_shown(sums['person'])}, with {_shown(sums['pooled'])}"
    if "people" not in sums:
        return
    yield "gallery", _shown({name: sums[name] for name in ("gallery", "cautious", "brief")})
    for person in sums["people"]:
        yield person["name"], f"llr {_shown(person['llr'])}, from {_shown(person['parts'])}"
