"""The `drift` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


def _split(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


@click.command("drift", cls=options.WithSettings)
@options.data
@click.option(
    "--reference", metavar="DATE", help="Free of bias; by default, before the main burst."
)
@options.models("Pop and ItemKNN by default; `none` trains nothing.")
@click.option("--items", metavar="ID,ID", callback=_split, help="Also score this fixed list.")
@click.option("--metric", metavar="NAME@K", help="Hit@10 by default; or Recall, NDCG, MRR.")
@click.option("--steps", type=int, metavar="N", help="Even steps to the log's end; 4 by default.")
@click.option("--dates", metavar="DATE,DATE", callback=_split, help="In place of even steps.")
@click.option("--rounds", type=int, metavar="N", help="Items isolated per user, one per training.")
@options.config_files
@options.output
@options.scheduler
def command(models: list[str] | None, **keywords: Any) -> None:
    """Follow offline scores over time, plain and reweighted, and look for campaigns."""
    from recbole_dancer.workflows.reports.drift_tables import drift_table

    models = [] if models == ["none"] else models
    show(drift_table(api.drift(models=models, **keywords).summary))
