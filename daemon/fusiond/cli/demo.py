from pathlib import Path

import click

from fusiond.cli.options import FILE
from fusiond.cli.web import prepare_to_serve


@click.command("demo")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=10,
    show_default=True,
    help="To stream for.",
)
@click.option("--save", type=FILE, help="Keep the labelled scores, to try `train` and `eval` on.")
@click.option("--save-test", type=FILE, help="Keep half of them here instead, to test a model on.")
@click.option("--web", is_flag=True, help="Instead, serve the page, with simulated visitors.")
def command(seconds: float, save: Path | None, save_test: Path | None, web: bool) -> None:
    """Watch three experts and a daemon verify real speakers, and tell strangers."""
    if web:
        if save or save_test:
            raise click.UsageError("--web has no scores to save.")
        prepare_to_serve()
        from fusiond.demo.household import run_household

        run_household(click.echo)
        return
    from fusiond.demo.run import run_demo

    if save_test and (not save or save.resolve() == save_test.resolve()):
        raise click.UsageError("--save-test needs --save, with another file.")
    run_demo(seconds, [path for path in (save, save_test) if path])
