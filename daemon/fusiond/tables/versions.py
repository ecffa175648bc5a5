"""Two versions of a matcher score on different scales, so their rows are never mixed unsaid.

A threshold learned mostly from the old version's scores would hold no promise for the new one's.
"""

from collections.abc import Mapping

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.columns.batch import Batch
from fusiond.errors import InputError
from fusiond.policy.schema import Expert
from fusiond.tables.table import Table
from fusiond_client.labels import CENTRED_BLIND

_MOST_SHOWN = 5


def versions_in(batch: Batch) -> dict[str, list[str | None]]:
    """For each expert, the versions that its rows name. None stands for rows that name none."""
    if batch.version is None:
        return {name: [None] for name in batch.expert.names}
    names = [*batch.version.names, None]
    found: dict[str, list[str | None]] = {}
    for code, expert in enumerate(batch.expert.names):
        used = np.unique(batch.version.codes[batch.expert.codes == code])
        found[expert] = [names[version] for version in used.tolist()]
    return found


def sole_version(batch: Batch, expert: str) -> str | None:
    """The one that all its rows name, if there is one."""
    for name, versions in versions_in(batch).items():
        if name.lower() == expert.lower() and len(versions) == 1:
            return versions[0]
    return None


def of_other_versions(batch: Batch, experts: Mapping[str, Expert]) -> dict[str, Bools]:
    """For each expert that has any, the rows that are not of the version that its policy names.

    Where none of an expert's rows names a version, they are taken to be of that one.
    """
    if batch.version is None:
        return {}
    wanted = {name.lower(): expert.version for name, expert in experts.items()}
    found = {}
    for code, (name, versions) in enumerate(versions_in(batch).items()):
        version = wanted.get(name.lower())
        if version is not None and versions not in ([None], [version]):
            fits = np.array([*(given == version for given in batch.version.names), False])
            found[name] = (batch.expert.codes == code) & ~fits[batch.version.codes]
    return found


def of_wanted_versions(table: Table, experts: Mapping[str, Expert]) -> Table:
    """An attempt that only another version scored is left out whole: it lacked no sensor."""
    batch = table.batch
    others = of_other_versions(batch, experts)
    if not others:
        return table
    attempt = batch.attempt.codes
    dropped = np.zeros(len(batch), bool)
    notes = []
    for name, other in others.items():
        kept = (batch.expert.codes == batch.expert.names.index(name)) & ~other
        found = _listed(versions_in(batch[other])[name])
        if not kept.any():
            raise InputError(
                f"{name} has no rows of the version that its policy names, only of {found}: "
                "correct it, or give --ignore version if they score alike"
            )
        dropped |= other | (np.isin(attempt, attempt[other]) & ~np.isin(attempt, attempt[kept]))
        notes.append(f"{other.sum():,} observations of {name} are left out, as of {found}")
    if dropped.all():
        raise InputError("no attempt has the versions that the policy names")
    return table[~dropped].noting(*notes)


def mixtures(batch: Batch) -> list[str]:
    """A sentence for each expert of several versions."""
    return [
        f"{name} has scores of {_listed(versions)}, which may be on different scales"
        for name, versions in versions_in(batch).items()
        if len(versions) > 1
    ]


def check_fit_to_learn_from(batch: Batch, *, told_apart: bool = False) -> None:
    """Versions are `told_apart` where each gets figures of its own."""
    mixed = mixtures(batch)
    if mixed and not told_apart:
        raise InputError(
            f"{mixed[0]}: choose one with that expert's version in -c, or give --ignore version "
            "if they score alike"
        )
    for name, versions in versions_in(batch).items():
        if any(version and version.endswith(CENTRED_BLIND) for version in versions):
            raise InputError(
                f"{name} was centred on a cohort without knowing who was there, so an impostor "
                "who is of the cohort looks too easy to refuse: make a table with Cohort.scores, "
                "or give --ignore version if no impostor here is of the cohort"
            )


def _listed(versions: list[str | None]) -> str:
    shown = [f"version {name[:64]!r}" if name else "no version" for name in versions[:_MOST_SHOWN]]
    return " and ".join(shown + ["others"] * (len(versions) > _MOST_SHOWN))
