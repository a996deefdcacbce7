"""The `fit` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("fit", cls=options.WithSettings)
@click.option("--model", "-m", metavar="NAME", help="By default, the one that suits the log.")
@click.option("--like", metavar="MODEL_DIR", help="Take the model and settings from a saved one.")
@click.option("--force", is_flag=True, help="Go on with a log that is unlike that model's.")
@options.data
@options.config_files
@options.output
def command(**keywords: Any) -> None:
    """Train one model on the whole log, and test nothing."""
    from recbole_dancer.workflows.reports.formats import left_out_lines

    result = api.fit(**keywords).summary
    data = result["data"]
    show(
        f"{result['model']} ({result['debias']}) is fitted on the whole log, of "
        f"{data['users']:,} users and {data['items']:,} items."
    )
    for line in left_out_lines(data["left_out"]):
        show(line)
