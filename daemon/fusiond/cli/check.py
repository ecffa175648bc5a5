from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import config_option, load
from fusiond.errors import InputError
from fusiond.text import printable

if TYPE_CHECKING:
    from fusiond.policy.lockout import Lockout
    from fusiond.policy.routes import Route


@click.command("check")
@config_option(required=True)
def command(config_path: Path) -> None:
    """Check a configuration just as `serve` would, and sum it up."""
    from fusiond.keys import Keyring
    from fusiond.server.transport.sockets import check_keys_exist

    config = load(config_path)
    keyring = Keyring(config.state_dir)
    keyring.refresh()
    lines = [
        f"{config_path} is valid: policy {config.routes.hash}",
        f"endpoints: {', '.join(config.endpoints)}",
        f"state:     {config.state_dir}",
    ]
    try:
        # A cluster keeps its keys in NATS.
        check_keys_exist(() if config.cluster else config.endpoints, keyring)
    except InputError as error:
        # No fault of the file, which may be checked on another machine or in an image's build.
        lines.append(f"warning:   before `serve`, {error}")
    for route in config.routes:
        lines += ["", *_describe(route, alone=len(config.routes) == 1)]
    for line in lines:
        click.echo(printable(line))


def _describe(route: "Route", alone: bool) -> list[str]:
    from fusiond.policy.rules import RULES
    from fusiond.policy.tasks import Identification
    from fusiond.policy.weaknesses import weaknesses

    policy = route.policy
    fusion = policy.fusion
    attempts = "all" if alone else "all that match no prefix"
    if route.prefix:
        attempts = f"those with the prefix {route.prefix}"
    lines = [
        f"policy:    {route.name} ({policy.hash})",
        f"attempts:  {attempts}",
        f"task:      {policy.task.name}",
        f"experts:   {', '.join(f'{name} ({e.role})' for name, e in policy.experts.items())}",
        f"window:    {policy.window.kind}, {policy.window.seconds:g} s",
        f"lockout:   {_lockout(policy.lockout)}",
    ]
    if isinstance(policy.task, Identification):
        nobody = ", ".join(sorted(policy.task.nobody))
        lines.append(f"nobody:    {nobody or 'no class, so a stranger is taken for a member'}")
    if model := policy.model:
        lines.append(f"model:     {model.combiner} on {fusion.pool}, FAR {model.far or 'not set'}")
    if policy.largest_gallery == 0:
        lines.append("model:     judges claims, and leaves a search not_trained")
    elif policy.largest_gallery:
        lines.append(f"model:     searches galleries of up to {policy.largest_gallery:,}")
    lines += [f"warning:   {weakness}" for weakness in weaknesses(policy)]
    weights = set(policy.weights[policy.has_role["matcher"]])
    if len(weights) > 1 and not RULES[fusion.rule].weighted:
        lines.append(f"note:      the {fusion.rule} rule does not use the experts' weights")
    return lines


def _lockout(rule: "Lockout | None") -> str:
    if rule is None:
        return "off"
    text = f"{rule.seconds:g} s after {rule.failures} failures in a row"
    if rule.wait_after(rule.failures + 1) > rule.seconds:
        text += f", growing to {rule.longest_seconds:g} s"
    return text + (", for people and doors" if rule.doors else ", for people")
