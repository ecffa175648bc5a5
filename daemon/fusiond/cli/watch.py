from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from fusiond.bridges.strangers import Strangers
from fusiond.cli.options import (
    connection_options,
    echo_json,
    endpoint_of,
    json_option,
    stranger_option,
)
from fusiond.text import clock_time, printable
from fusiond_client import Decision, Reader, UnreachableError, request

_TURN_SECONDS = 0.5
_COLOURS = {"accept": "green", "reject": "red", "undecided": "yellow", "expired": "white"}


@click.command("watch")
@connection_options
@json_option
@stranger_option
@click.option("--prefix", default="", help="Only attempts that start with this.")
@click.option("--all", "from_oldest", is_flag=True, help="Start at the oldest decision kept.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
def command(
    config_path: Path | None,
    endpoint: str | None,
    credentials: Path | None,
    as_json: bool,
    stranger_seconds: float,
    prefix: str,
    from_oldest: bool,
    count: int | None,
) -> None:
    """Follow decisions as they are made, a line for each.

    A stranger gets one line for their visit. --json gives every decision, at once.
    """
    endpoint = endpoint_of(config_path, endpoint, credentials)
    cursor = "oldest" if from_oldest else None
    reader = Reader(endpoint, prefix=prefix, credentials=credentials, cursor=cursor, observer=True)
    with reader:
        request({"ping": 0}, endpoint, credentials=credentials)
        decisions = reader if as_json else _reports(reader, Strangers(stranger_seconds))
        for decision in islice(decisions, count):
            if as_json:
                echo_json(decision.record | {"seconds_left": round(decision.seconds_left, 3)})
            else:
                click.echo(line(decision, looking_back=from_oldest))


def _reports(reader: Reader, strangers: Strangers) -> Iterator[Decision]:
    while True:
        decisions = []
        with suppress(UnreachableError):
            decisions = reader.read(_TURN_SECONDS)
        for decision in decisions:
            yield from strangers.add(decision)
        if not decisions:
            yield from strangers.when_caught_up()


def line(decision: Decision, *, looking_back: bool = False) -> str:
    """Looking back, it has the date, and the outcome as it was issued."""
    if decision.llr is not None:
        details = [f"llr {decision.llr:.2f}"]
    elif decision.score is not None:
        details = [f"score {decision.score:.3f}"]
    else:
        details = ["score -"]
    details.append(decision.reason)
    if decision.winner not in (None, "genuine", "impostor"):
        details.append(f"winner {decision.winner}")
    if decision.claim is not None:
        details.append(f"claim {decision.claim}")
    for name, expert in decision.experts.items():
        if expert.gated:
            details.append(f"{name} gated {expert.gated}")
    outcome = decision.decided if looking_back else decision.outcome
    when = clock_time(decision.time)[0 if looking_back else 11 : 23]
    styled = click.style(f"{outcome:9}", fg=_COLOURS[outcome])
    rest = printable(f"{decision.attempt}  {', '.join(details)}")
    return f"{when} #{decision.id} {styled} {rest}"
