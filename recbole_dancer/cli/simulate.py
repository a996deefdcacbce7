"""The `simulate` verb."""

import shlex
from typing import Any

import click

from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show
from recbole_dancer.io.output.folders import output_folder


@click.command("simulate", cls=options.WithSettings)
@click.option(
    "--world",
    metavar="NAME",
    help="positivity (the default), popularity, clicks, churn or flat; with data, paper.",
)
@options.data
@options.config_files
@options.output
def command(
    world: str | None, config_files: tuple[str, ...], out: str, overwrite: bool, **keywords: Any
) -> None:
    """Write a biased log, its true propensities, and a test set of true ratings."""
    from recbole_dancer.workflows.simulate import FILES, plan_simulation

    draw = plan_simulation(world, config_files, keywords)
    with output_folder(out or None, FILES, overwrite) as staging:
        simulation = draw()
        simulation.write(staging)
    data = simulation.summary["data"]
    show(
        f"World {simulation.summary['world']}: {data['rows']:,} logged rows and "
        f"{data['test_rows']:,} test rows, of {data['users']:,} users and {data['items']:,} items."
    )
    files = ["--train", staging.parent / "log.csv", "--test", staging.parent / "test.csv"]
    show(f"Use it with: {shlex.join(map(str, files))} --test_is_random=true --birth_field=release")
