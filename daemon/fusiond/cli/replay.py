import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.cli.options import (
    config_option,
    model_option,
    output_option,
    policy_option,
    table_options,
)
from fusiond.tables.request import TableFiles

if TYPE_CHECKING:
    import polars as pl


@click.command("replay")
@table_options
@config_option()
@policy_option
@model_option
@output_option
def command(
    files: TableFiles,
    config_path: Path | None,
    policy_name: str | None,
    model: Path | None,
    output: Path | None,
) -> None:
    """Decide a table offline, and write a row for each decision.

    Given a state folder, it makes the stored decisions again. With -c or --model too, it shows
    which of them would change.
    """
    from fusiond.backends import open_archive
    from fusiond.cli import sources as found
    from fusiond.history.export import Selection
    from fusiond.history.replay import reproduce
    from fusiond.history.what_if import replay_table, what_if
    from fusiond.tables.write import decisions_frame, write_frames

    settings = found.chosen_settings(config_path, policy_name)
    policy = found.stated_policy(settings, model)
    tally = _Tally()
    if found.is_history(files.names):
        with open_archive(Path(files.names[0])) as archive:
            if policy:
                models = [model] if model else []
                (policy,) = found.policies_to_try(files, settings, policy_name, models)
                selection = Selection(policy=policy_name, ignored=files.ignored)
                comparison = what_if(archive, policy, selection)
            elif files.ignored:
                raise click.UsageError("--ignore changes the decisions: give -c or --model too.")
            else:
                comparison = reproduce(archive, policy_name)
            tally.upgraded = comparison.upgraded
            write_frames(tally.counting(comparison.frames), comparison.columns, output)
        click.echo(f"{tally.outcomes()}; {tally.changes()}", err=True)
    else:
        table = found.load_scores(files, policy.experts if policy else None)
        frame = decisions_frame(replay_table(table, policy or found.plain_policy(table, settings)))
        write_frames(tally.counting([frame]), frame.columns, output)
        click.echo(tally.outcomes(), err=True)


class _Tally:
    """Counts decisions on their way to the output, for the closing line."""

    def __init__(self) -> None:
        self._outcomes: Counter[str] = Counter()
        self._changes: Counter[tuple[str, str]] = Counter()
        self._changes_before_upgrade = 0
        self.upgraded = -math.inf

    def counting(self, frames: Iterable["pl.DataFrame"]) -> Iterator["pl.DataFrame"]:
        for frame in frames:
            compared = frame if "was" in frame else frame.with_columns(was=None)
            for was, outcome, count in compared.group_by("was", "outcome").len().rows():
                self._outcomes[outcome] += count
                if was != outcome:
                    self._changes[was or "none", outcome] += count
            if "was" in frame:
                changed = frame["was"].ne_missing(frame["outcome"])
                is_old = frame["time"] <= self.upgraded
                self._changes_before_upgrade += int((changed & is_old).sum())
            yield frame

    def outcomes(self) -> str:
        counts = [f"{count:,} {outcome}" for outcome, count in sorted(self._outcomes.items())]
        return ", ".join([f"{self._outcomes.total():,} decisions", *counts])

    def changes(self) -> str:
        if not self._changes:
            return "none differs from the stored"
        moves = sorted(self._changes.items())
        said = "changed: " + ", ".join(f"{n:,} from {was} to {now}" for (was, now), n in moves)
        if self._changes_before_upgrade:
            said += f"; an earlier release made {self._changes_before_upgrade:,} of those"
        return said
