"""The `reweight` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("reweight", cls=options.WithLists)
@options.parts("--log", "A raw log with times.", required=True)
@click.option("--reference", required=True, metavar="DATE", help="The date to restore.")
@click.option(
    "--reweight_items",
    "--reweight-items",
    type=int,
    metavar="P",
    help="Fit only the P most changed items, as de Myttenaere et al. do; all by default.",
)
@options.reading
@options.events
@options.screening
@options.output
def command(**keywords: Any) -> None:
    """Fit item weights that restore the item distribution of an earlier date."""
    from recbole_dancer.workflows.reports.drift_tables import reweight_table

    show(reweight_table(api.reweight(**keywords).summary))
