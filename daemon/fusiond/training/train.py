"""From a labelled table to a model."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from fusiond.config import Settings
from fusiond.errors import InputError
from fusiond.tables.table import Table
from fusiond.training.options import Options
from fusiond.training.provenance import with_provenance
from fusiond.training.selection import Progress
from fusiond.training.tasks import TRAINERS
from fusiond.training.trained import Trained


def train(
    table: Table, settings: Settings, options: Options, progress: Progress = lambda _: None
) -> Trained:
    """Raises InputError, naming the cause, if the table cannot support a safe and useful model."""
    trainer = next(trainer for trainer in TRAINERS if trainer.suits(table, settings))
    if options.steady and table.batch.gallery is None:
        raise InputError("--steady is for a table of candidates")
    # One thread is quicker on arrays this narrow, and rounds the same on every run.
    with threadpool_limits(1):
        trained = trainer.train(table, settings, options, progress)
    return replace(trained, file=with_provenance(trained.file, table))
