"""The `predict` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show_rows


@click.command("predict", cls=options.Verb)
@click.argument("model_dir")
@click.argument("pairs_file")
@click.option("--sd", is_flag=True, help="Add BayesTMTF's predictive standard deviation.")
@options.own_class
@options.reading
@options.rows_output
def command(
    model_dir: str,
    pairs_file: str,
    sd: bool,
    own_class: str | None,
    out: str | None,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Print a rating, or a ranker's score, for each row's user, item and time, as CSV."""
    model = api.load(model_dir, own_class)
    show_rows([model.predict(pairs_file, sd, **options.given(reading))], out, overwrite)
