"""From a labelled table to a model."""

from dataclasses import replace

from msgspec import structs
from threadpoolctl import threadpool_limits

from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.tables.table import Table
from fusiond.tables.versions import sole_version
from fusiond.training.options import Options
from fusiond.training.provenance import with_provenance
from fusiond.training.selection import Progress
from fusiond.training.tasks import TRAINERS
from fusiond.training.tasks.verification import VerificationTrainer
from fusiond.training.trained import Trained


def train(
    table: Table, settings: Settings, options: Options, progress: Progress = lambda _: None
) -> Trained:
    """Raises InputError, naming the cause, if the table cannot support a safe and useful model."""
    trainer = next(trainer for trainer in TRAINERS if trainer.suits(table, settings))
    if options.steady and table.batch.gallery is None:
        raise InputError("--steady is for a table of candidates")
    if options.first and not isinstance(trainer, VerificationTrainer):
        raise InputError("--first is for verification")
    # One thread is quicker on arrays this narrow, and rounds the same on every run.
    with threadpool_limits(1):
        trained = trainer.train(table, settings, options, progress)
    trained = _for_its_versions(trained, table)
    return replace(trained, file=with_provenance(trained.file, table))


def _for_its_versions(trained: Trained, table: Table) -> Trained:
    """The promise holds for the matchers that it was learned from, so the model asks for those."""
    policy = trained.file.policy
    experts = dict(policy.experts)
    notes = list(trained.notes)
    for name, is_modelled in zip(policy.names, policy.modelled.tolist(), strict=True):
        version = sole_version(table.batch, name)
        if is_modelled and version:
            experts[name] = structs.replace(experts[name], version=version)
            notes.append(f"It is for version {version[:64]!r} of {name}, and takes no other.")
    file = structs.replace(trained.file, policy=structs.replace(policy, experts=experts))
    return replace(trained, file=file, notes=notes)
