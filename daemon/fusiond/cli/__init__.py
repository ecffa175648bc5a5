"""The command line. Each module here that defines a `command` adds it.

Commands import what they need when they run, so that `--help` and `serve` start quickly.

Public names, by module:

- __init__: main
"""

import gc
import importlib
import os
import pkgutil
from typing import Any

import click

from fusiond.cli.memory import reuse_freed_memory
from fusiond.errors import InputError, StoreError
from fusiond.text import printable
from fusiond_client import FusiondError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, StoreError, FusiondError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fusiond")
@click.pass_context
def main(context: click.Context) -> None:
    """Fuse streams of biometric scores into decisions."""
    # Our arrays are too narrow for its threads, which would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # We make many small records and almost no cycles, so the collector need seldom look.
    gc.set_threshold(50_000)
    if context.invoked_subcommand == "serve":
        # The first touch of a huge page takes milliseconds, during which a visitor may be waiting.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
        # Long columns must stay off the heap, where growing one would copy it.
        reuse_freed_memory(4)
    else:
        reuse_freed_memory(256)


for _module in pkgutil.iter_modules(__path__):
    if _command := getattr(importlib.import_module(f"{__name__}.{_module.name}"), "command", None):
        main.add_command(_command)
