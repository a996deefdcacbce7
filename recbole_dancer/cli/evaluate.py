"""The `evaluate` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("evaluate", cls=options.WithSettings)
@options.data
@click.option(
    "--lists", multiple=True, metavar="FILE ...", help="Of [user,]rank,item, or a policy."
)
@click.option("--predictions", multiple=True, metavar="FILE ...", help="Of user,item,prediction.")
@click.option("--lists-encoding", metavar="NAME", help="UTF-8 by default.")
@click.option("--predictions-encoding", metavar="NAME")
@options.config_files
@options.output
def command(lists: tuple[str, ...], predictions: tuple[str, ...], **keywords: Any) -> None:
    """Score other systems' lists or predictions on the test rows, which `propensities` lists."""
    from recbole_dancer.workflows.reports.evaluation import evaluation_text

    result = api.evaluate(lists=lists or None, predictions=predictions or None, **keywords)
    show(evaluation_text(result.summary))
