"""The verbs about offline scores that drift over time: reweight and drift."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.verb import Verb, VerbWithSettings, show


def _split_at_commas(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


@click.command(cls=Verb)
@options.log("A raw log with times.", required=True)
@click.option(
    "--reference", required=True, metavar="DATE", help="The date whose items are to be restored."
)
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
@options.output_folder
def reweight(**keywords: Any) -> None:
    """Fit item weights that restore the item distribution of an earlier date."""
    show(api.reweight(**keywords).text())


@click.command(cls=VerbWithSettings)
@options.data
@click.option(
    "--reference",
    metavar="DATE",
    help="A date that is free of bias; by default, just before the largest burst.",
)
@options.models("The models to train; Pop and ItemKNN by default, or none.")
@click.option(
    "--items", metavar="ID,ID", callback=_split_at_commas, help="Also score this fixed list."
)
@click.option("--metric", metavar="NAME@K", help="Hit@10 by default; or Recall, NDCG or MRR.")
@click.option(
    "--steps", type=int, metavar="N", help="Evenly spaced dates up to the log's end; 4 by default."
)
@click.option(
    "--dates", metavar="DATE,DATE", callback=_split_at_commas, help="Dates, in place of --steps."
)
@click.option(
    "--rounds", type=int, metavar="N", help="Trainings per date. Each hides one item of each user."
)
@options.config_files
@options.output_folder
@options.scheduler
def drift(models: list[str] | None, **keywords: Any) -> None:
    """Follow offline scores over time, plain and reweighted, and look for campaigns."""
    if models == ["none"]:
        models = []
    show(api.drift(models=models, **keywords).text())
