from itertools import islice
from pathlib import Path

import click

from fusiond.cli.options import connection_options, echo_json, endpoint_of, json_option
from fusiond.text import clock_time, printable
from fusiond_client import Decision, Reader, request

_COLOURS = {"accept": "green", "reject": "red", "undecided": "yellow"}


@click.command("watch")
@connection_options
@json_option
@click.option("--prefix", default="", help="Only attempts that start with this.")
@click.option("--all", "from_oldest", is_flag=True, help="Start at the oldest decision kept.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
def command(
    config_path: Path | None,
    endpoint: str | None,
    credentials: Path | None,
    as_json: bool,
    prefix: str,
    from_oldest: bool,
    count: int | None,
) -> None:
    """Follow decisions as they are made, a line for each."""
    endpoint = endpoint_of(None if credentials else config_path, endpoint)
    cursor = "oldest" if from_oldest else None
    with Reader(endpoint, prefix=prefix, credentials=credentials, cursor=cursor) as reader:
        request({"ping": 0}, endpoint, credentials=credentials)
        for decision in islice(reader, count):
            if as_json:
                echo_json(decision.record)
            else:
                click.echo(line(decision))


def line(d: Decision) -> str:
    score = "-" if d.score is None else f"{d.score:.3f}"
    details = [f"score {score}" if d.llr is None else f"llr {d.llr:.2f}", d.reason]
    details += [f"winner {d.winner}"] * (d.winner not in (None, "genuine", "impostor"))
    details += [f"claim {d.claim}"] * (d.claim is not None)
    details += [f"{name} gated {e.gated}" for name, e in d.experts.items() if e.gated]
    outcome = click.style(f"{d.decided:9}", fg=_COLOURS[d.decided])
    rest = printable(f"{d.attempt}  {', '.join(details)}")
    return f"{clock_time(d.time)[11:23]} #{d.id} {outcome} {rest}"
