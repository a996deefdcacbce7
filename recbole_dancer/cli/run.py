"""The `run` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("run", cls=options.WithSettings)
@click.option("--model", "-m", metavar="NAME", help="A name, or FILE.py:NAME; TMF by default.")
@options.data
@click.option("--tune", is_flag=True, help="Choose regularisation and weight_power first.")
@options.config_files
@options.output
@options.scheduler
def command(**keywords: Any) -> None:
    """Train and evaluate one model. With no arguments: TMF with DANCER on ml-100k."""
    from recbole_dancer.workflows.reports.run_table import run_table

    show(run_table(api.run(**keywords).summary))
