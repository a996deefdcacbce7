"""The `fit` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options


@click.command("fit", cls=options.WithSettings)
@click.option("--model", "-m", metavar="NAME", help="DancerRank on clicks, BayesTMTF on ratings.")
@click.option("--like", metavar="MODEL_DIR", help="Take the model and settings from a saved one.")
@options.data
@options.config_files
@options.output
def command(**keywords: Any) -> None:
    """Train one model on the whole log, and test nothing."""
    result = api.fit(**keywords).summary
    data = result["data"]
    click.echo(
        f"{result['model']} ({result['debias']}) is fitted on {data['train_rows']:,} rows of "
        f"{data['users']:,} users and {data['items']:,} items."
    )
    for reason, count in data["left_out"].items():
        click.echo(f"Left out ({reason}): {count:,} rows.")
