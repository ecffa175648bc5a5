"""Finds what a command was pointed at: table files, a state folder or a cluster."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusiond.backends import open_archive
from fusiond.cli.options import unix_time
from fusiond.columns.decisions import DEFAULT_ROUTE
from fusiond.config import Settings, read_settings, with_defaults
from fusiond.errors import InputError
from fusiond.fusion.validity import ROUNDING
from fusiond.policy.conversion import convert
from fusiond.policy.schema import Expert, Fusion, Policy
from fusiond.policy.tasks import VERIFICATION
from fusiond.tables.request import TableFiles
from fusiond.tables.table import Table
from fusiond.tables.versions import check_fit_to_learn_from, mixtures, of_wanted_versions
from fusiond.text import printable

if TYPE_CHECKING:
    from fusiond.history.site_policy import SitePolicy

_TRUTH = ("label", "subject", "attack_type")


def is_history(sources: Sequence[str]) -> bool:
    """A state folder, or the configuration of the daemon or cluster that keeps one."""
    return len(sources) == 1 and (Path(sources[0]).is_dir() or sources[0].endswith(".toml"))


def chosen_settings(config_path: Path | None, policy_name: str | None) -> Settings:
    """With no file, the name only chooses among a history's observations."""
    settings = read_settings(config_path)
    if config_path and policy_name:
        return settings.named(policy_name)
    if settings.file.policies:
        names = [DEFAULT_ROUTE] if settings.has_policy else []
        names += settings.file.policies
        if len(names) > 1:
            raise InputError(
                f"{config_path} has several policies: give --policy {' or '.join(names)}"
            )
        return settings.named(names[0])
    return settings


def load_scores(
    files: TableFiles, experts: Mapping[str, Expert] | None, policy_name: str | None = None
) -> Table:
    """A table to decide. With no experts named, it is left to the table to say who they are."""
    table = _load(files, experts, (), policy_name, None)
    echo_notes([*table.notes, *mixtures(table.batch)])
    return table


def load_labelled(
    files: TableFiles,
    experts: Mapping[str, Expert] | None,
    by: str | None = None,
    policy_name: str | None = None,
    since: datetime | None = None,
) -> Table:
    """A table to learn from or to measure on. `by` is a further column to keep."""
    from fusiond.evaluation.audit import audited

    table = _load(files, experts, (*_TRUTH, by.lower()) if by else _TRUTH, policy_name, since)
    echo_notes(table.notes)
    check_fit_to_learn_from(table.batch, told_apart=(by or "").lower() == "version")
    checked = audited(table, files.keep_duplicates)
    echo_notes(checked.notes[len(table.notes) :])
    return checked


def _load(
    files: TableFiles,
    experts: Mapping[str, Expert] | None,
    facts: Collection[str],
    policy_name: str | None,
    since: datetime | None,
) -> Table:
    from fusiond.tables.read import read_files

    if is_history(files.names):
        from fusiond.history.export import one_policy
        from fusiond.history.labelling import labelled_history

        with open_archive(Path(files.names[0])) as archive:
            selection = replace(one_policy(archive, policy_name), since=unix_time(since))
            table = labelled_history(archive, selection, files, facts)
    elif since:
        raise InputError("--since is for a history, and this is a table")
    else:
        table = read_files(files, list(experts) if experts else None, facts)
    table = table.without(files.ignored)
    if not len(table.batch):
        raise InputError("--ignore leaves no expert")
    return of_wanted_versions(table, experts or {})


def echo_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(note), err=True)


def stated_policy(settings: Settings, model: Path | None) -> Policy | None:
    """None if it is left to the table to say who the experts are."""
    return settings.policy(model) if model or settings.model or settings.file.experts else None


def policies_to_try(
    files: TableFiles, settings: Settings, policy_name: str | None, models: Sequence[Path]
) -> list[Policy]:
    """One for each model, or else the configuration's or the history's own, if there is one.

    Each has the experts of the others, and of a history, as shadows. So all take the same rows.
    """
    site = _site_policy(files, policy_name)
    if site is None or settings.path:
        stated = [stated_policy(settings, m) for m in models] or [stated_policy(settings, None)]
        policies = [policy for policy in stated if policy]
    elif models:
        policies = [site.under(model) for model in models]
    else:
        policies = [site.latest] if site.latest.has_role["matcher"].any() else []
    tasks = [policy.task.name for policy in policies]
    if len(set(tasks)) > 1:
        raise InputError(f"models for {' and for '.join(tasks)} cannot be compared")
    everyone = {name: expert for policy in policies for name, expert in policy.experts.items()}
    for policy in policies:
        for name, expert in policy.experts.items():
            if expert.version not in (None, everyone[name].version):
                raise InputError(
                    f"the models are for different versions of {name}, so no row suits both: "
                    f"evaluate each alone, or record the new one as the expert {name}@VERSION"
                )
    if site:
        everyone |= site.experts
    return [policy.with_shadows(everyone) for policy in policies]


def _site_policy(files: TableFiles, policy_name: str | None) -> "SitePolicy | None":
    if not is_history(files.names):
        return None
    from fusiond.history.export import Selection
    from fusiond.history.site_policy import SitePolicy

    with open_archive(Path(files.names[0])) as archive:
        return SitePolicy.of(archive, Selection(policy=policy_name))


def plain_policy(table: Table, settings: Settings, expert: Expert | None = None) -> Policy:
    """Every expert in the table, all alike: by default, probabilities with equal weights."""
    file = settings.file
    fusion: Fusion | dict[str, object] = file.fusion
    if table.classes != VERIFICATION:
        fusion = {"classes": table.classes} | settings.stated.get("fusion", {})
    if table.batch.gallery is not None:
        if expert is None:
            raise InputError(
                "a table of candidates is decided by --model, or by vendors' thresholds in -c"
            )
        fusion = Fusion(task="search")
    sections = {
        "experts": dict.fromkeys(sorted(table.batch.expert.names), expert or Expert()),
        "window": file.window,
        "fusion": fusion,
        "lockout": file.lockout,
    }
    return with_defaults(convert(sections, Policy))


def policy_to_measure(table: Table, settings: Settings, raw: bool) -> Policy:
    """Scores that are not all probabilities cannot be fused untrained, so each is taken alone."""
    from fusiond.evaluation.audit import has_backward_expert

    scores = table.batch.score
    improbable = ((scores < -ROUNDING) | (scores > 1 + ROUNDING)).any()
    if raw or improbable or table.batch.gallery is not None or has_backward_expert(table):
        return plain_policy(table, settings, Expert("shadow", "similarity"))
    return plain_policy(table, settings)
